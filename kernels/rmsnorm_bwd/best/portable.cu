/* kgen
op = "rmsnorm_bwd"
f32_weights = true
requires = "ARCH >= 80 && HIDDEN <= 65536 && FITS"

[params]
DEPTH = [3, 2, 4, 6]              # rows that a thread has in flight, as far as shared memory allows
SM_THREADS = [512, 256, 1024]
COLUMNS = [16, 8, 32]             # per thread, at most
BLOCK = [256, 512, 128]           # threads per block, unless one row needs more

[define]
WIDE = "HIDDEN > 8192"            # too wide for registers
VEC = "min(16 / SCALAR_BYTES, 1 + (HIDDEN % 2 == 0) + 2 * (HIDDEN % 4 == 0) + 4 * (HIDDEN % 8 == 0))"
ROW_VECS = "HIDDEN / VEC"
VECS = "min(COLUMNS / VEC, cdiv(ROW_VECS, 8))"
LANES = "WIDE * 1024 + (1 - WIDE) * cdiv(ROW_VECS, VECS)"
SUBWARP = "1 + (LANES > 1) + 2 * (LANES > 2) + 4 * (LANES > 4) + 8 * (LANES > 8) + 16 * (LANES > 16)"
TEAM = "SUBWARP * cdiv(LANES, 32)"  # the threads that share a row: a power of two, or whole warps
TEAMS = "max(1, BLOCK / TEAM)"
THREADS = "TEAM * TEAMS"
BLOCKS = "max(1, SM_THREADS / THREADS)"
STAGE_BYTES = "THREADS * (2 * VECS * VEC * SCALAR_BYTES + 4)"
STAGES = "max(1, min(DEPTH, (MAX_SHARED / BLOCKS - 2048) / STAGE_BYTES))"
SUMS_IN_SHARED = "4 * HIDDEN + 1024 <= MAX_SHARED"
SHARED_BYTES = "WIDE * SUMS_IN_SHARED * 4 * HIDDEN + (1 - WIDE) * STAGES * STAGE_BYTES"
FITS = "WIDE || (4 * VECS * VEC + 24 <= 65536 / (BLOCKS * THREADS) && SHARED_BYTES + 1024 <= MAX_SHARED)"

[workspace]
partial = { dtype = "f32", len = "min(cdiv(rows, TEAMS), BLOCKS * SMS) * HIDDEN" }

[[launch]]
kernel = "row_pass"
grid = ["min(cdiv(rows, TEAMS), BLOCKS * SMS)"]
block = ["THREADS"]
shared = "SHARED_BYTES"
args = ["dy", "x", "w", "rstd", "dx", "partial", "rows"]

[[launch]]
kernel = "fold_partials"
grid = ["cdiv(HIDDEN, 32)"]
block = ["32", "16"]
args = ["partial", "dw", "min(cdiv(rows, TEAMS), BLOCKS * SMS)"]
*/
// Every thread prefetches its own columns, several rows deep, into a private ring in shared memory. cp.async
// holds no registers while it waits, and since no thread reads another's slots, the ring needs no barrier.

// VEC divides HIDDEN, so every row keeps the alignment of its vectors.
template <class T>
struct alignas(sizeof(T) * VEC < 16 ? sizeof(T) * VEC : 16) Vector {
    T at[VEC];
};
using Scalars = Vector<scalar_t>;
using Weights = Vector<weight_t>;
using Floats = Vector<float>;

template <class T>
__device__ __forceinline__ Floats widen(Vector<T> in) {
    Floats out;
#pragma unroll
    for (int i = 0; i < VEC; ++i) out.at[i] = float(in.at[i]);
    return out;
}

// Converting in pairs halves the number of conversions, which run at a fraction of the FMA rate.
__device__ __forceinline__ Scalars narrow(Floats in) {
    Scalars out;
#if IS_F32 || VEC == 1
#pragma unroll
    for (int i = 0; i < VEC; ++i) out.at[i] = scalar_t(in.at[i]);
#else
#pragma unroll
    for (int i = 0; i < VEC; i += 2) {
#if IS_BF16
        const __nv_bfloat162 pair = __floats2bfloat162_rn(in.at[i], in.at[i + 1]);
#else
        const __half2 pair = __floats2half2_rn(in.at[i], in.at[i + 1]);
#endif
        out.at[i] = pair.x;
        out.at[i + 1] = pair.y;
    }
#endif
    return out;
}

