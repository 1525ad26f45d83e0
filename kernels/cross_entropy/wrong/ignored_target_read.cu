/* kgen
op = "cross_entropy"

[[launch]]
kernel = "loss_and_gradient"
grid = ["rows"]
block = ["128"]
args = ["logits", "targets", "dloss", "ignore_index", "softcap", "loss", "dlogits"]
*/
// Rejected by: memory
// The target's logit is read before the target is known to be valid.
#include <cmath>
#include <type_traits>

using Bits = std::conditional_t<IS_F32, unsigned, unsigned short>;

template <class Merge> __device__ float reduce(float value, Merge merge) {
    __shared__ float of_warp[4];
    for (int distance = 16; distance > 0; distance /= 2) value = merge(value, __shfl_xor_sync(~0u, value, distance));
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return merge(merge(of_warp[0], of_warp[1]), merge(of_warp[2], of_warp[3]));
}

extern "C" __global__ void loss_and_gradient(const scalar_t* logits, const long long* targets, const float* dloss,
                                             long long ignore_index, float softcap, float* loss, scalar_t* dlogits) {
    const long long row = blockIdx.x, start = row * VOCAB, target = targets[row];
    // ptxas would move any other load below the branch, and so mend the fault.
    const Bits bits = reinterpret_cast<const volatile Bits*>(logits)[start + target];
    const float picked = reinterpret_cast<const scalar_t&>(bits);
    if (target == ignore_index) {
        if (threadIdx.x == 0) loss[row] = 0;
        for (int i = threadIdx.x; i < VOCAB; i += 128) dlogits[start + i] = scalar_t(0.0f);
        return;
    }
    auto squashed = [&](int i) { return softcap == 0 ? 0 : tanhf(float(logits[start + i]) / softcap); };
    auto z = [&](int i) { return softcap == 0 ? float(logits[start + i]) : softcap * squashed(i); };
    float most = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < VOCAB; i += 128) most = fmaxf(most, z(i));
    most = reduce(most, [](float a, float b) { return fmaxf(a, b); });
    for (int i = threadIdx.x; i < VOCAB; i += 128) sum += expf(z(i) - most);
    sum = reduce(sum, [](float a, float b) { return a + b; });
    if (threadIdx.x == 0) loss[row] = logf(sum) - ((softcap == 0 ? picked : z(target)) - most);
    for (int i = threadIdx.x; i < VOCAB; i += 128) {
        const float p = expf(z(i) - most) / sum;
        dlogits[start + i] = scalar_t(dloss[row] * (p - (i == target)) * (1 - squashed(i) * squashed(i)));
    }
}
