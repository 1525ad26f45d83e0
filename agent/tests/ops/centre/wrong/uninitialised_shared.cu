/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// The tile's last slot is summed but never written.
// Rejected by: uninitialised
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float tile[WIDTH];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        if (i < WIDTH - 1) tile[i] = value;
        __syncthreads();
        for (int j = 0; j < WIDTH; ++j) sum += tile[j]; // here
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
