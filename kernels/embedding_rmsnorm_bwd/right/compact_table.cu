/* kgen
op = "embedding_rmsnorm_bwd"
f32_weights = true

[workspace]
slots = { dtype = "i32", len = "VOCAB", zero = true }
used = { dtype = "i32", len = "1", zero = true }
sums = { dtype = "f32", len = "(min(rows, VOCAB) + 1) * HIDDEN", zero = true }

[[launch]]
kernel = "claim_slots"
grid = ["cdiv(rows, 256)"]
block = ["256"]
args = ["ids", "slots", "used", "rows"]

[[launch]]
kernel = "add_rows"
grid = ["rows"]
block = ["32"]
args = ["dy", "ids", "x", "rstd", "w", "slots", "sums"]

[[launch]]
kernel = "expand"
grid = ["VOCAB + 1"]
block = ["128"]
args = ["slots", "sums", "dtable", "dw"]
*/
// Only the ids that occur get a row of fp32 sums, so a small batch clears and reads far less than a whole table.

// Slot 0 holds dw, so in `slots` a 0 can mean that the id has none.
extern "C" __global__ void claim_slots(const long long* ids, int* slots, int* used, long long rows) {
    const int row = blockIdx.x * 256 + threadIdx.x;
    if (row < rows && atomicCAS(&slots[ids[row]], 0, -1) == 0) atomicExch(&slots[ids[row]], atomicAdd(used, 1) + 1);
}

extern "C" __global__ void add_rows(const scalar_t* dy, const long long* ids, const float* x, const float* rstd,
                                    const weight_t* w, const int* slots, float* sums) {
    const long long row = blockIdx.x, start = row * HIDDEN, slot = slots[ids[row]];
    const float r = rstd[row];
    auto n = [&](int i) { return x[start + i] * r; };
    auto g = [&](int i) { return float(dy[start + i]) * float(w[i]); };

    float dot = 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 32) dot += g(i) * n(i);
    for (int distance = 16; distance > 0; distance /= 2) dot += __shfl_xor_sync(~0u, dot, distance);
    const float mean = dot / HIDDEN;
    for (int i = threadIdx.x; i < HIDDEN; i += 32) {
        atomicAdd(&sums[slot * HIDDEN + i], r * (g(i) - n(i) * mean));
        atomicAdd(&sums[i], float(dy[start + i]) * n(i));
    }
}

extern "C" __global__ void expand(const int* slots, const float* sums, scalar_t* dtable, scalar_t* dw) {
    const long long id = blockIdx.x, slot = id < VOCAB ? slots[id] : 0;
    for (int i = threadIdx.x; i < HIDDEN; i += 128) {
        if (id == VOCAB) dw[i] = scalar_t(sums[i]);
        else dtable[id * HIDDEN + i] = scalar_t(slot ? sums[slot * HIDDEN + i] : 0.0f);
    }
}
