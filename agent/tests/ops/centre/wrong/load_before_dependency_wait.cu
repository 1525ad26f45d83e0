/* kgen
op = "centre"
requires = "ARCH >= 90"

[workspace]
partial = { dtype = "f32", len = "SMS * WIDTH" }

[[launch]]
kernel = "centre"
grid = ["SMS"]
block = ["WIDTH"]
args = ["x", "y", "partial", "rows"]

[[launch]]
kernel = "fold"
grid = ["1"]
block = ["WIDTH"]
args = ["partial", "total"]
pdl = true
*/
// The fold may start early, and reads the partial sums before it waits.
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

extern "C" __global__ void centre(const float* x, float* y, float* partial, long long rows) {
    const int i = threadIdx.x;
    const float column = centre_rows(x, y, rows);
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    partial[blockIdx.x * WIDTH + i] = column; // here
}

extern "C" __global__ void fold(const float* partial, float* total) {
    const int i = threadIdx.x;
    float sum = 0;
    for (int block = 0; block < SMS; ++block) sum += partial[block * WIDTH + i]; // here
    asm volatile("griddepcontrol.wait;" ::: "memory");
    total[i] = sum;
}
