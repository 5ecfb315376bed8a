"""Discrete entropy as an unbiased series plus an extrapolated remainder, in nats.

With ζ(v) = Σ p (1 − p)^v, the probability that draw v + 1 is a new value, H = Σ ζ(v) / v over
v ≥ 1. From N draws the terms v < N have an unbiased estimate for every distribution. The remainder
is ζ(N − 1) · ρ. The share of singletons estimates ζ(N − 1), and the ratio

    ρ = Σ λ E₁(λ) / Σ λ exp(−λ),    λ = N p

depends only on the distribution of the small rates λ. That is inferred from how many values occur
1 to 10 times, over a fixed grid of candidate distributions. One parametric prior for all counts,
such as a Dirichlet or Pitman-Yor mixture, lets the frequent values determine the tail instead.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

MAX_RARE_COUNT = 10
LOG_RATE_STEP = 0.05
COMPONENT_COUNT = 201
# The likelihood is tempered to this many repeated values: no candidate is exactly right, and the
# posterior must stay wider than the grid's step.
MAX_EFFECTIVE_REPEATS = 500
MISSED_SINGLETONS = 2
PRIOR_RATIO_SCALE = 3.0
"""The prior falls as exp(−ρ / scale), since counts cannot bound ρ from above."""
PARTIAL_SUPPORT_ODDS = 0.05
"""The prior odds, per unit of log size, that fewer values are possible than `max_outcomes`."""
WIDENING_FACTOR = 1.3
"""Scales both spreads. The errors of the series and of ρ are positively correlated, and intervals
must cover each fixed distribution, not just the average over the prior."""


class CandidateGrid(NamedTuple):
    """Candidate distributions of the rates, sorted by `remainder_ratio`."""

    remainder_ratio: np.ndarray
    log_prior: np.ndarray
    log_count_probability: np.ndarray
    """(MAX_RARE_COUNT, candidates): log P(count | 1 ≤ count ≤ MAX_RARE_COUNT)."""
    unseen_ratio: np.ndarray
    """The expected number of unseen values per rare value."""


def extrapolate_entropy(counts: np.ndarray, max_outcomes: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the entropy's distribution as an equally weighted mixture of normals.

    Parameters
    ----------
    counts : ndarray of shape (observed values,)
        Positive counts, at least one of them above 1.
    max_outcomes : float
        An upper bound on the number of possible values; may be infinite.

    Returns
    -------
    means, sds : ndarray of shape (COMPONENT_COUNT,)
        The components, in ascending order of the mean.
    """
    from scipy.special import digamma

    total = counts.sum()
    scores = digamma(total) - digamma(counts)
    series = counts @ scores / total

    histogram = np.bincount(counts[counts <= MAX_RARE_COUNT].astype(int), None, MAX_RARE_COUNT + 1)
    ratios = _infer_remainder_ratios(histogram[1:], len(counts), max_outcomes)
    missing_mass = histogram[1] / total
    # The estimate is the mean over draws of a score, which is higher by ρ for a singleton.
    singleton_excess = digamma(total) - digamma(1) - series
    score_variance = counts @ (scores - series) ** 2 / total + missing_mass * ratios * (
        ratios * (1 - missing_mass) + 2 * singleton_excess
    )
    # The observed variance omits the singletons and coincidences that were missed by chance.
    missed_count = min(MISSED_SINGLETONS, max_outcomes - len(counts) + histogram[1])
    variances = (
        score_variance / total
        + missed_count * ((singleton_excess + ratios * (1 - missing_mass)) / total) ** 2
        + (missing_mass / (total - len(counts))) ** 2
    )
    # Without rare values there is no extrapolation, and the normal approximation is calibrated.
    widening = 1 + (WIDENING_FACTOR - 1) * histogram.sum() / len(counts)
    sds = widening * np.sqrt(np.maximum(variances, total**-2.0))
    return series + missing_mass * ratios, sds


