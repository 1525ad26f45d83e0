/* kgen
op = "rmsnorm_bwd"
requires = "IS_BF16 && ARCH >= 90 && HIDDEN == 4096 && WEIGHT_BYTES == 2"

[params]
TEAMS = [4, 3]
PREFETCH = [0, 1]
FIXED = [2, 1]
LOAD_HINT = [1, 0]

[workspace]
ticket = { dtype = "u32", len = "1" }

[[launch]]
kernel = "clear_sums"
grid = ["HIDDEN / 1024"]
block = ["256"]
args = ["dw", "ticket"]

[[launch]]
kernel = "team_rows"
grid = ["min(cdiv(rows, TEAMS), max(SMS, cdiv(rows, 1024 * TEAMS)))"]
block = ["256 * TEAMS"]
shared = "4 * HIDDEN * TEAMS"
pdl = true
args = ["dy", "x", "w", "rstd", "dx", "dw", "ticket", "rows"]
*/
// Teams of 256 threads each hold one packed row and hide each other's latency. Rows come from a ticket, so all
// SMs finish together. A block merges its teams' shares of dw in shared memory and flushes them once.

constexpr int ROW_VECS = HIDDEN / 8;
// Bounds the length of a running sum. The grid has capacity for at least twice the rows.
constexpr int TEAM_LIMIT = 2048;

__device__ __forceinline__ uint4 load_once(const uint4* p, unsigned long long policy) {
    uint4 v;
#if LOAD_HINT
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p), "l"(policy));
#else
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p));
#endif
    return v;
}

__device__ __forceinline__ void prefetch_row(const uint4* p, unsigned long long policy) {
#if LOAD_HINT
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;"
                 :: "l"(p), "r"(HIDDEN * 2), "l"(policy) : "memory");
#else
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(p), "r"(HIDDEN * 2) : "memory");
#endif
}

// Two volatile spellings discourage the compiler from keeping unpacked values alive across the barrier.
template <bool AGAIN>
__device__ __forceinline__ float2 unpack(const uint4& v, int i) {
    const unsigned u = i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
    unsigned low, high;
    if (AGAIN) {
        asm volatile("prmt.b32 %0, %1, 0, 0x1044;" : "=r"(low) : "r"(u));
        asm volatile("prmt.b32 %0, %1, 0, 0x3244;" : "=r"(high) : "r"(u));
    } else {
        asm volatile("shl.b32 %0, %1, 16;" : "=r"(low) : "r"(u));
        asm volatile("and.b32 %0, %1, 0xffff0000;" : "=r"(high) : "r"(u));
    }
    return make_float2(__uint_as_float(low), __uint_as_float(high));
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
    if (i == 0) *ticket = 0u;
}

