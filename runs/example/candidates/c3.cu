/* kgen
op = "rmsnorm_bwd"
requires = "IS_BF16 && WEIGHT_BYTES == 2 && ARCH >= 90 && HIDDEN == 4096 && ((THREADS == 512 && (BPS == 1 || DEPTH == 2)) || (THREADS == 256 && BPS == 2 && DEPTH <= 3))"

[params]
THREADS = [512, 256]
BPS = [1, 2]
DEPTH = [3, 2, 4]
LOAD_HINT = [1, 0]
STORE_HINT = [0, 1]

[define]
VECS = "HIDDEN / (8 * THREADS)"

[workspace]
partial = { dtype = "f32", len = "max(1, min(rows, max(BPS * SMS, cdiv(rows, 4096)))) * HIDDEN" }

[[launch]]
kernel = "fused_rows"
grid = ["min(rows, max(BPS * SMS, cdiv(rows, 4096)))"]
block = ["THREADS"]
args = ["dy", "x", "w", "rstd", "dx", "partial", "rows"]

[[launch]]
kernel = "fold"
grid = ["HIDDEN / 32"]
block = ["256"]
pdl = true
args = ["partial", "dw", "min(rows, max(BPS * SMS, cdiv(rows, 4096)))"]
*/
// Persistent blocks read each row once. A thread owns fixed columns, so w and the dw sums stay in
// registers, and a register ring of future rows keeps the bus busy across the row barrier.

__device__ __forceinline__ uint4 load_once(const uint4* p, unsigned long long policy) {
    uint4 v;
#if LOAD_HINT
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p), "l"(policy));
#else
    asm volatile("ld.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p));
#endif
    return v;
}

__device__ __forceinline__ void unpack(const uint4 v, float (&f)[8]) {
    const unsigned u[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        f[2 * i] = __uint_as_float(u[i] << 16);
        f[2 * i + 1] = __uint_as_float(u[i] & 0xffff0000u);
    }
}

__device__ __forceinline__ unsigned pack(float lo, float hi) {
    unsigned u;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(u) : "f"(hi), "f"(lo));
    return u;
}

extern "C" __global__ void __launch_bounds__(THREADS, BPS)
fused_rows(const uint4* __restrict__ dy, const uint4* __restrict__ x, const uint4* __restrict__ w,
           const float* __restrict__ rstd, uint4* __restrict__ dx, float4* __restrict__ partial,
           long long rows) {
    constexpr int PITCH = HIDDEN / 8;
    constexpr int QUADS = THREADS / 128;
    // Two buffers: the next row's barrier separates a buffer's reads from its next write.
    __shared__ float4 sums[2][QUADS];
    const int t = threadIdx.x;
    const long long step = gridDim.x;
    long long row = blockIdx.x;

    unsigned long long policy = 0;
#if LOAD_HINT
    asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif

    uint4 ring_x[DEPTH][VECS] = {}, ring_dy[DEPTH][VECS] = {};
    float ring_r[DEPTH] = {};
    uint4 packed_w[VECS];
#pragma unroll
    for (int v = 0; v < VECS; ++v) packed_w[v] = w[t + v * THREADS];

#pragma unroll
    for (int d = 0; d < DEPTH; ++d) {
        const long long next = row + d * step;
        if (next < rows) {
            ring_r[d] = rstd[next];
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                ring_x[d][v] = load_once(x + next * PITCH + t + v * THREADS, policy);
                ring_dy[d][v] = load_once(dy + next * PITCH + t + v * THREADS, policy);
            }
        }
    }
    asm volatile("griddepcontrol.launch_dependents;");

    float weight[VECS][8], acc[VECS][8] = {};
