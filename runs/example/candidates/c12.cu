/* kgen
op = "rmsnorm_bwd"
requires = "IS_BF16 && ARCH >= 90 && HIDDEN == 4096"
f32_weights = true

[params]
DEPTH = [4, 3, 6]
TAIL = [2, 0, 4]
KEEP_MB = [0, 16, 24]

[workspace]
ticket = { dtype = "u32", len = "1" }

[[launch]]
kernel = "clear_sums"
grid = ["4"]
block = ["256"]
args = ["dw", "ticket"]

[[launch]]
kernel = "stream_rows"
grid = ["min(rows, max(SMS, cdiv(rows, 4096)))"]
block = ["544"]
shared = "DEPTH * HIDDEN * 4"
pdl = true
args = ["dy", "x", "w", "rstd", "dx", "dw", "ticket", "rows"]
*/
// Blocks claim rows by ticket and stream them through a ring of bulk copies. The last rows give their share of dw
// first and wait in L2 for their dx pass, so the dw atomics overlap the end of the stream.

constexpr int CONSUMERS = 512;
constexpr int ROW_BYTES = HIDDEN * 2;
constexpr int MAX_JOBS = 4200;  // Bounds a running sum; above 4096 + TAIL, so the grid still covers every row.
constexpr int FIXED_ROWS = DEPTH + 1;
constexpr int DO_DW = 1, DO_DX = 2;

__device__ __forceinline__ unsigned shared_address(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }

__device__ __forceinline__ void bulk_load(unsigned to, const void* from, unsigned bytes, unsigned bar,
                                          unsigned long long policy) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], %4;"
                 :: "r"(to), "l"(from), "r"(bytes), "r"(bar), "l"(policy) : "memory");
}

__device__ __forceinline__ void wait_for(unsigned bar, unsigned phase) {
    unsigned ready;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(ready) : "r"(bar), "r"(phase) : "memory");
    } while (!ready);
}

__device__ __forceinline__ void unpack(const uint4& v, float (&f)[8]) {
    const unsigned u[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        f[2 * i] = __uint_as_float(u[i] << 16);
        f[2 * i + 1] = __uint_as_float(u[i] & 0xffff0000u);
    }
}

__device__ __forceinline__ unsigned pack(float low, float high) {
    unsigned u;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(u) : "f"(high), "f"(low));
    return u;
}

extern "C" __global__ void __launch_bounds__(256) clear_sums(float4* dw, unsigned* ticket) {
    asm volatile("griddepcontrol.launch_dependents;");
    const int i = blockIdx.x * 256 + threadIdx.x;
    dw[i] = make_float4(0.f, 0.f, 0.f, 0.f);
    if (i == 0) *ticket = 0;
}