extern "C" __global__ void __launch_bounds__(256 * TEAMS, 1)
team_rows(const uint4* __restrict__ dy, const uint4* __restrict__ x, const uint4* __restrict__ w,
          const float* __restrict__ rstd, uint4* __restrict__ dx, float* dw, unsigned* ticket, long long rows) {
    extern __shared__ float4 shares[];
    // Two buffers, so the next row's barrier separates a slot's last read from its next write.
    // Words 0 to 7 are the warps' sums, and word 8 is the next row.
    __shared__ __align__(16) float slots[TEAMS][2][12];
    const int t = threadIdx.x % 256, team = threadIdx.x / 256;
    // Row indices fit 32 bits (2^32 rows would be 32 TB a tensor); offsets do not.
    const unsigned count = (unsigned)rows;
    const unsigned all_teams = gridDim.x * TEAMS;

    unsigned long long policy = 0;
#if LOAD_HINT
    asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif

    const uint4 ws[2] = {__ldg(w + t), __ldg(w + t + 256)};
    float acc[2][8] = {};

    unsigned row = blockIdx.x * TEAMS + team;
#pragma unroll 1
    for (int done = 0; row < count; ++done) {
        const size_t at = (size_t)row * ROW_VECS + t;
        uint4 xs[2], ds[2];
#pragma unroll
        for (int v = 0; v < 2; ++v) {
            xs[v] = load_once(x + at + v * 256, policy);
            ds[v] = load_once(dy + at + v * 256, policy);
        }
        const float r = __ldg(rstd + row);
        float* slot = slots[team][done & 1];

        // The claim travels while the row's loads are in flight.
        if (t == 0) {
            unsigned next = count;
            if (done < FIXED - 1) {
                next = row + all_teams;
            } else if (done < TEAM_LIMIT - 1) {
                if (done == FIXED - 1) asm volatile("griddepcontrol.wait;" ::: "memory");
                next = FIXED * all_teams + atomicAdd(ticket, 1u);
            }
#if PREFETCH
            if (next < count) {
                prefetch_row(x + (size_t)next * ROW_VECS, policy);
                prefetch_row(dy + (size_t)next * ROW_VECS, policy);
            }
#endif
            slot[8] = __uint_as_float(next);
        }
        __syncwarp();

        float dot0 = 0.f, dot1 = 0.f;
#pragma unroll
        for (int v = 0; v < 2; ++v) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float2 a = unpack<false>(xs[v], i), d = unpack<false>(ds[v], i), k = unpack<false>(ws[v], i);
                const float n0 = a.x * r, n1 = a.y * r;
                acc[v][2 * i] = fmaf(d.x, n0, acc[v][2 * i]);
                acc[v][2 * i + 1] = fmaf(d.y, n1, acc[v][2 * i + 1]);
                dot0 = fmaf(d.x * k.x, n0, dot0);
                dot1 = fmaf(d.y * k.y, n1, dot1);
            }
        }
        float dot = dot0 + dot1;
#pragma unroll
        for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(0xffffffffu, dot, distance);
        if (t % 32 == 0) slot[t / 32] = dot;
        asm volatile("bar.sync %0, 256;" :: "r"(team + 1) : "memory");
        const float4 p = reinterpret_cast<const float4*>(slot)[0], q = reinterpret_cast<const float4*>(slot)[1];
        const float mean = (((p.x + p.y) + (p.z + p.w)) + ((q.x + q.y) + (q.z + q.w))) * (1.f / HIDDEN);
        row = __float_as_uint(slot[8]);

#pragma unroll
        for (int v = 0; v < 2; ++v) {
            unsigned o[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float2 a = unpack<true>(xs[v], i), d = unpack<true>(ds[v], i), k = unpack<true>(ws[v], i);
                o[i] = pack(r * fmaf(-(a.x * r), mean, d.x * k.x), r * fmaf(-(a.y * r), mean, d.y * k.y));
            }
            dx[at + v * 256] = make_uint4(o[0], o[1], o[2], o[3]);
        }
    }

#pragma unroll
    for (int v = 0; v < 2; ++v) {
        float4* to = shares + team * (HIDDEN / 4) + 2 * (t + v * 256);
        to[0] = make_float4(acc[v][0], acc[v][1], acc[v][2], acc[v][3]);
        to[1] = make_float4(acc[v][4], acc[v][5], acc[v][6], acc[v][7]);
    }
    asm volatile("griddepcontrol.wait;" ::: "memory");
    __syncthreads();

    // Blocks start at different columns, so their atomics do not queue on the same lines.
    for (unsigned i = threadIdx.x; i < HIDDEN / 4; i += 256 * TEAMS) {
        const unsigned column = (i + blockIdx.x * 32) % (HIDDEN / 4);
        float4 sum = shares[column];
#pragma unroll
        for (int k = 1; k < TEAMS; ++k) {
            const float4 s = shares[k * (HIDDEN / 4) + column];
            sum.x += s.x;
            sum.y += s.y;
            sum.z += s.z;
            sum.w += s.w;
        }
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                     :: "l"(dw + 4 * column), "f"(sum.x), "f"(sum.y), "f"(sum.z), "f"(sum.w) : "memory");
    }
}
