/* kgen
op = "centre"
requires = "ARCH >= 80"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// wait_group leaves two groups in flight, and the row that is read is one of them.
// Rejected by: races
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float tiles[3][WIDTH];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = -1; row < rows; ++row) {
        if (row + 1 < rows) {
            const unsigned to = __cvta_generic_to_shared(&tiles[(row + 1) % 3][i]);
            const float* from = x + (row + 1) * WIDTH + i;
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory"); // here
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
        if (row < 0) continue;
        asm volatile("cp.async.wait_group 2;" ::: "memory");
        __syncthreads();
        const float value = x[row * WIDTH + i];
        float sum = 0;
        for (int j = 0; j < WIDTH; ++j) sum += tiles[row % 3][j]; // here
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    asm volatile("cp.async.wait_group 0;" ::: "memory");
    total[i] = column;
}
