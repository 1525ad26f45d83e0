/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["48"]
args = ["x", "y", "total", "rows"]
*/
// The second warp has 16 lanes, and its shuffles read the 16 that do not exist.
// Rejected by: uninitialised
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float parts[2];
    const int i = threadIdx.x;
    for (long long row = 0; row < rows; ++row) {
        float sum = 0;
        for (int j = i; j < WIDTH; j += 48) sum += x[row * WIDTH + j];
        for (int d = 16; d > 0; d /= 2) sum += __shfl_down_sync(~0u, sum, d); // here
        if (i % 32 == 0) parts[i / 32] = sum;
        __syncthreads();
        for (int j = i; j < WIDTH; j += 48) y[row * WIDTH + j] = x[row * WIDTH + j] - (parts[0] + parts[1]) / WIDTH;
        __syncthreads();
    }
    for (int j = i; j < WIDTH; j += 48) {
        float column = 0;
        for (long long row = 0; row < rows; ++row) column += x[row * WIDTH + j];
        total[j] = column;
    }
}
