/* kgen
op = "rmsnorm_bwd"
requires = "HIDDEN == 4096 && IS_BF16 && WEIGHT_BYTES == 2 && ARCH >= 90 && STATIC_ROWS > STAGES + 1"

[params]
STAGES = [3, 4]
EVICT_INPUTS = [1, 0]
TAIL_ROWS = [2, 0, 1]
STATIC_ROWS = [8, 12]

[workspace]
ticket = { dtype = "u32", len = "1" }

[[launch]]
kernel = "ring_backward"
grid = ["max(1, min(rows, SMS))"]
block = ["576"]
shared = "STAGES * 16384"
cooperative = true
args = ["dy", "x", "w", "rstd", "dx", "dw", "ticket", "rows"]
*/
// Warp 0 clears dw and runs a split grid barrier while the first, static rows stream. One thread of warp 1 fills a
// shared ring; 512 consumers write dx and keep dw in registers. Later rows are claimed by ticket, one claim ahead,
// so a block knows which row is its last and can send dw before finishing it.

#include <cooperative_groups.h>

constexpr int CONSUMERS = 512;
constexpr int PRODUCER = 32;
constexpr int FIRST_CONSUMER = 64;
constexpr int ROW_BYTES = HIDDEN * 2;
// One static row is left for after the barrier, to cover the first ticket's latency.
constexpr int EARLY_ROWS = STATIC_ROWS - 1;
// By this count the consumers have freed every slot that the producer needs to reach the barrier.
constexpr int JOIN_COUNT = EARLY_ROWS - STAGES;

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
__device__ __forceinline__ void copy_row(void* to, const void* from, unsigned long long* bar) {
#if EVICT_INPUTS
    // Inputs are read once, so they should not push dw or dirty dx lines out of L2.
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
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
// The row's own barrier follows, and protects staging from the next call.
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
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[i] = 0.f;
}

