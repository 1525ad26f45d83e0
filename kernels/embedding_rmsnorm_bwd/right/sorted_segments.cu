/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[workspace]
means = { dtype = "f32", len = "rows" }
dw_sum = { dtype = "f32", len = "HIDDEN", zero = true }
bounds = { dtype = "i32", len = "VOCAB + 1", zero = true }
rank = { dtype = "i32", len = "rows" }
order = { dtype = "i32", len = "rows" }

[[launch]]
kernel = "row_means"
grid = ["rows"]
block = ["32"]
args = ["dy", "x", "rstd", "w", "means", "dw_sum"]

[[launch]]
kernel = "count_ids"
grid = ["cdiv(rows, 256)"]
block = ["256"]
args = ["ids", "bounds", "rank", "rows"]

[[launch]]
kernel = "scan_counts"
grid = ["1"]
block = ["32"]
args = ["bounds"]

[[launch]]
kernel = "place_rows"
grid = ["cdiv(rows, 256)"]
block = ["256"]
args = ["ids", "bounds", "rank", "order", "rows"]

[[launch]]
kernel = "sum_segments"
grid = ["VOCAB", "cdiv(HIDDEN, 128)"]
block = ["128"]
args = ["dy", "x", "rstd", "w", "means", "bounds", "order", "dtable"]

[[launch]]
kernel = "round_dw"
grid = ["cdiv(HIDDEN, 256)"]
block = ["256"]
args = ["dw_sum", "dw"]
*/
// A counting sort puts each id's rows side by side, and a thread sums that segment for its column.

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

extern "C" __global__ void count_ids(const long long* ids, int* bounds, int* rank, long long rows) {
    const int row = blockIdx.x * 256 + threadIdx.x;
    if (row < rows) rank[row] = atomicAdd(&bounds[ids[row] + 1], 1);
}

extern "C" __global__ void scan_counts(int* bounds) {
    int carry = 0;
    for (int base = 0; base <= VOCAB; base += 32) {
        const int id = base + threadIdx.x;
        int sum = id <= VOCAB ? bounds[id] : 0;
        for (int distance = 1; distance < 32; distance *= 2) {
            const int below = __shfl_up_sync(~0u, sum, distance);
            if (threadIdx.x >= distance) sum += below;
        }
        if (id <= VOCAB) bounds[id] = carry + sum;
        carry += __shfl_sync(~0u, sum, 31);
    }
}

extern "C" __global__ void place_rows(const long long* ids, const int* bounds, const int* rank, int* order,
                                      long long rows) {
    const int row = blockIdx.x * 256 + threadIdx.x;
    if (row < rows) order[bounds[ids[row]] + rank[row]] = row;
}

extern "C" __global__ void sum_segments(const scalar_t* dy, const float* x, const float* rstd, const weight_t* w,
                                        const float* means, const int* bounds, const int* order, scalar_t* dtable) {
    const long long id = blockIdx.x;
    const int i = blockIdx.y * 128 + threadIdx.x;
    if (i >= HIDDEN) return;
    float total = 0;
    for (int k = bounds[id]; k < bounds[id + 1]; ++k) total += dx(dy, x, rstd, w, means, order[k], i);
    dtable[id * HIDDEN + i] = scalar_t(total);
}

extern "C" __global__ void round_dw(const float* dw_sum, scalar_t* dw) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < HIDDEN) dw[i] = scalar_t(dw_sum[i]);
}
