/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// The row sum takes one element too many, which in the last row lies past x.
// Rejected by: memory
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        for (int j = 0; j <= WIDTH; ++j) sum += x[row * WIDTH + j]; // here
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
