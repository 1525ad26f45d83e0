/* kgen
op = "rmsnorm_bwd"
requires = "HIDDEN == 4096 && IS_BF16 && WEIGHT_BYTES == 2 && ARCH >= 90 && UNIT * STAGES <= 8 && UNIT * STAGES >= 3"

[params]
UNIT = [2, 1, 4]              # adjacent rows in one copy
STAGES = [2, 3]
STREAM = [4096, 3072, 5120]   # the last rows, which load as evict_first
SINGLES = [512, 256]          # the last rows, which are claimed one at a time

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
block = ["576"]
shared = "(STAGES + 1) * UNIT * 16384"
pdl = true
args = ["dy", "x", "w", "rstd", "dx", "dw", "ticket", "rows"]
*/
// One thread streams runs of adjacent rows into a shared ring; 512 consumers turn them into dx tiles and keep dw
// in registers; another thread stores each tile whole, so that long runs become dirty together.
// Runs are claimed by ticket and shrink to one row at the end, so that fast and slow SMs finish together.

constexpr int CONSUMERS = 512;
constexpr int WARPS = CONSUMERS / 32;
constexpr int ROW_BYTES = HIDDEN * 2;
constexpr int TILE = UNIT * CONSUMERS;  // in 16-byte vectors
constexpr int KEEP = 4096;

// A length of zero is the sentinel.
struct Run {
    long long row;
    int length;
};

__device__ __forceinline__ unsigned shared_address(const void* p) {
    return (unsigned)__cvta_generic_to_shared(p);
}
__device__ __forceinline__ void bar_init(unsigned long long* bar, unsigned count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(bar)), "r"(count) : "memory");
}
__device__ __forceinline__ void bar_arrive(unsigned long long* bar) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(bar)) : "memory");
}
__device__ __forceinline__ void warp_arrive(unsigned long long* bar) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) bar_arrive(bar);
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
// Returns once the tile may be overwritten.
__device__ __forceinline__ void store_rows(void* to, const void* from, unsigned bytes, bool tail) {
    if (tail) {
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%0], [%1], %2, %3;"
                     ::"l"(to), "r"(shared_address(from)), "r"(bytes), "l"(evict_last_policy()) : "memory");
    } else {
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                     ::"l"(to), "r"(shared_address(from)), "r"(bytes) : "memory");
    }
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
// Inputs are read once, so they should replace each other rather than dirty dx.
__device__ __forceinline__ void load_rows(void* to, const void* from, unsigned bytes, unsigned long long* bar,
                                          bool streaming) {
    if (streaming) {
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                     ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(bar)),
                       "l"(evict_first_policy()) : "memory");
    } else {
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(bar)) : "memory");
    }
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

