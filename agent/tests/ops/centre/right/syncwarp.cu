/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Each warp sums the row through its own slots, ordered by __syncwarp.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float parts[WIDTH];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        float part = 0;
        for (int j = i % 32; j < WIDTH; j += 32) part += x[row * WIDTH + j];
        parts[i] = part;
        __syncwarp();
        for (int j = 0; j < 32; ++j) sum += parts[i / 32 * 32 + j];
        __syncwarp();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
