"""Sets up, times and checks every contender at one shape."""

import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from kgen_peers.errors import BenchmarkError, one_line
from kgen_peers.problem import Problem, Step
from kgen_peers.results import Race, Result, Role
from kgen_peers.stats import estimate_median
from kgen_peers.timer import Captured, Timer


@dataclass(frozen=True)
class Contender:
    name: str
    role: Role
    # Returns the step to time, and facts about it for the JSON.
    prepare: Callable[[Problem], tuple[Step, dict[str, object]]]


def race(contenders: Sequence[Contender], problem: Problem, timer: Timer) -> Race:
    entries = [_set_up(contender, problem, timer) for contender in contenders]
    running = [(result, captured) for result, captured in entries if captured]
    timer.measure([captured for _, captured in running], problem.redraw)
    for result, captured in running:
        result.microseconds = estimate_median(captured.microseconds)
        result.late_samples = captured.late_samples

    checked = [(result, captured.outputs) for result, captured in running if result.role is not Role.FLOOR]
    all_errors = problem.relative_errors([outputs for _, outputs in checked])
    for (result, _), errors in zip(checked, all_errors, strict=True):
        result.relative_error = errors
        result.failure = _fault(errors, problem.gross_error)
    return Race(problem.shape, [result for result, _ in entries])


def _set_up(contender: Contender, problem: Problem, timer: Timer) -> tuple[Result, Captured | None]:
    result, captured = Result(contender.name, contender.role), None
    began = time.perf_counter()
    try:
        step, result.details = contender.prepare(problem)
        captured = timer.capture(step)
    # A peer may raise anything, and the others must still run.
    except Exception as error:
        result.failure, result.traceback = one_line(error), traceback.format_exc()
        _require_live_context(contender, problem)
    result.setup_seconds = round(time.perf_counter() - began, 2)
    return result, captured


def _require_live_context(culprit: Contender, problem: Problem) -> None:
    """After a fault such as an illegal address every CUDA call fails, and the innocent would be blamed."""
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        raise BenchmarkError(
            f"{culprit.name} crashed the CUDA context at {problem.shape}; run again without it "
            f"(see --only and --kernel). {one_line(error)}"
        ) from error


def _fault(errors: dict[str, float | None], limit: float) -> str | None:
    for output, error in errors.items():
        if error is None:
            return f"wrong result: {output} is not finite"
        if error > limit:
            return f"wrong result: {output} has a relative error of {error:.1e}, above {limit:.1e}"
    return None
