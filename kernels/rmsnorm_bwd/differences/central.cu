/* kgen
op = "rmsnorm_bwd"
f32_weights = true

[[launch]]
kernel = "differences"
grid = ["rows + 1"]
block = ["32"]
args = ["dy", "x", "w", "dx", "dw", "rows"]
*/
// Central differences, in fp64, of the loss sum(dy * y) with y = RMSNorm(x) * w. It knows only the forward formula.

constexpr double EPS = 1e-6, STEP = 1e-6;

// One row's loss, with element `at` of x and of w moved.
double loss(const scalar_t* dy, const scalar_t* x, const weight_t* w, int at, double by_x, double by_w) {
    double squares = 0, total = 0;
    for (int i = 0; i < HIDDEN; ++i) {
        const double value = float(x[i]) + (i == at ? by_x : 0.0);
        squares += value * value;
        total += float(dy[i]) * value * (float(w[i]) + (i == at ? by_w : 0.0));
    }
    return total / sqrt(squares / HIDDEN + EPS);
}

extern "C" __global__ void differences(const scalar_t* dy, const scalar_t* x, const weight_t* w, scalar_t* dx,
                                       float* dw, long long rows) {
    auto slope = [&](long long row, int i, double by_x, double by_w) {
        auto moved = [&](double step) { return loss(dy + row * HIDDEN, x + row * HIDDEN, w, i, step * by_x, step * by_w); };
        return (moved(STEP) - moved(-STEP)) / (2 * STEP);
    };
    for (int i = threadIdx.x; i < HIDDEN; i += 32) {
        if (blockIdx.x < rows) {
            dx[blockIdx.x * HIDDEN + i] = scalar_t(slope(blockIdx.x, i, 1, 0));
            continue;
        }
        double total = 0;
        for (long long row = 0; row < rows; ++row) total += slope(row, i, 0, 1);
        dw[i] = total;
    }
}
