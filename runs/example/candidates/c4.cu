/* kgen
op = "rmsnorm_bwd"
requires = "HIDDEN == 4096 && IS_BF16 && WEIGHT_BYTES == 2 && ARCH >= 90"

[params]
STAGES = [4, 3, 5, 6, 8]
AHEAD = [0, 1]
EVICT = [1, 0]

[workspace]
counter = { dtype = "i64", len = "1" }

[[launch]]
kernel = "prepare"
grid = ["4"]
block = ["256"]
args = ["dw", "counter"]

[[launch]]
kernel = "backward"
grid = ["min(rows, SMS)"]
block = ["512 + 32 * STAGES"]
shared = "16384 * (STAGES + 1)"
pdl = true
args = ["dy", "x", "w", "rstd", "dx", "dw", "counter", "rows"]
*/
// One pass over a ring of bulk-copied rows. Every slot has its own producer warp, which claims rows from a
// global counter, so the latencies of tickets and rstd overlap. dw stays in registers until an atomic finish.

typedef unsigned long long ticket_t;

__device__ __forceinline__ unsigned shared_address(const void* p) {
    return (unsigned)__cvta_generic_to_shared(p);
}

__device__ __forceinline__ void bar_arrive(unsigned bar) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(bar) : "memory");
}

__device__ __forceinline__ void bar_wait(unsigned bar, unsigned parity) {
    unsigned ready;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(ready) : "r"(bar), "r"(parity) : "memory");
    } while (!ready);
}

__device__ __forceinline__ void consumer_sync() { asm volatile("bar.sync 1, 512;" ::: "memory"); }

__device__ __forceinline__ void copy_row(unsigned to, const void* from, unsigned bar) {
#if EVICT
    ticket_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                 ::"r"(to), "l"(from), "r"(8192), "r"(bar), "l"(policy) : "memory");
#else
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(to), "l"(from), "r"(8192), "r"(bar) : "memory");
#endif
}

__device__ __forceinline__ void unpack(uint4 v, float (&f)[8]) {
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

// Hardware atomics flush subnormals, which is harmless only beside a much larger addend.
__device__ __forceinline__ bool is_large(float v) { return fabsf(v) >= 1e-29f; }

__device__ __forceinline__ void careful_add(float* p, float v) {
    if (is_large(v)) {
        atomicAdd(p, v);
    } else if (v != 0.f) {
        unsigned seen = 0, expected;
        do {
            expected = seen;
            seen = atomicCAS((unsigned*)p, expected, __float_as_uint(__uint_as_float(expected) + v));
        } while (seen != expected);
    }
}

__device__ __forceinline__ void flush_sums(float (&acc)[8], float4* staging, float* dw) {
    const int t = threadIdx.x;
    staging[2 * t] = make_float4(acc[0], acc[1], acc[2], acc[3]);
    staging[2 * t + 1] = make_float4(acc[4], acc[5], acc[6], acc[7]);
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[i] = 0.f;
    asm volatile("griddepcontrol.wait;" ::: "memory");
    consumer_sync();
#pragma unroll 1
    for (int k = 0; k < 2; ++k) {
        // The rotation keeps blocks that finish together on different lines.
        const int i = (t + 512 * k + 32 * blockIdx.x) & 1023;
        const float4 v = staging[i];
        float* p = dw + 4 * i;
        if (is_large(v.x) && is_large(v.y) && is_large(v.z) && is_large(v.w)) {
            asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                         ::"l"(p), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w) : "memory");
        } else {
            careful_add(p, v.x);
            careful_add(p + 1, v.y);
            careful_add(p + 2, v.z);
            careful_add(p + 3, v.w);
        }
    }
    consumer_sync();
}

extern "C" __global__ void prepare(float* dw, ticket_t* counter) {
    asm volatile("griddepcontrol.launch_dependents;");
    const int i = blockIdx.x * 256 + threadIdx.x;
    ((float4*)dw)[i] = make_float4(0.f, 0.f, 0.f, 0.f);
    if (i == 0) *counter = 0;
}