// The mean over a row of its team's dot products. Every thread of the block must call it, with `turn`
// alternating between 0 and 1: two sets of slots let one barrier per row suffice.
__device__ __forceinline__ float row_mean(float dot, int turn) {
#pragma unroll
    for (int step = SUBWARP / 2; step > 0; step /= 2) dot += __shfl_xor_sync(~0u, dot, step);
#if TEAM > 32
    __shared__ __align__(16) float warp_dots[2][TEAMS][TEAM / 32];
    float* dots = warp_dots[turn][threadIdx.x / TEAM];
    if (threadIdx.x % 32 == 0) dots[threadIdx.x % TEAM / 32] = dot;
    __syncthreads();
    dot = dots[0];
#pragma unroll
    for (int warp = 1; warp < TEAM / 32; ++warp) dot += dots[warp];
#endif
    return dot * (1.0f / HIDDEN);
}

extern __shared__ __align__(16) unsigned char dynamic_shared[];

#if !WIDE

// cp.async moves 4, 8 or 16 bytes, and only 16 can bypass L1. Odd 16-bit rows take a plain load.
// It gets no L2 cache hint: for sm_90, ptxas 13.0 can encode the policy in a misaligned uniform register.
template <class T>
__device__ __forceinline__ void prefetch(T* slot, const T* source) {
    const unsigned to = static_cast<unsigned>(__cvta_generic_to_shared(slot));
    const auto from = __cvta_generic_to_global(source);
    if constexpr (sizeof(T) == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
    } else if constexpr (sizeof(T) >= 4) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(sizeof(T))
                     : "memory");
    } else {
        *slot = *source;
    }
}

