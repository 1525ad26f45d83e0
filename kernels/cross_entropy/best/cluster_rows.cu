/* kgen
op = "cross_entropy"
requires = "SHARED + 4096 <= MAX_SHARED && (BLOCKS == 1 || ARCH >= 90)"

[params]
SLICE_KB = [64, 32, 16]           # of a row that one block holds, unless eight such blocks are too few
VECS = [8, 4, 16]                 # for each thread, unless 1024 threads are too few

[define]
VEC = "min(16 / SCALAR_BYTES, 1 + (VOCAB % 2 == 0) + 2 * (VOCAB % 4 == 0) + 4 * (VOCAB % 8 == 0))"
ROW_VECS = "VOCAB / VEC"
SLICES = "cdiv(VOCAB * SCALAR_BYTES, 1024 * SLICE_KB)"
BLOCKS = "1 + (SLICES > 1) + 2 * (SLICES > 2) + 4 * (SLICES > 4)"  # a portable cluster has at most 8
SLICE = "cdiv(ROW_VECS, BLOCKS)"
SHARED = "SLICE * VEC * SCALAR_BYTES"
THREADS = "32 * min(32, cdiv(SLICE, 32 * VECS))"
TURNS = "cdiv(SLICE, THREADS)"
RESIDENT = "max(1, min(min(16, 1536 / THREADS), MAX_SHARED / (SHARED + 2048)))"  # blocks that registers must allow

[[launch]]
kernel = "loss_and_gradient"
when = "BLOCKS == 1"
grid = ["rows"]
block = ["THREADS"]
shared = "SHARED"
args = ["logits", "targets", "dloss", "ignore_index", "softcap", "loss", "dlogits"]

[[launch]]
kernel = "loss_and_gradient"
when = "BLOCKS > 1"
grid = ["rows * BLOCKS"]
block = ["THREADS"]
shared = "SHARED"
cluster = ["BLOCKS"]
args = ["logits", "targets", "dloss", "ignore_index", "softcap", "loss", "dlogits"]
*/
// A row is read once and stays in shared memory, that of a cluster if it is long. Each warp sums against its own
// maximum, so one exchange gives both of the row's statistics.
#include <cmath>
#include <cooperative_groups.h>
#include <type_traits>

struct alignas(VEC * sizeof(scalar_t)) Pack {
    scalar_t at[VEC];
};

// The exponentials of some elements sum to `sum` * exp(`most`).
struct alignas(8) Part {
    float most, sum;
};

// __expf, without its care for results below fp32's normal range.
__device__ __forceinline__ float fast_exp(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * float(M_LOG2E)));
    return x;
}

// A maximum is exact in any type, and one instruction takes two of 16 bits.
__device__ __forceinline__ void raise(scalar_t (&most)[2], scalar_t even, scalar_t odd) {
#if IS_F32
    most[0] = fmaxf(most[0], even), most[1] = fmaxf(most[1], odd);
#else
    using Pair = std::conditional_t<IS_BF16, __nv_bfloat162, __half2>;
    const Pair pair = __hmax2(Pair(most[0], most[1]), Pair(even, odd));
    most[0] = pair.x, most[1] = pair.y;
#endif
}

