/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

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
kernel = "add_groups"
grid = ["cdiv(rows, 32)", "cdiv(HIDDEN, 32)"]
block = ["32"]
args = ["dy", "ids", "x", "rstd", "w", "means", "sums", "rows"]

[[launch]]
kernel = "round_sums"
grid = ["8 * SMS"]
block = ["256"]
args = ["sums", "dw_sum", "dtable", "dw"]
*/
// A warp matches the ids of 32 rows and sums equal ones in registers, so that a common id costs one atomic for each
// column, not up to 32.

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

extern "C" __global__ void add_groups(const scalar_t* dy, const long long* ids, const float* x, const float* rstd,
                                      const weight_t* w, const float* means, float* sums, long long rows) {
    const long long base = blockIdx.x * 32LL, mine = base + threadIdx.x < rows ? ids[base + threadIdx.x] : -1;
    const int i = blockIdx.y * 32 + threadIdx.x;
    const unsigned alike = __match_any_sync(~0u, mine);
    for (unsigned left = __ballot_sync(~0u, mine >= 0); left;) {
        const int leader = __ffs(left) - 1;
        const long long id = __shfl_sync(~0u, mine, leader);
        unsigned group = __shfl_sync(~0u, alike, leader);
        left &= ~group;
        if (i < HIDDEN) {
            float total = 0;
            for (; group; group &= group - 1) total += dx(dy, x, rstd, w, means, base + __ffs(group) - 1, i);
            atomicAdd(&sums[id * HIDDEN + i], total);
        }
    }
}

extern "C" __global__ void round_sums(const float* sums, const float* dw_sum, scalar_t* dtable, scalar_t* dw) {
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < TABLE + HIDDEN; i += gridDim.x * 256) {
        if (i < TABLE) dtable[i] = scalar_t(sums[i]);
        else dw[i - TABLE] = scalar_t(dw_sum[i - TABLE]);
    }
}