def _infer_remainder_ratios(
    histogram: np.ndarray, observed_count: int, max_outcomes: float
) -> np.ndarray:
    """Return posterior quantiles of ρ; histogram[j] values occurred j + 1 times."""
    from scipy.special import ndtr, ndtri

    grid = _build_candidate_grid()
    temperature = 1 + histogram[1:].sum() / MAX_EFFECTIVE_REPEATS
    log_weight = histogram / temperature @ grid.log_count_probability + grid.log_prior
    weight = np.exp(np.maximum(log_weight - log_weight.max(), -100))
    if max_outcomes < np.inf:
        weight *= _weigh_by_outcome_count(
            grid.unseen_ratio, histogram.sum(), observed_count, max_outcomes
        )
    cumulative = weight.cumsum()
    levels = ndtr(WIDENING_FACTOR * ndtri((np.arange(COMPONENT_COUNT) + 0.5) / COMPONENT_COUNT))
    return grid.remainder_ratio[cumulative.searchsorted(levels * cumulative[-1])]


def _weigh_by_outcome_count(
    unseen_ratio: np.ndarray, rare_count: int, observed_count: int, max_outcomes: float
) -> np.ndarray:
    """Return each candidate's prior weight: the support has `max_outcomes` values, or fewer."""
    unseen_count = max_outcomes - observed_count + 1
    # Poisson noise in both counts, and the spacing of the grid.
    sd = np.sqrt(1 / unseen_count + 1 / (rare_count + 1) + (2 * LOG_RATE_STEP) ** 2)
    z = np.log((unseen_ratio * (rare_count + 1) + 1) / unseen_count) / sd
    closeness = np.exp(-0.5 * np.minimum(z**2, 600))
    full_support = closeness / (sd * np.sqrt(2 * np.pi)) * max_outcomes / unseen_count
    return full_support + PARTIAL_SUPPORT_ODDS * np.where(z < 0, 1, closeness)


@cache
def _build_candidate_grid() -> CandidateGrid:
    """Tabulate each shape at each scale, with equal prior mass per family and log scale."""
    from scipy.special import exp1, gammaln

    offsets = np.arange(-600, 601) * LOG_RATE_STEP
    families = _build_shape_families(offsets)
    densities = np.exp(np.maximum(np.vstack(families), -200))
    log_prior = np.concatenate([np.full(len(family), -np.log(len(family))) for family in families])

    # Log scales run from −20 to 6. Offsets share their step, so the sums are sliding dot products.
    log_rates = np.arange(-1000, 721) * LOG_RATE_STEP
    rates, counts = np.exp(log_rates), np.arange(MAX_RARE_COUNT + 1)[:, None]
    poisson = np.exp(counts * log_rates - rates - gammaln(counts + 1))
    integrands = np.maximum(np.vstack([poisson, rates * exp1(rates)]), 1e-200)
    windows = np.lib.stride_tricks.sliding_window_view(integrands, len(offsets), axis=1)
    sums = np.array([(densities @ window.T.copy()).ravel() for window in windows])

    ratios = sums[-1] / sums[1]
    order = np.argsort(ratios)
    sums, ratios = sums[:, order], ratios[order]
    rare = sums[1:-1].sum(axis=0)
    return CandidateGrid(
        ratios,
        np.repeat(log_prior, windows.shape[1])[order] - ratios / PRIOR_RATIO_SCALE,
        np.ascontiguousarray(np.log(sums[1:-1] / rare)),
        sums[0] / rare,
    )


def _build_shape_families(offsets: np.ndarray) -> list[np.ndarray]:
    """Return each family's unnormalised log densities of log λ, as (shapes, offsets)."""
    # Positive shapes are Dirichlet frequencies; negative ones are the tail of a Pitman-Yor process.
    shapes = np.append(np.linspace(-0.9, 0, 13), np.geomspace(0.02, 30, 37))[:, None]
    gamma = shapes * offsets - np.maximum(shapes, 1) * np.expm1(offsets)
    # p ∝ rank^−exponent over a finite number of values.
    exponents = np.geomspace(0.2, 4, 40)[:, None]
    power_law = np.where(offsets >= 0, -offsets / exponents, -np.inf)
    lognormal = -0.5 * (offsets / np.geomspace(0.3, 4, 20)[:, None]) ** 2
    uniform = np.where(offsets == 0, 0, -np.inf)[None]
    # Two levels of frequency; the upper level has from 3% to 97% of the probability.
    gaps, log_odds = np.mgrid[1:5:0.5, -3.5:4:1].reshape(2, -1, 1)
    two_levels = np.where(np.isclose(offsets, gaps), log_odds - gaps, uniform)
    return [two_levels, gamma, power_law, lognormal, uniform]
