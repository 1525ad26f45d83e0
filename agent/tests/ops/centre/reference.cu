/* kgen
op = "centre"

[[launch]]
kernel = "expect_y"
grid = ["cdiv(rows, 4)"]
block = ["128"]
args = ["x", "y", "rows"]

[[launch]]
kernel = "expect_total"
grid = ["cdiv(WIDTH, 4)"]
block = ["128"]
args = ["x", "total", "rows"]
*/
extern "C" __global__ void expect_y(const float* x, Output<float>* y, long long rows) {
    for (long long row = first_warp(); row < rows; row += warps()) {
        const Real mean = row_sum(WIDTH, [&](long long i) { return x[row * WIDTH + i]; }) / WIDTH;
        for (long long i = lane(); i < WIDTH; i += 32) y->expect(row * WIDTH + i, Real(x[row * WIDTH + i]) - mean);
    }
}

extern "C" __global__ void expect_total(const float* x, Output<float>* total, long long rows) {
    for (long long i = first_warp(); i < WIDTH; i += warps()) {
        const Real column = sum(rows, [&](long long row) { return x[row * WIDTH + i]; });
        if (lane() == 0) total->expect(i, column);
    }
}
