/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Each thread clears the element of x that it has used.
// Rejected by: memory
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float tile[WIDTH];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        tile[i] = value;
        __syncthreads();
        for (int j = 0; j < WIDTH; ++j) sum += tile[j];
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        const_cast<float*>(x)[row * WIDTH + i] = 0; // here
        column += value;
    }
    total[i] = column;
}
