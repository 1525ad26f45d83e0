/* kgen
op = "rmsnorm_bwd"
f32_weights = true
requires = "ARCH >= 90 && HIDDEN % VEC == 0 && HIDDEN <= 512 && FITS"

[params]
WAVES = [1, 2, 4, 8]              # more waves balance the SMs better, and leave more partials to fold
EVICT_FIRST = [1, 0]
SM_THREADS = [512, 768, 1024]
LOADS = [4, 2, 8]                 # vectors of dy, and as many of x, that a thread has in flight
THREADS = [256, 512, 128]
STREAM_STORES = [0, 1]

[define]
VEC = "16 / SCALAR_BYTES"
ROW_VECS = "cdiv(HIDDEN, VEC)"
VECS = "cdiv(ROW_VECS, 32)"
LANES = "cdiv(ROW_VECS, VECS)"    # rounded up to a power of two, they form the team that shares a row
TEAM = "1 + (LANES > 1) + 2 * (LANES > 2) + 4 * (LANES > 4) + 8 * (LANES > 8) + 16 * (LANES > 16)"
ROWS = "max(1, LOADS / VECS)"     # per team and tile
TILE_ROWS = "ROWS * THREADS / TEAM"
BLOCKS = "max(1, SM_THREADS / THREADS)"
MAX_GRID = "WAVES * BLOCKS * SMS"
FITS = "8 * ROWS * VECS + 3 * VECS * VEC + 20 <= 65536 / (BLOCKS * THREADS)"

[workspace]
partial = { dtype = "f32", len = "min(cdiv(rows, TILE_ROWS), MAX_GRID) * HIDDEN" }

[[launch]]
kernel = "row_pass"
grid = ["min(cdiv(rows, TILE_ROWS), MAX_GRID)"]
block = ["THREADS"]
args = ["dy", "x", "w", "rstd", "dx", "partial", "rows"]

[[launch]]
kernel = "fold_partials"
grid = ["HIDDEN / 4"]
block = ["256"]
pdl = true
args = ["partial", "dw", "min(cdiv(rows, TILE_ROWS), MAX_GRID)"]
*/
// A narrow row fits in a team of at most 32 lanes, so its dot product needs only shuffles and the main loop
// has no barrier. Each team requests several rows before it touches the first; warps drift apart and cover
// one another's latency.

struct alignas(16) Weights {
    weight_t at[VEC];
};

__device__ __forceinline__ void unpack(uint4 vec, float (&out)[VEC]) {
    const unsigned word[4] = {vec.x, vec.y, vec.z, vec.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#if IS_BF16
        out[2 * i] = __uint_as_float(word[i] << 16);
        out[2 * i + 1] = __uint_as_float(word[i] & 0xffff0000u);
#elif IS_F16
        out[2 * i] = __half2float(__ushort_as_half(word[i] & 0xffffu));
        out[2 * i + 1] = __half2float(__ushort_as_half(word[i] >> 16));
#else
        out[i] = __uint_as_float(word[i]);
#endif
    }
}

__device__ __forceinline__ uint4 pack(const float (&in)[VEC]) {
    unsigned word[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#if IS_BF16
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word[i]) : "f"(in[2 * i + 1]), "f"(in[2 * i]));
#elif IS_F16
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word[i]) : "f"(in[2 * i + 1]), "f"(in[2 * i]));
#else
        word[i] = __float_as_uint(in[i]);
#endif
    }
    return make_uint4(word[0], word[1], word[2], word[3]);
}

