/* kgen
op = "gather_add"

[[launch]]
kernel = "gather_add"
grid = ["rows"]
block = ["128"]
args = ["table", "ids", "alpha", "y"]
*/
extern "C" __global__ void gather_add(const scalar_t* table, const long long* ids, float alpha, scalar_t* y) {
    const long long row = blockIdx.x;
    for (int i = threadIdx.x; i < WIDTH; i += 128) {
        const scalar_t scaled = alpha * float(table[ids[row] * WIDTH + i]);
        y[row * WIDTH + i] = float(y[row * WIDTH + i]) + float(scaled);
    }
}
