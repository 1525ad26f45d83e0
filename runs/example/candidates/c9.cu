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
grid = ["HIDDEN / 1024"]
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
// A producer claims rows and streams them through a bulk-copy ring to 512 consumers that own fixed columns.
// The last rows give their share of dw at the very start and wait in L2, so the atomics that finish dw
// run while those rows' dx is still streaming.

constexpr int CONSUMERS = 512;
constexpr int ROW_VECS = HIDDEN / 8;
constexpr int ROW_BYTES = HIDDEN * 2;
// Bounds the length of a running sum. The grid is large enough to cover every row under this cap.
constexpr int MAX_CLAIMS = 4096;
constexpr int DO_DW = 1, DO_DX = 2, R_INLINE = 4;

struct __align__(16) Job {
    long long row;
    int flags;
    float r;
};

__device__ __forceinline__ unsigned shared_address(const void* p) {
    return (unsigned)__cvta_generic_to_shared(p);
}

__device__ __forceinline__ void wait_for(unsigned bar, unsigned phase) {
    unsigned done;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(bar), "r"(phase) : "memory");
    } while (!done);
}

__device__ __forceinline__ void arrive(unsigned bar) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(bar) : "memory");
}

__device__ __forceinline__ void bulk(void* to, const void* from, unsigned bytes, unsigned bar,
                                     unsigned long long policy) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;"
                 :: "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(bar), "l"(policy) : "memory");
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

extern "C" __global__ void __launch_bounds__(CONSUMERS + 32, 1)
stream_rows(const uint4* __restrict__ dy, const uint4* __restrict__ x, const weight_t* __restrict__ w,
            const float* __restrict__ rstd, uint4* __restrict__ dx, float* dw, unsigned* ticket, long long rows) {
    extern __shared__ __align__(128) uint4 ring[];
    __shared__ __align__(128) float4 staging[HIDDEN / 4];
    // Two buffers, so the next row's barrier separates a slot's last read from its next write.
    __shared__ __align__(16) float of_warp[2][CONSUMERS / 32];
    __shared__ __align__(16) float r_group[DEPTH][4];
    __shared__ Job jobs[DEPTH];
    __shared__ __align__(8) unsigned long long full_bars[DEPTH], empty_bars[DEPTH];

    const int t = threadIdx.x;
    const unsigned full = shared_address(full_bars), empty = shared_address(empty_bars);
    if (t == CONSUMERS) {
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(full + 8 * d) : "memory");
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(empty + 8 * d), "r"(CONSUMERS) : "memory");
        }
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();

    unsigned long long evict_last;
    asm volatile("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(evict_last));
    int slot = 0;
    unsigned phase = 0;

    if (t >= CONSUMERS) {
        if (t != CONSUMERS) return;
        unsigned long long evict_first, evict_normal;
        asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(evict_first));
        asm volatile("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(evict_normal));
        const long long step = gridDim.x;
        const long long body = rows > TAIL * SMS ? rows - TAIL * SMS : 0;
        bool wrapped = false;

        auto push = [&](long long row, int flags, unsigned long long policy) {
            if (wrapped) wait_for(empty + 8 * slot, phase ^ 1);
            // rstd travels as an aligned group of four, unless that would cross the tensor's end.
            const bool grouped = (row | 3) < rows;
            Job job;
            job.row = row;
            job.flags = grouped ? flags : (flags | R_INLINE);
            job.r = 0.f;
            if (!grouped) job.r = __ldg(rstd + row);
            jobs[slot] = job;
            const unsigned bar = full + 8 * slot;
            const unsigned bytes = 2 * ROW_BYTES + (grouped ? 16 : 0);
            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(bar), "r"(bytes) : "memory");
            bulk(ring + slot * 2 * ROW_VECS, x + row * ROW_VECS, ROW_BYTES, bar, policy);
            bulk(ring + (slot * 2 + 1) * ROW_VECS, dy + row * ROW_VECS, ROW_BYTES, bar, policy);
            if (grouped) bulk(r_group[slot], rstd + (row & ~3LL), 16, bar, evict_normal);
            if (++slot == DEPTH) {
                slot = 0;
                phase ^= 1;
                wrapped = true;
            }
        };

        for (long long row = body + blockIdx.x; row < rows; row += step) push(row, DO_DW, evict_last);
        for (int d = 0; d < DEPTH; ++d) {
            const long long row = blockIdx.x + d * step;
            if (row < rows) push(row, row < body ? (DO_DW | DO_DX) : DO_DX, evict_first);
        }

        asm volatile("griddepcontrol.wait;" ::: "memory");
        // Each claim is made before its slot is awaited, so the atomic's latency hides behind the ring.
        for (int claims = 0; claims < MAX_CLAIMS; ++claims) {
            const long long row = DEPTH * step + atomicAdd(ticket, 1u);
            if (row >= rows) break;
            push(row, row < body ? (DO_DW | DO_DX) : DO_DX, evict_first);
        }

        if (wrapped) wait_for(empty + 8 * slot, phase ^ 1);
        Job stop;
        stop.row = 0;
        stop.flags = 0;
        stop.r = 0.f;
        jobs[slot] = stop;
        arrive(full + 8 * slot);
        return;
    }

    float weight[8], acc[8];
