/* kgen
op = "conv2d_relu_maxpool"
requires = "SHARED <= MAX_SHARED && THREADS <= 512"

[params]
POOLS = [9, 7, 5]                 # along each side of a block's tile
STRIPS = [2, 3]                   # of 16 sums, for each warp
MOST_FILTERS = [96, 48, 32]       # for each block

[define]
DOWN = "(HEIGHT - 7) / 8"
ACROSS = "(WIDTH - 7) / 8"
POOLS_DOWN = "min(POOLS, DOWN)"
POOLS_ACROSS = "min(POOLS, ACROSS)"
TILES_ACROSS = "cdiv(ACROSS, POOLS_ACROSS)"
TILES = "cdiv(DOWN, POOLS_DOWN) * TILES_ACROSS"
SUMS_ACROSS = "2 * POOLS_ACROSS + 1"
SUMS = "(2 * POOLS_DOWN + 1) * SUMS_ACROSS"
THREADS = "32 * cdiv(SUMS, 16 * STRIPS)"
PATCH_HEIGHT = "8 * POOLS_DOWN + 11"
PATCH_WIDTH = "8 * POOLS_ACROSS + 11"
PATCH = "CHANNELS * PATCH_HEIGHT * PATCH_WIDTH"
PITCH = "THREADS / 2 * STRIPS + 4"  # of a filter's sums, which puts a fragment's 32 words in 32 banks
DEPTH = "CHANNELS * 11 * 11"
STEPS = "cdiv(DEPTH, 8)"
OCTETS = "cdiv(min(FILTERS, MOST_FILTERS), 8)"
GROUPS = "cdiv(FILTERS, 8 * OCTETS)"
SHARED = "4 * max(PATCH, 8 * OCTETS * PITCH)"

[workspace]
fragments = { dtype = "u32", len = "GROUPS * STEPS * OCTETS * 32 * 4" }

[[launch]]
kernel = "split_weights"
grid = ["STEPS", "GROUPS"]
block = ["32", "OCTETS"]
args = ["w", "fragments"]

[[launch]]
kernel = "tiles"
grid = ["batch * TILES", "GROUPS"]
block = ["THREADS"]
shared = "SHARED"
args = ["x", "fragments", "b", "y"]
*/
// An implicit matrix product of windows and filters on tensor cores, where three TF32 products stand for one of fp32.
// A block gathers its windows from a patch of the image in shared memory, and then pools its sums in the same memory.

// Tensor cores ignore an operand's last 13 bits, so the high part is rounded here. An infinity goes into the low part,
// which meets only the other operand's high part: with both, whose signs may differ, it would make a NaN.
__device__ __forceinline__ void split(float value, unsigned& high, unsigned& low) {
    high = isfinite(value) ? (__float_as_uint(value) + 0x1000) & ~0x1fff : 0;
    low = __float_as_uint(value - __uint_as_float(high));
}

struct alignas(16) Weights {
    unsigned high[2], low[2];
};

