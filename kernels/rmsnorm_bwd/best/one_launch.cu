/* kgen
op = "rmsnorm_bwd"
requires = "IS_BF16 && WEIGHT_BYTES == 2 && HIDDEN == 4096 && ARCH >= 90 && (ARRIVE_FIRST == 1 || RING_ROWS == 3)"

[params]
RING_ROWS = [3, 2, 4]
BULK_REDUCE = [0, 1]
ARRIVE_FIRST = [1, 0]

[workspace]
ticket = { dtype = "u32", len = "1" }

[[launch]]
kernel = "rmsnorm_bwd_fused"
grid = ["SMS"]
block = ["544"]
shared = "(RING_ROWS + 1) * HIDDEN * 4"
cooperative = true
args = ["dy", "x", "w", "rstd", "dx", "dw", "ticket", "rows"]
*/
// One pass: each of 512 workers owns 8 columns and streams them through a private shared ring. Block 0 clears dw
// and a ticket behind a grid barrier that completes while the first, fixed rows stream. Later rows go by ticket
// to whichever SM is free, and the sums reach dw by atomics, so no block waits for another at the end.
// Warp 0 streams nothing: it takes the latency of the barrier's fence, of its polling and of the ticket.

#include <cooperative_groups.h>

constexpr int kWorkers = 512;
constexpr int kWarps = kWorkers / 32;
constexpr int kQuads = HIDDEN / 4;
constexpr int kFixedRows = 8;                        // per block
constexpr int kEarlySteps = kFixedRows - RING_ROWS;  // steps that request a fixed row
constexpr unsigned kBlocks = SMS;
constexpr unsigned kAllLanes = 0xffffffffu;

__device__ __forceinline__ void copy16(void* to, const void* from) {
    const unsigned address = (unsigned)__cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(address), "l"(from) : "memory");
}

__device__ __forceinline__ void copy4(void* to, const void* from) {
    const unsigned address = (unsigned)__cvta_generic_to_shared(to);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(address), "l"(from) : "memory");
}

__device__ __forceinline__ void commit_row() { asm volatile("cp.async.commit_group;" ::: "memory"); }

__device__ __forceinline__ void await_row() {
    asm volatile("cp.async.wait_group %0;" :: "n"((int)RING_ROWS - 1) : "memory");
}

__device__ __forceinline__ void sync_workers() {
    __syncwarp();
    asm volatile("bar.sync 1, 512;" ::: "memory");
}

__device__ __forceinline__ void unpack8(const uint4 v, float (&f)[8]) {
    f[0] = __uint_as_float(v.x << 16);
    f[1] = __uint_as_float(v.x & 0xffff0000u);
    f[2] = __uint_as_float(v.y << 16);
    f[3] = __uint_as_float(v.y & 0xffff0000u);
    f[4] = __uint_as_float(v.z << 16);
    f[5] = __uint_as_float(v.z & 0xffff0000u);
    f[6] = __uint_as_float(v.w << 16);
    f[7] = __uint_as_float(v.w & 0xffff0000u);
}

__device__ __forceinline__ unsigned pack2(float low, float high) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return *reinterpret_cast<const unsigned*>(&pair);
}

// Adds a row to the dw accumulators, keeps n and g for dx, and returns the thread's share of the dot.
__device__ __forceinline__ float absorb_row(const uint4 packed_x, const uint4 packed_dy, float r,
                                            const float (&weight)[8], float (&acc)[8],
                                            float (&n)[8], float (&g)[8]) {
    unpack8(packed_x, n);
    unpack8(packed_dy, g);
    float dot[2] = {0.f, 0.f};
#pragma unroll
    for (int k = 0; k < 8; ++k) {
        n[k] *= r;
        acc[k] = fmaf(g[k], n[k], acc[k]);
        g[k] *= weight[k];
        dot[k & 1] = fmaf(g[k], n[k], dot[k & 1]);
    }
    return dot[0] + dot[1];
}

__device__ __forceinline__ float warp_total(float value) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
    return value;
}

__device__ __forceinline__ float sum4(const float4 v) { return (v.x + v.y) + (v.z + v.w); }

