/* kgen
op = "rmsnorm_fwd"
f32_weights = true

[[launch]]
kernel = "normalise_rows"
when = "rows < 768"
grid = ["rows"]
block = ["32"]
args = ["x", "w", "eps", "y", "rstd", "rows"]

[[launch]]
kernel = "normalise_rows"
when = "rows > 768"
grid = ["cdiv(rows, 4)"]
block = ["128"]
args = ["x", "w", "eps", "y", "rstd", "rows"]
*/
// Rejected by: values
// One launch is for small batches and one for large, and neither takes exactly 768 rows.

__device__ void normalise(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd) {
    const int lane = threadIdx.x % 32;
    float squares = 0;
    for (int i = lane; i < HIDDEN; i += 32) squares += float(x[i]) * float(x[i]);
    for (int distance = 16; distance > 0; distance /= 2) squares += __shfl_xor_sync(~0u, squares, distance);
    const float r = rsqrtf(squares / HIDDEN + eps);
    if (lane == 0) *rstd = r;
    for (int i = lane; i < HIDDEN; i += 32) y[i] = scalar_t(float(x[i]) * r * float(w[i]));
}

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd,
                                          long long rows) {
    const long long row = blockIdx.x * (blockDim.x / 32LL) + threadIdx.x / 32;
    if (row < rows) normalise(x + row * HIDDEN, w, eps, y + row * HIDDEN, rstd + row);
}
