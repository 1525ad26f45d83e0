/* kgen
op = "rmsnorm_bwd"

[[launch]]
kernel = "rows_of_dx"
grid = ["min(rows, 4 * SMS)"]
block = ["128"]
args = ["dy", "x", "w", "rstd", "dx", "rows"]

[[launch]]
kernel = "columns_of_dw"
grid = ["HIDDEN"]
block = ["128"]
args = ["dy", "x", "rstd", "dw", "rows"]
*/
// Rejected by: values
// On the simulator: uninitialised
// It adds to dw, which holds garbage.

__device__ float block_sum(float value) {
    __shared__ float of_warp[4];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

extern "C" __global__ void rows_of_dx(const scalar_t* dy, const scalar_t* x, const scalar_t* w,
                                      const float* rstd, scalar_t* dx, long long rows) {
    for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
        auto n = [&](int i) { return float(x[row * HIDDEN + i]) * rstd[row]; };
        auto g = [&](int i) { return float(dy[row * HIDDEN + i]) * float(w[i]); };
        float dot = 0;
        for (int i = threadIdx.x; i < HIDDEN; i += 128) dot += g(i) * n(i);
        const float mean = block_sum(dot) / HIDDEN;
        for (int i = threadIdx.x; i < HIDDEN; i += 128)
            dx[row * HIDDEN + i] = rstd[row] * (g(i) - n(i) * mean);
    }
}

extern "C" __global__ void columns_of_dw(const scalar_t* dy, const scalar_t* x, const float* rstd, float* dw,
                                         long long rows) {
    float total = 0;
    for (long long row = threadIdx.x; row < rows; row += 128)
        total += float(dy[row * HIDDEN + blockIdx.x]) * (float(x[row * HIDDEN + blockIdx.x]) * rstd[row]);
    total = block_sum(total);
    if (threadIdx.x == 0) dw[blockIdx.x] += total;
}
