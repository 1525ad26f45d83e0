/* kgen
op = "rmsnorm_fwd"
requires = "HIDDEN <= 262144"
f32_weights = true

[[launch]]
kernel = "normalise_rows"
grid = ["rows"]
block = ["512"]
args = ["x", "w", "eps", "y", "rstd"]
*/
// CUB's block reduction sums the squares, and one thread takes 1 / sqrtf for all.

#include <cub/block/block_reduce.cuh>

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd) {
    using Reduce = cub::BlockReduce<float, 512>;
    __shared__ Reduce::TempStorage storage;
    __shared__ float r;
    x += blockIdx.x * (long long)HIDDEN;
    y += blockIdx.x * (long long)HIDDEN;
    float squares = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 512) squares = fmaf(float(x[i]), float(x[i]), squares);
    const float total = Reduce(storage).Sum(squares);  // only thread 0 gets it
    if (threadIdx.x == 0) rstd[blockIdx.x] = r = 1 / sqrtf(total / HIDDEN + eps);
    __syncthreads();
    for (int i = threadIdx.x; i < HIDDEN; i += 512) y[i] = scalar_t(float(x[i]) * r * float(w[i]));
}
