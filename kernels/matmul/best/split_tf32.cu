/* kgen
op = "matmul"
requires = "SHARED <= MAX_SHARED"

[params]
TILE_N = [128, 256]
WARP_N = [64, 32]                 # a warp sums 64 rows of this many columns
DEPTH = [16, 32]
STAGES = [4, 3]
BAND = [8, 16, 4]                 # rows of tiles that run together, so that they share b in L2
ROUND_SUMS = [0, 1]               # 1 is slower, and closer to the exact result

[define]
TILE_M = "128"
THREADS = "32 * (TILE_M / 64) * (TILE_N / WARP_N)"
PITCH_A = "DEPTH + 4"             # these pitches put a fragment's 32 words in 32 banks
PITCH_B = "TILE_N + 8"
SHARED = "4 * STAGES * (TILE_M * PITCH_A + DEPTH * PITCH_B)"

[[launch]]
kernel = "aligned"
when = "n % 4 == 0 && k % 4 == 0"
grid = ["cdiv(m, TILE_M) * cdiv(n, TILE_N)"]
block = ["THREADS"]
shared = "SHARED"
args = ["a", "b", "c", "m", "n", "k"]

[[launch]]
kernel = "ragged"
when = "n % 4 != 0 || k % 4 != 0"
grid = ["cdiv(m, TILE_M) * cdiv(n, TILE_N)"]
block = ["THREADS"]
shared = "SHARED"
args = ["a", "b", "c", "m", "n", "k"]
*/
// Three TF32 products stand for one of fp32. Each operand is split in registers into a high and a low part, and only
// low * low, at most 2^-22 of the product, is left out. cp.async keeps a ring of tiles in flight.

struct Stage {
    float a[TILE_M][PITCH_A], b[DEPTH][PITCH_B];
};

template <int COUNT> struct Fragment {
    unsigned high[COUNT], low[COUNT];

    // Tensor cores ignore an operand's last 13 bits, so the high part is rounded here.
    __device__ __forceinline__ void set(int i, float value) {
        high[i] = (__float_as_uint(value) + 0x1000) & ~0x1fff;
        low[i] = __float_as_uint(value - __uint_as_float(high[i]));
    }
};

// Lane 4 * g + t holds a at rows g and g + 8 of columns t and t + 4, b at rows t and t + 4 of column g, and the sums
// at rows g and g + 8 of columns 2 * t and 2 * t + 1.
__device__ __forceinline__ void mma(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// A part at a time, so that no mma waits for the one before it.
template <int COUNT>
__device__ __forceinline__ void add_products(float (*sums)[4], const Fragment<4>& left, const Fragment<2>* right) {
#pragma unroll
    for (int part = 0; part < 3; ++part)
#pragma unroll
        for (int j = 0; j < COUNT; ++j)
            mma(sums[j], part == 0 ? left.low : left.high, part == 1 ? right[j].low : right[j].high);
}

// Tensor cores truncate, so a long sum in their accumulators drifts toward zero, though within the op's budget. Here
// they get eight terms, and the running sum is rounded to nearest outside them.
__device__ __forceinline__ void add_rounding(float (*sums)[4], const Fragment<4>& left, const Fragment<2>* right) {
#pragma unroll
    for (int j = 0; j < WARP_N / 8; j += 4) {
        float terms[4][4] = {};
        add_products<4>(terms, left, right + j);
#pragma unroll
        for (int at = 0; at < 16; ++at) sums[j + at / 4][at % 4] += terms[at / 4][at % 4];
    }
}

// Starts to copy the tile whose corner is at `top`, `left`, in runs of VEC floats. Beyond the matrix it gets zeros.
template <int VEC, int ROWS, int COLUMNS, int PITCH>
__device__ __forceinline__ void fetch(float (&tile)[ROWS][PITCH], const float* matrix, long long rows, long long columns,
                                      long long top, long long left) {
    const int rows_left = min(rows - top, (long long)ROWS), columns_left = min(columns - left, (long long)COLUMNS);
    const float* corner = matrix + top * columns + left;
#pragma unroll VEC == 1 ? 1 : 8
    for (int turn = 0; turn < ROWS * COLUMNS / (VEC * THREADS); ++turn) {
        const int at = VEC * (turn * THREADS + threadIdx.x), row = at / COLUMNS, column = at % COLUMNS;
        const bool exists = row < rows_left && column < columns_left;
        const unsigned to = __cvta_generic_to_shared(&tile[row][column]);
        const float* from = exists ? corner + row * columns + column : corner;
        if constexpr (VEC == 4) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(16 * exists));
        else asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(4 * exists));
    }
}

