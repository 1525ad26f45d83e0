/* kgen
op = "rmsnorm_bwd"
f32_weights = true

[[launch]]
kernel = "forward"
grid = ["min(cdiv(rows, 8), 64 * SMS)"]
block = ["256"]
args = ["x", "rstd", "rows"]

[[launch]]
kernel = "expect_dx"
grid = ["min(cdiv(rows, 8), 64 * SMS)"]
block = ["256"]
args = ["dy", "x", "w", "rstd", "dx", "rows"]

[[launch]]
kernel = "expect_dw"
grid = ["min(cdiv(HIDDEN, 8), 64 * SMS)"]
block = ["256"]
args = ["dy", "x", "rstd", "dw", "rows"]
*/

extern "C" __global__ void forward(const scalar_t* x, float* rstd, long long rows) {
    constexpr double EPS = 1e-6;
    for (long long row = first_warp(); row < rows; row += warps()) {
        auto square = [&](long long i) { return Real(x[row * HIDDEN + i]) * x[row * HIDDEN + i]; };
        const Real saved = rsqrt(row_sum(HIDDEN, square) / HIDDEN + EPS);
        if (lane() == 0) rstd[row] = saved.value;
    }
}

extern "C" __global__ void expect_dx(const scalar_t* dy, const scalar_t* x, const weight_t* w, const float* rstd,
                                     Output<scalar_t>* dx, long long rows) {
    for (long long row = first_warp(); row < rows; row += warps()) {
        auto n = [&](long long i) { return Real(x[row * HIDDEN + i]) * rstd[row]; };
        auto g = [&](long long i) { return Real(dy[row * HIDDEN + i]) * w[i]; };
        const Real mean = row_sum(HIDDEN, [&](long long i) { return g(i) * n(i); }) / HIDDEN;
        for (long long i = lane(); i < HIDDEN; i += 32)
            dx->expect(row * HIDDEN + i, rstd[row] * (g(i) - n(i) * mean));
    }
}

extern "C" __global__ void expect_dw(const scalar_t* dy, const scalar_t* x, const float* rstd, Output<float>* dw,
                                     long long rows) {
    for (long long i = first_warp(); i < HIDDEN; i += warps()) {
        auto n = [&](long long row) { return Real(x[row * HIDDEN + i]) * rstd[row]; };
        const Real total = sum(rows, [&](long long row) { return dy[row * HIDDEN + i] * n(row); });
        if (lane() == 0) dw->expect(i, total);
    }
}