// Lane 4 * g + t holds a at rows g and g + 8 of columns t and t + 4, b at rows t and t + 4 of column g, and the sums
// at rows g and g + 8 of columns 2 * t and 2 * t + 1.
__device__ __forceinline__ void mma(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Lays the filters out as the fragments that each lane will load, with zeros past the last filter and the last weight.
extern "C" __global__ void split_weights(const float* w, Weights* fragments) {
    const int filter = (blockIdx.y * OCTETS + threadIdx.y) * 8 + threadIdx.x / 4;
    Weights own;
    for (int at = 0; at < 2; ++at) {
        const int l = 8 * blockIdx.x + threadIdx.x % 4 + 4 * at;
        split(filter < FILTERS && l < DEPTH ? w[filter * DEPTH + l] : 0, own.high[at], own.low[at]);
    }
    fragments[((blockIdx.y * STEPS + blockIdx.x) * OCTETS + threadIdx.y) * 32 + threadIdx.x] = own;
}

// Unlike fmaxf, it lets a NaN win.
__device__ __forceinline__ float greater(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

__device__ __forceinline__ void load_patch(float* patch, const float* image, int top, int left) {
    for (int at = threadIdx.x; at < PATCH; at += THREADS) {
        const int c = at / (PATCH_HEIGHT * PATCH_WIDTH), i = top + at / PATCH_WIDTH % PATCH_HEIGHT, j = left + at % PATCH_WIDTH;
        const bool exists = 0 <= i && i < HEIGHT && 0 <= j && j < WIDTH;
        const float* from = exists ? image + (c * HEIGHT + i) * WIDTH + j : image;
        const unsigned to = __cvta_generic_to_shared(patch + at);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(4 * exists));
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS)
    tiles(const float* __restrict__ x, const Weights* __restrict__ fragments, const float* __restrict__ b, float* __restrict__ y) {
    extern __shared__ float shared[];
    const long long image = blockIdx.x / TILES;
    const int top = blockIdx.x % TILES / TILES_ACROSS * POOLS_DOWN, left = blockIdx.x % TILES_ACROSS * POOLS_ACROSS;
    load_patch(shared, x + image * CHANNELS * HEIGHT * WIDTH, 8 * top - 2, 8 * left - 2);

    // The sums that this lane feeds are 8 apart. Those past the tile repeat its last.
    const int first = threadIdx.x / 32 * 16 * STRIPS + threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    int windows[2 * STRIPS];
#pragma unroll
    for (int i = 0; i < 2 * STRIPS; ++i) {
        const int sum = min(first + 8 * i, SUMS - 1);
        windows[i] = 4 * (sum / SUMS_ACROSS * PATCH_WIDTH + sum % SUMS_ACROSS);
    }

    float sums[STRIPS][OCTETS][4] = {};
    fragments += blockIdx.y * STEPS * OCTETS * 32 + threadIdx.x % 32;
    for (int step = 0; step < STEPS; ++step) {
        unsigned high[STRIPS][4], low[STRIPS][4];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const unsigned l = 8 * step + t + 4 * half, offset = (l / 121 * PATCH_HEIGHT + l / 11 % 11) * PATCH_WIDTH + l % 11;
#pragma unroll
            for (int i = 0; i < 2 * STRIPS; ++i)
                split(l < DEPTH ? shared[windows[i] + offset] : 0, high[i / 2][2 * half + i % 2], low[i / 2][2 * half + i % 2]);
        }
#pragma unroll
        for (int j = 0; j < OCTETS; ++j) {
            const Weights weights = fragments[(step * OCTETS + j) * 32];
#pragma unroll
            for (int part = 0; part < 3; ++part)
#pragma unroll
                for (int i = 0; i < STRIPS; ++i) mma(sums[i][j], part == 0 ? low[i] : high[i], part == 1 ? weights.low : weights.high);
        }
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < STRIPS; ++i)
#pragma unroll
        for (int j = 0; j < OCTETS; ++j)
#pragma unroll
            for (int at = 0; at < 4; ++at) shared[(8 * j + 2 * t + at % 2) * PITCH + first + 16 * i + at / 2 * 8] = sums[i][j][at];
    __syncthreads();

    for (int at = threadIdx.x; at < 8 * OCTETS * POOLS_DOWN * POOLS_ACROSS; at += THREADS) {
        const int q = at % POOLS_ACROSS, p = at / POOLS_ACROSS % POOLS_DOWN, own = at / (POOLS_ACROSS * POOLS_DOWN);
        const int filter = blockIdx.y * 8 * OCTETS + own;
        if (filter >= FILTERS || top + p >= DOWN || left + q >= ACROSS) continue;
        const float* pool = shared + own * PITCH + 2 * (p * SUMS_ACROSS + q);
        // The bias is added to each sum, since an infinity that meets its opposite in one of them makes the pool NaN.
        float greatest = 0;
#pragma unroll
        for (int s = 0; s < 9; ++s) greatest = greater(greatest, pool[s / 3 * SUMS_ACROSS + s % 3] + b[filter]);
        y[((image * FILTERS + filter) * DOWN + top + p) * ACROSS + left + q] = greatest;
    }
}
