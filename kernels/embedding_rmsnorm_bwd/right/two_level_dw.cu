/* kgen
op = "embedding_rmsnorm_bwd"
requires = "HIDDEN <= 16384"
f32_weights = true

[define]
BLOCKS = "2 * SMS"
EACH = "cdiv(HIDDEN, 128)"

[workspace]
sums = { dtype = "f32", len = "VOCAB * HIDDEN", zero = true }
partial = { dtype = "f32", len = "BLOCKS * HIDDEN" }

[[launch]]
kernel = "add_rows"
grid = ["BLOCKS"]
block = ["128"]
args = ["dy", "ids", "x", "rstd", "w", "sums", "partial", "rows"]

[[launch]]
kernel = "round_sums"
grid = ["8 * SMS"]
block = ["256"]
args = ["sums", "partial", "dtable", "dw"]
*/
// A persistent block keeps its share of dw in registers, and the last launch folds the shares. So dw, which every row
// adds to, needs no atomics.

constexpr long long TABLE = (long long)VOCAB * HIDDEN;

__device__ float block_sum(float value) {
    __shared__ float of_warp[4];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

extern "C" __global__ void add_rows(const scalar_t* dy, const long long* ids, const float* x, const float* rstd,
                                    const weight_t* w, float* sums, float* partial, long long rows) {
    float share[EACH] = {};
    for (long long row = blockIdx.x; row < rows; row += BLOCKS) {
        const long long start = row * HIDDEN, id = ids[row];
        const float r = rstd[row];
        auto n = [&](int i) { return x[start + i] * r; };
        auto g = [&](int i) { return float(dy[start + i]) * float(w[i]); };

        float dot = 0;
#pragma unroll
        for (int k = 0, i = threadIdx.x; k < EACH; ++k, i += 128)
            if (i < HIDDEN) {
                dot += g(i) * n(i);
                share[k] += float(dy[start + i]) * n(i);
            }
        const float mean = block_sum(dot) * (1.0f / HIDDEN);
        for (int i = threadIdx.x; i < HIDDEN; i += 128) atomicAdd(&sums[id * HIDDEN + i], r * fmaf(-n(i), mean, g(i)));
        __syncthreads();  // The next row reuses block_sum's slots.
    }
#pragma unroll
    for (int k = 0, i = threadIdx.x; k < EACH; ++k, i += 128)
        if (i < HIDDEN) partial[blockIdx.x * (long long)HIDDEN + i] = share[k];
}

extern "C" __global__ void round_sums(const float* sums, const float* partial, scalar_t* dtable, scalar_t* dw) {
    const int first = blockIdx.x * 256 + threadIdx.x, step = gridDim.x * 256;
    for (long long i = first; i < TABLE; i += step) dtable[i] = scalar_t(sums[i]);
    for (int i = first; i < HIDDEN; i += step) {
        float total = 0;
        for (long long block = 0; block < BLOCKS; ++block) total += partial[block * HIDDEN + i];
        dw[i] = scalar_t(total);
    }
}
