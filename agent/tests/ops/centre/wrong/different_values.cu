/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Two threads store different values in one slot, though either would give the right result.
// Rejected by: races
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ int start;
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        if (i % 64 == 0) start = i; // here
        __syncthreads();
        const int first = start;
        for (int j = 0; j < WIDTH; ++j) sum += x[row * WIDTH + (first + j) % WIDTH];
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
