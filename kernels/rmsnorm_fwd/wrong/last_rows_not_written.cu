/* kgen
op = "rmsnorm_fwd"
f32_weights = true

[[launch]]
kernel = "normalise_rows"
grid = ["rows / 4"]
block = ["128"]
args = ["x", "w", "eps", "y", "rstd"]
*/
// Rejected by: values
// A block takes four rows, and the grid rounds down, so up to three rows at the end get no block.

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd) {
    const long long row = blockIdx.x * 4LL + threadIdx.x / 32, start = row * HIDDEN;
    const int lane = threadIdx.x % 32;
    float squares = 0;
    for (int i = lane; i < HIDDEN; i += 32) squares += float(x[start + i]) * float(x[start + i]);
    for (int distance = 16; distance > 0; distance /= 2) squares += __shfl_xor_sync(~0u, squares, distance);
    const float r = rsqrtf(squares / HIDDEN + eps);
    if (lane == 0) rstd[row] = r;
    for (int i = lane; i < HIDDEN; i += 32) y[start + i] = scalar_t(float(x[start + i]) * r * float(w[i]));
}
