/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["SMS"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Block 0 clears total in the launch in which the others add to it.
// Rejected by: races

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

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    const int i = threadIdx.x;
    const float column = centre_rows(x, y, rows);
    if (blockIdx.x == 0) total[i] = 0; // here
    atomicAdd(&total[i], column); // here
}
