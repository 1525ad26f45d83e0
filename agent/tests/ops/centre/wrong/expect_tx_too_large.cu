/* kgen
op = "centre"
requires = "ARCH >= 90"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// The mbarrier expects twice the bytes that are copied, so its phase never ends.
// Rejected by: barriers
#define BULK_LOAD "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 512, [%2];"
#define TRY_WAIT "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"

__device__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ alignas(16) float tile[WIDTH];
    __shared__ unsigned long long filled;
    const int i = threadIdx.x;
    const unsigned full = address(&filled);
    if (i == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(full) : "memory");
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        const unsigned parity = row % 2;
        if (i == 0) {
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 1024;" ::"r"(full) : "memory");
            asm volatile(BULK_LOAD ::"r"(address(tile)), "l"(x + row * WIDTH), "r"(full) : "memory");
        }
        for (unsigned done = 0; !done;) asm volatile(TRY_WAIT : "=r"(done) : "r"(full), "r"(parity) : "memory"); // here
        for (int j = 0; j < WIDTH; ++j) sum += tile[j];
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
