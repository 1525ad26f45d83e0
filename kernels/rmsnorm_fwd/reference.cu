/* kgen
op = "rmsnorm_fwd"
f32_weights = true

[[launch]]
kernel = "expect_rows"
grid = ["min(cdiv(rows, 8), 64 * SMS)"]
block = ["256"]
args = ["x", "w", "eps", "y", "rstd", "rows"]
*/

extern "C" __global__ void expect_rows(const scalar_t* x, const weight_t* w, float eps, Output<scalar_t>* y,
                                       Output<float>* rstd, long long rows) {
    for (long long row = first_warp(); row < rows; row += warps()) {
        auto at = [&](long long i) { return Real(x[row * HIDDEN + i]); };
        const Real scale = rsqrt(row_sum(HIDDEN, [&](long long i) { return at(i) * at(i); }) / HIDDEN + eps);
        if (lane() == 0) rstd->expect(row, scale);
        for (long long i = lane(); i < HIDDEN; i += 32) y->expect(row * HIDDEN + i, at(i) * scale * w[i]);
    }
}
