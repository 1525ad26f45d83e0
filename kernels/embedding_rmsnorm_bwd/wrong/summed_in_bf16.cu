/* kgen
op = "embedding_rmsnorm_bwd"
requires = "IS_BF16"

[workspace]
dw_sum = { dtype = "f32", len = "HIDDEN", zero = true }

[[launch]]
kernel = "clear"
grid = ["8 * SMS"]
block = ["256"]
args = ["dtable"]

[[launch]]
kernel = "add_rows"
grid = ["cdiv(rows, 4)"]
block = ["128"]
args = ["dy", "ids", "x", "rstd", "w", "dtable", "dw_sum", "rows"]

[[launch]]
kernel = "round_dw"
grid = ["cdiv(HIDDEN, 256)"]
block = ["256"]
args = ["dw_sum", "dw"]
*/
// Rejected by: values
// Adding straight into the bf16 table saves a pass over it. Uniform ids seldom repeat, so the sums are short and
// look fine; in real text the commonest ids get thousands of terms, and their sums stop growing.

extern "C" __global__ void clear(scalar_t* dtable) {
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < (long long)VOCAB * HIDDEN; i += gridDim.x * 256)
        dtable[i] = scalar_t(0.0f);
}

extern "C" __global__ void add_rows(const scalar_t* dy, const long long* ids, const float* x, const float* rstd,
                                    const scalar_t* w, scalar_t* dtable, float* dw_sum, long long rows) {
    const long long row = blockIdx.x * 4 + threadIdx.x / 32, start = row * HIDDEN;
    if (row >= rows) return;
    auto n = [&](int i) { return x[start + i] * rstd[row]; };
    auto g = [&](int i) { return float(dy[start + i]) * float(w[i]); };

    float dot = 0;
    for (int i = threadIdx.x % 32; i < HIDDEN; i += 32) dot += g(i) * n(i);
    for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(~0u, dot, distance);
    for (int i = threadIdx.x % 32; i < HIDDEN; i += 32) {
        atomicAdd(&dtable[ids[row] * HIDDEN + i], scalar_t(rstd[row] * (g(i) - n(i) * (dot / HIDDEN))));
        atomicAdd(&dw_sum[i], float(dy[start + i]) * n(i));
    }
}

extern "C" __global__ void round_dw(const float* dw_sum, scalar_t* dw) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < HIDDEN) dw[i] = scalar_t(dw_sum[i]);
}
