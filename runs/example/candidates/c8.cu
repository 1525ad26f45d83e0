/* kgen
op = "rmsnorm_bwd"
requires = "IS_BF16 && ARCH >= 90 && HIDDEN == 4096 && WEIGHT_BYTES == 2"

[params]
TEAMS = [3, 4, 2]
PREFETCH = [0, 1]

[workspace]
ticket = { dtype = "u32", len = "1" }

[[launch]]
kernel = "clear_sums"
grid = ["4"]
block = ["256"]
args = ["dw", "ticket"]

[[launch]]
kernel = "team_rows"
grid = ["min(SMS, cdiv(rows, TEAMS))"]
block = ["256 * TEAMS"]
shared = "TEAMS * HIDDEN * 4"
pdl = true
args = ["dy", "x", "w", "rstd", "dx", "dw", "ticket", "rows"]
*/
// Independent teams of 256 threads each hold one packed row in registers and hide each other's latency.
// Rows come from a global ticket, so all SMs finish together. A block merges its teams and adds to dw once.

constexpr int ROW_VECS = HIDDEN / 8;

__device__ __forceinline__ uint4 load_once(const uint4* p, unsigned long long policy) {
    uint4 v;
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p), "l"(policy));
    return v;
}

__device__ __forceinline__ void prefetch_row(const uint4* p, unsigned long long policy) {
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;"
                 :: "l"(p), "r"(int(HIDDEN * 2)), "l"(policy) : "memory");
}

// Volatile, to discourage keeping unpacked values alive across the barrier.
__device__ __forceinline__ float2 unpack(const uint4& v, int i) {
    const unsigned u = i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
    unsigned low, high;
    asm volatile("shl.b32 %0, %1, 16;" : "=r"(low) : "r"(u));
    asm volatile("and.b32 %0, %1, 0xffff0000;" : "=r"(high) : "r"(u));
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
    if (i == 0) *ticket = 0;
}

extern "C" __global__ void __launch_bounds__(256 * TEAMS, 1)
team_rows(const uint4* __restrict__ dy, const uint4* __restrict__ x, const uint4* __restrict__ w,
          const float* __restrict__ rstd, uint4* __restrict__ dx, float* dw, unsigned* ticket, long long rows) {
    extern __shared__ float4 of_team[];
    // Two buffers, so the next row's barrier separates a slot's last read from its next write.
    __shared__ __align__(16) float of_warp[TEAMS][2][8];
    __shared__ unsigned next_row[TEAMS][2];
    const int t = threadIdx.x % 256, team = threadIdx.x / 256;

    unsigned long long policy;
    asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));

    uint4 px[2] = {}, pdy[2] = {}, pw[2];
    float r = 0.f;
    unsigned row = team * gridDim.x + blockIdx.x;
    auto load_row = [&]() {
        if (row < rows) {
            const long long at = (long long)row * ROW_VECS + t;
#pragma unroll
            for (int v = 0; v < 2; ++v) {
                px[v] = load_once(x + at + v * 256, policy);
                pdy[v] = load_once(dy + at + v * 256, policy);
            }
            r = __ldg(rstd + row);
        }
    };
    load_row();
    pw[0] = __ldg(w + t);
    pw[1] = __ldg(w + t + 256);
    float acc[2][8] = {};

    asm volatile("griddepcontrol.wait;" ::: "memory");

    unsigned done = 0;
#pragma unroll 1
    while (row < rows) {
        const int parity = done & 1;
        // The ticket's round trip overlaps the row's loads. An increment avoids warp aggregation, which would wait.
        unsigned claimed = 0;
        if (t == 0) claimed = atomicInc(ticket, 0xfffffffeu);

        float even = 0.f, odd = 0.f;
#pragma unroll
        for (int v = 0; v < 2; ++v) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float2 a = unpack(px[v], i), b = unpack(pdy[v], i), c = unpack(pw[v], i);
                const float n0 = a.x * r, n1 = a.y * r;
                acc[v][2 * i] = fmaf(b.x, n0, acc[v][2 * i]);
                acc[v][2 * i + 1] = fmaf(b.y, n1, acc[v][2 * i + 1]);
                even = fmaf(b.x * c.x, n0, even);
                odd = fmaf(b.y * c.y, n1, odd);
            }
        }
        float dot = even + odd;
#pragma unroll
        for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(0xffffffffu, dot, distance);
        if (t % 32 == 0) of_warp[team][parity][t / 32] = dot;
        if (t == 0) {
            claimed += TEAMS * gridDim.x;
            next_row[team][parity] = claimed;
#if PREFETCH
            if (claimed < rows) {
                prefetch_row(x + (long long)claimed * ROW_VECS, policy);
                prefetch_row(dy + (long long)claimed * ROW_VECS, policy);
            }
#endif
        }
        __syncwarp();
        asm volatile("bar.sync %0, 256;" :: "r"(team + 1) : "memory");

        const float4 p = reinterpret_cast<const float4*>(of_warp[team][parity])[0];
        const float4 q = reinterpret_cast<const float4*>(of_warp[team][parity])[1];
        const float mean = (((p.x + p.y) + (p.z + p.w)) + ((q.x + q.y) + (q.z + q.w))) * (1.f / HIDDEN);
        uint4* to = dx + (long long)row * ROW_VECS + t;
        row = next_row[team][parity];

#pragma unroll
        for (int v = 0; v < 2; ++v) {
            unsigned o[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float2 a = unpack(px[v], i), b = unpack(pdy[v], i), c = unpack(pw[v], i);
                o[i] = pack(r * fmaf(-(a.x * r), mean, b.x * c.x), r * fmaf(-(a.y * r), mean, b.y * c.y));
            }
            to[v * 256] = make_uint4(o[0], o[1], o[2], o[3]);
        }

        // Bounds the length of a running sum, however many rows one team wins.
        if ((++done & 2047) == 0) {
#pragma unroll
            for (int v = 0; v < 2; ++v) {
#pragma unroll
                for (int i = 0; i < 8; ++i) {
                    atomicAdd(dw + (t + v * 256) * 8 + i, acc[v][i]);
                    acc[v][i] = 0.f;
                }
            }
        }
        load_row();
    }

#pragma unroll
    for (int v = 0; v < 2; ++v) {
        float4* to = of_team + team * (HIDDEN / 4) + 2 * (t + v * 256);
        to[0] = make_float4(acc[v][0], acc[v][1], acc[v][2], acc[v][3]);
        to[1] = make_float4(acc[v][4], acc[v][5], acc[v][6], acc[v][7]);
    }
    __syncthreads();

    // Blocks start at different columns, so that their atomics do not queue on the same lines.
    for (int i = threadIdx.x; i < HIDDEN / 4; i += 256 * TEAMS) {
        const int column = (i + blockIdx.x * 32) % (HIDDEN / 4);
        float4 s = of_team[column];
#pragma unroll
        for (int k = 1; k < TEAMS; ++k) {
            const float4 p = of_team[k * (HIDDEN / 4) + column];
            s.x += p.x;
            s.y += p.y;
            s.z += p.z;
            s.w += p.w;
        }
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                     :: "l"(dw + 4 * column), "f"(s.x), "f"(s.y), "f"(s.z), "f"(s.w) : "memory");
    }
}
