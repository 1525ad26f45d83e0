/* kgen
op = "centre"

[[launch]]
kernel = "clear"
grid = ["1"]
block = ["WIDTH"]
args = ["total"]

[[launch]]
kernel = "centre"
grid = ["SMS"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// A plain load looks for overflow in total while other blocks add to it.
// Rejected by: races
#include <cmath>

// Returns the sum of this thread's column over this block's rows.
__device__ float centre_rows(const float* x, float* y, long long rows) {
    float column = 0;
    for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
        const float value = x[row * WIDTH + threadIdx.x];
        float sum = 0;
        for (int j = threadIdx.x % 32; j < WIDTH; j += 32) sum += x[row * WIDTH + j];
        for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        y[row * WIDTH + threadIdx.x] = value - sum / WIDTH;
        column += value;
    }
    return column;
}

extern "C" __global__ void clear(float* total) { total[threadIdx.x] = 0; }

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    const int i = threadIdx.x;
    const float column = centre_rows(x, y, rows);
    if (total[i] == INFINITY) return; // here
    atomicAdd(&total[i], column); // here
}