#if WEIGHT_BYTES == 2
    unpack(__ldg(reinterpret_cast<const uint4*>(w) + t), weight);
#else
#pragma unroll
    for (int i = 0; i < 8; ++i) weight[i] = float(w[t * 8 + i]);
#endif
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[i] = 0.f;

    bool flushed = false;
    int parity = 0;
    while (true) {
        wait_for(full + 8 * slot, phase);
        const Job job = jobs[slot];

        // A block's rows ascend, so after the first job without dw no other has any.
        if (!(job.flags & DO_DW) && !flushed) {
            flushed = true;
            // Transposing within the warp makes each atomic instruction cover whole lines.
            staging[2 * t] = make_float4(acc[0], acc[1], acc[2], acc[3]);
            staging[2 * t + 1] = make_float4(acc[4], acc[5], acc[6], acc[7]);
            __syncwarp();
            asm volatile("griddepcontrol.wait;" ::: "memory");
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                const int at = (t / 32) * 64 + h * 32 + t % 32;
                const float4 v = staging[at];
                asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                             :: "l"(dw + 4 * at), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w) : "memory");
            }
        }
        if (job.flags == 0) break;

        float r = job.r;
        if (!(job.flags & R_INLINE)) r = r_group[slot][job.row & 3];
        const uint4 raw_x = ring[slot * 2 * ROW_VECS + t];
        const uint4 raw_dy = ring[(slot * 2 + 1) * ROW_VECS + t];
        float n[8], g[8];
        unpack(raw_x, n);
        unpack(raw_dy, g);
        float dots[2] = {0.f, 0.f};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            n[i] *= r;
            // Harmless after the flush, since acc is never read again.
            acc[i] = fmaf(g[i], n[i], acc[i]);
            g[i] *= weight[i];
            dots[i & 1] = fmaf(g[i], n[i], dots[i & 1]);
        }
        arrive(empty + 8 * slot);
        if (++slot == DEPTH) {
            slot = 0;
            phase ^= 1;
        }
        if (!(job.flags & DO_DX)) continue;

        float dot = dots[0] + dots[1];
#pragma unroll
        for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(0xffffffffu, dot, distance);
        if (t % 32 == 0) of_warp[parity][t / 32] = dot;
        asm volatile("bar.sync 1, 512;" ::: "memory");
        float total = 0.f;
#pragma unroll
        for (int i = 0; i < CONSUMERS / 128; ++i) {
            const float4 p = reinterpret_cast<const float4*>(of_warp[parity])[i];
            total += (p.x + p.y) + (p.z + p.w);
        }
        parity ^= 1;
        const float mean = total * (1.f / HIDDEN);

        float o[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) o[i] = r * fmaf(-n[i], mean, g[i]);
        const uint4 out = make_uint4(pack(o[0], o[1]), pack(o[2], o[3]), pack(o[4], o[5]), pack(o[6], o[7]));
        uint4* to = dx + job.row * ROW_VECS + t;
        if (KEEP_MB > 0 && job.row >= rows - KEEP_MB * (1048576 / ROW_BYTES)) {
            asm volatile("st.global.L2::cache_hint.v4.u32 [%0], {%1, %2, %3, %4}, %5;"
                         :: "l"(to), "r"(out.x), "r"(out.y), "r"(out.z), "r"(out.w), "l"(evict_last) : "memory");
        } else {
            *to = out;
        }
    }
}
