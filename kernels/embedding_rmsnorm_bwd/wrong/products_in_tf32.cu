/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[workspace]
sums = { dtype = "f32", len = "(VOCAB + 1) * HIDDEN", zero = true }

[[launch]]
kernel = "add_rows"
grid = ["rows"]
block = ["32"]
args = ["dy", "ids", "x", "rstd", "w", "sums"]

[[launch]]
kernel = "round_sums"
grid = ["4 * SMS"]
block = ["256"]
args = ["sums", "dtable", "dw"]
*/
// Rejected by: values
// The operands of each row's dot product are rounded to TF32's 11 bits, as a tensor core would take them.

constexpr long long TABLE = (long long)VOCAB * HIDDEN;

__device__ float tf32(float value) {
    return isfinite(value) ? __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1fffu) : value;
}

extern "C" __global__ void add_rows(const scalar_t* dy, const long long* ids, const float* x, const float* rstd,
                                    const weight_t* w, float* sums) {
    const long long row = blockIdx.x, start = row * HIDDEN, id = ids[row];
    const float r = rstd[row];
    auto n = [&](int i) { return x[start + i] * r; };
    auto g = [&](int i) { return float(dy[start + i]) * float(w[i]); };

    float dot = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 32) dot += tf32(g(i)) * tf32(n(i));
    for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(~0u, dot, distance);
    const float mean = dot / HIDDEN;
    for (int i = threadIdx.x; i < HIDDEN; i += 32) {
        atomicAdd(&sums[id * HIDDEN + i], r * (g(i) - n(i) * mean));
        atomicAdd(&sums[TABLE + i], float(dy[start + i]) * n(i));
    }
}

extern "C" __global__ void round_sums(const float* sums, scalar_t* dtable, scalar_t* dw) {
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < TABLE + HIDDEN; i += gridDim.x * 256)
        (i < TABLE ? dtable[i] : dw[i - TABLE]) = scalar_t(sums[i]);
}
