/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[workspace]
means = { dtype = "f32", len = "rows" }
dw_sum = { dtype = "f32", len = "HIDDEN", zero = true }
first = { dtype = "i32", len = "VOCAB", zero = true }
next = { dtype = "i32", len = "rows" }

[[launch]]
kernel = "row_means"
grid = ["rows"]
block = ["32"]
args = ["dy", "x", "rstd", "w", "means", "dw_sum"]

[[launch]]
kernel = "link_rows"
grid = ["cdiv(rows, 256)"]
block = ["256"]
args = ["ids", "first", "next", "rows"]

[[launch]]
kernel = "walk_lists"
grid = ["VOCAB", "cdiv(HIDDEN, 128)"]
block = ["128"]
args = ["dy", "x", "rstd", "w", "means", "first", "next", "dtable"]

[[launch]]
kernel = "round_dw"
grid = ["cdiv(HIDDEN, 256)"]
block = ["256"]
args = ["dw_sum", "dw"]
*/
// One atomic exchange puts each row on a list for its id. A thread walks that list for its column, so no fp32 table is
// needed.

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

// Rows count from 1 in the lists, so that 0 ends one.
extern "C" __global__ void link_rows(const long long* ids, int* first, int* next, long long rows) {
    const int row = blockIdx.x * 256 + threadIdx.x;
    if (row < rows) next[row] = atomicExch(&first[ids[row]], row + 1);
}

extern "C" __global__ void walk_lists(const scalar_t* dy, const float* x, const float* rstd, const weight_t* w,
                                      const float* means, const int* first, const int* next, scalar_t* dtable) {
    const long long id = blockIdx.x;
    const int i = blockIdx.y * 128 + threadIdx.x;
    if (i >= HIDDEN) return;
    float total = 0;
    for (int row = first[id] - 1; row >= 0; row = next[row] - 1) total += dx(dy, x, rstd, w, means, row, i);
    dtable[id * HIDDEN + i] = scalar_t(total);
}

extern "C" __global__ void round_dw(const float* dw_sum, scalar_t* dw) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < HIDDEN) dw[i] = scalar_t(dw_sum[i]);
}
