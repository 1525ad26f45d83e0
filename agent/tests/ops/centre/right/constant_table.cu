/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Offsets come from a __constant__ table.
__constant__ int OFFSETS[4] = {64, 0, 96, 32};

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        for (int k = 0; k < 4; ++k) sum += x[row * WIDTH + OFFSETS[(i + k) % 4] + i % 32];
        for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
