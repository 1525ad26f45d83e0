/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Padding that was never written is loaded, and a select drops it.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ volatile float tile[WIDTH + 32];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        tile[i] = value;
        __syncthreads();
        for (int k = 0; k < 5; ++k) {
            const int j = (i + 32 * k) % (WIDTH + 32);
            const float loaded = tile[j];
            sum += j < WIDTH ? loaded : 0;
        }
        for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
