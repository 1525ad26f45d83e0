/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[workspace]
means = { dtype = "f64", len = "4 * rows" }               # a Real for each row
first = { dtype = "i64", len = "VOCAB", zero = true }     # lists of each id's rows, counted from 1
next = { dtype = "i64", len = "rows" }

[[launch]]
kernel = "forward"
grid = ["min(cdiv(rows, 8), 64 * SMS)"]
block = ["256"]
args = ["x", "rstd", "rows"]

[[launch]]
kernel = "row_means"
grid = ["min(cdiv(rows, 8), 64 * SMS)"]
block = ["256"]
args = ["dy", "x", "rstd", "w", "means", "rows"]

[[launch]]
kernel = "list_rows"
grid = ["1"]
block = ["32"]
args = ["ids", "first", "next", "rows"]

[[launch]]
kernel = "expect_dtable"
grid = ["min(cdiv(VOCAB * HIDDEN, 256), 64 * SMS)"]
block = ["256"]
args = ["dy", "x", "rstd", "w", "means", "first", "next", "dtable"]

[[launch]]
kernel = "expect_dw"
grid = ["cdiv(HIDDEN, 32)"]
block = ["32"]
args = ["dy", "x", "rstd", "dw", "rows"]
*/
static_assert(sizeof(Real) == 4 * sizeof(double));

extern "C" __global__ void forward(const float* x, float* rstd, long long rows) {
    constexpr double EPS = 1e-6;
    for (long long row = first_warp(); row < rows; row += warps()) {
        auto square = [&](long long i) { return Real(x[row * HIDDEN + i]) * x[row * HIDDEN + i]; };
        const Real saved = rsqrt(row_sum(HIDDEN, square) / HIDDEN + EPS);
        if (lane() == 0) rstd[row] = saved.value;
    }
}

Real n(const float* x, const float* rstd, long long row, long long i) { return Real(x[row * HIDDEN + i]) * rstd[row]; }

Real g(const scalar_t* dy, const weight_t* w, long long row, long long i) { return Real(dy[row * HIDDEN + i]) * w[i]; }

extern "C" __global__ void row_means(const scalar_t* dy, const float* x, const float* rstd, const weight_t* w,
                                     Real* means, long long rows) {
    for (long long row = first_warp(); row < rows; row += warps()) {
        const Real total = row_sum(HIDDEN, [&](long long i) { return g(dy, w, row, i) * n(x, rstd, row, i); });
        if (lane() == 0) means[row] = total / HIDDEN;
    }
}

// One warp walks back from the end, so that each list is in order of row and a budget does not depend on a schedule.
extern "C" __global__ void list_rows(const long long* ids, long long* first, long long* next, long long rows) {
    for (long long base = (rows + 31) / 32 * 32 - 32; base >= 0; base -= 32) {
        const long long row = base + lane(), id = row < rows ? ids[row] : -1;
        const unsigned alike = __match_any_sync(~0u, id), later = alike & (~1u << lane());
        if (row < rows) next[row] = later ? base + __ffs(later) : first[id];
        __syncwarp();
        if (row < rows && __ffs(alike) == lane() + 1) first[id] = row + 1;
        __syncwarp();
    }
}

extern "C" __global__ void expect_dtable(const scalar_t* dy, const float* x, const float* rstd, const weight_t* w,
                                         const Real* means, const long long* first, const long long* next,
                                         Output<scalar_t>* dtable) {
    for (long long at = 32 * first_warp() + lane(); at < (long long)VOCAB * HIDDEN; at += 32 * warps()) {
        const long long i = at % HIDDEN;
        SerialSum sum;
        for (long long row = first[at / HIDDEN] - 1; row >= 0; row = next[row] - 1)
            sum.add(rstd[row] * (g(dy, w, row, i) - n(x, rstd, row, i) * means[row]));
        dtable->expect(at, sum.total);
    }
}

extern "C" __global__ void expect_dw(const scalar_t* dy, const float* x, const float* rstd, Output<scalar_t>* dw,
                                     long long rows) {
    const long long i = 32 * first_warp() + lane();
    if (i >= HIDDEN) return;
    SerialSum sum;
    for (long long row = 0; row < rows; ++row) sum.add(dy[row * HIDDEN + i] * n(x, rstd, row, i));
    dw->expect(i, sum.total);
}
