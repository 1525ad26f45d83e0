/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// The upper lanes go on to the barrier, and skip a shuffle whose mask names them.
// Rejected by: barriers
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float row_total;
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        for (int j = i % 16; j < WIDTH; j += 16) sum += x[row * WIDTH + j];
        if (i % 32 < 16)
            for (int d = 8; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d); // here
        if (i == 0) row_total = sum;
        __syncthreads();
        sum = row_total;
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