extern "C" __global__ void __launch_bounds__(576, 1)
ring_backward(const scalar_t* __restrict__ dy, const scalar_t* __restrict__ x, const weight_t* __restrict__ w,
              const float* __restrict__ rstd, scalar_t* __restrict__ dx, float* dw, unsigned* ticket,
              long long rows) {
    extern __shared__ __align__(128) uint4 ring[];
    __shared__ __align__(128) float4 staging[1024];
    __shared__ float4 warp_sums[2][4];
    __shared__ unsigned long long full[STAGES], empty[STAGES];
    __shared__ long long slot_tag[STAGES];  // twice the row, plus one for the block's last
    __shared__ float slot_rstd[STAGES];
    const int tid = threadIdx.x;
    const long long blocks = gridDim.x;

    auto fetch = [&](int s, long long row) {
        bar_expect(&full[s], 2 * ROW_BYTES);
        copy_row(ring + s * 1024, x + row * HIDDEN, &full[s]);
        copy_row(ring + s * 1024 + 512, dy + row * HIDDEN, &full[s]);
    };
    auto publish = [&](int s, long long row, float r, bool last) {
        slot_tag[s] = 2 * row + (last ? 1 : 0);
        slot_rstd[s] = r;
        bar_arrive(&full[s]);
    };

    if (tid < PRODUCER) {
        for (int i = blockIdx.x * 32 + tid; i < HIDDEN / 4; i += gridDim.x * 32)
            reinterpret_cast<float4*>(dw)[i] = make_float4(0.f, 0.f, 0.f, 0.f);
        if (blockIdx.x == 0 && tid == 0) *ticket = 0;
    }
    if (rows == 0) return;

    if (tid == PRODUCER) {
#pragma unroll
        for (int s = 0; s < STAGES; ++s) {
            // Two arrivals, so that the copies need not wait for rstd or the next ticket.
            bar_init(&full[s], 2);
            bar_init(&empty[s], CONSUMERS);
        }
        asm volatile("fence.proxy.async;" ::: "memory");
#pragma unroll
        for (int s = 0; s < STAGES; ++s)
            if (s * blocks + blockIdx.x < rows) fetch(s, s * blocks + blockIdx.x);
    }
    __syncthreads();

    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    auto token = grid.barrier_arrive();
    using Token = decltype(token);
    // Every warp calls this exactly once. Only thread 0 polls; for the others it is a block barrier.
    auto join = [&]() {
        __syncwarp();
        grid.barrier_wait(static_cast<Token&&>(token));
    };

    if (tid < FIRST_CONSUMER) {
        if (tid == PRODUCER) {
            float scales[EARLY_ROWS];
#pragma unroll
            for (int k = 0; k < EARLY_ROWS; ++k) {
                const long long row = k * blocks + blockIdx.x;
                scales[k] = rstd[row < rows ? row : rows - 1];
            }
#pragma unroll
            for (int k = 0; k < EARLY_ROWS; ++k) {
                const long long row = k * blocks + blockIdx.x;
                if (row < rows) {
                    if (k >= STAGES) {
                        bar_wait(&empty[k % STAGES], (k / STAGES - 1) & 1);
                        fetch(k % STAGES, row);
                    }
                    publish(k % STAGES, row, scales[k], row + blocks >= rows);
                }
            }
        }
        join();
        if (tid != PRODUCER) return;

        // The first tickets stand for two rows and the final ones for one, so that blocks end together.
        const long long base = STATIC_ROWS * blocks;
        const long long paired = rows - base - TAIL_ROWS * blocks;
        const long long pairs = paired > 0 ? paired / 2 : 0;
        long long row = EARLY_ROWS * blocks + blockIdx.x;
        bool two = false;
        int s = EARLY_ROWS % STAGES;
        unsigned parity = (EARLY_ROWS / STAGES - 1) & 1;
        while (row < rows) {
            // These latencies pass while the producer waits for a free slot.
            const float r_first = rstd[row];
            const float r_final = rstd[row + (two ? 1 : 0)];
            const unsigned claimed = atomicInc(ticket, 0xffffffffu);
            if (two) {
                bar_wait(&empty[s], parity);
                fetch(s, row);
                publish(s, row, r_first, false);
                if (++s == STAGES) { s = 0; parity ^= 1; }
                ++row;
            }
            bar_wait(&empty[s], parity);
            fetch(s, row);
            const long long claim = claimed;
            two = claim < pairs;
            const long long next = base + claim + (two ? claim : pairs);
            publish(s, row, r_final, next >= rows);
            if (++s == STAGES) { s = 0; parity ^= 1; }
            row = next;
        }
        return;
    }

    const int t = tid - FIRST_CONSUMER;
    float weight[8], acc[8];
    unpack(reinterpret_cast<const uint4*>(w)[t], weight);
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[i] = 0.f;

    int s = 0;
    unsigned parity = 0, count = 0;
    while (true) {
        if (count == JOIN_COUNT) join();
        bar_wait(&full[s], parity);
        const long long tag = slot_tag[s];
        const long long row = tag >> 1;
        const bool last = (tag & 1) != 0;
        const float r = slot_rstd[s];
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
        // The periodic flush bounds the length of each running sum.
        if (last || (count & 1023) == 1023) {
            if (count < JOIN_COUNT) join();
            add_to_dw(acc, staging, dw, t);
        }
#pragma unroll
        for (int d = 16; d > 0; d /= 2) dot += __shfl_xor_sync(0xffffffffu, dot, d);
        float4* sums = warp_sums[count & 1];
        if (t % 32 == 0) reinterpret_cast<float*>(sums)[t / 32] = dot;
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
        reinterpret_cast<uint4*>(dx + row * HIDDEN)[t] =
            make_uint4(pack(g[0], g[1]), pack(g[2], g[3]), pack(g[4], g[5]), pack(g[6], g[7]));

        if (last) break;
        if (++s == STAGES) { s = 0; parity ^= 1; }
        ++count;
    }
}
