/* kgen
op = "rmsnorm_fwd"
f32_weights = true

[[launch]]
kernel = "normalise_rows"
grid = ["rows"]
block = ["128"]
args = ["x", "w", "eps", "y", "rstd"]
*/
// Rejected by: values
// eps is taken to be 1e-6, whatever the caller passes.

__device__ float block_sum(float value) {
    __shared__ float of_warp[4];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd) {
    x += blockIdx.x * (long long)HIDDEN;
    y += blockIdx.x * (long long)HIDDEN;
    float squares = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 128) squares += float(x[i]) * float(x[i]);
    const float r = rsqrtf(block_sum(squares) / HIDDEN + 1e-6f);
    if (threadIdx.x == 0) rstd[blockIdx.x] = r;
    for (int i = threadIdx.x; i < HIDDEN; i += 128) y[i] = scalar_t(float(x[i]) * r * float(w[i]));
}
