"""Coverage of the default interval, against the entropy of the generating distribution."""

import numpy as np
import pytest
from scipy import special, stats

from bayeskit import entropy

pytestmark = pytest.mark.filterwarnings("ignore::bayeskit.entropy.SparseDataWarning")

FAMILIES = [
    ("uniform", None),
    *(("power law", exponent) for exponent in (0.5, 1, 1.2, 1.5, 2)),
    *(("dirichlet", concentration) for concentration in (0.05, 1, 5)),
]


def draw_frequencies(rng, family, parameter, size):
    if family == "dirichlet":
        return rng.dirichlet(np.full(size, parameter))
    weights = np.arange(1.0, size + 1) ** -(parameter or 0)
    return weights / weights.sum()


def measure_coverage(rng, family, parameter, size, draw_count, is_known, repetitions):
    covered = []
    for _ in range(repetitions):
        p = draw_frequencies(rng, family, parameter, size)
        counts = rng.multinomial(draw_count, p)
        lower, upper = entropy.from_counts(counts, outcomes=size if is_known else None).interval()
        covered.append(lower - 1e-12 <= special.entr(p).sum() <= upper + 1e-12)
    return np.mean(covered)


def test_power_law_estimate(rng):
    p = draw_frequencies(rng, "power law", 1, 10_000)
    estimates = [entropy.from_samples(rng.choice(10_000, 300, p=p)) for _ in range(40)]
    lower, upper = np.transpose([estimate.interval() for estimate in estimates])
    assert np.mean((lower < stats.entropy(p)) & (stats.entropy(p) < upper)) >= 0.8
    assert np.mean(estimates) == pytest.approx(stats.entropy(p), abs=0.3)
    assert np.median(upper - lower) < 3
    assert {estimate.method for estimate in estimates} == {"extrapolated"}


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("family", [("uniform", None), ("power law", 1), ("dirichlet", 1)])
def test_coverage(rng, family, is_known):
    assert measure_coverage(rng, *family, 1000, 500, is_known, 50) >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("draw_count", [30, 300, 3000])
@pytest.mark.parametrize("size", [5, 100, 10_000])
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_coverage_over_sizes(rng, family, size, draw_count, is_known):
    assert measure_coverage(rng, *family, size, draw_count, is_known, 150) >= 0.8


def test_pitman_yor_coverage(rng):
    covered = []
    for _ in range(40):
        breaks = rng.beta(1 - 0.4, 20 + 0.4 * np.arange(1, 20_001))
        p = breaks * np.cumprod(np.append(1, 1 - breaks[:-1]))
        lower, upper = entropy.from_counts(rng.multinomial(500, p / p.sum())).interval()
        covered.append(lower < stats.entropy(p) < upper)
    assert np.mean(covered) >= 0.8


def test_large_sample_sd_matches_delta_method():
    counts = np.array([70_000, 20_000, 10_000])
    p = counts / counts.sum()
    expected = np.sqrt(np.cov(np.log(p), aweights=p, ddof=0) / counts.sum())
    assert entropy.from_counts(counts).sd == pytest.approx(expected, rel=0.01)
