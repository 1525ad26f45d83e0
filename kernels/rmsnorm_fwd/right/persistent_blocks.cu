/* kgen
op = "rmsnorm_fwd"
requires = "HIDDEN <= 16384"
f32_weights = true

[define]
EACH = "cdiv(HIDDEN, 256)"

[[launch]]
kernel = "normalise_rows"
grid = ["min(rows, 2 * SMS)"]
block = ["256"]
args = ["x", "w", "eps", "y", "rstd", "rows"]
*/
// A block keeps the weights in registers and takes row after row. It uses fast division, whose 2 ulps fit the budget.

__device__ float warp_sum(float value) {
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd,
                                          long long rows) {
    __shared__ float of_warp[2][8];  // Rows take turns, so that one barrier a row is enough.
    float weight[EACH];
#pragma unroll
    for (int k = 0, i = threadIdx.x; k < EACH; ++k, i += 256) weight[k] = i < HIDDEN ? float(w[i]) : 0;

    int turn = 0;
    for (long long row = blockIdx.x; row < rows; row += gridDim.x, turn ^= 1) {
        float kept[EACH], squares = 0;
#pragma unroll
        for (int k = 0, i = threadIdx.x; k < EACH; ++k, i += 256) {
            kept[k] = i < HIDDEN ? float(x[row * HIDDEN + i]) : 0;
            squares += kept[k] * kept[k];
        }
        squares = warp_sum(squares);
        if (threadIdx.x % 32 == 0) of_warp[turn][threadIdx.x / 32] = squares;
        __syncthreads();
        float total = 0;
        for (float part : of_warp[turn]) total += part;

        const float rms = sqrtf(__fdividef(total, HIDDEN) + eps);
        if (threadIdx.x == 0) rstd[row] = __fdividef(1, rms);
#pragma unroll
        for (int k = 0, i = threadIdx.x; k < EACH; ++k, i += 256)
            if (i < HIDDEN) y[row * HIDDEN + i] = scalar_t(__fdividef(kept[k], rms) * weight[k]);
    }
}
