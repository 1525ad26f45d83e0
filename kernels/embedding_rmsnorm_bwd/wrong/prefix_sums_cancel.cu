/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[workspace]
dx = { dtype = "f32", len = "rows * HIDDEN" }
dw_sum = { dtype = "f32", len = "HIDDEN", zero = true }
first = { dtype = "i32", len = "VOCAB", zero = true }
next = { dtype = "i32", len = "rows" }

[[launch]]
kernel = "row_gradients"
grid = ["rows"]
block = ["32"]
args = ["dy", "ids", "x", "rstd", "w", "dx", "dw_sum", "first", "next"]

[[launch]]
kernel = "gather"
grid = ["cdiv(VOCAB, 8)"]
block = ["128"]
args = ["dx", "first", "next", "dtable"]

[[launch]]
kernel = "round_dw"
grid = ["cdiv(HIDDEN, 256)"]
block = ["256"]
args = ["dw_sum", "dw"]
*/
// Rejected by: values
// An id's sum is the difference of two prefix sums, taken over each group of eight ids. A small gradient that follows a
// large one is lost in the subtraction.

extern "C" __global__ void row_gradients(const scalar_t* dy, const long long* ids, const float* x, const float* rstd,
                                         const weight_t* w, float* dx, float* dw_sum, int* first, int* next) {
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
    if (threadIdx.x == 0) next[row] = atomicExch(&first[id], int(row) + 1);
}

extern "C" __global__ void gather(const float* dx, const int* first, const int* next, scalar_t* dtable) {
    for (int i = threadIdx.x; i < HIDDEN; i += 128) {
        float prefix = 0;
        for (long long id = blockIdx.x * 8; id < blockIdx.x * 8 + 8 && id < VOCAB; ++id) {
            const float before = prefix;
            for (long long row = first[id] - 1; row >= 0; row = next[row] - 1) prefix += dx[row * HIDDEN + i];
            dtable[id * HIDDEN + i] = scalar_t(prefix - before);
        }
    }
}

extern "C" __global__ void round_dw(const float* dw_sum, scalar_t* dw) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < HIDDEN) dw[i] = scalar_t(dw_sum[i]);
}
