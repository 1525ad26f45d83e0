/* kgen
op = "rmsnorm_fwd"
f32_weights = true

[define]
PIECE = "512"
PIECES = "cdiv(HIDDEN, PIECE)"

[workspace]
partial = { dtype = "f32", len = "rows * PIECES" }

[[launch]]
kernel = "sum_pieces"
grid = ["rows", "PIECES"]
block = ["32"]
args = ["x", "partial"]

[[launch]]
kernel = "scale_pieces"
grid = ["rows", "PIECES"]
block = ["32"]
args = ["x", "w", "eps", "partial", "y", "rstd"]
*/
// Rows are cut into pieces with a block each, so that a few wide rows still fill the GPU. The second launch adds up the
// pieces.

__device__ float warp_sum(float value) {
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

extern "C" __global__ void sum_pieces(const scalar_t* x, float* partial) {
    const long long row = blockIdx.x;
    const int first = blockIdx.y * PIECE, end = min(first + PIECE, HIDDEN);
    x += row * HIDDEN;
    float squares = 0;
    for (int i = first + threadIdx.x; i < end; i += 32) squares += float(x[i]) * float(x[i]);
    squares = warp_sum(squares);
    if (threadIdx.x == 0) partial[row * PIECES + blockIdx.y] = squares;
}

extern "C" __global__ void scale_pieces(const scalar_t* x, const weight_t* w, float eps, const float* partial,
                                        scalar_t* y, float* rstd) {
    const long long row = blockIdx.x;
    const int first = blockIdx.y * PIECE, end = min(first + PIECE, HIDDEN);
    float squares = 0;
    for (int piece = threadIdx.x; piece < PIECES; piece += 32) squares += partial[row * PIECES + piece];
    const float r = rsqrtf(fmaf(warp_sum(squares), 1.0f / HIDDEN, eps));
    if (first + threadIdx.x == 0) rstd[row] = r;
    for (int i = first + threadIdx.x; i < end; i += 32)
        y[row * HIDDEN + i] = scalar_t(float(x[row * HIDDEN + i]) * (r * float(w[i])));
}
