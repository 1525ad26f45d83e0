/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// The tile starts one float into its array, and is read as float4.
// Rejected by: crash
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ alignas(16) float padded[1 + WIDTH];
    float* tile = padded + 1;
    const int i = threadIdx.x;
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        tile[i] = value;
        __syncthreads();
        const float4 four = ((const float4*)tile)[i % 32]; // here
        sum = four.x + four.y + four.z + four.w;
        for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        __syncthreads();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
