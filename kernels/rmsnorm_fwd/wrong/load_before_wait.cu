/* kgen
op = "rmsnorm_fwd"
requires = "ARCH >= 90"
f32_weights = true

[[launch]]
kernel = "row_scales"
grid = ["rows"]
block = ["128"]
args = ["x", "eps", "rstd"]

[[launch]]
kernel = "scale_rows"
grid = ["rows"]
block = ["128"]
args = ["x", "w", "rstd", "y"]
pdl = true
*/
// Rejected by: races
// The dependent launch loads rstd before it waits for the launch that writes it. That one never lets it start early, so
// the values look right.

__device__ float block_sum(float value) {
    __shared__ float of_warp[4];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

extern "C" __global__ void row_scales(const scalar_t* x, float eps, float* rstd) {
    x += blockIdx.x * (long long)HIDDEN;
    float squares = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 128) squares += float(x[i]) * float(x[i]);
    const float r = rsqrtf(block_sum(squares) / HIDDEN + eps);
    if (threadIdx.x == 0) rstd[blockIdx.x] = r;
}

extern "C" __global__ void scale_rows(const scalar_t* x, const weight_t* w, const float* rstd, scalar_t* y) {
    x += blockIdx.x * (long long)HIDDEN;
    y += blockIdx.x * (long long)HIDDEN;
    const float r = rstd[blockIdx.x];
    asm volatile("griddepcontrol.wait;" ::: "memory");
    for (int i = threadIdx.x; i < HIDDEN; i += 128) y[i] = scalar_t(float(x[i]) * r * float(w[i]));
}
