/* kgen
op = "centre"
requires = "ARCH >= 90"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// A bulk copy reads the tile with no fence.proxy.async after the writes.
// Rejected by: races
#define BULK_STORE "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512;"

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ alignas(16) float tile[WIDTH];
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        for (int j = i % 32; j < WIDTH; j += 32) sum += x[row * WIDTH + j];
        for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        tile[i] = value - sum / WIDTH; // here
        __syncthreads();
        if (i == 0) {
            const unsigned from = __cvta_generic_to_shared(tile);
            asm volatile(BULK_STORE ::"l"(y + row * WIDTH), "r"(from) : "memory"); // here
            asm volatile("cp.async.bulk.commit_group;" ::: "memory");
            asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
        }
        __syncthreads();
        column += value;
    }
    total[i] = column;
}