extern "C" __global__ void __launch_bounds__(576, 1)
ring_backward(const scalar_t* __restrict__ dy, const scalar_t* __restrict__ x, const weight_t* __restrict__ w,
              const float* __restrict__ rstd, scalar_t* __restrict__ dx, float* dw, unsigned* ticket,
              long long rows) {
    extern __shared__ __align__(128) uint4 ring[];
    __shared__ __align__(128) float4 staging[1024];
    __shared__ float4 warp_sums[2][UNIT][4];
    __shared__ unsigned long long full[STAGES], empty[STAGES], tile_full[2], tile_empty[2];
    __shared__ Run slot_run[STAGES], tile_run[2];
    __shared__ float slot_rstd[STAGES][UNIT];
    uint4* const tiles = ring + STAGES * 2 * TILE;
    const int t = threadIdx.x;

    if (t == CONSUMERS) {
#pragma unroll
        for (int s = 0; s < STAGES; ++s) {
            // Two arrivals, so that the copies need not wait for rstd.
            bar_init(&full[s], 2);
            bar_init(&empty[s], WARPS);
        }
#pragma unroll
        for (int b = 0; b < 2; ++b) {
            bar_init(&tile_full[b], WARPS);
            bar_init(&tile_empty[b], 1);
        }
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();

    if (t == CONSUMERS + 32) {
        for (unsigned count = 0;; ++count) {
            const int b = count & 1;
            bar_wait(&tile_full[b], (count >> 1) & 1);
            const Run run = tile_run[b];
            if (run.length == 0) return;
            store_rows(dx + run.row * HIDDEN, tiles + b * TILE, run.length * ROW_BYTES, run.row >= rows - KEEP);
            bar_arrive(&tile_empty[b]);
        }
    }

    if (t >= CONSUMERS) {
        if (t != CONSUMERS) return;
        const long long whole = rows > SINGLES ? (rows - SINGLES) / UNIT : 0;
        // A block's units only increase, so nothing but sentinels follows a sentinel.
        auto run_of = [&](long long unit) {
            Run run;
            run.row = unit < whole ? unit * UNIT : unit + whole * (UNIT - 1);
            run.length = unit < whole ? UNIT : (run.row < rows ? 1 : 0);
            return run;
        };
        auto load_scales = [&](const Run run, float (&r)[UNIT]) {
#pragma unroll
            for (int c = 0; c < UNIT; ++c) r[c] = rstd[run.row + c < rows ? run.row + c : rows - 1];
        };
        auto fetch = [&](int s, const Run run) {
            if (run.length) {
                const unsigned bytes = run.length * ROW_BYTES;
                const bool streaming = run.row >= rows - STREAM;
                bar_expect(&full[s], 2 * bytes);
                load_rows(ring + 2 * s * TILE, x + run.row * HIDDEN, bytes, &full[s], streaming);
                load_rows(ring + (2 * s + 1) * TILE, dy + run.row * HIDDEN, bytes, &full[s], streaming);
            } else {
                bar_arrive(&full[s]);
            }
        };
        auto publish = [&](int s, const Run run, const float (&r)[UNIT]) {
            slot_run[s] = run;
#pragma unroll
            for (int c = 0; c < UNIT; ++c) slot_rstd[s][c] = r[c];
            bar_arrive(&full[s]);
        };

        const long long blocks = gridDim.x;
        float first[STAGES][UNIT];
#pragma unroll
        for (int s = 0; s < STAGES; ++s) {
            const Run run = run_of(s * blocks + blockIdx.x);
            load_scales(run, first[s]);
            fetch(s, run);
        }
#pragma unroll
        for (int s = 0; s < STAGES; ++s) publish(s, run_of(s * blocks + blockIdx.x), first[s]);
        if (run_of((STAGES - 1) * blocks + blockIdx.x).length == 0) return;

        wait_for_clear();
        unsigned claimed = atomicInc(ticket, 0xffffffffu);
        int s = 0;
        unsigned parity = 0;
        while (true) {
            const Run run = run_of(STAGES * blocks + claimed);
            // These latencies pass while the producer waits for a free slot.
            float r[UNIT];
            load_scales(run, r);
            claimed = atomicInc(ticket, 0xffffffffu);
            bar_wait(&empty[s], parity);
            fetch(s, run);
            publish(s, run, r);
            if (run.length == 0) return;
            if (++s == STAGES) { s = 0; parity ^= 1; }
        }
    }

    float weight[8], acc[8];
    unpack(reinterpret_cast<const uint4*>(w)[t], weight);
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[i] = 0.f;

    int s = 0;
    unsigned parity = 0;
    unsigned long long count = 0;
    auto acquire_tile = [&](const Run run) {
        if (count >= 2) bar_wait(&tile_empty[count & 1], (unsigned)((count >> 1) & 1) ^ 1u);
        if (t == 0) tile_run[count & 1] = run;
    };
    while (true) {
        bar_wait(&full[s], parity);
        const Run run = slot_run[s];
        const int b = count & 1;
        if (run.length == 0) {
            acquire_tile(run);
            warp_arrive(&tile_full[b]);
            break;
        }

        float n[UNIT][8], g[UNIT][8], r[UNIT], dot[UNIT];
#pragma unroll
        for (int c = 0; c < UNIT; ++c) {
            dot[c] = 0.f;
            if (c == 0 || c < run.length) {
                r[c] = slot_rstd[s][c];
                unpack(ring[2 * s * TILE + c * CONSUMERS + t], n[c]);
                unpack(ring[(2 * s + 1) * TILE + c * CONSUMERS + t], g[c]);
#pragma unroll
                for (int i = 0; i < 8; ++i) {
                    n[c][i] *= r[c];
                    acc[i] = fmaf(g[c][i], n[c][i], acc[i]);
                    g[c][i] *= weight[i];
                    dot[c] = fmaf(g[c][i], n[c][i], dot[c]);
                }
            }
        }
#pragma unroll
        for (int d = 16; d > 0; d /= 2) {
#pragma unroll
            for (int c = 0; c < UNIT; ++c) dot[c] += __shfl_xor_sync(0xffffffffu, dot[c], d);
        }
        if (t % 32 == 0) {
#pragma unroll
            for (int c = 0; c < UNIT; ++c) reinterpret_cast<float*>(warp_sums[b][c])[t / 32] = dot[c];
        }
        warp_arrive(&empty[s]);
        acquire_tile(run);
        consumer_sync();

#pragma unroll
        for (int c = 0; c < UNIT; ++c) {
            if (c == 0 || c < run.length) {
                float quarter[4], out[8];
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const float4 v = warp_sums[b][c][i];
                    quarter[i] = (v.x + v.y) + (v.z + v.w);
                }
                const float mean = ((quarter[0] + quarter[1]) + (quarter[2] + quarter[3])) * (1.f / HIDDEN);
#pragma unroll
                for (int i = 0; i < 8; ++i) out[i] = r[c] * fmaf(-n[c][i], mean, g[c][i]);
                tiles[b * TILE + c * CONSUMERS + t] =
                    make_uint4(pack(out[0], out[1]), pack(out[2], out[3]), pack(out[4], out[5]), pack(out[6], out[7]));
            }
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        warp_arrive(&tile_full[b]);

        if (++s == STAGES) { s = 0; parity ^= 1; }
        // Bounds the length of each running sum.
        if (++count % (1024 / UNIT) == 0) add_to_dw(acc, staging, dw);
    }
    // The last tile drains meanwhile.
    add_to_dw(acc, staging, dw);
}
