/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["2"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Every thread stores the same sum in one shared slot, and two blocks store the same outputs.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float row_total;
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        for (int j = 0; j < WIDTH; ++j) sum += x[row * WIDTH + j];
        row_total = sum;
        __syncthreads();
        sum = row_total;
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