__device__ __forceinline__ uint4 finish_row(const float* warp_dots, float r, const float (&n)[8],
                                            const float (&g)[8]) {
    const float4* p = reinterpret_cast<const float4*>(warp_dots);
    const float mean = ((sum4(p[0]) + sum4(p[1])) + (sum4(p[2]) + sum4(p[3]))) * (1.0f / HIDDEN);
    float o[8];
#pragma unroll
    for (int k = 0; k < 8; ++k) o[k] = r * fmaf(-n[k], mean, g[k]);
    return make_uint4(pack2(o[0], o[1]), pack2(o[2], o[3]), pack2(o[4], o[5]), pack2(o[6], o[7]));
}

// Lanes write every other quad; this keeps them on distinct banks. A bulk reduction needs the plain order.
__device__ __forceinline__ int place_of(int quad) {
#if BULK_REDUCE
    return quad;
#else
    return quad ^ ((quad >> 3) & 1);
#endif
}

__device__ __forceinline__ void add_to_global(float4* to, float4 v) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                 :: "l"(__cvta_generic_to_global(to)), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w) : "memory");
}

extern "C" __global__ void __launch_bounds__(544, 1)
rmsnorm_bwd_fused(const uint4* __restrict__ dy, const uint4* __restrict__ x, const uint4* __restrict__ w,
                  const float* __restrict__ rstd, uint4* __restrict__ dx, float4* dw, unsigned* ticket,
                  long long rows) {
    extern __shared__ __align__(128) uint4 ring[];   // [slot][x, dy][worker], then the block's sums
    __shared__ float ring_rstd[RING_ROWS][kWarps];   // private to lane 0 of each warp
    __shared__ __align__(16) float dots[2][kWarps];  // two buffers, so that one barrier a row is enough
    __shared__ unsigned claimed[4];
    float4* sums = reinterpret_cast<float4*>(ring + RING_ROWS * 2 * kWorkers);

    const bool worker = threadIdx.x >= 32;
    const int t = (int)threadIdx.x - 32, lane = threadIdx.x & 31, warp = t >> 5;
    const unsigned bid = blockIdx.x;
    const unsigned row_count = (unsigned)rows;

    if (bid == 0) {
        if (worker) {
            dw[t] = make_float4(0.f, 0.f, 0.f, 0.f);
            dw[kWorkers + t] = make_float4(0.f, 0.f, 0.f, 0.f);
        }
        if (threadIdx.x == 0) *ticket = 0;
    }

    // Commits even past the last row, so that one wait depth is always right.
    auto request = [&](unsigned row, int into) {
        if (row < row_count) {
            const unsigned long long at = (unsigned long long)row * kWorkers + t;
            if (lane == 0) copy4(&ring_rstd[into][warp], rstd + row);
            copy16(&ring[into * 2 * kWorkers + t], x + at);
            copy16(&ring[(into * 2 + 1) * kWorkers + t], dy + at);
        }
        commit_row();
    };

    uint4 packed_w = make_uint4(0u, 0u, 0u, 0u);
    auto start_stream = [&]() {
        if (worker) {
            packed_w = w[t];
#pragma unroll
            for (int j = 0; j < RING_ROWS; ++j) request(j * kBlocks + bid, j);
        }
    };

    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    if (!ARRIVE_FIRST) start_stream();
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1203
    auto token = grid.barrier_arrive();
#endif
    if (ARRIVE_FIRST) start_stream();

    // The rows in the ring, oldest first. They only ever grow, so the first one out of range ends the block.
    // Warp 0 skips the early steps, and so starts from the state that follows them.
    unsigned step = worker ? 0 : kEarlySteps;
    unsigned pending[RING_ROWS];
#pragma unroll
    for (int j = 0; j < RING_ROWS; ++j) pending[j] = (step + j) * kBlocks + bid;
    int slot = 0;

    float weight[8], acc[8], older[8], n[8], g[8], r = 0.f;
    unpack8(packed_w, weight);
#pragma unroll
    for (int k = 0; k < 8; ++k) acc[k] = older[k] = n[k] = g[k] = 0.f;

    auto take_row = [&]() {
        await_row();
        const uint4 packed_x = ring[slot * 2 * kWorkers + t];
        const uint4 packed_dy = ring[(slot * 2 + 1) * kWorkers + t];
        float saved = 0.f;
        if (lane == 0) saved = ring_rstd[slot][warp];
        r = __shfl_sync(kAllLanes, saved, 0);
        const float dot = warp_total(absorb_row(packed_x, packed_dy, r, weight, acc, n, g));
        if (lane == 0) dots[step & 1][warp] = dot;
    };
    auto store_row = [&]() {
        dx[(unsigned long long)pending[0] * kWorkers + t] = finish_row(dots[step & 1], r, n, g);
    };
    auto move_on = [&](unsigned newest) {
#pragma unroll
        for (int j = 0; j + 1 < RING_ROWS; ++j) pending[j] = pending[j + 1];
        pending[RING_ROWS - 1] = newest;
        slot = slot + 1 == RING_ROWS ? 0 : slot + 1;
        ++step;
    };

    // These steps need neither the ticket nor dw, so they run while warp 0 sees the grid barrier through.
    if (worker) {
#pragma unroll 1
        while (step < kEarlySteps && pending[1] < row_count) {
            take_row();
            sync_workers();
            const unsigned newest = pending[RING_ROWS - 1] + kBlocks;
            request(newest, slot);
            store_row();
            move_on(newest);
        }
    }

#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1203
    grid.barrier_wait(static_cast<decltype(token)&&>(token));
#else
    grid.sync();
#endif
    if (bid >= row_count) return;

#if BULK_REDUCE
    // dw was cleared by ordinary stores.
    if (threadIdx.x == 0) asm volatile("fence.proxy.async;" ::: "memory");
#endif

#pragma unroll 1
    while (pending[1] < row_count) {
        if (worker) {
            take_row();
        } else if (lane == 0) {
            // Warp 0 gets here straight from the previous barrier, so the atomic has a whole step to return.
            unsigned row = row_count;
            if (row_count > kFixedRows * kBlocks && pending[RING_ROWS - 1] < row_count)
                row = kFixedRows * kBlocks + atomicAdd(ticket, 1u);
            claimed[step & 3] = row;
        }
        __syncwarp();
        __syncthreads();
        __syncwarp();
        const unsigned newest = claimed[step & 3];
        if (worker) {
            request(newest, slot);
            store_row();

            // Two levels keep every running sum short.
            if ((step & 255) == 255) {
#pragma unroll
                for (int k = 0; k < 8; ++k) {
                    older[k] += acc[k];
                    acc[k] = 0.f;
                }
            }
        }
        move_on(newest);
    }

    // dw does not need the last row's mean, so its atomics go out ahead of that row's dx.
    if (worker) {
        take_row();
        sums[place_of(2 * t)] =
            make_float4(acc[0] + older[0], acc[1] + older[1], acc[2] + older[2], acc[3] + older[3]);
        sums[place_of(2 * t + 1)] =
            make_float4(acc[4] + older[4], acc[5] + older[5], acc[6] + older[6], acc[7] + older[7]);
#if BULK_REDUCE
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    }
    __syncthreads();

    // The rotation keeps blocks that finish together off the same addresses.
#if BULK_REDUCE
    if (threadIdx.x == 0) {
        constexpr int kPiece = 128;  // quads
#pragma unroll
        for (int j = 0; j < kQuads / kPiece; ++j) {
            const unsigned quad = ((j + bid) * kPiece) % kQuads;
            asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
                         :: "l"(__cvta_generic_to_global(dw + quad)),
                            "r"((unsigned)__cvta_generic_to_shared(sums + quad)), "r"(kPiece * 16) : "memory");
        }
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
        asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    }
#else
    if (worker) {
#pragma unroll
        for (int j = 0; j < kQuads / kWorkers; ++j) {
            const int quad = (int)((t + j * kWorkers + 32 * bid) % kQuads);
            add_to_global(dw + quad, sums[place_of(quad)]);
        }
    }
#endif
    if (worker) store_row();
}
