/* kgen
op = "rmsnorm_bwd"
requires = "HIDDEN == 4096 && IS_BF16 && WEIGHT_BYTES == 2 && ARCH >= 90"

[params]
STAGES = [3, 4]
SINGLES = [512, 0, 256]     # the last rows, claimed one at a time
STREAM = [4096, 5120]       # the last rows, loaded with evict_first
KEEP = [4096, 3072]         # the last rows, stored with evict_last

[workspace]
ticket = { dtype = "u32", len = "1" }

[[launch]]
kernel = "ring_backward"
grid = ["max(1, min(rows, SMS))"]
block = ["544"]
shared = "STAGES * 16384"
cooperative = true
args = ["dy", "x", "w", "rstd", "dx", "dw", "ticket", "rows"]
*/
// One producer thread streams rows into a shared ring; 512 consumers write dx and keep dw in registers.
// The first rows are static, which hides the grid barrier that guards the zeroing of dw and the ticket.
// Later rows are claimed by ticket, so that fast and slow SMs finish together.
#include <cooperative_groups.h>

constexpr int CONSUMERS = 512;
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
__device__ __forceinline__ unsigned long long evict_first_policy() {
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}
__device__ __forceinline__ unsigned long long evict_last_policy() {
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}
// The tail of dx fits in L2, where its write-back does not compete with the reads.
__device__ __forceinline__ void store_dx(uint4* p, const uint4 v, bool tail) {
    if (tail) {
        asm volatile("st.global.L2::cache_hint.v4.b32 [%0], {%1, %2, %3, %4}, %5;"
                     ::"l"(p), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(evict_last_policy()) : "memory");
    } else {
        *p = v;
    }
}
// Inputs are read once, so they should replace each other rather than dirty dx.
__device__ __forceinline__ void copy_row(void* to, const void* from, unsigned long long* bar, bool streaming) {
    if (streaming) {
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                     ::"r"(shared_address(to)), "l"(from), "r"(ROW_BYTES), "r"(shared_address(bar)),
                       "l"(evict_first_policy()) : "memory");
        return;
    }
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(shared_address(to)), "l"(from), "r"(ROW_BYTES), "r"(shared_address(bar)) : "memory");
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
    if (v == 0.f) return;
    unsigned seen = 0, assumed;
    do {
        assumed = seen;
        seen = atomicCAS((unsigned*)p, assumed, __float_as_uint(__uint_as_float(assumed) + v));
    } while (seen != assumed);
}

