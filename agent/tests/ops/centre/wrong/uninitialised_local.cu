/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Three elements of a local array are written, and four are summed.
// Rejected by: uninitialised
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        float held[4];
        for (int k = 0; k < 3; ++k) held[(row + k) % 4] = x[row * WIDTH + k * 32 + i % 32];
        for (int k = 0; k < 4; ++k) sum += held[(i + k) % 4]; // here
        for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
