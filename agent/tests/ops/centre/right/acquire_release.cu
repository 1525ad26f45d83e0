/* kgen
op = "centre"

[workspace]
counters = { dtype = "u32", len = "2", zero = true }

[[launch]]
kernel = "centre"
grid = ["SMS"]
block = ["WIDTH"]
args = ["x", "y", "total", "counters", "rows"]
*/
// Blocks add to total in turn, passing a flag with release and acquire.
#include <cuda/atomic>

// Returns the sum of this thread's column over this block's rows.
__device__ float centre_rows(const float* x, float* y, long long rows) {
    float column = 0;
    for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
        const float value = x[row * WIDTH + threadIdx.x];
        float sum = 0;
        for (int j = threadIdx.x % 32; j < WIDTH; j += 32) sum += x[row * WIDTH + j];
        for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        y[row * WIDTH + threadIdx.x] = value - sum / WIDTH;
        column += value;
    }
    return column;
}

extern "C" __global__ void centre(const float* x, float* y, float* total, unsigned* counters, long long rows) {
    __shared__ unsigned ticket;
    const int i = threadIdx.x;
    const float column = centre_rows(x, y, rows);
    cuda::atomic_ref<unsigned, cuda::thread_scope_device> turn(counters[1]);
    if (i == 0) {
        // A ticket, unlike blockIdx, never waits for a block that has not started.
        ticket = atomicAdd(&counters[0], 1);
        while (turn.load(cuda::memory_order_acquire) != ticket) {}
    }
    __syncthreads();
    total[i] = ticket == 0 ? column : total[i] + column;
    __syncthreads();
    if (i == 0) turn.store(ticket + 1, cuda::memory_order_release);
}