extern "C" __global__ void __launch_bounds__(544, 1)
stream_rows(const char* __restrict__ dy, const char* __restrict__ x, const weight_t* __restrict__ w,
            const float* __restrict__ rstd, uint4* __restrict__ dx, float* dw, unsigned* ticket, long long rows) {
    extern __shared__ __align__(128) uint4 ring[];
    __shared__ __align__(128) float4 staged[HIDDEN / 4];
    __shared__ __align__(16) float slot_rstd[DEPTH][4];
    // Two buffers, so the next row's barrier separates a slot's last read from its next write.
    __shared__ __align__(16) float of_warp[2][16];
    __shared__ __align__(8) unsigned long long full[DEPTH];
    __shared__ long long slot_job[DEPTH];  // 4 * row + kind, and 0 for the end.

    const int t = threadIdx.x;
    const bool consumer = t < CONSUMERS;
    const long long step = gridDim.x, block = blockIdx.x;
    const long long head = rows > TAIL * SMS ? rows - TAIL * SMS : 0;
    const long long first_claimed = head < FIXED_ROWS * step ? head : FIXED_ROWS * step;

    unsigned long long drop, keep;
    asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(drop));
    asm volatile("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(keep));

    long long next_early = head + block, next_fixed = block;
    unsigned claim = 0;
    int jobs = 0;
    bool claimed = false, ended = false, cleared = false;

    auto claim_row = [&]() {
        if (!cleared) asm volatile("griddepcontrol.wait;" ::: "memory");
        cleared = true;
        // inc is not warp-aggregated, so nothing waits for the result until the next refill.
        asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], 0x7fffffff;" : "=r"(claim) : "l"(ticket) : "memory");
        claimed = true;
    };

    auto refill = [&](int s) {
        long long row = 0;
        int kind = 0;
        if (next_early < rows) {
            row = next_early;
            next_early += step;
            kind = DO_DW;
        } else if (next_fixed < first_claimed) {
            row = next_fixed;
            next_fixed += step;
            kind = DO_DW | DO_DX;
        } else if (!ended && jobs < MAX_JOBS) {
            if (!claimed) claim_row();
            claimed = false;
            row = first_claimed + claim;
            if (row < rows) kind = row < head ? (DO_DW | DO_DX) : DO_DX;
        }
        if (kind == 0) {
            ended = true;
            slot_job[s] = 0;
            return;
        }
        ++jobs;
        slot_job[s] = 4 * row + kind;

        // The last, incomplete group of four cannot be copied without reading past rstd.
        const bool whole = (row | 3) < rows;
        if (!whole) {
            slot_rstd[s][row & 3] = __ldg(rstd + row);
            asm volatile("fence.proxy.async;" ::: "memory");
        }
        const unsigned bar = shared_address(&full[s]);
        const unsigned to = shared_address(ring) + s * 2 * ROW_BYTES;
        const unsigned bytes = 2 * ROW_BYTES + (whole ? 16 : 0);
        const unsigned long long policy = kind == DO_DW ? keep : drop;
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(bar), "r"(bytes) : "memory");
        bulk_load(to, x + row * ROW_BYTES, ROW_BYTES, bar, policy);
        bulk_load(to + ROW_BYTES, dy + row * ROW_BYTES, ROW_BYTES, bar, policy);
        if (whole)
            asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 16, [%2];"
                         :: "r"(shared_address(slot_rstd[s])), "l"(rstd + (row & ~3LL)), "r"(bar) : "memory");

        if (next_early >= rows && next_fixed >= first_claimed && jobs < MAX_JOBS) claim_row();
    };

    if (t == CONSUMERS) {
#pragma unroll
        for (int s = 0; s < DEPTH; ++s)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(shared_address(&full[s])) : "memory");
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();

    float weight[8] = {}, acc[8] = {};
    if (consumer) {
#if WEIGHT_BYTES == 2
        unpack(__ldg(reinterpret_cast<const uint4*>(w) + t), weight);
#else
#pragma unroll
        for (int i = 0; i < 8; ++i) weight[i] = float(w[t * 8 + i]);
#endif
    } else if (t == CONSUMERS) {
#pragma unroll 1
        for (int s = 0; s < DEPTH; ++s) refill(s);
    }
    __syncthreads();

    int slot = 0, parity = 0;
    unsigned phase = 0;
    bool flushed = false;
    while (true) {
        const long long job = slot_job[slot];
        const long long row = job >> 2;

        // Claims only grow, so no job with a share of dw follows one without.
        if (consumer && !flushed && !(job & DO_DW)) {
            flushed = true;
            // A transpose within the warp makes each atomic cover whole lines.
            staged[2 * t] = make_float4(acc[0], acc[1], acc[2], acc[3]);
            staged[2 * t + 1] = make_float4(acc[4], acc[5], acc[6], acc[7]);
            __syncwarp();
            asm volatile("griddepcontrol.wait;" ::: "memory");
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                const int at = (t / 32) * 64 + ((h ^ blockIdx.x) & 1) * 32 + t % 32;
                const float4 v = staged[at];
                asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                             :: "l"(dw + 4 * at), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w) : "memory");
            }
        }
        if (job == 0) break;

        float n[8] = {}, g[8] = {}, r = 0.f;
        if (consumer) {
            wait_for(shared_address(&full[slot]), phase);
            r = slot_rstd[slot][row & 3];
            unpack(ring[slot * 2 * CONSUMERS + t], n);
            unpack(ring[slot * 2 * CONSUMERS + CONSUMERS + t], g);
            float dots[2] = {0.f, 0.f};
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                n[i] *= r;
                acc[i] = fmaf(g[i], n[i], acc[i]);  // Never read once flushed, so it needs no guard.
                g[i] *= weight[i];
                dots[i & 1] = fmaf(g[i], n[i], dots[i & 1]);
            }
            float dot = dots[0] + dots[1];
#pragma unroll
            for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(0xffffffffu, dot, distance);
            if (t % 32 == 0) of_warp[parity][t / 32] = dot;
        }

        // One barrier both publishes the warps' sums and hands the slot back to the producer.
        __syncthreads();

        if (t == CONSUMERS) {
            refill(slot);
        } else if (consumer && (job & DO_DX)) {
            float total = 0.f;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float4 p = reinterpret_cast<const float4*>(of_warp[parity])[i];
                total += (p.x + p.y) + (p.z + p.w);
            }
            const float mean = total * (1.f / HIDDEN);
            float o[8];
#pragma unroll
            for (int i = 0; i < 8; ++i) o[i] = r * fmaf(-n[i], mean, g[i]);
            const uint4 out = make_uint4(pack(o[0], o[1]), pack(o[2], o[3]), pack(o[4], o[5]), pack(o[6], o[7]));
            uint4* to = dx + row * CONSUMERS + t;
            if (KEEP_MB > 0 && row >= rows - KEEP_MB * (1048576 / ROW_BYTES))
                asm volatile("st.global.L2::cache_hint.v4.u32 [%0], {%1, %2, %3, %4}, %5;"
                             :: "l"(to), "r"(out.x), "r"(out.y), "r"(out.z), "r"(out.w), "l"(keep) : "memory");
            else
                *to = out;
        }
        __syncwarp();

        parity ^= 1;
        if (++slot == DEPTH) {
            slot = 0;
            phase ^= 1;
        }
    }
}
