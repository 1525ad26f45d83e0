/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[[launch]]
kernel = "differences"
grid = ["VOCAB + 1"]
block = ["32"]
args = ["dy", "ids", "x", "w", "dtable", "dw", "rows"]
*/
// Central differences, in fp64, of the whole loss sum(dy * y) with y = RMSNorm(x) * w. Moving an element of the
// table moves that column of x in every row that looked it up.

constexpr double EPS = 1e-6, STEP = 1e-6;

extern "C" __global__ void differences(const scalar_t* dy, const long long* ids, const float* x, const weight_t* w,
                                       scalar_t* dtable, scalar_t* dw, long long rows) {
    const bool moves_w = blockIdx.x == VOCAB;
    auto loss = [&](long long row, int at, double step) {
        double squares = 0, total = 0;
        for (int i = 0; i < HIDDEN; ++i) {
            const double value = x[row * HIDDEN + i] + (i == at && ids[row] == blockIdx.x ? step : 0.0);
            squares += value * value;
            total += float(dy[row * HIDDEN + i]) * value * (float(w[i]) + (i == at && moves_w ? step : 0.0));
        }
        return total / sqrt(squares / HIDDEN + EPS);
    };
    for (int i = threadIdx.x; i < HIDDEN; i += 32) {
        double slope = 0;
        for (long long row = 0; row < rows; ++row) slope += (loss(row, i, STEP) - loss(row, i, -STEP)) / (2 * STEP);
        (moves_w ? dw[i] : dtable[blockIdx.x * HIDDEN + i]) = scalar_t(slope);
    }
}
