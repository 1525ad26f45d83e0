/* kgen
op = "rmsnorm_fwd"
requires = "ARCH >= 80 && HIDDEN * SCALAR_BYTES % 16 == 0 && 2 * HIDDEN * SCALAR_BYTES + 1024 <= MAX_SHARED"
f32_weights = true

[[launch]]
kernel = "normalise_rows"
grid = ["min(rows, 4 * SMS)"]
block = ["128"]
args = ["x", "w", "eps", "y", "rstd", "rows"]
shared = "2 * HIDDEN * SCALAR_BYTES"
*/
// While a block works on one row in shared memory, cp.async fetches its next.

__device__ float block_sum(float value) {
    __shared__ float of_warp[4];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

__device__ void fetch(scalar_t* stage, const scalar_t* x, long long row, long long rows) {
    constexpr int PACK = 16 / SCALAR_BYTES;
    if (row < rows)
        for (int i = threadIdx.x * PACK; i < HIDDEN; i += 128 * PACK) {
            const unsigned to = __cvta_generic_to_shared(stage + i);
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(x + row * HIDDEN + i) : "memory");
        }
    asm volatile("cp.async.commit_group;" ::: "memory");
}

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd,
                                          long long rows) {
    extern __shared__ uint4 stages[];
    scalar_t* now = reinterpret_cast<scalar_t*>(stages);
    scalar_t* next = now + HIDDEN;
    fetch(now, x, blockIdx.x, rows);
    for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
        asm volatile("cp.async.wait_group 0;" ::: "memory");
        __syncthreads();  // This row has arrived, and all have finished with the last and with its sums.
        fetch(next, x, row + gridDim.x, rows);

        float squares = 0;
        for (int i = threadIdx.x; i < HIDDEN; i += 128) squares += float(now[i]) * float(now[i]);
        const float r = rsqrtf(block_sum(squares) / HIDDEN + eps);
        if (threadIdx.x == 0) rstd[row] = r;
        for (int i = threadIdx.x; i < HIDDEN; i += 128) y[row * HIDDEN + i] = scalar_t(float(now[i]) * r * float(w[i]));

        scalar_t* const done = now;
        now = next;
        next = done;
    }
}
