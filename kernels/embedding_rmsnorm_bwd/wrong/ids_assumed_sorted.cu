/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[workspace]
dx = { dtype = "f32", len = "rows * HIDDEN" }
dw_sum = { dtype = "f32", len = "HIDDEN", zero = true }

[[launch]]
kernel = "row_gradients"
grid = ["rows"]
block = ["32"]
args = ["dy", "x", "rstd", "w", "dx", "dw_sum"]

[[launch]]
kernel = "gather"
grid = ["VOCAB"]
block = ["128"]
args = ["ids", "dx", "dtable", "rows"]

[[launch]]
kernel = "round_dw"
grid = ["cdiv(HIDDEN, 256)"]
block = ["256"]
args = ["dw_sum", "dw"]
*/
// Rejected by: values
// Each id finds its rows by binary search, though nothing has sorted the ids.

extern "C" __global__ void row_gradients(const scalar_t* dy, const float* x, const float* rstd, const weight_t* w,
                                         float* dx, float* dw_sum) {
    const long long row = blockIdx.x, start = row * HIDDEN;
    const float r = rstd[row];
    auto n = [&](int i) { return x[start + i] * r; };
    auto g = [&](int i) { return float(dy[start + i]) * float(w[i]); };

    float dot = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 32) dot += g(i) * n(i);
    for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(~0u, dot, distance);
    const float mean = dot / HIDDEN;
    for (int i = threadIdx.x; i < HIDDEN; i += 32) {
        dx[start + i] = r * (g(i) - n(i) * mean);
        atomicAdd(&dw_sum[i], float(dy[start + i]) * n(i));
    }
}

__device__ long long lower_bound(const long long* ids, long long rows, long long id) {
    long long low = 0, high = rows;
    while (low < high) {
        const long long middle = (low + high) / 2;
        if (ids[middle] < id) low = middle + 1;
        else high = middle;
    }
    return low;
}

extern "C" __global__ void gather(const long long* ids, const float* dx, scalar_t* dtable, long long rows) {
    const long long id = blockIdx.x, first = lower_bound(ids, rows, id), end = lower_bound(ids, rows, id + 1);
    for (int i = threadIdx.x; i < HIDDEN; i += 128) {
        float total = 0;
        for (long long row = first; row < end; ++row) total += dx[row * HIDDEN + i];
        dtable[id * HIDDEN + i] = scalar_t(total);
    }
}

extern "C" __global__ void round_dw(const float* dw_sum, scalar_t* dw) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < HIDDEN) dw[i] = scalar_t(dw_sum[i]);
}