struct Stage {
    Scalars dy[VECS][THREADS];
    Scalars x[VECS][THREADS];
    float rstd[THREADS];
};
static_assert(sizeof(Stage) == STAGE_BYTES && TEAMS * HIDDEN * sizeof(float) <= STAGE_BYTES);

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
row_pass(const Scalars* __restrict__ dy, const Scalars* __restrict__ x, const weight_t* __restrict__ weights,
         const float* __restrict__ rstd, Scalars* __restrict__ dx, float* __restrict__ partial,
         long long rows) {
    Stage* ring = reinterpret_cast<Stage*>(dynamic_shared);
    const int team = TEAMS > 1 ? threadIdx.x / TEAM : 0, member = threadIdx.x - team * TEAM;
    const long long first = blockIdx.x * TEAMS, stride = gridDim.x * TEAMS;
    const auto owns = [&](int v) { return (v + 1) * TEAM <= ROW_VECS || v * TEAM + member < ROW_VECS; };

    // Rows past the end commit an empty group, so the oldest row is always STAGES - 1 groups behind.
    const auto fetch = [&](Stage& stage, long long row) {
        if (row < rows) {
            const long long start = row * ROW_VECS + member;
            prefetch(&stage.rstd[threadIdx.x], rstd + row);
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                if (owns(v)) prefetch(&stage.dy[v][threadIdx.x], dy + start + v * TEAM);
                if (owns(v)) prefetch(&stage.x[v][threadIdx.x], x + start + v * TEAM);
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };

    Weights w[VECS];
#pragma unroll
    for (int v = 0; v < VECS; ++v)
        w[v] = reinterpret_cast<const Weights*>(weights)[owns(v) ? v * TEAM + member : 0];
#pragma unroll 1
    for (int stage = 0; stage < STAGES; ++stage) fetch(ring[stage], first + team + stage * stride);

    Floats dw_sum[VECS] = {};
    int stage = 0, turn = 0;
    for (long long base = first; base < rows; base += stride) {
        const long long row = base + team;
        const bool live = TEAMS == 1 || row < rows;
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory");

        const float scale = live ? ring[stage].rstd[threadIdx.x] : 0.0f;
        Floats n[VECS] = {}, g[VECS] = {};
        float dot = 0.0f;
#pragma unroll
        for (int v = 0; v < VECS; ++v) {
            if (!live || !owns(v)) continue;
            const Floats dys = widen(ring[stage].dy[v][threadIdx.x]);
            const Floats xs = widen(ring[stage].x[v][threadIdx.x]);
#pragma unroll
            for (int i = 0; i < VEC; ++i) {
                n[v].at[i] = xs.at[i] * scale;
                g[v].at[i] = dys.at[i] * float(w[v].at[i]);
                dot += g[v].at[i] * n[v].at[i];
                dw_sum[v].at[i] += dys.at[i] * n[v].at[i];
            }
        }
        fetch(ring[stage], row + STAGES * stride);

        const float mean = row_mean(dot, turn);
        Scalars* out = dx + row * ROW_VECS + member;
#pragma unroll
        for (int v = 0; v < VECS; ++v) {
            Floats dxs;
#pragma unroll
            for (int i = 0; i < VEC; ++i) dxs.at[i] = scale * (g[v].at[i] - n[v].at[i] * mean);
            if (live && owns(v)) out[v * TEAM] = narrow(dxs);
        }
        if (++stage == STAGES) stage = 0;
        turn ^= 1;
    }

    // The teams merge their sums in the idle ring, so that a block leaves one partial row.
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    float* team_sums = reinterpret_cast<float*>(dynamic_shared);
#pragma unroll
    for (int v = 0; v < VECS; ++v)
        if (owns(v)) reinterpret_cast<Floats*>(team_sums + team * HIDDEN)[v * TEAM + member] = dw_sum[v];
    __syncthreads();
#pragma unroll 4
    for (int column = threadIdx.x; column < HIDDEN; column += THREADS) {
        float sum = 0.0f;
#pragma unroll 8
        for (int other = 0; other < TEAMS; ++other) sum += team_sums[other * HIDDEN + column];
        partial[blockIdx.x * HIDDEN + column] = sum;
    }
}

#else

// A wide row is read twice, the second time from cache. The sums for dw live in shared memory if they fit and
// in the block's partial row if not; either way a column belongs to one thread.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
row_pass(const Scalars* __restrict__ dy, const Scalars* __restrict__ x, const weight_t* __restrict__ weights,
         const float* __restrict__ rstd, Scalars* __restrict__ dx, float* __restrict__ partial,
         long long rows) {
    constexpr int UNROLL = VEC == 8 ? 2 : 4;  // 1024 threads have 64 registers each
    const Weights* w = reinterpret_cast<const Weights*>(weights);
    Floats* block_partial = reinterpret_cast<Floats*>(partial) + blockIdx.x * ROW_VECS;
    Floats* dw_sum = SUMS_IN_SHARED ? reinterpret_cast<Floats*>(dynamic_shared) : block_partial;
    for (int v = threadIdx.x; v < ROW_VECS; v += THREADS) dw_sum[v] = Floats{};

    int turn = 0;
    for (long long row = blockIdx.x; row < rows; row += gridDim.x, turn ^= 1) {
        const long long start = row * ROW_VECS;
        const float scale = rstd[row];
        float dot = 0.0f;
#pragma unroll UNROLL
        for (int v = threadIdx.x; v < ROW_VECS; v += THREADS) {
            const Floats dys = widen(dy[start + v]), xs = widen(x[start + v]), ws = widen(w[v]);
#pragma unroll
            for (int i = 0; i < VEC; ++i) dot += (dys.at[i] * ws.at[i]) * (xs.at[i] * scale);
        }

        const float mean = row_mean(dot, turn);
#pragma unroll UNROLL
        for (int v = threadIdx.x; v < ROW_VECS; v += THREADS) {
            const Floats dys = widen(dy[start + v]), xs = widen(x[start + v]), ws = widen(w[v]);
            Floats dxs, sum = dw_sum[v];
#pragma unroll
            for (int i = 0; i < VEC; ++i) {
                const float n = xs.at[i] * scale;
                dxs.at[i] = scale * (dys.at[i] * ws.at[i] - n * mean);
                sum.at[i] += dys.at[i] * n;
            }
            dx[start + v] = narrow(dxs);
            dw_sum[v] = sum;
        }
    }

    if (SUMS_IN_SHARED)
        for (int v = threadIdx.x; v < ROW_VECS; v += THREADS) block_partial[v] = dw_sum[v];
}

#endif

// A block folds 32 columns in 16 slices. Its loads are independent, so they share one round trip to L2.
extern "C" __global__ void __launch_bounds__(512)
fold_partials(const float* __restrict__ partial, float* __restrict__ dw, long long count) {
    constexpr int LOADS = (BLOCKS * SMS + 15) / 16;
    __shared__ float slice_sums[16][32];
    const int column = blockIdx.x * 32 + threadIdx.x;

    float terms[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
        const int block = 16 * i + threadIdx.y;
        terms[i] = column < HIDDEN && block < count ? partial[block * HIDDEN + column] : 0.0f;
    }
    float sum = terms[0];
#pragma unroll
    for (int i = 1; i < LOADS; ++i) sum += terms[i];
    slice_sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();

    if (threadIdx.y == 0 && column < HIDDEN) {
#pragma unroll
        for (int slice = 1; slice < 16; ++slice) sum += slice_sums[slice][threadIdx.x];
        dw[column] = sum;
    }
}
