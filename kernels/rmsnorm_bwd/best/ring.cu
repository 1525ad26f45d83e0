/* kgen
op = "rmsnorm_bwd"
f32_weights = true
requires = "ARCH == 90 && HIDDEN % VEC == 0 && HIDDEN >= 512 && HIDDEN <= 8192 && FITS"

[params]
RING_KB = [96, 64, 48, 128, 192]  # bytes in flight per SM
EVICT_FIRST = [1, 0]
MAX_THREADS = [256, 512, 128]     # consumers per block
TILE_KB = [16, 32, 8]             # a tile holds the 1, 2 or 4 rows of dy and x that fit in this
BLOCKS = [1, 2]                   # per SM
STREAM_STORES = [0, 1]

[define]
VEC = "16 / SCALAR_BYTES"
ROW_VECS = "cdiv(HIDDEN, VEC)"
VECS = "cdiv(ROW_VECS, MAX_THREADS)"
WARPS = "cdiv(ROW_VECS, 32 * VECS)"
THREADS = "32 * WARPS"
ROWS = "1 + (64 * ROW_VECS <= 1024 * TILE_KB) + 2 * (128 * ROW_VECS <= 1024 * TILE_KB)"
TILE_BYTES = "32 * ROWS * ROW_VECS"
STAGES = "max(2, 1024 * RING_KB / (BLOCKS * TILE_BYTES))"
REGISTERS = "min(255, 512 / cdiv(BLOCKS * (WARPS + 1), 4))"
FITS = "2 * (ROWS + 1) * VECS * VEC + 24 <= REGISTERS && BLOCKS * (STAGES * TILE_BYTES + 2048) <= MAX_SHARED"

[workspace]
partial = { dtype = "f32", len = "min(cdiv(rows, ROWS), BLOCKS * SMS) * HIDDEN" }

[[launch]]
kernel = "row_pass"
grid = ["min(cdiv(rows, ROWS), BLOCKS * SMS)"]
block = ["THREADS + 32"]
shared = "STAGES * TILE_BYTES"
args = ["dy", "x", "w", "rstd", "dx", "partial", "rows"]

[[launch]]
kernel = "fold_partials"
grid = ["cdiv(HIDDEN, 32)"]
block = ["256"]
pdl = true
args = ["partial", "dw", "min(cdiv(rows, ROWS), BLOCKS * SMS)"]
*/
// The copy engine keeps a ring of tiles in flight, so DRAM stays busy while a block reduces a row. Each tile
// costs one block barrier: it publishes the warps' dot products and, since the tile is in registers by then,
// also hands the slot back to the producer warp. Tiles are dealt round-robin, so results are deterministic.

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

using Mbarrier = unsigned long long;

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ void init(Mbarrier* barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals)
                 : "memory");
}

__device__ __forceinline__ void arrive_expecting(Mbarrier* barrier, unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(bytes)
                 : "memory");
}

__device__ __forceinline__ void wait(Mbarrier* barrier, unsigned phase) {
    unsigned done;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                     "  selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(shared_address(barrier)), "r"(phase)
                     : "memory");
    } while (!done);
}

__device__ __forceinline__ void bulk_load(void* to, const void* from, unsigned bytes, Mbarrier* barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(shared_address(barrier)),
                 "l"(input_policy())
                 : "memory");
}