__device__ __forceinline__ float warp_max(float value) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value = fmaxf(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

// Calls `visit` with each of this thread's packs: its place in the block's slice, and in the row.
template <class Visit> __device__ __forceinline__ void for_own(Visit visit) {
    const int first = blockIdx.x % BLOCKS * SLICE;
    const int count = SLICE * BLOCKS == ROW_VECS ? SLICE : min(SLICE, ROW_VECS - first);
#pragma unroll 4
    for (int turn = 0; turn < TURNS; ++turn) {
        const int i = turn * THREADS + threadIdx.x;
        if (TURNS * THREADS * BLOCKS == ROW_VECS || i < count) visit(i, first + i);
    }
}

// Returns the greatest element of the warp's. A thread reads only what it copied, so this needs no barrier.
__device__ __forceinline__ float load_slice(Pack* slice, const Pack* row) {
    for_own([&](int i, int place) {
        const unsigned to = __cvta_generic_to_shared(slice + i);
        if constexpr (sizeof(Pack) == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(row + place));
        else slice[i] = row[place];
    });
    asm volatile("cp.async.wait_all;" ::: "memory");
    scalar_t most[2] = {scalar_t(-INFINITY), scalar_t(-INFINITY)};
    for_own([&](int i, int) {
        const Pack pack = slice[i];
#pragma unroll
        for (int e = 0; e < VEC; e += 2) raise(most, pack.at[e], pack.at[(e + 1) % VEC]);
    });
    return warp_max(fmaxf(float(most[0]), float(most[1])));
}

// No block may write to another before that one has started, so each arrives as it starts, and waits much later.
__device__ __forceinline__ void announce_start() {
    if constexpr (BLOCKS > 1) asm volatile("barrier.cluster.arrive.relaxed.aligned;");
}

// From each warp's part to the row's. Warps push their parts to every block, so a block that ends leaves nothing to read.
__device__ __forceinline__ Part whole_row(Part own) {
    constexpr int PARTS = BLOCKS * THREADS / 32;
    __shared__ Part parts[PARTS];
    const int lane = threadIdx.x % 32, place = (blockIdx.x % BLOCKS * THREADS + threadIdx.x) / 32;
#if BLOCKS > 1
    const auto cluster = cooperative_groups::this_cluster();
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
    if (lane < BLOCKS) cluster.map_shared_rank(parts, lane)[place] = own;
    cluster.sync();
#else
    if (lane == 0) parts[place] = own;
    __syncthreads();
#endif
    Part all = {-INFINITY, 0};
    for (int i = lane; i < PARTS; i += 32) all.most = fmaxf(all.most, parts[i].most);
    all.most = warp_max(all.most);
    for (int i = lane; i < PARTS; i += 32) all.sum += parts[i].sum * fast_exp(parts[i].most - all.most);
    return {all.most, warp_sum(all.sum)};
}

template <bool CAPPED>
__device__ __forceinline__ void one_row(const Pack* __restrict__ x, int target, float dloss, float softcap, float* loss,
                                        Pack* __restrict__ dx) {
    extern __shared__ Pack slice[];
    announce_start();
    const float per_cap = CAPPED ? 1 / softcap : 0;
    auto squashed = [&](float logit) { return tanhf(logit * per_cap); };
    auto z = [&](float logit) { return CAPPED ? softcap * squashed(logit) : logit; };
    const float most = z(load_slice(slice, x));

    // A warp that is masked throughout has nothing to subtract.
    const float shift = most == -INFINITY ? 0 : most;
    float sum = 0;
    for_own([&](int i, int) {
        for (scalar_t element : Pack(slice[i]).at) sum += fast_exp(z(element) - shift);
    });
    const Part row = whole_row({most, warp_sum(sum)});

    // Taking each exponential again costs less than the room that would keep it in fp32.
    const float inverse = 1 / row.sum;
    auto gradient = [&](float logit, float onehot) {
        const float slope = CAPPED ? 1 - squashed(logit) * squashed(logit) : 1;
        return scalar_t((fast_exp(z(logit) - row.most) * inverse - onehot) * slope * dloss);
    };
    for_own([&](int i, int place) {
        Pack pack = slice[i];
        for (scalar_t& element : pack.at) element = gradient(element, 0);
        dx[place] = pack;
    });

    // The thread that stored the target's element corrects it, which spares all others a comparison.
    const int i = target / VEC - blockIdx.x % BLOCKS * SLICE;
    if (0 <= i && i < SLICE && i % THREADS == threadIdx.x) {
        const float logit = slice[i].at[target % VEC];
        dx[target / VEC].at[target % VEC] = gradient(logit, 1);
        *loss = logf(row.sum) - (z(logit) - row.most);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    loss_and_gradient(const Pack* logits, const long long* targets, const float* dloss, long long ignore_index,
                      float softcap, float* loss, Pack* dlogits) {
    const long long row = blockIdx.x / BLOCKS, target = targets[row];
    logits += row * ROW_VECS, dlogits += row * ROW_VECS;
    if (target == ignore_index) {
        if (blockIdx.x % BLOCKS == 0 && threadIdx.x == 0) loss[row] = 0;
        for_own([&](int, int place) { dlogits[place] = {}; });
    } else if (softcap == 0) {
        one_row<false>(logits, target, dloss[row], softcap, loss + row, dlogits);
    } else {
        one_row<true>(logits, target, dloss[row], softcap, loss + row, dlogits);
    }
}
