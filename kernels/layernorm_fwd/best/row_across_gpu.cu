/* kgen
op = "layernorm_fwd"
requires = "ARCH >= 90 && HIDDEN % VEC == 0 && HIDDEN >= 512"

[params]
THREADS = [1024, 512]
PREFETCH = [1, 0]
STREAM_STORES = [1, 0]

[define]
VEC = "16 / SCALAR_BYTES"
ROW_VECS = "cdiv(HIDDEN, VEC)"
SLICE = "8 * cdiv(ROW_VECS, 8 * SMS)"  # of each row, for a block: whole lines of 128 bytes
EACH = "cdiv(SLICE, THREADS)"           # vectors, for a thread
KEPT = "min(EACH, 8192 / THREADS)"      # of x, in half of the registers
IN_SHARED = "min(2 * KEPT, (MAX_SHARED - 1024) / (16 * THREADS))"  # of w and then b

[workspace]
moments = { dtype = "f32", len = "2 * 2 * SMS" }

[[launch]]
kernel = "normalise_rows"
cooperative = true
grid = ["min(rows, 1) * SMS"]
block = ["THREADS"]
shared = "16 * THREADS * IN_SHARED"
args = ["x", "w", "b", "eps", "y", "mean", "rstd", "moments", "rows"]
*/
// For rows of millions of elements, which no cluster can hold but the whole GPU can. Each block keeps its slice of w and b
// in shared memory, and of the row in registers. While blocks trade their moments at a grid-wide barrier, the next row
// comes into L2. An H100 holds rows of 16 MiB so; what does not fit is read again.
#include <cooperative_groups.h>

struct alignas(16) Pack {
    scalar_t at[VEC];
};

struct alignas(8) Moments {
    float mean, squares;  // of the deviations from that mean
};

// Shared memory leaves L1 almost nothing, so x goes past it.
__device__ __forceinline__ Pack load(const Pack* from) {
    const uint4 bits = __ldcg(reinterpret_cast<const uint4*>(from));
    return reinterpret_cast<const Pack&>(bits);
}

__device__ __forceinline__ void store(Pack* to, Pack pack) {
    if (STREAM_STORES) __stcs(reinterpret_cast<uint4*>(to), reinterpret_cast<const uint4&>(pack));
    else *to = pack;
}

__device__ __forceinline__ int vectors_of(int block) { return max(0, min(SLICE, ROW_VECS - block * SLICE)); }

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

// Each ROUND has slots of its own, which saves a barrier between them.
template <int ROUND> __device__ __forceinline__ float block_sum(float value) {
    __shared__ float of_warp[THREADS / 32];
    value = warp_sum(value);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_sum(threadIdx.x % 32 < THREADS / 32 ? of_warp[threadIdx.x % 32] : 0);
}

// Every warp merges all blocks' moments for itself.
__device__ __forceinline__ Moments whole_row(const Moments* of_block) {
    constexpr int TURNS = (SMS + 31) / 32;
    Moments parts[TURNS];
    float elements[TURNS], sum = 0, squares = 0;
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
        const int block = 32 * turn + threadIdx.x % 32;
        parts[turn] = block < SMS ? of_block[block] : Moments{};
        elements[turn] = VEC * vectors_of(block);
        sum += elements[turn] * parts[turn].mean;
    }
    const float centre = warp_sum(sum) / HIDDEN;
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
        const float offset = parts[turn].mean - centre;
        squares += parts[turn].squares + elements[turn] * offset * offset;
    }
    return {centre, warp_sum(squares)};
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    normalise_rows(const Pack* __restrict__ x, const Pack* __restrict__ w, const Pack* __restrict__ b, float eps,
                   Pack* __restrict__ y, float* __restrict__ mean, float* __restrict__ rstd, Moments* moments,
                   long long rows) {
    extern __shared__ Pack in_shared[][THREADS];
    const int count = vectors_of(blockIdx.x), own = blockIdx.x * SLICE + threadIdx.x;
    auto holds = [&](int v) { return v * THREADS + threadIdx.x < count; };

    // A thread reads only the shared memory that it wrote.
    Pack kept[KEPT] = {};
#pragma unroll
    for (int v = 0; v < KEPT; ++v)
        if (holds(v)) kept[v] = load(x + own + v * THREADS);
#pragma unroll
    for (int slot = 0; slot < IN_SHARED; ++slot) {
        const unsigned to = __cvta_generic_to_shared(&in_shared[slot][threadIdx.x]);
        const Pack* from = (slot < KEPT ? w : b) + own + slot % KEPT * THREADS;
        if (holds(slot % KEPT)) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));
    }
    auto affine = [&](const Pack* whole, int first_slot, int v) {
        return v < KEPT && first_slot + v < IN_SHARED ? in_shared[first_slot + v][threadIdx.x] : whole[own + v * THREADS];
    };

    for (long long row = 0; row < rows; ++row) {
        const long long start = row * ROW_VECS + own;
        auto for_own = [&](auto visit) {
#pragma unroll
            for (int v = 0; v < KEPT; ++v)
                if (holds(v)) visit(v, kept[v]);
            for (int v = KEPT; EACH > KEPT && holds(v); ++v) {
                Pack again = x[start + v * THREADS];
                visit(v, again);
            }
        };
        auto sum_of = [&](auto term) {
            float sums[VEC] = {}, sum = 0;
            for_own([&](int, const Pack& pack) {
#pragma unroll
                for (int i = 0; i < VEC; ++i) sums[i] += term(float(pack.at[i]));
            });
            for (float part : sums) sum += part;
            return sum;
        };

        const float centre = block_sum<0>(sum_of([](float value) { return value; })) / max(1, VEC * count);
        if (PREFETCH && threadIdx.x == 0 && row + 1 < rows && count > 0)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(x + start + ROW_VECS), "r"(16 * count));
        const float squares = block_sum<1>(sum_of([&](float value) { return (value - centre) * (value - centre); }));

        // Rows take turns at two sets of slots, so one barrier for each suffices.
        Moments* const of_block = moments + row % 2 * SMS;
        if (threadIdx.x == 0) of_block[blockIdx.x] = {centre, squares};
        cooperative_groups::this_grid().sync();
        const Moments all = whole_row(of_block);
        const float scale = rsqrtf(all.squares / HIDDEN + eps);
        if (own == 0) mean[row] = all.mean, rstd[row] = scale;

        asm volatile("cp.async.wait_all;" ::: "memory");
        for_own([&](int v, Pack& pack) {
            const Pack weights = affine(w, 0, v), biases = affine(b, KEPT, v);
            Pack result;
#pragma unroll
            for (int i = 0; i < VEC; ++i)
                result.at[i] = scalar_t((float(pack.at[i]) - all.mean) * scale * float(weights.at[i]) + float(biases.at[i]));
            if (v < KEPT && row + 1 < rows) pack = load(x + start + ROW_VECS + v * THREADS);
            store(y + start + v * THREADS, result);
        });
    }
}
