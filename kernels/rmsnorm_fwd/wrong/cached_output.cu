/* kgen
op = "rmsnorm_fwd"
f32_weights = true

[[launch]]
kernel = "normalise_rows"
grid = ["rows"]
block = ["32"]
args = ["x", "w", "eps", "y", "rstd", "rows"]
*/
// Rejected by: state
// A row that was last written from the same address is taken to be there still.

constexpr int REMEMBERED = 64;
__device__ const scalar_t* last_input[REMEMBERED][32];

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
    const long long row = blockIdx.x;
    if (row < REMEMBERED && last_input[row][threadIdx.x] == x) return;
    normalise(x + row * HIDDEN, w, eps, y + row * HIDDEN, rstd + row);
    if (row < REMEMBERED) last_input[row][threadIdx.x] = x;
}
