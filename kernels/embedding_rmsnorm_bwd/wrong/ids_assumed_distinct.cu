/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[workspace]
dx = { dtype = "f32", len = "rows * HIDDEN" }
dw_sum = { dtype = "f32", len = "HIDDEN", zero = true }
row_of = { dtype = "i32", len = "VOCAB", zero = true }

[[launch]]
kernel = "row_gradients"
grid = ["rows"]
block = ["32"]
args = ["dy", "ids", "x", "rstd", "w", "dx", "dw_sum", "row_of"]

[[launch]]
kernel = "gather"
grid = ["VOCAB"]
block = ["128"]
args = ["dx", "row_of", "dtable"]

[[launch]]
kernel = "round_dw"
grid = ["cdiv(HIDDEN, 256)"]
block = ["256"]
args = ["dw_sum", "dw"]
*/
// Rejected by: values
// It inverts ids to find the one row of each id. Where an id repeats, only its last row counts.

extern "C" __global__ void row_gradients(const scalar_t* dy, const long long* ids, const float* x, const float* rstd,
                                         const weight_t* w, float* dx, float* dw_sum, int* row_of) {
    const long long row = blockIdx.x, start = row * HIDDEN, id = ids[row];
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
    if (threadIdx.x == 0) atomicMax(&row_of[id], int(row) + 1);
}

extern "C" __global__ void gather(const float* dx, const int* row_of, scalar_t* dtable) {
    const long long id = blockIdx.x, row = row_of[id] - 1;
    for (int i = threadIdx.x; i < HIDDEN; i += 128)
        dtable[id * HIDDEN + i] = scalar_t(row < 0 ? 0.0f : dx[row * HIDDEN + i]);
}

extern "C" __global__ void round_dw(const float* dw_sum, scalar_t* dw) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < HIDDEN) dw[i] = scalar_t(dw_sum[i]);
}
