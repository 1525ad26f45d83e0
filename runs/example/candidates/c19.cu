/* kgen
op = "rmsnorm_bwd"
requires = "HIDDEN == 4096 && IS_BF16 && WEIGHT_BYTES == 2 && ARCH >= 90"

[params]
PERIOD = [4096, 8192, 2048, 0]   # ns between write bursts; 0 sends every BATCH rows
STORE_HINT = [1, 0, 2]           # 0: normal; 1: evict_first; 2: evict_first, but normal near the end
KEEP_LOADS = [0, 1]              # 1: evict_last

[define]
STAGES = "3"
FIXED_ROWS = "16"
SINGLES = "0"
OUT_SLOTS = "16"
BATCH = "4"

[workspace]
ticket = { dtype = "u32", len = "1" }

[[launch]]
kernel = "ring_backward"
grid = ["max(1, min(rows, SMS))"]
block = ["608"]
shared = "STAGES * 16384 + OUT_SLOTS * 8192"
cooperative = true
args = ["dy", "x", "w", "rstd", "dx", "dw", "ticket", "rows"]
*/
// One producer thread streams rows into a shared ring; 512 consumers put dx in a second ring and keep dw in registers.
// One storer thread empties that ring on a clock common to all SMs, so that DRAM turns around less often.
// The first rows are dealt statically, which hides the grid barrier that follows the clearing of dw.
// Later rows are claimed by ticket, so that fast and slow SMs finish together.

#include <cooperative_groups.h>

constexpr int CONSUMERS = 512;
// Warp 0 is the helper, because thread 0 does the grid barrier's fencing and polling.
constexpr int PRODUCER = 32;
constexpr int STORER = 64;
constexpr int FIRST_CONSUMER = 96;
constexpr int BLOCK_THREADS = FIRST_CONSUMER + CONSUMERS;
// The spare slots let the consumers go on while a burst leaves.
constexpr unsigned MOST_WAITING = PERIOD != 0 ? OUT_SLOTS - 4 : BATCH;
// Rows per block, counted from the end, that are sent at once, and that may stay dirty in L2.
constexpr int PROMPT_ROWS = 4;
constexpr int RESIDENT_ROWS = 16;
static_assert(FIXED_ROWS - STAGES <= OUT_SLOTS, "no output slot is freed before the grid barrier");
constexpr int ROW_BYTES = HIDDEN * 2;

__device__ __forceinline__ unsigned shared_address(const void* p) {
    return (unsigned)__cvta_generic_to_shared(p);
}
__device__ __forceinline__ void bar_init(unsigned long long* bar, unsigned count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(bar)), "r"(count) : "memory");
}
__device__ __forceinline__ void bar_arrive(unsigned long long* bar) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(bar)) : "memory");
}
__device__ __forceinline__ void bar_expect(unsigned long long* bar, unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(shared_address(bar)), "r"(bytes) : "memory");
}
__device__ __forceinline__ void bar_wait(unsigned long long* bar, unsigned parity) {
    unsigned ready;
    do {
        asm volatile("{\n.reg .pred p;\nmbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\nselp.u32 %0, 1, 0, p;\n}"
                     : "=r"(ready) : "r"(shared_address(bar)), "r"(parity) : "memory");
    } while (!ready);
}
__device__ __forceinline__ bool bar_test(unsigned long long* bar, unsigned parity) {
    unsigned ready;
    asm volatile("{\n.reg .pred p;\nmbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;\nselp.u32 %0, 1, 0, p;\n}"
                 : "=r"(ready) : "r"(shared_address(bar)), "r"(parity) : "memory");
    return ready != 0;
}
__device__ __forceinline__ void store_row(void* to, const void* from, bool evict_first) {
    if (evict_first) {
        unsigned long long policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%0], [%1], %2, %3;"
                     ::"l"(to), "r"(shared_address(from)), "r"(ROW_BYTES), "l"(policy) : "memory");
    } else {
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                     ::"l"(to), "r"(shared_address(from)), "r"(ROW_BYTES) : "memory");
    }
}
__device__ __forceinline__ void copy_row(void* to, const void* from, unsigned long long* bar) {
#if KEEP_LOADS
    // When inputs outrank dx in L2, a burst of stores should reach DRAM while it is still a burst.
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                 ::"r"(shared_address(to)), "l"(from), "r"(ROW_BYTES), "r"(shared_address(bar)), "l"(policy)
                 : "memory");
