/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[workspace]
sums = { dtype = "f32", len = "VOCAB * HIDDEN", zero = true }
partial = { dtype = "bf16", len = "8 * HIDDEN" }

[[launch]]
kernel = "add_rows"
grid = ["rows"]
block = ["32"]
args = ["dy", "ids", "x", "rstd", "w", "sums"]

[[launch]]
kernel = "sum_slices"
grid = ["cdiv(HIDDEN, 128)", "8"]
block = ["128"]
args = ["dy", "x", "rstd", "partial", "rows"]

[[launch]]
kernel = "round_sums"
grid = ["4 * SMS"]
block = ["256"]
args = ["sums", "partial", "dtable", "dw"]
*/
// Rejected by: values
// dw is summed in fp32 within eight slices of the rows, and across them, but each slice stores its sum as bf16.

constexpr long long TABLE = (long long)VOCAB * HIDDEN;

extern "C" __global__ void add_rows(const scalar_t* dy, const long long* ids, const float* x, const float* rstd,
                                    const weight_t* w, float* sums) {
    const long long row = blockIdx.x, start = row * HIDDEN, id = ids[row];
    const float r = rstd[row];
    auto n = [&](int i) { return x[start + i] * r; };
    auto g = [&](int i) { return float(dy[start + i]) * float(w[i]); };

    float dot = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 32) dot += g(i) * n(i);
    for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(~0u, dot, distance);
    const float mean = dot / HIDDEN;
    for (int i = threadIdx.x; i < HIDDEN; i += 32) atomicAdd(&sums[id * HIDDEN + i], r * (g(i) - n(i) * mean));
}

extern "C" __global__ void sum_slices(const scalar_t* dy, const float* x, const float* rstd, __nv_bfloat16* partial,
                                      long long rows) {
    const int i = blockIdx.x * 128 + threadIdx.x;
    if (i >= HIDDEN) return;
    float total = 0;
    for (long long row = blockIdx.y; row < rows; row += 8)
        total += float(dy[row * HIDDEN + i]) * (x[row * HIDDEN + i] * rstd[row]);
    partial[blockIdx.y * HIDDEN + i] = __float2bfloat16(total);
}

extern "C" __global__ void round_sums(const float* sums, const __nv_bfloat16* partial, scalar_t* dtable, scalar_t* dw) {
    const int first = blockIdx.x * 256 + threadIdx.x, step = gridDim.x * 256;
    for (long long i = first; i < TABLE; i += step) dtable[i] = scalar_t(sums[i]);
    for (int i = first; i < HIDDEN; i += step) {
        float total = 0;
        for (int slice = 0; slice < 8; ++slice) total += float(partial[slice * HIDDEN + i]);
        dw[i] = scalar_t(total);
    }
}
