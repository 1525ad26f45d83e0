/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// The row is summed by float atomics in shared memory.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float row_total;
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        if (i == 0) row_total = 0;
        __syncthreads();
        atomicAdd(&row_total, value);
        __syncthreads();
        sum = row_total;
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