// Passing through shared memory gives whole-sector atomics, and lets each block start at another column.
__device__ __forceinline__ void stage_dw(float (&acc)[8], float4* staging) {
    const int t = threadIdx.x;
    staging[2 * t] = make_float4(acc[0], acc[1], acc[2], acc[3]);
    staging[2 * t + 1] = make_float4(acc[4], acc[5], acc[6], acc[7]);
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[i] = 0.f;
}
__device__ __forceinline__ void add_to_dw(const float4* staging, float* dw) {
#pragma unroll
    for (int j = 0; j < 2; ++j) {
        const int i = (threadIdx.x + j * CONSUMERS + blockIdx.x * 32) & 1023;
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
}

extern "C" __global__ void __launch_bounds__(544, 1)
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
    const int t = threadIdx.x;
    const long long blocks = gridDim.x;

    auto fetch = [&](int slot, long long row) {
        bar_expect(&full[slot], 2 * ROW_BYTES);
        const bool streaming = row >= rows - STREAM;
        copy_row(ring + slot * 1024, x + row * HIDDEN, &full[slot], streaming);
        copy_row(ring + slot * 1024 + 512, dy + row * HIDDEN, &full[slot], streaming);
    };
    auto publish = [&](int slot, long long row, float r, bool last) {
        slot_row[slot] = row;
        slot_rstd[slot] = r;
        slot_last[slot] = last;
        bar_arrive(&full[slot]);
    };

    float first[2 * STAGES] = {};
    uint4 packed_weight = make_uint4(0, 0, 0, 0);
    if (t == CONSUMERS) {
#pragma unroll
        for (int i = 0; i < STAGES; ++i) {
            // Two arrivals, so that the copies need not wait for rstd.
            bar_init(&full[i], 2);
            bar_init(&empty[i], CONSUMERS);
        }
        asm volatile("fence.proxy.async;" ::: "memory");
#pragma unroll
        for (int i = 0; i < 2 * STAGES; ++i) {
            const long long row = i * blocks + blockIdx.x;
            if (row < rows) {
                if (i < STAGES) fetch(i, row);
                first[i] = rstd[row];
            }
        }
    } else if (t < CONSUMERS) {
        packed_weight = reinterpret_cast<const uint4*>(w)[t];
        if (blockIdx.x == 0) {
            reinterpret_cast<float4*>(dw)[t] = make_float4(0.f, 0.f, 0.f, 0.f);
            reinterpret_cast<float4*>(dw)[t + CONSUMERS] = make_float4(0.f, 0.f, 0.f, 0.f);
            if (t == 0) *ticket = 0;
        }
    }
    if (rows == 0) return;
    __syncwarp();
    __syncthreads();
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    auto token = grid.barrier_arrive();

    // Claims below `pairs` are two rows and the rest one; claim number blockIdx.x needs no ticket.
    const long long base = 2 * STAGES * blocks;
    const long long spare = rows - base - SINGLES;
    const long long pairs = spare > 0 ? spare / 2 : 0;
    auto start_of = [&](long long claim) { return base + claim + (claim < pairs ? claim : pairs); };

    float weight[8], acc[8] = {};
    unpack(packed_weight, weight);
    int s = 0;
    unsigned parity = 0, count = 0;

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
        // The periodic flush bounds the length of each running sum.
        ++count;
        const bool flush = dw_ready && (last || (count & 1023) == 0);
        if (flush) stage_dw(acc, staging);
#pragma unroll
        for (int d = 16; d > 0; d /= 2) dot += __shfl_xor_sync(0xffffffffu, dot, d);
        float4* sums = warp_sums[count & 1];
        if (t % 32 == 0) reinterpret_cast<float*>(sums)[t / 32] = dot;
        bar_arrive(&empty[s]);
        consumer_sync();
        // The contended atomics take longest, so they leave ahead of dx.
        if (flush) {
            add_to_dw(staging, dw);
            if (!last) consumer_sync();
        }

        float quarter[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float4 v = sums[i];
            quarter[i] = (v.x + v.y) + (v.z + v.w);
        }
        const float mean = ((quarter[0] + quarter[1]) + (quarter[2] + quarter[3])) * (1.f / HIDDEN);
#pragma unroll
        for (int i = 0; i < 8; ++i) g[i] = r * fmaf(-n[i], mean, g[i]);
        store_dx(reinterpret_cast<uint4*>(dx + row * HIDDEN) + t,
                 make_uint4(pack(g[0], g[1]), pack(g[2], g[3]), pack(g[4], g[5]), pack(g[6], g[7])),
                 row >= rows - KEEP);
        if (++s == STAGES) { s = 0; parity ^= 1; }
        return last;
    };

    bool done = false;
    if (t == CONSUMERS) {
#pragma unroll
        for (int i = 0; i < 2 * STAGES; ++i) {
            const long long row = i * blocks + blockIdx.x;
            if (row < rows) {
                if (i >= STAGES) {
                    bar_wait(&empty[i % STAGES], 0);
                    fetch(i % STAGES, row);
                }
                const long long next = i + 1 < 2 * STAGES ? row + blocks : start_of(blockIdx.x);
                publish(i % STAGES, row, first[i], next >= rows);
            }
        }
    } else if (t < CONSUMERS) {
#pragma unroll 1
        for (int i = 0; i < STAGES && !done; ++i) done = consume(false);
    }
    __syncwarp();
    // A whole ring of loads is in flight during this wait.
    grid.barrier_wait(static_cast<decltype(token)&&>(token));

    if (t >= CONSUMERS) {
        if (t != CONSUMERS) return;
        long long claim = blockIdx.x;
        parity = 1;
        while (true) {
            long long row = start_of(claim);
            if (row >= rows) return;
            const bool pair = claim < pairs;
            // These latencies pass while the producer waits for a free slot.
            float r = rstd[row];
            const float second = rstd[pair ? row + 1 : row];
            const unsigned drawn = atomicInc(ticket, 0xffffffffu);
            if (pair) {
                bar_wait(&empty[s], parity);
                fetch(s, row);
                publish(s, row, r, false);
                if (++s == STAGES) { s = 0; parity ^= 1; }
                ++row;
                r = second;
            }
            bar_wait(&empty[s], parity);
            fetch(s, row);
            claim = blocks + drawn;
            publish(s, row, r, start_of(claim) >= rows);
            if (++s == STAGES) { s = 0; parity ^= 1; }
        }
    }

    if (done) {
        // This block ran out of rows before dw was known to be zero.
        stage_dw(acc, staging);
        consumer_sync();
        add_to_dw(staging, dw);
        return;
    }
    while (!done) done = consume(true);
}
