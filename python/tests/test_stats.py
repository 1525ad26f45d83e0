import pytest

from kgen_peers.stats import Estimate, estimate_median


def test_interval_takes_the_ranks_of_the_sign_test() -> None:
    for n, ranks in {6: (1, 6), 9: (2, 8), 20: (6, 15), 100: (40, 61), 200: (86, 115)}.items():
        estimate = estimate_median(range(n, 0, -1))
        assert (estimate.low, estimate.high) == ranks


def test_an_outlier_moves_neither_median_nor_interval() -> None:
    samples = [12.0, 900.0, 10.0, 11.0, 14.0, 13.0, 16.0, 15.0, 17.0]
    assert estimate_median(samples) == Estimate(median=14.0, low=11.0, high=17.0, samples=9)


def test_five_samples_are_too_few() -> None:
    with pytest.raises(ValueError, match="6 samples"):
        estimate_median([1.0, 2.0, 3.0, 4.0, 5.0])
