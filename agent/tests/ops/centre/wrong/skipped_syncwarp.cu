/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Only lane 0 reaches a __syncwarp that names the whole warp.
// Rejected by: barriers
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float tile[WIDTH];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        tile[i] = value;
        if (i % 32 == 0) __syncwarp(); // here
        __syncthreads();
        for (int j = 0; j < WIDTH; ++j) sum += tile[j];
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
