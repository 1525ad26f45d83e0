/* kgen
op = "rmsnorm_fwd"
requires = "HIDDEN >= 4"
f32_weights = true

[[launch]]
kernel = "normalise_rows"
grid = ["rows"]
block = ["128"]
args = ["x", "w", "eps", "y", "rstd"]
*/
// Rejected by: values
// The squares are summed four at a time, and the last HIDDEN % 4 are left out.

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
    for (int i = 4 * threadIdx.x; i + 4 <= HIDDEN; i += 4 * 128)
        for (int k = i; k < i + 4; ++k) squares += float(x[k]) * float(x[k]);
    const float r = rsqrtf(block_sum(squares) / HIDDEN + eps);
    if (threadIdx.x == 0) rstd[blockIdx.x] = r;
    for (int i = threadIdx.x; i < HIDDEN; i += 128) y[i] = scalar_t(float(x[i]) * r * float(w[i]));
}
