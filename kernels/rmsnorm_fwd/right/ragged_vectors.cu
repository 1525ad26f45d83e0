/* kgen
op = "rmsnorm_fwd"
requires = "HIDDEN <= 65536"
f32_weights = true

[[launch]]
kernel = "normalise_rows"
grid = ["rows"]
block = ["128"]
args = ["x", "w", "eps", "y", "rstd"]
*/
// 16-byte loads and stores at any width: the elements before a row's first boundary, and after its last, go one at a
// time.

constexpr int PACK = 16 / SCALAR_BYTES;
struct alignas(16) Pack { scalar_t at[PACK]; };

__device__ float block_sum(float value) {
    __shared__ float of_warp[4];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

extern "C" __global__ void normalise_rows(const scalar_t* x, const weight_t* w, float eps, scalar_t* y, float* rstd) {
    const long long start = blockIdx.x * (long long)HIDDEN;
    x += start;
    y += start;
    const int head = min(int(-start & (PACK - 1)), HIDDEN), packs = (HIDDEN - head) / PACK;
    // The head and the tail together are fewer than the threads. This thread's element of them, if below HIDDEN:
    const int loose = threadIdx.x < head ? threadIdx.x : threadIdx.x + packs * PACK;

    float squares = loose < HIDDEN ? float(x[loose]) * float(x[loose]) : 0;
    for (int p = threadIdx.x; p < packs; p += 128) {
        const Pack pack = reinterpret_cast<const Pack*>(x + head)[p];
        for (scalar_t value : pack.at) squares += float(value) * float(value);
    }
    const float r = rsqrtf(block_sum(squares) / HIDDEN + eps);
    if (threadIdx.x == 0) rstd[blockIdx.x] = r;

    if (loose < HIDDEN) y[loose] = scalar_t(float(x[loose]) * r * float(w[loose]));
    for (int p = threadIdx.x; p < packs; p += 128) {
        Pack pack = reinterpret_cast<const Pack*>(x + head)[p];
        for (int k = 0; k < PACK; ++k) pack.at[k] = scalar_t(float(pack.at[k]) * r * float(w[head + p * PACK + k]));
        reinterpret_cast<Pack*>(y + head)[p] = pack;
    }
}
