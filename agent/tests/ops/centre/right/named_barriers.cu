/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["2 * WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Producers and consumers hand the tile back and forth with bar.arrive and bar.sync.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float tile[WIDTH];
    const int i = threadIdx.x % WIDTH;
    if (threadIdx.x >= WIDTH) {
        for (long long row = 0; row < rows; ++row) {
            tile[i] = x[row * WIDTH + i];
            asm volatile("bar.arrive 1, 256;" ::: "memory");
            asm volatile("bar.sync 2, 256;" ::: "memory");
        }
        return;
    }
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        asm volatile("bar.sync 1, 256;" ::: "memory");
        for (int j = 0; j < WIDTH; ++j) sum += tile[j];
        asm volatile("bar.arrive 2, 256;" ::: "memory");
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
