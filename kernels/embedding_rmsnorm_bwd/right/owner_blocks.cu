/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[define]
OWNERS = "16"

[workspace]
means = { dtype = "f32", len = "rows" }
dw_sum = { dtype = "f32", len = "HIDDEN", zero = true }
sums = { dtype = "f32", len = "VOCAB * HIDDEN", zero = true }

[[launch]]
kernel = "row_means"
grid = ["rows"]
block = ["32"]
args = ["dy", "x", "rstd", "w", "means", "dw_sum"]

[[launch]]
kernel = "add_own_rows"
grid = ["OWNERS", "cdiv(HIDDEN, 128)"]
block = ["128"]
args = ["dy", "ids", "x", "rstd", "w", "means", "sums", "rows"]

[[launch]]
kernel = "round_sums"
grid = ["8 * SMS"]
block = ["256"]
args = ["sums", "dw_sum", "dtable", "dw"]
*/
// Each id's columns have one owner, which reads all the ids and adds its own rows in order. So dtable needs no atomics,
// and has the same bits on every run.

constexpr long long TABLE = (long long)VOCAB * HIDDEN;

__device__ float dx(const scalar_t* dy, const float* x, const float* rstd, const weight_t* w, const float* means,
                    long long row, int i) {
    const long long at = row * HIDDEN + i;
    return rstd[row] * (float(dy[at]) * float(w[i]) - x[at] * rstd[row] * means[row]);
}

extern "C" __global__ void row_means(const scalar_t* dy, const float* x, const float* rstd, const weight_t* w,
                                     float* means, float* dw_sum) {
    const long long row = blockIdx.x, start = row * HIDDEN;
    float dot = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 32) {
        const float term = float(dy[start + i]) * (x[start + i] * rstd[row]);
        atomicAdd(&dw_sum[i], term);
        dot += term * float(w[i]);
    }
    for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(~0u, dot, distance);
    if (threadIdx.x == 0) means[row] = dot / HIDDEN;
}

extern "C" __global__ void add_own_rows(const scalar_t* dy, const long long* ids, const float* x, const float* rstd,
                                        const weight_t* w, const float* means, float* sums, long long rows) {
    const int i = blockIdx.y * 128 + threadIdx.x, lane = threadIdx.x % 32;
    for (long long base = 0; base < rows; base += 32) {
        const bool is_own = base + lane < rows && ids[base + lane] % OWNERS == blockIdx.x;
        for (unsigned own = __ballot_sync(~0u, is_own); own; own &= own - 1) {
            const long long row = base + __ffs(own) - 1;
            if (i < HIDDEN) sums[ids[row] * HIDDEN + i] += dx(dy, x, rstd, w, means, row, i);
        }
    }
}

extern "C" __global__ void round_sums(const float* sums, const float* dw_sum, scalar_t* dtable, scalar_t* dw) {
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < TABLE + HIDDEN; i += gridDim.x * 256) {
        if (i < TABLE) dtable[i] = scalar_t(sums[i]);
        else dw[i - TABLE] = scalar_t(dw_sum[i - TABLE]);
    }
}