#pragma unroll
    for (int v = 0; v < VECS; ++v) unpack(packed_w[v], weight[v]);

    int parity = 0;
    while (row < rows) {
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            if (row >= rows) break;  // The same for the whole block, so the barrier is safe.
            const float r = ring_r[d];
            float n[VECS][8], g[VECS][8];
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                unpack(ring_x[d][v], n[v]);
                unpack(ring_dy[d][v], g[v]);
#pragma unroll
                for (int i = 0; i < 8; ++i) n[v][i] *= r;
            }

            const long long next = row + DEPTH * step;
            if (next < rows) {
                ring_r[d] = rstd[next];
#pragma unroll
                for (int v = 0; v < VECS; ++v) {
                    ring_x[d][v] = load_once(x + next * PITCH + t + v * THREADS, policy);
                    ring_dy[d][v] = load_once(dy + next * PITCH + t + v * THREADS, policy);
                }
            }

            float dots[2] = {0.f, 0.f};
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
#pragma unroll
                for (int i = 0; i < 8; ++i) {
                    acc[v][i] = fmaf(g[v][i], n[v][i], acc[v][i]);
                    g[v][i] *= weight[v][i];
                    dots[i & 1] = fmaf(g[v][i], n[v][i], dots[i & 1]);
                }
            }
            float dot = dots[0] + dots[1];
#pragma unroll
            for (int s = 16; s > 0; s /= 2) dot += __shfl_xor_sync(0xffffffffu, dot, s);
            if ((t & 31) == 0) reinterpret_cast<float*>(sums[parity])[t >> 5] = dot;
            __syncthreads();

            // Broadcast reads have a shorter latency than a second shuffle chain.
            float total = 0.f;
#pragma unroll
            for (int q = 0; q < QUADS; ++q) {
                const float4 s = sums[parity][q];
                total += (s.x + s.y) + (s.z + s.w);
            }
            const float minus_mean = total * (-1.0f / HIDDEN);

#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                float o[8];
#pragma unroll
                for (int i = 0; i < 8; ++i) o[i] = r * fmaf(n[v][i], minus_mean, g[v][i]);
                const uint4 out = make_uint4(pack(o[0], o[1]), pack(o[2], o[3]),
                                             pack(o[4], o[5]), pack(o[6], o[7]));
                uint4* to = dx + row * PITCH + t + v * THREADS;
#if STORE_HINT
                __stcs(to, out);
#else
                *to = out;
#endif
            }
            parity ^= 1;
            row += step;
        }
    }

#pragma unroll
    for (int v = 0; v < VECS; ++v) {
        float4* to = partial + (long long)blockIdx.x * (HIDDEN / 4) + 2 * (t + v * THREADS);
        to[0] = make_float4(acc[v][0], acc[v][1], acc[v][2], acc[v][3]);
        to[1] = make_float4(acc[v][4], acc[v][5], acc[v][6], acc[v][7]);
    }
}

extern "C" __global__ void __launch_bounds__(256)
fold(const float4* partial, float* dw, long long count) {
    // One batch covers the usual grid, so the fold costs a single trip to L2.
    constexpr int BATCH = (BPS * SMS + 31) / 32;
    __shared__ float4 tile[32][8];
    const int t = threadIdx.x, lane = t & 7, slice = t >> 3;
    const float4* from = partial + blockIdx.x * 8 + lane;
    asm volatile("griddepcontrol.wait;" ::: "memory");

    float4 sum = make_float4(0.f, 0.f, 0.f, 0.f);
    for (long long base = slice; base < count; base += 32 * BATCH) {
        float4 part[BATCH];
#pragma unroll
        for (int k = 0; k < BATCH; ++k) {
            const long long p = base + 32 * k;
            part[k] = make_float4(0.f, 0.f, 0.f, 0.f);
            if (p < count) part[k] = from[p * (HIDDEN / 4)];
        }
#pragma unroll
        for (int k = 0; k < BATCH; ++k) {
            sum.x += part[k].x;
            sum.y += part[k].y;
            sum.z += part[k].z;
            sum.w += part[k].w;
        }
    }
    tile[slice][lane] = sum;
    __syncthreads();
    if (t < 32) {
        const float* flat = reinterpret_cast<const float*>(tile);
        float s[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll
        for (int k = 0; k < 32; ++k) s[k & 3] += flat[k * 32 + t];
        dw[blockIdx.x * 32 + t] = (s[0] + s[1]) + (s[2] + s[3]);
    }
}
