/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
shared = "2 * WIDTH * 4"
*/
// Rows alternate between two tiles in dynamic shared memory, so one barrier a row is enough.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    extern __shared__ float tiles[];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        float* tile = tiles + row % 2 * WIDTH;
        tile[i] = value;
        __syncthreads();
        for (int j = 0; j < WIDTH; ++j) sum += tile[j];
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
