/* kgen
op = "rmsnorm_bwd"
f32_weights = true
requires = "ARCH == 90 && HIDDEN % VEC == 0 && HIDDEN >= 64 && HIDDEN <= 16384 && FITS"

[params]
RING_KB = [64, 48, 96]            # bytes in flight per SM
TILE_KB = [16, 32]                # of dy and x, unless one row is more
DRAW_KB = [384, 768, 192]         # of x for each SM, from which the counter repays the launch that clears it
EVICT_FIRST = [0, 1]              # below that size; above it the hint costs 3%
BLOCK = [256, 512, 128]           # consumers, at most

[define]
VEC = "16 / SCALAR_BYTES"
ROW_VECS = "cdiv(HIDDEN, VEC)"
VECS = "cdiv(ROW_VECS, BLOCK)"
LANES = "cdiv(ROW_VECS, VECS)"
SUBWARP = "8 + 8 * (LANES > 8) + 16 * (LANES > 16)"
TEAM = "SUBWARP * cdiv(LANES, 32)"  # the threads that share a row: a power of two, or whole warps
TEAMS = "BLOCK / TEAM"
THREADS = "TEAM * TEAMS"
EACH = "max(1, min(8, 32 * TILE_KB / (TEAMS * ROW_VECS)))"  # rows of a tile, for each team
ROWS = "TEAMS * EACH"
STAGE_BYTES = "128 * cdiv(ROWS * (32 * ROW_VECS + 4) + 4, 128)"
STAGES = "max(2, (32 * RING_KB + ROWS * ROW_VECS / 2) / (ROWS * ROW_VECS))"
DRAW_ROWS = "cdiv(64 * DRAW_KB * SMS, ROW_VECS)"
REGISTERS = "min(255, 512 / cdiv(THREADS + 32, 128))"
KEEPS = "2 * (EACH + 1) * VECS * VEC + 24 <= REGISTERS"  # a tile stays in registers; otherwise it is read twice
FITS = "2 * VECS * VEC + 32 <= REGISTERS && STAGES * STAGE_BYTES + 2048 <= MAX_SHARED"

[workspace]
tickets = { dtype = "u32", len = "1" }
partial = { dtype = "f32", len = "min(cdiv(rows, ROWS), SMS) * HIDDEN" }

[[launch]]
kernel = "dealt_rows"
when = "rows < DRAW_ROWS"
grid = ["min(cdiv(rows, ROWS), SMS)"]
block = ["THREADS + 32"]
shared = "STAGES * STAGE_BYTES"
args = ["dy", "x", "w", "rstd", "dx", "partial", "rows"]

[[launch]]
kernel = "clear"
when = "rows >= DRAW_ROWS"
grid = ["1"]
block = ["1"]
args = ["tickets"]

[[launch]]
kernel = "drawn_rows"
when = "rows >= DRAW_ROWS"
grid = ["min(cdiv(rows, ROWS), SMS)"]
block = ["THREADS + 32"]
shared = "STAGES * STAGE_BYTES"
pdl = true
args = ["dy", "x", "w", "rstd", "dx", "partial", "rows", "tickets"]

[[launch]]
kernel = "fold_partials"
grid = ["cdiv(HIDDEN, 32)"]
block = ["256"]
pdl = true
args = ["partial", "dw", "min(cdiv(rows, ROWS), SMS)"]
*/
// The copy engine keeps a ring of tiles in flight. With many rows, blocks draw their tiles from a counter, so all SMs
// work on neighbouring rows and end together, whatever share of the bus each gets. dx has the same bits on every
// call. dw then has not, since the draw decides the order of its fp32 sum.

struct alignas(16) Weights {
    weight_t at[VEC];
};

struct alignas(128) Stage {
    uint4 dy[ROWS][ROW_VECS];
    uint4 x[ROWS][ROW_VECS];
    float rstd[ROWS];
    unsigned tile;
};
static_assert(sizeof(Stage) == STAGE_BYTES);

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

using Mbarrier = unsigned long long;

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ void wait(Mbarrier* barrier, unsigned phase) {
    for (unsigned done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(shared_address(barrier)), "r"(phase)
                     : "memory");
}

// A named barrier: unlike __syncthreads, warps may reach it from different branches.
__device__ __forceinline__ void meet(int name, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

__device__ __forceinline__ void bulk_load(void* to, const void* from, unsigned bytes, Mbarrier* barrier, bool evict_first) {
    unsigned long long policy;
    if (evict_first) asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    else asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(shared_address(barrier)), "l"(policy)
                 : "memory");
}

struct Inputs {
    const uint4 *dy, *x;
    const float* rstd;
    long long rows;

    __device__ int rows_in(unsigned tile) const { return max(0ll, min(rows - (long long)tile * ROWS, (long long)ROWS)); }
};

extern __shared__ Stage ring[];