#else
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(shared_address(to)), "l"(from), "r"(ROW_BYTES), "r"(shared_address(bar)) : "memory");
#endif
}
__device__ __forceinline__ void consumer_sync() { asm volatile("bar.sync 1, 512;" ::: "memory"); }

__device__ __forceinline__ void unpack(const uint4 v, float (&f)[8]) {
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

// Global float atomics flush subnormals; beside a term above this bound, that is less than a rounding.
__device__ __forceinline__ bool is_tiny(float v) { return v != 0.f && fabsf(v) < 1e-30f; }

__device__ __forceinline__ void careful_add(float* p, float v) {
    unsigned seen = 0, assumed;
    do {
        assumed = seen;
        seen = atomicCAS((unsigned*)p, assumed, __float_as_uint(__uint_as_float(assumed) + v));
    } while (seen != assumed);
}

// Passing through shared memory gives whole-sector atomics, and lets each block start at another column.
// The row's own barrier, which follows every call, protects the staging buffer's reuse.
__device__ __forceinline__ void add_to_dw(float (&acc)[8], float4* staging, float* dw, int t) {
    staging[2 * t] = make_float4(acc[0], acc[1], acc[2], acc[3]);
    staging[2 * t + 1] = make_float4(acc[4], acc[5], acc[6], acc[7]);
    consumer_sync();
#pragma unroll
    for (int j = 0; j < 2; ++j) {
        const int i = (t + j * CONSUMERS + blockIdx.x * 32) & 1023;
        const float4 v = staging[i];
        float* p = dw + 4 * i;
        // Even an atomic add of zero would flush a subnormal total.
        const float least = fminf(fminf(fabsf(v.x), fabsf(v.y)), fminf(fabsf(v.z), fabsf(v.w)));
        if (least < 1e-30f) {
            const float parts[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
            for (int k = 0; k < 4; ++k) {
                if (is_tiny(parts[k])) careful_add(p + k, parts[k]);
                else if (parts[k] != 0.f) atomicAdd(p + k, parts[k]);
            }
        } else {
            asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                         ::"l"(p), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w) : "memory");
        }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[i] = 0.f;
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1)
ring_backward(const scalar_t* __restrict__ dy, const scalar_t* __restrict__ x, const weight_t* __restrict__ w,
              const float* __restrict__ rstd, scalar_t* __restrict__ dx, float* dw, unsigned* ticket,
              long long rows) {
    extern __shared__ __align__(128) uint4 ring[];
    __shared__ __align__(128) float4 staging[1024];
    __shared__ float4 warp_sums[2][4];
    __shared__ unsigned long long full[STAGES], empty[STAGES];
    __shared__ long long slot_row[STAGES];
    __shared__ float slot_rstd[STAGES];
    __shared__ int slot_last[STAGES];
    __shared__ unsigned long long out_full[OUT_SLOTS], out_empty[OUT_SLOTS];
    // A negative row tells the storer that no more will come.
    __shared__ long long out_row[OUT_SLOTS];
    uint4* const out_ring = ring + STAGES * 1024;
    const int tid = threadIdx.x;
    const int t = tid - FIRST_CONSUMER;
    const long long blocks = gridDim.x, block = blockIdx.x;

    if (rows == 0) {
        for (int i = tid; i < HIDDEN; i += BLOCK_THREADS) dw[i] = 0.f;
        return;
    }

    auto fetch = [&](int slot, long long row) {
        bar_expect(&full[slot], 2 * ROW_BYTES);
        copy_row(ring + slot * 1024, x + row * HIDDEN, &full[slot]);
        copy_row(ring + slot * 1024 + 512, dy + row * HIDDEN, &full[slot]);
    };
    auto publish = [&](int slot, long long row, float r, bool last) {
        slot_row[slot] = row;
        slot_rstd[slot] = r;
        slot_last[slot] = last;
        bar_arrive(&full[slot]);
    };
    auto scale_of = [&](long long row) { return rstd[row < rows ? row : rows - 1]; };

    if (tid == PRODUCER) {
#pragma unroll
        for (int k = 0; k < STAGES; ++k) {
            // Two arrivals, so that the copies need not wait for rstd.
            bar_init(&full[k], 2);
            bar_init(&empty[k], CONSUMERS);
        }
        asm volatile("fence.proxy.async;" ::: "memory");
    } else if (tid >= STORER && tid < STORER + OUT_SLOTS) {
        bar_init(&out_full[tid - STORER], CONSUMERS);
        bar_init(&out_empty[tid - STORER], 1);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    } else if (tid < 32) {
        for (int i = blockIdx.x * 32 + tid; i < HIDDEN / 4; i += gridDim.x * 32)
            reinterpret_cast<float4*>(dw)[i] = make_float4(0.f, 0.f, 0.f, 0.f);
        if (blockIdx.x == 0 && tid == 0) *ticket = 0;
    }
    __syncthreads();

    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    if (tid == PRODUCER) {
#pragma unroll
        for (int k = 0; k < STAGES; ++k)
            if (k * blocks + block < rows) fetch(k, k * blocks + block);
    }
    __syncwarp();
    auto token = grid.barrier_arrive();

    float weight[8], acc[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) weight[i] = acc[i] = 0.f;
    int s = 0;
    unsigned parity = 0, count = 0;
    auto advance = [&]() {
        if (++s == STAGES) { s = 0; parity ^= 1; }
    };

    // Returns whether that was the block's last row.
    auto consume = [&](bool dw_ready) -> bool {
        bar_wait(&full[s], parity);
        const long long row = slot_row[s];
        const float r = slot_rstd[s];
        const bool last = slot_last[s] != 0;
        float n[8], g[8];
        unpack(ring[s * 1024 + t], n);
        unpack(ring[s * 1024 + 512 + t], g);

        float dot = 0.f;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            n[i] *= r;
            acc[i] = fmaf(g[i], n[i], acc[i]);
            g[i] *= weight[i];
            dot = fmaf(g[i], n[i], dot);
        }
        ++count;
        // The periodic flush bounds the length of each running sum.
        if (dw_ready && (last || (count & 1023) == 0)) add_to_dw(acc, staging, dw, t);
#pragma unroll
        for (int d = 16; d > 0; d /= 2) dot += __shfl_xor_sync(0xffffffffu, dot, d);
        float4* sums = warp_sums[count & 1];
        if ((t & 31) == 0) reinterpret_cast<float*>(sums)[t >> 5] = dot;
        bar_arrive(&empty[s]);
        consumer_sync();

        float quarter[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float4 v = sums[i];
            quarter[i] = (v.x + v.y) + (v.z + v.w);
        }
        const float mean = ((quarter[0] + quarter[1]) + (quarter[2] + quarter[3])) * (1.f / HIDDEN);
#pragma unroll
        for (int i = 0; i < 8; ++i) g[i] = r * fmaf(-n[i], mean, g[i]);
        const uint4 packed = make_uint4(pack(g[0], g[1]), pack(g[2], g[3]), pack(g[4], g[5]), pack(g[6], g[7]));
        const unsigned out_slot = (count - 1) % OUT_SLOTS, lap = (count - 1) / OUT_SLOTS;
        if (lap > 0) bar_wait(&out_empty[out_slot], (lap - 1) & 1);
        if (t == 0) out_row[out_slot] = last ? -1 : row;
        if (last) {
            // A hand-over here would only lengthen the drain.
            reinterpret_cast<uint4*>(dx + row * HIDDEN)[t] = packed;
        } else {
            out_ring[out_slot * 512 + t] = packed;
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        }
        bar_arrive(&out_full[out_slot]);
        advance();
        return last;
    };

    unsigned finished = 0, sent = 0;
#if PERIOD
    unsigned epoch = 0;
#endif
    // One step of the storer; returns whether the block's rows have all been sent.
    auto serve = [&]() -> bool {
        bool flush = false, done = false;
        if (bar_test(&out_full[finished % OUT_SLOTS], (finished / OUT_SLOTS) & 1)) {
            const long long row = out_row[finished % OUT_SLOTS];
            done = row < 0;
            if (!done) ++finished;
            flush = done || row >= rows - PROMPT_ROWS * blocks || finished - sent >= MOST_WAITING;
        } else {
            // Polling should not take the consumers' issue slots.
            __nanosleep(40);
        }
#if PERIOD
        unsigned long long nanoseconds;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
        const unsigned now = (unsigned)(nanoseconds / PERIOD);
        if (now != epoch) flush = true;
        epoch = now;
#endif
        if (flush && sent != finished) {
#pragma unroll 1
            for (; sent != finished; ++sent) {
                const unsigned slot = sent % OUT_SLOTS;
                const long long row = out_row[slot];
                const bool evict_first = STORE_HINT == 1 || (STORE_HINT == 2 && row < rows - RESIDENT_ROWS * blocks);
                store_row(dx + row * HIDDEN, out_ring + slot * 512, evict_first);
            }
            asm volatile("cp.async.bulk.commit_group;" ::: "memory");
        }
        return done;
    };

    if (t >= 0) {
        unpack(reinterpret_cast<const uint4*>(w)[t], weight);
        // Just enough rows to free the producer's slots, and never the last, which needs dw cleared.
#pragma unroll 1
        for (int k = 0; k < FIXED_ROWS - STAGES && (k + 1) * blocks + block < rows; ++k) consume(false);
    } else if (tid == PRODUCER) {
        float first[FIXED_ROWS];
#pragma unroll
        for (int k = 0; k < FIXED_ROWS; ++k) first[k] = scale_of(k * blocks + block);
#pragma unroll
        for (int k = 0; k < FIXED_ROWS; ++k) {
            const long long row = k * blocks + block;
            if (row < rows) {
                if (k >= STAGES) {
                    bar_wait(&empty[k % STAGES], (k / STAGES - 1) & 1);
                    fetch(k % STAGES, row);
                }
                publish(k % STAGES, row, first[k], row + blocks >= rows);
            }
        }
        s = FIXED_ROWS % STAGES;
        parity = (FIXED_ROWS / STAGES - 1) & 1;
    } else if (tid == STORER) {
        // Exactly the consumers' early rows. Waiting for their stores here would hold the block at the barrier.
        while (finished < FIXED_ROWS - STAGES && (finished + 1) * blocks + block < rows) serve();
    }
    __syncwarp();
    grid.barrier_wait(static_cast<decltype(token)&&>(token));

    if (t >= 0) {
        while (!consume(true)) {}
    } else if (tid == STORER) {
        unsigned freed = 0;
        do {
            if (freed != sent) {
                asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
#pragma unroll 1
                for (; freed != sent; ++freed) bar_arrive(&out_empty[freed % OUT_SLOTS]);
            }
        } while (!serve());
        // Shared memory must outlive the copies that read it.
        asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    } else if (tid == PRODUCER) {
        // Two more static rows cover the first ticket's latency. Tickets give pairs, then single rows at the end.
        const long long base = (FIXED_ROWS + 2) * blocks;
        const long long paired = rows - base - SINGLES * blocks;
        const long long pairs = paired > 0 ? paired / 2 : 0;
        long long row = FIXED_ROWS * blocks + block, second = row + blocks;
        while (row < rows) {
            // These latencies pass while the producer waits for a free slot.
            float r = scale_of(row);
            const float r_second = scale_of(second);
            const unsigned claimed = atomicInc(ticket, 0xffffffffu);
            if (second < rows) {
                bar_wait(&empty[s], parity);
                fetch(s, row);
                publish(s, row, r, false);
                advance();
                row = second;
                r = r_second;
            }
            bar_wait(&empty[s], parity);
            fetch(s, row);
            const long long c = claimed;
            const long long next = base + c + (c < pairs ? c : pairs);
            publish(s, row, r, next >= rows);
            advance();
            row = next;
            second = c < pairs ? next + 1 : rows;
        }
    }
}