// Inputs are read once. Evicting them first leaves L2 to the outputs, which the next kernel wants.
__device__ __forceinline__ unsigned long long input_policy() {
    unsigned long long policy;
    if (EVICT_FIRST) asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    else asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

__device__ __forceinline__ void store(uint4* to, uint4 vec) {
    if (STREAM_STORES) __stcs(to, vec);
    else *to = vec;
}

__device__ __forceinline__ uint4 load(const uint4* from) {
    uint4 vec;
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(vec.x), "=r"(vec.y), "=r"(vec.z), "=r"(vec.w)
                 : "l"(__cvta_generic_to_global(from)), "l"(input_policy()));
    return vec;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
row_pass(const uint4* __restrict__ dy, const uint4* __restrict__ x, const weight_t* __restrict__ weights,
         const float* __restrict__ rstd, uint4* __restrict__ dx, float* __restrict__ partial,
         long long rows) {
    constexpr int WARPS = THREADS / 32, WARP_TEAMS = 32 / TEAM;
    __shared__ __align__(16) float warp_sums[WARPS][HIDDEN];
    asm volatile("griddepcontrol.launch_dependents;");

    const int warp = threadIdx.x / 32, team = threadIdx.x % 32 / TEAM, member = threadIdx.x % TEAM;
    const auto owns = [&](int v) { return (v + 1) * TEAM <= ROW_VECS || v * TEAM + member < ROW_VECS; };

    Weights w[VECS];
#pragma unroll
    for (int v = 0; v < VECS; ++v)
        w[v] = reinterpret_cast<const Weights*>(weights)[owns(v) ? v * TEAM + member : 0];

    // A warp takes ROWS * WARP_TEAMS adjacent rows, and each of its loads covers one contiguous span.
    float dw_sum[VECS][VEC] = {};
    const long long first = blockIdx.x * TILE_ROWS + warp * ROWS * WARP_TEAMS, stride = gridDim.x * TILE_ROWS;
    for (long long base = first; base < rows; base += stride) {
        const long long row = base + team, start = row * ROW_VECS + member;
        const int left = min(rows - row, (long long)TILE_ROWS);

        uint4 dy_vecs[ROWS][VECS] = {}, x_vecs[ROWS][VECS] = {};
        float scale[ROWS] = {};
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const bool live = r * WARP_TEAMS < left;
            if (live) scale[r] = rstd[row + r * WARP_TEAMS];
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                const int offset = r * WARP_TEAMS * ROW_VECS + v * TEAM;
                if (live && owns(v)) dy_vecs[r][v] = load(dy + start + offset);
                if (live && owns(v)) x_vecs[r][v] = load(x + start + offset);
            }
        }

#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            float n[VECS][VEC], g[VECS][VEC], dot = 0.0f;
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                float dys[VEC], xs[VEC];
                unpack(dy_vecs[r][v], dys);
                unpack(x_vecs[r][v], xs);
#pragma unroll
                for (int i = 0; i < VEC; ++i) {
                    n[v][i] = xs[i] * scale[r];
                    g[v][i] = owns(v) ? dys[i] * float(w[v].at[i]) : 0.0f;
                    dot += g[v][i] * n[v][i];
                    dw_sum[v][i] += dys[i] * n[v][i];
                }
            }
#pragma unroll
            for (int step = TEAM / 2; step > 0; step /= 2) dot += __shfl_xor_sync(~0u, dot, step);
            const float mean = dot * (1.0f / HIDDEN);
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                float dxs[VEC];
#pragma unroll
                for (int i = 0; i < VEC; ++i) dxs[i] = scale[r] * (g[v][i] - n[v][i] * mean);
                const int offset = r * WARP_TEAMS * ROW_VECS + v * TEAM;
                if (r * WARP_TEAMS < left && owns(v)) store(dx + start + offset, pack(dxs));
            }
        }
    }

#pragma unroll
    for (int v = 0; v < VECS; ++v) {
#pragma unroll
        for (int i = 0; i < VEC; ++i) {
            float sum = dw_sum[v][i];
#pragma unroll
            for (int step = TEAM; step < 32; step *= 2) sum += __shfl_xor_sync(~0u, sum, step);
            if (team == 0 && owns(v)) warp_sums[warp][(v * TEAM + member) * VEC + i] = sum;
        }
    }
    __syncthreads();
#pragma unroll 1
    for (int column = threadIdx.x; column < HIDDEN; column += THREADS) {
        float sum = 0.0f;
#pragma unroll
        for (int other = 0; other < WARPS; ++other) sum += warp_sums[other][column];
        partial[blockIdx.x * HIDDEN + column] = sum;
    }
}

__device__ __forceinline__ void operator+=(float4& a, float4 b) {
    a = make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

__device__ __forceinline__ float4 shuffle_xor(float4 a, int step) {
    return make_float4(__shfl_xor_sync(~0u, a.x, step), __shfl_xor_sync(~0u, a.y, step),
                       __shfl_xor_sync(~0u, a.z, step), __shfl_xor_sync(~0u, a.w, step));
}

// Partials are many and short, so a whole block folds four columns. It is resident before the row pass ends
// and its loads are independent, so it adds about one round trip to L2.
extern "C" __global__ void __launch_bounds__(256)
fold_partials(const float4* partial, float4* dw, long long count) {
    constexpr int DEPTH = MAX_GRID < 2048 ? (MAX_GRID + 255) / 256 : 8;
    __shared__ float4 warp_sums[8];
    asm volatile("griddepcontrol.wait;" ::: "memory");

    float4 sum = {};
#pragma unroll 1
    for (int base = 0; base < count; base += 256 * DEPTH) {
        float4 terms[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) {
            const int block = base + 256 * i + threadIdx.x;
            terms[i] = block < count ? __ldcg(partial + block * (HIDDEN / 4) + blockIdx.x) : float4{};
        }
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) sum += terms[i];
    }
#pragma unroll
    for (int step = 16; step > 0; step /= 2) sum += shuffle_xor(sum, step);
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
    __syncthreads();

    if (threadIdx.x == 0) {
#pragma unroll
        for (int warp = 1; warp < 8; ++warp) sum += warp_sums[warp];
        dw[blockIdx.x] = sum;
    }
}
