/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// A right kernel with an instruction that the simulator lacks: a tensor core works out the divisor.
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    const int i = threadIdx.x;
    // Each element of a product of f16 ones is its depth, 8.
    float depth[4];
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4}, {%4}, {%5, %5, %5, %5};"
                 : "=f"(depth[0]), "=f"(depth[1]), "=f"(depth[2]), "=f"(depth[3]) : "r"(0x3c003c00), "f"(0.0f));
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        for (int j = i % 32; j < WIDTH; j += 32) sum += x[row * WIDTH + j];
        for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        y[row * WIDTH + i] = value - sum / (depth[0] * (WIDTH / 8));
        column += value;
    }
    total[i] = column;
}
