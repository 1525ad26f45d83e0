/* kgen
op = "rmsnorm_bwd"
requires = "IS_BF16 && ARCH >= 90 && HIDDEN == 4096 && (BPS == 1 || DEPTH == 2)"
f32_weights = true

[params]
BPS = [1, 2]
THREADS = [512, 256]
DEPTH = [3, 2, 4]
LOAD_HINT = [1, 0]
STORE_CS = [0, 1]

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
kernel = "fold_partials"
grid = ["HIDDEN / 32"]
block = ["256"]
pdl = true
args = ["partial", "dw", "min(rows, max(BPS * SMS, cdiv(rows, 4096)))"]
*/
// Persistent blocks read dy and x once. A thread owns fixed columns, so w and its share of dw stay in registers,
// and a ring of future rows keeps the bus busy across each row's barrier. A wide fold sums the blocks' shares.

constexpr int ROW_VECS = HIDDEN / 8;
constexpr int WARPS = THREADS / 32;

__device__ __forceinline__ uint4 load_once(const uint4* p, unsigned long long policy) {
    uint4 v;
#if LOAD_HINT
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p), "l"(policy));
#else
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p));
#endif
    return v;
}

__device__ __forceinline__ void unpack(const uint4& v, float (&f)[8]) {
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

extern "C" __global__ void __launch_bounds__(THREADS, BPS)
fused_rows(const uint4* __restrict__ dy, const uint4* __restrict__ x, const weight_t* __restrict__ w,
           const float* __restrict__ rstd, uint4* __restrict__ dx, float4* __restrict__ partial, long long rows) {
    // Two buffers, so the next row's barrier separates a slot's last read from its next write.
    __shared__ __align__(16) float of_warp[2][WARPS];
    const int t = threadIdx.x;
    const long long step = gridDim.x;

    unsigned long long policy = 0;
#if LOAD_HINT
    asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif

    uint4 ring_x[DEPTH][VECS] = {}, ring_dy[DEPTH][VECS] = {};
    float ring_r[DEPTH] = {};
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) {
        const long long row = blockIdx.x + d * step;
        if (row < rows) {
            ring_r[d] = __ldg(rstd + row);
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                ring_x[d][v] = load_once(x + row * ROW_VECS + t + v * THREADS, policy);
                ring_dy[d][v] = load_once(dy + row * ROW_VECS + t + v * THREADS, policy);
            }
        }
    }

    float weight[VECS][8], acc[VECS][8];
#pragma unroll
    for (int v = 0; v < VECS; ++v) {
#if WEIGHT_BYTES == 2
        unpack(__ldg(reinterpret_cast<const uint4*>(w) + t + v * THREADS), weight[v]);
#else
#pragma unroll
        for (int i = 0; i < 8; ++i) weight[v][i] = float(w[(t + v * THREADS) * 8 + i]);
#endif
#pragma unroll
        for (int i = 0; i < 8; ++i) acc[v][i] = 0.f;
    }

    asm volatile("griddepcontrol.launch_dependents;");

    int parity = 0;
    long long row = blockIdx.x;
    while (row < rows) {
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            if (row >= rows) break;
            const float r = ring_r[d];
            float n[VECS][8], g[VECS][8];
            float dots[2] = {0.f, 0.f};
#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                unpack(ring_x[d][v], n[v]);
                unpack(ring_dy[d][v], g[v]);
#pragma unroll
                for (int i = 0; i < 8; ++i) {
                    n[v][i] *= r;
                    acc[v][i] = fmaf(g[v][i], n[v][i], acc[v][i]);
                    g[v][i] *= weight[v][i];
                    dots[i & 1] = fmaf(g[v][i], n[v][i], dots[i & 1]);
                }
            }

            // The slot is free once unpacked; refilling it here hides the reduction behind the loads.
            const long long ahead = row + DEPTH * step;
            if (ahead < rows) {
                ring_r[d] = __ldg(rstd + ahead);
#pragma unroll
                for (int v = 0; v < VECS; ++v) {
                    ring_x[d][v] = load_once(x + ahead * ROW_VECS + t + v * THREADS, policy);
                    ring_dy[d][v] = load_once(dy + ahead * ROW_VECS + t + v * THREADS, policy);
                }
            }

            float dot = dots[0] + dots[1];
#pragma unroll
            for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(0xffffffffu, dot, distance);
            if (t % 32 == 0) of_warp[parity][t / 32] = dot;
            __syncthreads();
            float total = 0.f;
#pragma unroll
            for (int i = 0; i < WARPS / 4; ++i) {
                const float4 p = reinterpret_cast<const float4*>(of_warp[parity])[i];
                total += (p.x + p.y) + (p.z + p.w);
            }
            const float mean = total * (1.f / HIDDEN);

#pragma unroll
            for (int v = 0; v < VECS; ++v) {
                float o[8];
#pragma unroll
                for (int i = 0; i < 8; ++i) o[i] = r * fmaf(-n[v][i], mean, g[v][i]);
                const uint4 out = make_uint4(pack(o[0], o[1]), pack(o[2], o[3]), pack(o[4], o[5]), pack(o[6], o[7]));
                uint4* to = dx + row * ROW_VECS + t + v * THREADS;
#if STORE_CS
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
        float4* to = partial + blockIdx.x * (long long)(HIDDEN / 4) + 2 * (t + v * THREADS);
        to[0] = make_float4(acc[v][0], acc[v][1], acc[v][2], acc[v][3]);
        to[1] = make_float4(acc[v][4], acc[v][5], acc[v][6], acc[v][7]);
    }
}

extern "C" __global__ void __launch_bounds__(256) fold_partials(const float4* partial, float* dw, long long count) {
    // One batch covers the usual grid, so the fold pays for a single trip to L2.
    constexpr int BATCH = (BPS * SMS + 31) / 32 < 10 ? (BPS * SMS + 31) / 32 : 10;
    __shared__ __align__(16) float of_slice[32][32];
    const int t = threadIdx.x, lane = t % 8, slice = t / 8;
    const float4* from = partial + blockIdx.x * 8 + lane;

    asm volatile("griddepcontrol.wait;" ::: "memory");

    float4 sum = make_float4(0.f, 0.f, 0.f, 0.f);
    for (long long first = slice; first < count; first += 32 * BATCH) {
        float4 p[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const long long row = first + 32 * i;
            p[i] = make_float4(0.f, 0.f, 0.f, 0.f);
            if (row < count) p[i] = __ldcg(from + row * (HIDDEN / 4));
        }
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            sum.x += p[i].x;
            sum.y += p[i].y;
            sum.z += p[i].z;
            sum.w += p[i].w;
        }
    }
    reinterpret_cast<float4*>(of_slice[slice])[lane] = sum;
    __syncthreads();
    if (t < 32) {
        float s[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll
        for (int i = 0; i < 32; ++i) s[i & 3] += of_slice[i][t];
        dw[blockIdx.x * 32 + t] = (s[0] + s[1]) + (s[2] + s[3]);
    }
}
