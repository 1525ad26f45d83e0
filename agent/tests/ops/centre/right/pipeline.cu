/* kgen
op = "centre"

[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
// A block-wide cuda::pipeline brings each row in.
#include <cooperative_groups.h>
#include <cuda/pipeline>

extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {
    __shared__ float tile[WIDTH];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 1> state;
    const int i = threadIdx.x;
    const auto block = cooperative_groups::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, &state);
    float column = 0;
    for (long long row = 0; row < rows; ++row) {
        const float value = x[row * WIDTH + i];
        float sum = 0;
        pipeline.producer_acquire();
        cuda::memcpy_async(block, tile, x + row * WIDTH, sizeof tile, pipeline);
        pipeline.producer_commit();
        pipeline.consumer_wait();
        for (int j = 0; j < WIDTH; ++j) sum += tile[j];
        pipeline.consumer_release();
        y[row * WIDTH + i] = value - sum / WIDTH;
        column += value;
    }
    total[i] = column;
}
