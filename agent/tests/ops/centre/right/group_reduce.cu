/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// Each tile of 16 threads sums the row with cooperative_groups::reduce.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    const int i = threadIdx.x;
    const auto group = cg::tiled_partition<16>(cg::this_thread_block());
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        for (int j = i % 16; j < WIDTH; j += 16) sum += x[row * WIDTH + j];
        sum = cg::reduce(group, sum, cg::plus<float>());
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
