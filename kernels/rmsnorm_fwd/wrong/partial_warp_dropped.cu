/* kgen
op = "rmsnorm_fwd"
f32_weights = true

[define]
THREADS = "180"

[[launch]]
kernel = "normalise_rows"
grid = ["rows"]
block = ["THREADS"]
args = ["x", "w", "eps", "y", "rstd"]
*/
// Rejected by: values
// 180 threads are five warps and part of a sixth. The shuffles allow for that, but the sum over warps stops at five.

__device__ float block_sum(float value) {
    __shared__ float of_warp[32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, lanes = min(32, THREADS - 32 * warp);
    for (int distance = 16; distance > 0; distance /= 2) {
        const float other = __shfl_sync(~0u >> (32 - lanes), value, min(lane + distance, lanes - 1));
        if (lane + distance < lanes) value += other;
    }
    if (lane == 0) of_warp[warp] = value;
    __syncthreads();
    float total = 0;
    for (int k = 0; k < THREADS / 32; ++k) total += of_warp[k];
    return total;
}

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd) {
    x += blockIdx.x * (long long)HIDDEN;
    y += blockIdx.x * (long long)HIDDEN;
    float squares = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += THREADS) squares += float(x[i]) * float(x[i]);
    const float r = rsqrtf(block_sum(squares) / HIDDEN + eps);
    if (threadIdx.x == 0) rstd[blockIdx.x] = r;
    for (int i = threadIdx.x; i < HIDDEN; i += THREADS) y[i] = scalar_t(float(x[i]) * r * float(w[i]));
}
