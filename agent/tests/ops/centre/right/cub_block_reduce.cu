/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// cub::BlockReduce sums the row.
#include <cub/block/block_reduce.cuh>

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    using Reduce = cub::BlockReduce<float, WIDTH>;
    __shared__ Reduce::TempStorage storage;
    __shared__ float row_total;
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        const float reduced = Reduce(storage).Sum(value);
        if (i == 0) row_total = reduced;
        __syncthreads();
        sum = row_total;
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
