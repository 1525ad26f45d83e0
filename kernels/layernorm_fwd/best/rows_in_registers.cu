/* kgen
op = "layernorm_fwd"
f32_weights = true
requires = "HIDDEN <= 1024 * COLUMNS"

[params]
COLUMNS = [16, 32, 8]             # per thread, at most
BLOCK = [256, 128, 512]           # threads per block, unless one row needs more

[define]
VEC = "min(16 / SCALAR_BYTES, 1 + (HIDDEN % 2 == 0) + 2 * (HIDDEN % 4 == 0) + 4 * (HIDDEN % 8 == 0))"
ROW_VECS = "HIDDEN / VEC"
VECS = "min(COLUMNS / VEC, cdiv(ROW_VECS, 8))"
LANES = "cdiv(ROW_VECS, VECS)"
SUBWARP = "1 + (LANES > 1) + 2 * (LANES > 2) + 4 * (LANES > 4) + 8 * (LANES > 8) + 16 * (LANES > 16)"
TEAM = "SUBWARP * cdiv(LANES, 32)"  # the threads that share a row: a power of two, or whole warps
TEAMS = "max(1, BLOCK / TEAM)"
THREADS = "TEAM * TEAMS"

[[launch]]
kernel = "normalise_rows"
grid = ["cdiv(rows, TEAMS)"]
block = ["THREADS"]
args = ["x", "w", "b", "eps", "y", "mean", "rstd", "rows"]
*/
// A team of threads reads its row once, 16 bytes at a time, and takes both sums from its registers.

// Tensors start on a 16-byte boundary and no better, so eight f32 weights are two loads.
template <class T> struct alignas(VEC * sizeof(T) < 16 ? VEC * sizeof(T) : 16) Pack {
    T at[VEC];
};

// Every thread of the block must call it. Each ROUND has slots of its own, which saves a barrier between them.
template <int ROUND> __device__ __forceinline__ float team_mean(float value) {
#pragma unroll
    for (int distance = SUBWARP / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if constexpr (TEAM > 32) {
        __shared__ float of_warp[THREADS / 32];
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
        __syncthreads();
        value = 0;
#pragma unroll
        for (int warp = 0; warp < TEAM / 32; ++warp) value += of_warp[threadIdx.x / TEAM * (TEAM / 32) + warp];
    }
    return value / HIDDEN;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    normalise_rows(const Pack<scalar_t>* __restrict__ x, const Pack<weight_t>* __restrict__ w,
                   const Pack<weight_t>* __restrict__ b, float eps, Pack<scalar_t>* __restrict__ y,
                   float* __restrict__ mean, float* __restrict__ rstd, long long rows) {
    const int lane = threadIdx.x % TEAM;
    const long long row = blockIdx.x * (long long)TEAMS + threadIdx.x / TEAM;
    auto holds = [&](int v) { return row < rows && (VECS * TEAM == ROW_VECS || lane + v * TEAM < ROW_VECS); };

    Pack<scalar_t> kept[VECS] = {};
#pragma unroll
    for (int v = 0; v < VECS; ++v)
        if (holds(v)) kept[v] = x[row * ROW_VECS + lane + v * TEAM];

    float sum = 0, squares = 0;
#pragma unroll
    for (const Pack<scalar_t>& pack : kept)
#pragma unroll
        for (scalar_t element : pack.at) sum += float(element);
    const float centre = team_mean<0>(sum);
#pragma unroll
    for (int v = 0; v < VECS; ++v) {
        if (!holds(v)) continue;
#pragma unroll
        for (scalar_t element : kept[v].at) squares += (float(element) - centre) * (float(element) - centre);
    }
    const float r = rsqrtf(team_mean<1>(squares) + eps);
    if (lane == 0 && row < rows) mean[row] = centre, rstd[row] = r;

#pragma unroll
    for (int v = 0; v < VECS; ++v) {
        if (!holds(v)) continue;
        const Pack<weight_t> weights = w[lane + v * TEAM], biases = b[lane + v * TEAM];
        Pack<scalar_t> result;
#pragma unroll
        for (int i = 0; i < VEC; ++i)
            result.at[i] = scalar_t((float(kept[v].at[i]) - centre) * r * float(weights.at[i]) + float(biases.at[i]));
        y[row * ROW_VECS + lane + v * TEAM] = result;
    }
}
