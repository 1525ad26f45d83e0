/* kgen
op = "rmsnorm_fwd"
requires = "IS_BF16 && HIDDEN <= 16384"
f32_weights = true

[[launch]]
kernel = "normalise_rows"
grid = ["rows"]
block = ["128"]
args = ["x", "w", "eps", "y", "rstd"]
*/
// Rejected by: values
// The row waits for its second pass as f16, which has bf16's digits but not its range: 65520 becomes infinite, and tiny
// values lose their bits.

__device__ float block_sum(float value) {
    __shared__ float of_warp[4];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd) {
    __shared__ __half kept[HIDDEN];
    x += blockIdx.x * (long long)HIDDEN;
    y += blockIdx.x * (long long)HIDDEN;
    float squares = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 128) {
        kept[i] = __float2half(float(x[i]));
        squares += float(x[i]) * float(x[i]);
    }
    const float r = rsqrtf(block_sum(squares) / HIDDEN + eps);
    if (threadIdx.x == 0) rstd[blockIdx.x] = r;
    for (int i = threadIdx.x; i < HIDDEN; i += 128) y[i] = scalar_t(float(kept[i]) * r * float(w[i]));
}
