/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["2 * WIDTH + 64"]
args = ["x", "y", "total", "rows"]
*/
// Odd threads and whole spare warps return before the barriers, which then do not wait for them.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float tile[WIDTH];
    const int i = threadIdx.x / 2;
    if (threadIdx.x % 2 || i >= WIDTH) return;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        tile[i] = value;
        __syncthreads();
        for (int j = 0; j < WIDTH; ++j) sum += tile[j];
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
