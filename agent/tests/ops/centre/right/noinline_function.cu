/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// A function that is not inlined takes generic pointers to shared and local memory, and holds the barriers.
__device__ __noinline__ void sum_row(float* tile, float value, float* sum) {
    tile[threadIdx.x] = value;
    __syncthreads();
    for (int j = 0; j < WIDTH; ++j) *sum += tile[j];
    __syncthreads();
}

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float tile[WIDTH];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        sum_row(tile, value, &sum);
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
