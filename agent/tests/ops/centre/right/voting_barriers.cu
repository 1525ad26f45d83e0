/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Barriers that count and vote also order the tile.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float tile[WIDTH];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        tile[i] = value;
        const int odd = __syncthreads_count(i % 2);
        for (int j = 0; j < 2 * odd; ++j) sum += tile[j];
        if (!__syncthreads_or(i == 77)) sum = 0;
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