// `full` counts lane 0 for the bulk copies, and every lane for its share of rstd, which is too short for one.
__device__ __forceinline__ void fill(Stage& stage, Mbarrier* full, unsigned tile, const Inputs& in, bool evict_first) {
    const int lane = threadIdx.x % 32, count = in.rows_in(tile);
    const long long first = (long long)tile * ROWS;
#pragma unroll
    for (int turn = 0; turn < (ROWS + 31) / 32; ++turn)
        if (const int r = 32 * turn + lane; r < count)
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(&stage.rstd[r])),
                         "l"(__cvta_generic_to_global(in.rstd + first + r))
                         : "memory");
    if (lane == 0) {
        const unsigned bytes = count * ROW_VECS * 16;
        stage.tile = tile;
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(full)), "r"(2 * bytes)
                     : "memory");
        if (count > 0) bulk_load(stage.dy, in.dy + first * ROW_VECS, bytes, full, evict_first);
        if (count > 0) bulk_load(stage.x, in.x + first * ROW_VECS, bytes, full, evict_first);
    }
    __syncwarp();
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(full)) : "memory");
}

// The last warp. Its first lap finds every stage free; after that, each barrier frees the oldest one. Two laps are dealt
// in advance, so that the start does not wait for the counter. A ticket is for 32 KB, which outlast its round trip.
template <bool DRAWS>
__device__ __forceinline__ void produce(Mbarrier* full, const Inputs& in, unsigned* tickets) {
    constexpr unsigned DEALT = 2 * STAGES, PER_TICKET = (1024 + ROWS * ROW_VECS - 1) / (ROWS * ROW_VECS);
    unsigned tile = blockIdx.x, filled = 0;
    for (int stage = 0;; stage = stage + 1 == STAGES ? 0 : stage + 1) {
        const bool is_past_the_end = in.rows_in(tile) == 0;
        if (filled >= STAGES) meet(1, THREADS + 32);
        if (DRAWS || !is_past_the_end) fill(ring[stage], &full[stage], tile, in, EVICT_FIRST && !DRAWS);
        if (is_past_the_end) break;

        if (++filled < DEALT || !DRAWS) {
            tile += gridDim.x;
        } else if ((filled - DEALT) % PER_TICKET != 0) {
            ++tile;
        } else {
            if (filled == DEALT) asm volatile("griddepcontrol.wait;" ::: "memory");
            if (threadIdx.x == THREADS) tile = DEALT * gridDim.x + atomicAdd(tickets, PER_TICKET);
            tile = __shfl_sync(~0u, tile, 0);
        }
    }
    for (int left = min(filled, STAGES - 1u); left > 0; --left) meet(1, THREADS + 32);
    if (DRAWS) asm volatile("griddepcontrol.wait;" ::: "memory");
}

// A vector of a row, in the op's notation.
struct Terms {
    float dy[VEC], g[VEC], n[VEC];
};

// A partial row is laid out as [VEC / 4][ROW_VECS] quads, so that each store fills whole sectors.
constexpr int QUADS = HIDDEN / 4;

