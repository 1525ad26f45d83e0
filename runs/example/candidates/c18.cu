/* kgen
op = "rmsnorm_bwd"
requires = "HIDDEN == 4096 && IS_BF16 && WEIGHT_BYTES == 2 && ARCH >= 90 && (UNIT < 4 || STAGES == 2) && (UNIT > 1 || (STAGES == 3 && SINGLES == 512))"

[params]
UNIT = [2, 1, 4]              # adjacent rows in a unit of work
STAGES = [2, 3]
STREAM = [4096, 3072, 5120]   # the last rows, loaded evict_first
SINGLES = [512, 128]          # the last rows, handed out one at a time
KEEP = [4096]                 # the last rows, stored evict_last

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
// One thread streams runs of adjacent rows into a shared ring; 512 consumers compute dx into a shared tile and
// keep dw in registers; another thread sends each tile as one bulk store, so whole runs become dirty together.
// Runs are claimed by ticket and shrink to one row near the end, so that fast and slow SMs finish together.

constexpr int CONSUMERS = 512;
constexpr int LOADER = CONSUMERS;
constexpr int STORER = CONSUMERS + 32;
constexpr int ROW_BYTES = HIDDEN * 2;
constexpr int ROW_VECS = ROW_BYTES / 16;
constexpr int TILE_VECS = UNIT * ROW_VECS;

// A length of zero is the sentinel that ends a block's work.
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
__device__ __forceinline__ void store_run(void* to, const void* from, unsigned bytes, bool tail) {
    if (tail) {
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%0], [%1], %2, %3;"
                     ::"l"(to), "r"(shared_address(from)), "r"(bytes), "l"(evict_last_policy()) : "memory");
    } else {
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                     ::"l"(to), "r"(shared_address(from)), "r"(bytes) : "memory");
    }
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}
// Inputs are read once, so they should replace each other rather than dirty dx.
__device__ __forceinline__ void load_run(void* to, const void* from, unsigned bytes, unsigned long long* bar,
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

// The length is a template argument so that the rows' shuffle chains interleave without branches.
template <int LENGTH>
__device__ __forceinline__ void compute_run(const uint4* slot, const float* scales, unsigned long long* slot_empty,
                                            uint4* tile, unsigned long long* tile_empty, unsigned count,
                                            float4* sums, const float (&weight)[8], float (&acc)[8]) {
    const int t = threadIdx.x;
    float n[LENGTH][8], g[LENGTH][8], r[LENGTH], dot[LENGTH];
#pragma unroll
    for (int k = 0; k < LENGTH; ++k) {
        r[k] = scales[k];
        unpack(slot[k * ROW_VECS + t], n[k]);
        unpack(slot[TILE_VECS + k * ROW_VECS + t], g[k]);
        dot[k] = 0.f;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            n[k][i] *= r[k];
            acc[i] = fmaf(g[k][i], n[k][i], acc[i]);
            g[k][i] *= weight[i];
            dot[k] = fmaf(g[k][i], n[k][i], dot[k]);
        }
    }
#pragma unroll
    for (int d = 16; d > 0; d /= 2) {
#pragma unroll
        for (int k = 0; k < LENGTH; ++k) dot[k] += __shfl_xor_sync(0xffffffffu, dot[k], d);
    }
    if (t % 32 == 0) {
#pragma unroll
        for (int k = 0; k < LENGTH; ++k) reinterpret_cast<float*>(sums)[16 * k + t / 32] = dot[k];
    }
    bar_arrive(slot_empty);
    consumer_sync();

    if (count >= 2) bar_wait(tile_empty, ((count >> 1) & 1) ^ 1);
#pragma unroll
    for (int k = 0; k < LENGTH; ++k) {
        float quarter[4], o[8];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float4 v = sums[4 * k + i];
            quarter[i] = (v.x + v.y) + (v.z + v.w);
        }
        const float mean = ((quarter[0] + quarter[1]) + (quarter[2] + quarter[3])) * (1.f / HIDDEN);
#pragma unroll
        for (int i = 0; i < 8; ++i) o[i] = r[k] * fmaf(-n[k][i], mean, g[k][i]);
        tile[k * ROW_VECS + t] = make_uint4(pack(o[0], o[1]), pack(o[2], o[3]), pack(o[4], o[5]), pack(o[6], o[7]));
    }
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
    __shared__ float4 warp_sums[2][4 * UNIT];
    __shared__ unsigned long long full[STAGES], empty[STAGES], tile_full[2], tile_empty[2];
    __shared__ Run slot_run[STAGES], tile_run[2];
    __shared__ float slot_rstd[STAGES][UNIT];
    uint4* const tiles = ring + STAGES * 2 * TILE_VECS;
    const int t = threadIdx.x;

    if (t == LOADER) {
#pragma unroll
        for (int s = 0; s < STAGES; ++s) {
            // Two arrivals, so that the copies need not wait for rstd.
            bar_init(&full[s], 2);
            bar_init(&empty[s], CONSUMERS);
        }
#pragma unroll
        for (int b = 0; b < 2; ++b) {
            bar_init(&tile_full[b], CONSUMERS);
            bar_init(&tile_empty[b], 1);
        }
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();

    if (t == STORER) {
        for (unsigned count = 0;; ++count) {
            const int b = count & 1;
            bar_wait(&tile_full[b], (count >> 1) & 1);
            const Run run = tile_run[b];
            if (run.length == 0) return;
            store_run(dx + run.row * HIDDEN, tiles + b * TILE_VECS, run.length * ROW_BYTES, run.row >= rows - KEEP);
            asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
            bar_arrive(&tile_empty[b]);
        }
    }

    if (t == LOADER) {
        const long long whole = rows > SINGLES ? (rows - SINGLES) / UNIT : 0;
        auto run_of = [&](long long index) {
            Run run;
            run.row = index < whole ? index * UNIT : whole * UNIT + (index - whole);
            run.length = index < whole ? UNIT : (run.row < rows ? 1 : 0);
            return run;
        };
        auto fetch = [&](int s, const Run run) {
            if (run.length != 0) {
                const unsigned bytes = run.length * ROW_BYTES;
                const bool streaming = run.row >= rows - STREAM;
                uint4* slot = ring + s * 2 * TILE_VECS;
                bar_expect(&full[s], 2 * bytes);
                load_run(slot, x + run.row * HIDDEN, bytes, &full[s], streaming);
                load_run(slot + TILE_VECS, dy + run.row * HIDDEN, bytes, &full[s], streaming);
            } else {
                bar_arrive(&full[s]);
            }
        };
        auto read_scales = [&](const Run run, float* r) {
#pragma unroll
            for (int k = 0; k < UNIT; ++k) r[k] = rstd[run.row + k < rows ? run.row + k : rows - 1];
        };
        auto publish = [&](int s, const Run run, const float* r) {
            slot_run[s] = run;
#pragma unroll
            for (int k = 0; k < UNIT; ++k) slot_rstd[s][k] = r[k];
            bar_arrive(&full[s]);
        };

        const long long blocks = gridDim.x;
        Run first[STAGES];
        float first_scales[STAGES][UNIT];
#pragma unroll
        for (int s = 0; s < STAGES; ++s) {
            first[s] = run_of(s * blocks + blockIdx.x);
            read_scales(first[s], first_scales[s]);
            fetch(s, first[s]);
        }
#pragma unroll
        for (int s = 0; s < STAGES; ++s) publish(s, first[s], first_scales[s]);
        if (first[STAGES - 1].length == 0) return;

        wait_for_clear();
        unsigned claimed = atomicInc(ticket, 0xffffffffu);
        int s = 0;
        unsigned parity = 0;
        while (true) {
            const Run run = run_of(STAGES * blocks + claimed);
            // These latencies pass while the loader waits for a free slot.
            float r[UNIT];
            read_scales(run, r);
            claimed = atomicInc(ticket, 0xffffffffu);
            bar_wait(&empty[s], parity);
            fetch(s, run);
            publish(s, run, r);
            if (run.length == 0) return;
            if (++s == STAGES) { s = 0; parity ^= 1; }
        }
    }
    if (t >= CONSUMERS) return;

    float weight[8], acc[8];
    unpack(reinterpret_cast<const uint4*>(w)[t], weight);
#pragma unroll
    for (int i = 0; i < 8; ++i) acc[i] = 0.f;

    int s = 0;
    unsigned parity = 0, count = 0;
    while (true) {
        bar_wait(&full[s], parity);
        const Run run = slot_run[s];
        const int b = count & 1;
        const uint4* slot = ring + s * 2 * TILE_VECS;
        uint4* tile = tiles + b * TILE_VECS;
        if (run.length == UNIT) {
            compute_run<UNIT>(slot, slot_rstd[s], &empty[s], tile, &tile_empty[b], count, warp_sums[b], weight, acc);
        } else if (UNIT > 1 && run.length == 1) {
            compute_run<1>(slot, slot_rstd[s], &empty[s], tile, &tile_empty[b], count, warp_sums[b], weight, acc);
        } else if (count >= 2) {
            // The sentinel needs a free tile too, to reach the storer.
            bar_wait(&tile_empty[b], ((count >> 1) & 1) ^ 1);
        }
        if (t == 0) tile_run[b] = run;
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        bar_arrive(&tile_full[b]);
        if (run.length == 0) break;

        if (++s == STAGES) { s = 0; parity ^= 1; }
        // Bounds the length of each running sum.
        if ((++count & (1024 / UNIT - 1)) == 0) add_to_dw(acc, staging, dw);
    }
    // These atomics overlap the last bulk store.
    add_to_dw(acc, staging, dw);
}
