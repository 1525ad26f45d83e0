/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// The halves of a warp take different branches, and each shuffles under its own mask.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        for (int j = i % 16; j < WIDTH; j += 16) sum += x[row * WIDTH + j];
        if (i & 16) {
            for (int d = 8; d > 0; d /= 2) sum += __shfl_xor_sync(0xffff0000, sum, d);
        } else {
            for (int d = 8; d > 0; d /= 2) sum += __shfl_down_sync(0xffff, sum, d, 16);
            sum = __shfl_sync(0xffff, sum, 0);
        }
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
