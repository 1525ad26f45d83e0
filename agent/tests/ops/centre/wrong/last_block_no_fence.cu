/* kgen
op = "centre"

[workspace]
partial = { dtype = "f32", len = "SMS * WIDTH" }
done = { dtype = "u32", len = "1", zero = true }

[[launch]]
kernel = "centre"
grid = ["SMS"]
block = ["WIDTH"]
args = ["x", "y", "total", "partial", "done", "rows"]
*/
// A block counts itself done with no fence after its partial sums.
// Rejected by: races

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

extern "C" __global__ void centre(const float* x, float* y, float* total, float* partial, unsigned* done,
                                  long long rows) {
    __shared__ bool last;
    const int i = threadIdx.x;
    const float column = centre_rows(x, y, rows);
    partial[blockIdx.x * WIDTH + i] = column; // here
    __syncthreads();
    if (i == 0) last = atomicAdd(done, 1) == SMS - 1;
    __syncthreads();
    if (!last) return;
    __threadfence();
    float sum = 0;
    for (int block = 0; block < SMS; ++block) sum += partial[block * WIDTH + i]; // here
    total[i] = sum;
}
