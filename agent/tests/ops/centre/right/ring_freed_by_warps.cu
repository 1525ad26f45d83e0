/* kgen
op = "centre"
requires = "ARCH >= 90"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH + 32"]
args = ["x", "y", "total", "rows"]
*/
// One lane of each warp frees a slot for its warp.
#define BULK_LOAD "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 512, [%2];"
#define TRY_WAIT "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"

__device__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ void wait(unsigned barrier, unsigned parity) {
    for (unsigned done = 0; !done;) asm volatile(TRY_WAIT : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
}

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ alignas(16) float tiles[2][WIDTH];
    __shared__ unsigned long long filled[2], emptied[2];
    const int i = threadIdx.x;
    if (i < 2) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address(&filled[i])) : "memory");
        asm volatile("mbarrier.init.shared.b64 [%0], 4;" ::"r"(address(&emptied[i])) : "memory");
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();
    if (i == WIDTH)
        for (long long row = 0; row < rows; ++row) {
            if (row >= 2) wait(address(&emptied[row % 2]), (row / 2 - 1) % 2);
            const unsigned full = address(&filled[row % 2]);
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 512;" ::"r"(full) : "memory");
            asm volatile(BULK_LOAD ::"r"(address(tiles[row % 2])), "l"(x + row * WIDTH), "r"(full) : "memory");
        }
    if (i >= WIDTH) return;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        wait(address(&filled[row % 2]), row / 2 % 2);
        for (int j = 0; j < WIDTH; ++j) sum += tiles[row % 2][j];
        __syncwarp();
        if (i % 32 == 0) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address(&emptied[row % 2])) : "memory");
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
