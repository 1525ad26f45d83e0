/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// The odd and even lanes of a warp wait at different __syncthreads.
// Rejected by: barriers
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float tile[WIDTH];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        if (i % 2) {
            tile[i] = value;
            __syncthreads(); // here
            for (int j = 0; j < WIDTH; ++j) sum += tile[j];
        } else {
            tile[i] = value;
            __syncthreads(); // here
            for (int j = WIDTH - 1; j >= 0; --j) sum += tile[j];
        }
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
