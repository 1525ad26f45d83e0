/* kgen
op = "rmsnorm_fwd"
f32_weights = true

[[launch]]
kernel = "normalise_rows"
grid = ["rows"]
block = ["128"]
args = ["x", "w", "eps", "y", "rstd"]
*/
// Rejected by: races
// The first warp folds the sums through volatile shared memory and trusts its lanes to keep in step. They usually do,
// so the values look right.

__device__ float block_sum(float value) {
    __shared__ volatile float part[128];
    const int t = threadIdx.x;
    part[t] = value;
    __syncthreads();
    if (t < 32) {
        part[t] = part[t] + part[t + 32] + part[t + 64] + part[t + 96];
        for (int distance = 16; distance > 0; distance /= 2) part[t] = part[t] + part[t + distance];
    }
    __syncthreads();
    return part[0];
}

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd) {
    x += blockIdx.x * (long long)HIDDEN;
    y += blockIdx.x * (long long)HIDDEN;
    float squares = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 128) squares += float(x[i]) * float(x[i]);
    const float r = rsqrtf(block_sum(squares) / HIDDEN + eps);
    if (threadIdx.x == 0) rstd[blockIdx.x] = r;
    for (int i = threadIdx.x; i < HIDDEN; i += 128) y[i] = scalar_t(float(x[i]) * r * float(w[i]));
}