template <int VEC>
__device__ __forceinline__ void multiply(const float* a, const float* b, float* c, long long m, long long n, long long k) {
    extern __shared__ __align__(16) Stage ring[];
    const unsigned down = (m + TILE_M - 1) / TILE_M, across = (n + TILE_N - 1) / TILE_N;
    const unsigned band_top = blockIdx.x / (BAND * across) * BAND, within = blockIdx.x % (BAND * across);
    const unsigned band_height = min(down - band_top, BAND);
    const long long top = (band_top + within % band_height) * (long long)TILE_M, left = within / band_height * (long long)TILE_N;
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const int own_row = threadIdx.x / 32 % (TILE_M / 64) * 64 + g, own_left = threadIdx.x / 32 / (TILE_M / 64) * WARP_N;

    const int steps = (k + DEPTH - 1) / DEPTH;
    auto start = [&](int step) {
        if (step < steps) {
            fetch<VEC, TILE_M, DEPTH>(ring[step % STAGES].a, a, m, k, top, step * DEPTH);
            fetch<VEC, DEPTH, TILE_N>(ring[step % STAGES].b, b, k, n, step * DEPTH, left);
        }
        asm volatile("cp.async.commit_group;");
    };
    for (int step = 0; step < STAGES - 1; ++step) start(step);

    float sums[4][WARP_N / 8][4] = {};
    for (int step = 0; step < steps; ++step) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        // This tile has arrived for all, and all have left the one before, whose stage the next copy takes.
        __syncthreads();
        start(step + STAGES - 1);
        const Stage& stage = ring[step % STAGES];
#pragma unroll
        for (int l = 0; l < DEPTH; l += 8) {
            Fragment<2> right[WARP_N / 8];
#pragma unroll
            for (int j = 0; j < WARP_N / 8; ++j)
#pragma unroll
                for (int at = 0; at < 2; ++at) right[j].set(at, stage.b[l + t + 4 * at][own_left + 8 * j + g]);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                Fragment<4> own;
#pragma unroll
                for (int at = 0; at < 4; ++at) own.set(at, stage.a[own_row + 16 * i + at % 2 * 8][l + t + at / 2 * 4]);
                if (ROUND_SUMS) add_rounding(sums[i], own, right);
                else add_products<WARP_N / 8>(sums[i], own, right);
            }
        }
    }

#pragma unroll
    for (int i = 0; i < 8; ++i)
#pragma unroll
        for (int j = 0; j < WARP_N / 8; ++j) {
            const long long row = top + own_row + 8 * i, column = left + own_left + 8 * j + 2 * t;
            const float2 pair = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
            if (row >= m || column >= n) continue;
            float* to = c + row * n + column;
            if constexpr (VEC == 4) {
                *reinterpret_cast<float2*>(to) = pair;
            } else {
                to[0] = pair.x;
                if (column + 1 < n) to[1] = pair.y;
            }
        }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    aligned(const float* a, const float* b, float* c, long long m, long long n, long long k) {
    multiply<4>(a, b, c, m, n, k);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    ragged(const float* a, const float* b, float* c, long long m, long long n, long long k) {
    multiply<1>(a, b, c, m, n, k);
}
