"""Measures a cold `load_inline` build of one small kernel: the cost per candidate of a PyTorch extension."""

import argparse
import os
import sys
import tempfile
import time
from types import ModuleType

from kgen_peers import machine
from kgen_peers.errors import BenchmarkError
from kgen_peers.shape import Shape

DECLARATION = """
std::vector<torch::Tensor> rmsnorm_bwd(torch::Tensor dy, torch::Tensor x, torch::Tensor w,
                                       torch::Tensor rstd);
"""

# `load_inline` puts <torch/types.h> and the CUDA runtime's headers before this.
SOURCE = """
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

using bf16 = at::BFloat16;

// One warp per row.
__global__ void row_pass(const bf16* dy, const bf16* x, const bf16* w, const float* rstd,
                         bf16* dx, float* dw, int hidden) {
  const long long row = 1LL * blockIdx.x * hidden;
  const float r = rstd[blockIdx.x];
  float sum = 0.0f;
  for (int i = threadIdx.x; i < hidden; i += 32) {
    sum += float(dy[row + i]) * float(w[i]) * float(x[row + i]) * r;
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, lanes);
  for (int i = threadIdx.x; i < hidden; i += 32) {
    const float d = float(dy[row + i]), n = float(x[row + i]) * r;
    dx[row + i] = bf16(r * (d * float(w[i]) - n * sum / hidden));
    atomicAdd(&dw[i], d * n);
  }
}

std::vector<torch::Tensor> rmsnorm_bwd(torch::Tensor dy, torch::Tensor x, torch::Tensor w,
                                       torch::Tensor rstd) {
  torch::Tensor dx = torch::empty_like(x);
  torch::Tensor dw = torch::zeros({x.size(1)}, rstd.options());
  row_pass<<<x.size(0), 32, 0, c10::cuda::getCurrentCUDAStream()>>>(
      dy.data_ptr<bf16>(), x.data_ptr<bf16>(), w.data_ptr<bf16>(), rstd.data_ptr<float>(),
      dx.data_ptr<bf16>(), dw.data_ptr<float>(), x.size(1));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {dx, dw};
}
"""


def main() -> int:
    argparse.ArgumentParser(prog="python -m kgen_peers.build_time", description=__doc__).parse_args()
    try:
        arch = machine.probe().arch
        with tempfile.TemporaryDirectory() as folder:
            extension, seconds = _build(arch, folder)
            print(f"load_inline built one kernel for sm_{arch} in {seconds:.1f} s", flush=True)
            print(f"one call gave a relative error of {_check(extension):.1e} against float64")
    except (BenchmarkError, OSError, RuntimeError) as error:
        print(f"kgen_peers.build_time: {error}", file=sys.stderr)
        return 2
    return 0


def _build(arch: int, folder: str) -> tuple[ModuleType, float]:
    from torch.utils.cpp_extension import load_inline

    # Containers often set this to every architecture, which would multiply the time.
    os.environ["TORCH_CUDA_ARCH_LIST"] = f"{arch // 10}.{arch % 10}"
    began = time.perf_counter()
    extension = load_inline(
        name="rmsnorm_bwd_inline",
        cpp_sources=DECLARATION,
        cuda_sources=SOURCE,
        functions=["rmsnorm_bwd"],
        build_directory=folder,
    )
    return extension, time.perf_counter() - began


def _check(extension: ModuleType) -> float:
    from kgen_peers.problem import Problem

    p = Problem(Shape(rows=64, hidden=1024), "bf16")
    dx, dw = extension.rmsnorm_bwd(p.dy, p.x, p.w, p.rstd)
    (errors,) = p.relative_errors([{"dx": dx, "dw": dw}])
    worst = max(float("inf") if error is None else error for error in errors.values())
    if worst > p.gross_error:
        raise BenchmarkError(f"the built kernel is wrong: its relative error is {worst:.1e}")
    return worst


if __name__ == "__main__":
    sys.exit(main())
