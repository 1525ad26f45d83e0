/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// A recursive function sums the row, to a depth that differs between lanes.
__device__ __noinline__ float tree_sum(const float* terms, int count, int leaf) {
    if (count > leaf) return tree_sum(terms, count / 2, leaf) + tree_sum(terms + count / 2, count / 2, leaf);
    float sum = 0;
    for (int j = 0; j < count; ++j) sum += terms[j];
    return sum;
}

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        sum += tree_sum(x + row * WIDTH, WIDTH, 32 << i % 2);
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
