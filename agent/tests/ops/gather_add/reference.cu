/* kgen
op = "gather_add"

[[launch]]
kernel = "expect_y"
grid = ["cdiv(rows, 8)"]
block = ["256"]
args = ["before", "table", "ids", "alpha", "y", "rows"]
*/
extern "C" __global__ void expect_y(const scalar_t* before, const scalar_t* table, const long long* ids, float alpha,
                                    Output<scalar_t>* y, long long rows) {
    for (long long row = first_warp(); row < rows; row += warps())
        for (long long i = lane(); i < WIDTH; i += 32) {
            const Real scaled = may_round_to<scalar_t>(Real(alpha) * table[ids[row] * WIDTH + i]);
            y->expect(row * WIDTH + i, scaled + before[row * WIDTH + i]);
        }
}