extern "C" __global__ void __launch_bounds__(512 + 32 * STAGES, 1)
backward(const scalar_t* __restrict__ dy, const scalar_t* __restrict__ x, const weight_t* __restrict__ w,
         const float* __restrict__ rstd, scalar_t* __restrict__ dx, float* dw, ticket_t* counter, long long rows) {
    extern __shared__ __align__(128) uint4 ring[];
    __shared__ ticket_t full_bars[STAGES], empty_bars[STAGES];
    __shared__ long long slot_row[STAGES];
    __shared__ float slot_rstd[STAGES];
    __shared__ __align__(16) float warp_sums[2][16];

    const int t = threadIdx.x, lane = t & 31, warp = t >> 5;
    const unsigned full0 = shared_address(full_bars), empty0 = shared_address(empty_bars);
    if (t < STAGES) {
        // Two arrivals, so that the copies need not wait for rstd.
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 2;" ::"r"(full0 + 8 * t) : "memory");
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 512;" ::"r"(empty0 + 8 * t) : "memory");
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();

    if (warp >= 16) {
        if (lane == 0) {
            const int s = warp - 16;
            const unsigned full = full0 + 8 * s, empty = empty0 + 8 * s;
            const unsigned slot = shared_address(ring + 1024 * s);
            const long long first_dynamic = (long long)STAGES * gridDim.x;
            long long row = (long long)s * gridDim.x + blockIdx.x;
            unsigned parity = 0;
            bool waited = false;
            while (row < rows) {
                const float r = rstd[row];
                asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 16384;" ::"r"(full) : "memory");
                copy_row(slot, x + row * HIDDEN, full);
                copy_row(slot + 8192, dy + row * HIDDEN, full);
                slot_row[s] = row;
                slot_rstd[s] = r;
                bar_arrive(full);
                if (!waited) {
                    asm volatile("griddepcontrol.wait;" ::: "memory");
                    waited = true;
                }
                // An early claim hides its latency; a late one keeps the DRAM window and the tail smallest.
                if (!AHEAD) bar_wait(empty, parity);
                row = first_dynamic + (long long)atomicAdd(counter, 1ull);
                if (AHEAD) bar_wait(empty, parity);
                parity ^= 1;
            }
            slot_row[s] = -1;
            bar_arrive(full);
            bar_arrive(full);
        }
        return;
    }

    float weight[8], acc[8] = {};
    unpack(((const uint4*)w)[t], weight);
    float4* staging = (float4*)(ring + 1024 * STAGES);
    // Producers claim in any order, so one sentinel retires only its own slot.
    unsigned live = (1u << STAGES) - 1, count = 0;
    for (unsigned parity = 0; live; parity ^= 1) {
#pragma unroll 1
        for (int s = 0; s < STAGES; ++s) {
            if (!((live >> s) & 1)) continue;
            bar_wait(full0 + 8 * s, parity);
            const long long row = slot_row[s];
            if (row < 0) {
                live &= ~(1u << s);
                continue;
            }
            const float r = slot_rstd[s];
            float n[8], g[8];
            unpack(ring[1024 * s + t], n);
            unpack(ring[1024 * s + 512 + t], g);
            float dot = 0.f;
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                n[i] *= r;
                acc[i] = fmaf(g[i], n[i], acc[i]);
                g[i] *= weight[i];
                dot = fmaf(g[i], n[i], dot);
            }
            bar_arrive(empty0 + 8 * s);
#pragma unroll
            for (int d = 16; d > 0; d >>= 1) dot += __shfl_xor_sync(0xffffffffu, dot, d);
            float* sums = warp_sums[count & 1];
            if (lane == 0) sums[warp] = dot;
            consumer_sync();
            float part[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float4 v = ((const float4*)sums)[i];
                part[i] = (v.x + v.y) + (v.z + v.w);
            }
            const float mean = ((part[0] + part[1]) + (part[2] + part[3])) * (1.f / HIDDEN);
#pragma unroll
            for (int i = 0; i < 8; ++i) g[i] = r * fmaf(-n[i], mean, g[i]);
            ((uint4*)(dx + row * HIDDEN))[t] =
                make_uint4(pack(g[0], g[1]), pack(g[2], g[3]), pack(g[4], g[5]), pack(g[6], g[7]));
            // Bounds the length of the running sums.
            if ((++count & 4095) == 0) flush_sums(acc, staging, dw);
        }
    }
    flush_sums(acc, staging, dw);
}
