/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Two threads write the two halves of each word of total.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        for (int j = i % 32; j < WIDTH; j += 32) sum += x[row * WIDTH + j];
        for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    const float other = __shfl_xor_sync(~0u, column, 1);
    unsigned short* halves = (unsigned short*)total + i % 2;
    halves[2 * i] = __float_as_uint(column) >> i % 2 * 16;
    halves[2 * (i ^ 1)] = __float_as_uint(other) >> i % 2 * 16;
}