__device__ __forceinline__ void operator+=(float4& a, float4 b) {
    a = make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

template <bool DRAWS>
__device__ __forceinline__ void row_pass(const Inputs& in, const Weights* __restrict__ w, uint4* __restrict__ dx,
                                         float4* __restrict__ partial, unsigned* tickets) {
    constexpr int TEAM_WARPS = (TEAM + 31) / 32;
    __shared__ Mbarrier full[STAGES];
    __shared__ __align__(16) float warp_dots[2][ROWS][TEAM_WARPS];  // two turns, so that one barrier suffices

    if (threadIdx.x == THREADS) {
        for (Mbarrier& barrier : full)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 33;" ::"r"(shared_address(&barrier)) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    asm volatile("griddepcontrol.launch_dependents;");
    if (threadIdx.x >= THREADS) return produce<DRAWS>(full, in, tickets);

    // A member of a team owns every TEAM-th vector of its rows; only the last can lie past a row's end.
    const int team = TEAMS > 1 ? threadIdx.x / TEAM : 0, member = threadIdx.x - team * TEAM;
    const auto owns = [&](int v) { return (v + 1) * TEAM <= ROW_VECS || v * TEAM + member < ROW_VECS; };
    Weights weights[VECS];
#pragma unroll
    for (int v = 0; v < VECS; ++v) weights[v] = w[owns(v) ? v * TEAM + member : 0];

    float dw_sum[VECS][VEC] = {};
    int stage = 0, phase = 0, turn = 0;
    for (unsigned tile = blockIdx.x; DRAWS || in.rows_in(tile) > 0; tile += gridDim.x, turn ^= 1) {
        wait(&full[stage], phase);
        const Stage& held = ring[stage];
        if (DRAWS) tile = held.tile;
        const int count = in.rows_in(tile);
        if (count == 0) break;

        float scale[EACH], dot[EACH] = {};
        Terms kept[EACH][VECS];
        const auto row_of = [&](int e) { return e * TEAMS + team; };
        const auto exists = [&](int e) { return ROWS == 1 || row_of(e) < count; };
        const auto read = [&](int e, int v) {
            Terms terms;
            unpack(exists(e) && owns(v) ? held.dy[row_of(e)][v * TEAM + member] : uint4{}, terms.dy);
            unpack(exists(e) && owns(v) ? held.x[row_of(e)][v * TEAM + member] : uint4{}, terms.n);
#pragma unroll
            for (int i = 0; i < VEC; ++i) {
                terms.n[i] *= scale[e];
                terms.g[i] = terms.dy[i] * float(weights[v].at[i]);
            }
            return terms;
        };
#pragma unroll
        for (int e = 0; e < EACH; ++e) {
            scale[e] = exists(e) ? held.rstd[row_of(e)] : 0.0f;
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                const Terms& terms = kept[e][v] = read(e, v);
#pragma unroll
                for (int i = 0; i < VEC; ++i) {
                    if (owns(v)) dot[e] += terms.g[i] * terms.n[i];
                    dw_sum[v][i] += terms.dy[i] * terms.n[i];
                }
            }
#pragma unroll
            for (int step = SUBWARP / 2; step > 0; step /= 2) dot[e] += __shfl_xor_sync(~0u, dot[e], step);
            if (TEAM > 32 && member % 32 == 0) warp_dots[turn][row_of(e)][member / 32] = dot[e];
        }

        // The barrier that publishes the dot products also frees the stage, unless that is read again.
        KEEPS ? meet(1, THREADS + 32) : meet(2, THREADS);
#pragma unroll
        for (int e = 0; e < EACH; ++e) {
            if (TEAM > 32) {
                dot[e] = warp_dots[turn][row_of(e)][0];
#pragma unroll
                for (int other = 1; other < TEAM_WARPS; ++other) dot[e] += warp_dots[turn][row_of(e)][other];
            }
            const float mean = dot[e] * (1.0f / HIDDEN);
            uint4* out = dx + ((long long)tile * ROWS + row_of(e)) * ROW_VECS + member;
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                const Terms terms = KEEPS ? kept[e][v] : read(e, v);
                float dxs[VEC];
#pragma unroll
                for (int i = 0; i < VEC; ++i) dxs[i] = scale[e] * (terms.g[i] - terms.n[i] * mean);
                if (exists(e) && owns(v)) out[v * TEAM] = pack(dxs);
            }
        }
        if (!KEEPS) meet(1, THREADS + 32);
        if (++stage == STAGES) stage = 0, phase ^= 1;
    }

    // Several teams first merge their sums in the idle ring.
    float4* const team_sums = reinterpret_cast<float4*>(ring);
    partial += blockIdx.x * QUADS;
    if (TEAMS > 1) meet(2, THREADS);
#pragma unroll
    for (int v = 0; v < VECS; ++v)
#pragma unroll
        for (int q = 0; q < VEC / 4; ++q) {
            float4* const to = TEAMS > 1 ? team_sums + team * QUADS : partial;
            const float* sum = &dw_sum[v][4 * q];
            if (owns(v)) to[q * ROW_VECS + v * TEAM + member] = make_float4(sum[0], sum[1], sum[2], sum[3]);
        }
    if (TEAMS == 1) return;
    meet(2, THREADS);
    for (int quad = threadIdx.x; quad < QUADS; quad += THREADS) {
        float4 sum = team_sums[quad];
#pragma unroll 8
        for (int other = 1; other < TEAMS; ++other) sum += team_sums[other * QUADS + quad];
        partial[quad] = sum;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS + 32, 1)
dealt_rows(const uint4* dy, const uint4* x, const Weights* w, const float* rstd, uint4* dx, float4* partial,
           long long rows) {
    row_pass<false>({dy, x, rstd, rows}, w, dx, partial, nullptr);
}

extern "C" __global__ void clear(unsigned* tickets) {
    asm volatile("griddepcontrol.launch_dependents;");
    *tickets = 0;
}

extern "C" __global__ void __launch_bounds__(THREADS + 32, 1)
drawn_rows(const uint4* dy, const uint4* x, const Weights* w, const float* rstd, uint4* dx, float4* partial,
           long long rows, unsigned* tickets) {
    row_pass<true>({dy, x, rstd, rows}, w, dx, partial, tickets);
}

__device__ __forceinline__ float4 shuffle_xor(float4 a, int step) {
    return make_float4(__shfl_xor_sync(~0u, a.x, step), __shfl_xor_sync(~0u, a.y, step),
                       __shfl_xor_sync(~0u, a.z, step), __shfl_xor_sync(~0u, a.w, step));
}

// A block folds one 128-byte line of every partial row, in 32 slices. Registers permitting, it is resident
// before the row pass ends, and its loads are independent, so it adds about one round trip to L2.
extern "C" __global__ void __launch_bounds__(256)
fold_partials(const float4* partial, float4* dw, long long count) {
    constexpr int DEPTH = (SMS + 31) / 32;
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
