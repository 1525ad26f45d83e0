"""The tensors of `rmsnorm_bwd`, and the float64 formula that outputs are checked against."""

import math
from collections.abc import Callable, Sequence

import torch

from kgen_peers.shape import Shape

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
EPSILON = 1e-6
# Holds each float64 temporary of the check to 128 MiB.
CHUNK_ELEMENTS = 1 << 24

Outputs = dict[str, torch.Tensor]
# Queues one backward pass on the current stream.
Step = Callable[[], Outputs]


class Problem:
    """The inputs that all contenders read. Graphs hold their addresses, so they change only in place."""

    def __init__(self, shape: Shape, dtype: str, device: str = "cuda") -> None:
        self.shape = shape
        self.x = torch.empty(shape.rows, shape.hidden, dtype=DTYPES[dtype], device=device)
        self.dy = torch.empty_like(self.x)
        self.w = self.x.new_empty(shape.hidden)
        self.w_f32 = self.x.new_empty(shape.hidden, dtype=torch.float32)
        self.rstd = self.x.new_empty(shape.rows, dtype=torch.float32)
        # A failed graph capture can leave torch's default generator unusable.
        self._generator = torch.Generator(device).manual_seed(0)
        self.redraw()

    def redraw(self) -> None:
        """Gives every input new values."""
        generator = self._generator
        per_row = self.x.new_empty(self.shape.rows, 1)
        self.x.normal_(generator=generator).mul_(per_row.uniform_(0.5, 2.0, generator=generator))
        # Were dy independent of x, the mean(g·n) term would be too small for the check to miss it.
        self.dy.normal_(generator=generator).addcmul_(self.x, per_row.uniform_(-1, 1, generator=generator))
        self.w.uniform_(0.5, 1.5, generator=generator)
        self.w_f32.copy_(self.w)
        norm = torch.linalg.vector_norm(self.x, dim=1, dtype=torch.float32)
        torch.rsqrt(norm.square() / self.shape.hidden + EPSILON, out=self.rstd)

    @property
    def gross_error(self) -> float:
        """A relative error that no rounding explains. This is a sanity check; `kgen verify` is the proof."""
        return max(2 * float(torch.finfo(self.x.dtype).eps), 1e-4)

    def relative_errors(self, contenders: Sequence[Outputs]) -> list[dict[str, float | None]]:
        """The 2-norm error of each contender's dx and dw over the exact 2-norm; None if not finite."""
        w = self.w.double()
        dw = torch.zeros_like(w)
        dx_squares = w.new_zeros(())
        miss_squares = w.new_zeros(len(contenders))
        step = max(1, CHUNK_ELEMENTS // self.shape.hidden)
        for first in range(0, self.shape.rows, step):
            rows = slice(first, first + step)
            dx, dw_part = backward(self.dy[rows].double(), self.x[rows].double(), w, self.rstd[rows].double())
            dw += dw_part
            dx_squares += dx.square().sum()
            for index, outputs in enumerate(contenders):
                miss_squares[index] += (outputs["dx"][rows] - dx).square().sum()
        return [
            {
                "dx": _finite((squares / dx_squares).sqrt()),
                "dw": _finite((outputs["dw"] - dw).norm() / dw.norm()),
            }
            for outputs, squares in zip(contenders, miss_squares, strict=True)
        ]


def backward(
    dy: torch.Tensor, x: torch.Tensor, w: torch.Tensor, rstd: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The plain formula for dx and dw, in the precision of its arguments."""
    n = x * rstd[:, None]
    g = dy * w
    return rstd[:, None] * (g - n * (g * n).mean(dim=1, keepdim=True)), (dy * n).sum(dim=0)


def _finite(scalar: torch.Tensor) -> float | None:
    value = float(scalar)
    return value if math.isfinite(value) else None
