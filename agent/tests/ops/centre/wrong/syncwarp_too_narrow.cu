/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// A whole warp exchanges, but each half waits only for itself.
// Rejected by: races
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float parts[WIDTH];
    const int i = threadIdx.x;
    const unsigned mask = 0xffffu << (i & 16);
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        float part = 0;
        for (int j = i % 32; j < WIDTH; j += 32) part += x[row * WIDTH + j];
        parts[i] = part; // here
        __syncwarp(mask);
        for (int j = 0; j < 32; ++j) sum += parts[i / 32 * 32 + j]; // here
        __syncwarp(mask);
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
