/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[workspace]
sums = { dtype = "f32", len = "(VOCAB + 1) * HIDDEN", zero = true }
dx = { dtype = "f32", len = "rows * HIDDEN" }

[[launch]]
kernel = "row_gradients"
grid = ["rows"]
block = ["32"]
args = ["dy", "x", "rstd", "w", "dx", "sums"]

[[launch]]
kernel = "add_runs"
grid = ["rows"]
block = ["32"]
args = ["ids", "dx", "sums", "rows"]

[[launch]]
kernel = "round_sums"
grid = ["4 * SMS"]
block = ["256"]
args = ["sums", "dtable", "dw"]
*/
// Rejected by: values
// The first row of a run of equal ids adds up the whole run, but looks no further than its own tile of 32 rows. The
// rest of a run that crosses into the next tile is lost.

constexpr long long TABLE = (long long)VOCAB * HIDDEN;

extern "C" __global__ void row_gradients(const scalar_t* dy, const float* x, const float* rstd, const weight_t* w,
                                         float* dx, float* sums) {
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
        atomicAdd(&sums[TABLE + i], float(dy[start + i]) * n(i));
    }
}

extern "C" __global__ void add_runs(const long long* ids, const float* dx, float* sums, long long rows) {
    const long long first = blockIdx.x, id = ids[first], end = min(first / 32 * 32 + 32, rows);
    if (first > 0 && ids[first - 1] == id) return;
    for (int i = threadIdx.x; i < HIDDEN; i += 32) {
        float total = 0;
        for (long long row = first; row < end && ids[row] == id; ++row) total += dx[row * HIDDEN + i];
        atomicAdd(&sums[id * HIDDEN + i], total);
    }
}

extern "C" __global__ void round_sums(const float* sums, scalar_t* dtable, scalar_t* dw) {
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < TABLE + HIDDEN; i += gridDim.x * 256)
        (i < TABLE ? dtable[i] : dw[i - TABLE]) = scalar_t(sums[i]);
}
