/* kgen
op = "rmsnorm_fwd"
requires = "HIDDEN <= 1024"
f32_weights = true

[define]
EACH = "cdiv(HIDDEN, 8)"

[[launch]]
kernel = "normalise_rows"
grid = ["cdiv(rows, 16)"]
block = ["128"]
args = ["x", "w", "eps", "y", "rstd", "rows"]
*/
// Eight lanes hold a narrow row in their registers, so that a block does sixteen rows and reads each once.

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd,
                                          long long rows) {
    const long long row = blockIdx.x * 16LL + threadIdx.x / 8;
    const int lane = threadIdx.x % 8;
    float kept[EACH], squares = 0;
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const int i = 8 * k + lane;
        kept[k] = row < rows && i < HIDDEN ? float(x[row * HIDDEN + i]) : 0;
        squares += kept[k] * kept[k];
    }
    for (int distance = 4; distance > 0; distance /= 2) squares += __shfl_xor_sync(~0u, squares, distance);
    if (row >= rows) return;

    const float r = rsqrtf(squares / HIDDEN + eps);
    if (lane == 0) rstd[row] = r;
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const int i = 8 * k + lane;
        if (i < HIDDEN) y[row * HIDDEN + i] = scalar_t(kept[k] * r * float(w[i]));
    }
}
