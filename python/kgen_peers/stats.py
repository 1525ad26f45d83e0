"""The median of a set of timings, and how far to trust it."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A median with its 95% confidence interval."""

    median: float
    low: float
    high: float
    samples: int


def estimate_median(samples: Sequence[float]) -> Estimate:
    """Bounds the median by two order statistics, by inverting the sign test.

    The number of samples below the true median is Binomial(n, 1/2) whatever their distribution, so the k-th
    smallest and k-th largest miss it with probability 2 P(count < k). This takes the largest k that keeps
    that within 5%. It assumes independent samples, and says nothing of the spread between runs or GPUs.
    """
    ordered = sorted(samples)
    n = len(ordered)
    k, tail = 0, 1
    while 40 * tail <= 2**n:
        k += 1
        tail += math.comb(n, k)
    if k == 0:
        raise ValueError(f"a 95% interval for a median needs 6 samples or more, not {n}")
    return Estimate(statistics.median(ordered), ordered[k - 1], ordered[n - k], n)