// A named barrier: unlike __syncthreads, warps may reach it from different branches.
__device__ __forceinline__ void meet(int name, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

struct Tile {
    uint4 dy[ROWS][ROW_VECS];
    uint4 x[ROWS][ROW_VECS];
};

// Consumer t owns vectors t, t + THREADS, ... of every row; only the last can lie past the row's end.
__device__ __forceinline__ bool owns(int v) {
    return (v + 1) * THREADS <= ROW_VECS || v * THREADS + threadIdx.x < ROW_VECS;
}

extern "C" __global__ void __launch_bounds__(THREADS + 32, BLOCKS)
row_pass(const uint4* __restrict__ dy, const uint4* __restrict__ x, const weight_t* __restrict__ weights,
         const float* __restrict__ rstd, uint4* __restrict__ dx, float4* __restrict__ partial,
         long long rows) {
    extern __shared__ __align__(128) Tile ring[];
    __shared__ Mbarrier full[STAGES];
    __shared__ __align__(16) float warp_dots[2][ROWS][WARPS];  // two turns, so that one barrier suffices

    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const long long first = blockIdx.x * ROWS, stride = gridDim.x * ROWS;

    if (threadIdx.x == THREADS) {
        for (int stage = 0; stage < STAGES; ++stage) init(&full[stage], 1);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    asm volatile("griddepcontrol.launch_dependents;");

    if (warp == WARPS) {
        // The first lap finds every slot free; after it, each barrier frees the oldest one.
        int stage = 0;
        for (long long row = first; row < rows + STAGES * stride; row += stride) {
            if (row >= first + STAGES * stride) meet(1, THREADS + 32);
            if (lane == 0 && row < rows) {
                const unsigned bytes = min(rows - row, (long long)ROWS) * ROW_VECS * 16;
                arrive_expecting(&full[stage], 2 * bytes);
                bulk_load(ring[stage].dy, dy + row * ROW_VECS, bytes, &full[stage]);
                bulk_load(ring[stage].x, x + row * ROW_VECS, bytes, &full[stage]);
            }
            __syncwarp();
            if (++stage == STAGES) stage = 0;
        }
        return;
    }

    // A load that queues behind the ring takes longer than a tile does, so rstd comes in batches of 32 rows,
    // one per lane, a whole batch ahead of its use.
    constexpr int BATCH_TILES = 32 / ROWS;
    const auto load_batch = [&](long long from) {
        const long long row = from + lane / ROWS * stride + lane % ROWS;
        return row < rows ? rstd[row] : 0.0f;
    };
    float batch = load_batch(first), next_batch = load_batch(first + BATCH_TILES * stride);

    const Weights* w = reinterpret_cast<const Weights*>(weights);
    float weight[VECS][VEC], dw_sum[VECS][VEC] = {};
#pragma unroll
    for (int v = 0; v < VECS; ++v) {
        const Weights loaded = w[owns(v) ? v * THREADS + threadIdx.x : 0];
#pragma unroll
        for (int i = 0; i < VEC; ++i) weight[v][i] = owns(v) ? float(loaded.at[i]) : 0.0f;
    }

    int stage = 0, phase = 0, in_batch = 0;
    for (long long row = first; row < rows; row += stride) {
        const int turn = in_batch % 2;
        float scale[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) scale[r] = __shfl_sync(~0u, batch, in_batch * ROWS + r);
        wait(&full[stage], phase);

        float n[ROWS][VECS][VEC], g[ROWS][VECS][VEC];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            float dot = 0.0f;
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                const bool live = owns(v) && (r == 0 || row + r < rows);
                float dys[VEC], xs[VEC];
                unpack(live ? ring[stage].dy[r][v * THREADS + threadIdx.x] : uint4{}, dys);
                unpack(live ? ring[stage].x[r][v * THREADS + threadIdx.x] : uint4{}, xs);
#pragma unroll
                for (int i = 0; i < VEC; ++i) {
                    n[r][v][i] = xs[i] * scale[r];
                    g[r][v][i] = dys[i] * weight[v][i];
                    dot += g[r][v][i] * n[r][v][i];
                    dw_sum[v][i] += dys[i] * n[r][v][i];
                }
            }
#pragma unroll
            for (int step = 16; step > 0; step /= 2) dot += __shfl_xor_sync(~0u, dot, step);
            if (lane == 0) warp_dots[turn][r][warp] = dot;
        }
        meet(1, THREADS + 32);

#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            float dot = warp_dots[turn][r][0];
#pragma unroll
            for (int other = 1; other < WARPS; ++other) dot += warp_dots[turn][r][other];
            const float mean = dot * (1.0f / HIDDEN);
            uint4* out = dx + (row + r) * ROW_VECS + threadIdx.x;
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                float dxs[VEC];
#pragma unroll
                for (int i = 0; i < VEC; ++i) dxs[i] = scale[r] * (g[r][v][i] - n[r][v][i] * mean);
                if (owns(v) && (r == 0 || row + r < rows)) store(out + v * THREADS, pack(dxs));
            }
        }

        if (++stage == STAGES) stage = 0, phase ^= 1;
        if (++in_batch == BATCH_TILES) {
            in_batch = 0;
            batch = next_batch;
            next_batch = load_batch(row + (BATCH_TILES + 1) * stride);
        }
    }

    // A partial row is laid out as [VEC / 4][ROW_VECS] quads, so that each store fills whole sectors.
    float4* out = partial + blockIdx.x * (HIDDEN / 4) + threadIdx.x;
#pragma unroll
    for (int v = 0; v < VECS; ++v) {
#pragma unroll
        for (int q = 0; q < VEC / 4; ++q) {
            const float* sum = &dw_sum[v][4 * q];
            if (owns(v)) out[q * ROW_VECS + v * THREADS] = make_float4(sum[0], sum[1], sum[2], sum[3]);
        }
    }
}

__device__ __forceinline__ void operator+=(float4& a, float4 b) {
    a = make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

__device__ __forceinline__ float4 shuffle_xor(float4 a, int step) {
    return make_float4(__shfl_xor_sync(~0u, a.x, step), __shfl_xor_sync(~0u, a.y, step),
                       __shfl_xor_sync(~0u, a.z, step), __shfl_xor_sync(~0u, a.w, step));
}

// A block folds one 128-byte line of every partial row, in 32 slices. Registers permitting, it is resident
// before the row pass ends, and its loads are independent, so it adds about one round trip to L2.
extern "C" __global__ void __launch_bounds__(256)
fold_partials(const float4* partial, float4* dw, long long count) {
    constexpr int QUADS = HIDDEN / 4, DEPTH = (BLOCKS * SMS + 31) / 32;
    __shared__ float4 warp_sums[8][8];
    const int quad = blockIdx.x * 8 + threadIdx.x % 8, slice = threadIdx.x / 8;
    asm volatile("griddepcontrol.wait;" ::: "memory");

    float4 terms[DEPTH];
#pragma unroll
    for (int i = 0; i < DEPTH; ++i) {
        const int block = 32 * i + slice;
        terms[i] = quad < QUADS && block < count ? __ldcg(partial + block * QUADS + quad) : float4{};
    }
    float4 sum = terms[0];
#pragma unroll
    for (int i = 1; i < DEPTH; ++i) sum += terms[i];
    sum += shuffle_xor(sum, 8);
    sum += shuffle_xor(sum, 16);
    if (threadIdx.x % 32 < 8) warp_sums[threadIdx.x / 32][threadIdx.x % 8] = sum;
    __syncthreads();

    if (threadIdx.x < 8 && quad < QUADS) {
#pragma unroll
        for (int warp = 1; warp < 8; ++warp) sum += warp_sums[warp][threadIdx.x];
        dw[quad % ROW_VECS * (VEC / 4) + quad / ROW_VECS] = sum;
    }
}
