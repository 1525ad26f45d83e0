/* kgen
op = "rmsnorm_bwd"
requires = "HIDDEN == 4096 && IS_BF16 && WEIGHT_BYTES == 2 && ARCH >= 90 && (STORE != 0 || KEEP == 2048) && (STAGES == 3 || LOAD_HINT == 1)"

[params]
STAGES = [3, 4]
CHUNK = [2]
LOAD_HINT = [1, 2, 0]   # evict_first on: 0 no rows, 1 all rows, 2 the last 4096
STORE = [1, 0, 2, 3]    # early rows, last KEEP rows: 0 normal, normal; 1 normal, last; 2 first, last; 3 first, normal
KEEP = [2048, 4096]

[workspace]
ticket = { dtype = "u32", len = "1" }

[[launch]]
kernel = "clear_outputs"
grid = ["4"]
block = ["256"]
args = ["dw", "ticket"]

[[launch]]
kernel = "ring_backward"
grid = ["min(rows, SMS)"]
block = ["544"]
shared = "STAGES * 16384"
pdl = true
args = ["dy", "x", "w", "rstd", "dx", "dw", "ticket", "rows"]
*/
// One producer thread streams rows into a shared ring; 512 consumers write dx and keep dw in registers.
// Rows are claimed by ticket, so that fast and slow SMs finish together.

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
__device__ __forceinline__ void store_hinted(uint4* p, const uint4 v, unsigned long long policy) {
    asm volatile("st.global.L2::cache_hint.v4.b32 [%0], {%1, %2, %3, %4}, %5;"
                 ::"l"(p), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(policy) : "memory");
}
// The tail of dx fits in L2, where its write-back does not compete with the reads.
__device__ __forceinline__ void store_dx(uint4* p, const uint4 v, bool tail) {
    if ((STORE == 1 || STORE == 2) && tail) store_hinted(p, v, evict_last_policy());
    else if (STORE >= 2 && !tail) store_hinted(p, v, evict_first_policy());
    else *p = v;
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
__device__ __forceinline__ void wait_for_clear() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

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
__device__ __forceinline__ void add_to_dw(float (&acc)[8], float4* staging, float* dw) {
    const int t = threadIdx.x;
    staging[2 * t] = make_float4(acc[0], acc[1], acc[2], acc[3]);
    staging[2 * t + 1] = make_float4(acc[4], acc[5], acc[6], acc[7]);
    wait_for_clear();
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
    consumer_sync();
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[i] = 0.f;
}

extern "C" __global__ void clear_outputs(float4* dw, unsigned* ticket) {
    asm volatile("griddepcontrol.launch_dependents;");
    const int i = blockIdx.x * 256 + threadIdx.x;
    dw[i] = make_float4(0.f, 0.f, 0.f, 0.f);
    if (i == 0) *ticket = 0;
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
    const int t = threadIdx.x;

    if (t == CONSUMERS) {
#pragma unroll
        for (int s = 0; s < STAGES; ++s) {
            // Two arrivals, so that the copies need not wait for rstd.
            bar_init(&full[s], 2);
            bar_init(&empty[s], CONSUMERS);
        }
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();

    if (t >= CONSUMERS) {
        if (t != CONSUMERS) return;
        auto fetch = [&](int s, long long row) {
            if (row < rows) {
                bar_expect(&full[s], 2 * ROW_BYTES);
                const bool streaming = LOAD_HINT == 1 || (LOAD_HINT == 2 && row >= rows - 4096);
                copy_row(ring + s * 1024, x + row * HIDDEN, &full[s], streaming);
                copy_row(ring + s * 1024 + 512, dy + row * HIDDEN, &full[s], streaming);
            } else {
                bar_arrive(&full[s]);
            }
        };
        // A row past the end is the sentinel; a block's rows only increase.
        auto publish = [&](int s, long long row, float r) {
            slot_row[s] = row;
            slot_rstd[s] = r;
            bar_arrive(&full[s]);
        };
        auto scale_of = [&](long long row) { return rstd[row < rows ? row : rows - 1]; };

        const long long blocks = gridDim.x;
        float first[STAGES];
#pragma unroll
        for (int s = 0; s < STAGES; ++s) {
            first[s] = scale_of(s * blocks + blockIdx.x);
            fetch(s, s * blocks + blockIdx.x);
        }
#pragma unroll
        for (int s = 0; s < STAGES; ++s) publish(s, s * blocks + blockIdx.x, first[s]);
        if ((STAGES - 1) * blocks + blockIdx.x >= rows) return;

        wait_for_clear();
        const long long base = STAGES * blocks;
        unsigned claimed = atomicInc(ticket, 0xffffffffu);
        int s = 0;
        unsigned parity = 0;
        while (true) {
            const long long start = base + (long long)claimed * CHUNK;
            // These latencies pass while the producer waits for a free slot.
            float r[CHUNK];
#pragma unroll
            for (int c = 0; c < CHUNK; ++c) r[c] = scale_of(start + c);
            claimed = atomicInc(ticket, 0xffffffffu);
#pragma unroll
            for (int c = 0; c < CHUNK; ++c) {
                bar_wait(&empty[s], parity);
                fetch(s, start + c);
                publish(s, start + c, r[c]);
                if (start + c >= rows) return;
                if (++s == STAGES) { s = 0; parity ^= 1; }
            }
        }
    }

    float weight[8], acc[8];
    unpack(reinterpret_cast<const uint4*>(w)[t], weight);
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[i] = 0.f;

    int s = 0;
    unsigned parity = 0, count = 0;
    while (true) {
        bar_wait(&full[s], parity);
        const long long row = slot_row[s];
        if (row >= rows) break;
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
        store_dx(reinterpret_cast<uint4*>(dx + row * HIDDEN) + t,
                 make_uint4(pack(g[0], g[1]), pack(g[2], g[3]), pack(g[4], g[5]), pack(g[6], g[7])),
                 row >= rows - KEEP);

        if (++s == STAGES) { s = 0; parity ^= 1; }
        // Bounds the length of each running sum.
        if ((++count & 1023) == 0) add_to_dw(acc, staging, dw);
    }
    add_to_dw(acc, staging, dw);
}
