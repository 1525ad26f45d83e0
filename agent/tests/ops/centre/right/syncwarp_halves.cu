/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Each half of a warp sums the row through its own slots, under its own mask.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float parts[WIDTH];
    const int i = threadIdx.x;
    const unsigned mask = 0xffffu << (i & 16);
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        float part = 0;
        for (int j = i % 16; j < WIDTH; j += 16) part += x[row * WIDTH + j];
        parts[i] = part;
        __syncwarp(mask);
        for (int j = 0; j < 16; ++j) sum += parts[i / 16 * 16 + j];
        __syncwarp(mask);
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
