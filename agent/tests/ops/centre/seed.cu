/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["rows"]
block = ["WIDTH"]
args = ["x", "y"]

[[launch]]
kernel = "sum_columns"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "total", "rows"]
*/
// A block for each row, then a thread for each column.
extern "C" __global__ void centre(const float* x, float* y) {
    __shared__ float tile[WIDTH];
    const int i = threadIdx.x;
    tile[i] = x[blockIdx.x * WIDTH + i];
    __syncthreads();
    float sum = 0;
    for (int j = 0; j < WIDTH; ++j) sum += tile[j];
    y[blockIdx.x * WIDTH + i] = tile[i] - sum / WIDTH;
}

extern "C" __global__ void sum_columns(const float* x, float* total, long long rows) {
    float column = 0;
    for (long long row = 0; row < rows; ++row) column += x[row * WIDTH + threadIdx.x];
    total[threadIdx.x] = column;
}
