"""The entropy of a discrete distribution, estimated from counts."""

from functools import partial
from math import e, inf, log

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.validation import as_column, as_numbers, check_choice, check_count, warn
from bayeskit.entropy import discrete
from bayeskit.entropy.distributions import get_nats_per_unit
from bayeskit.entropy.estimate import (
    Estimate,
    SparseDataWarning,
    compute_beta_quantiles,
    compute_mixture_quantiles,
)
from bayeskit.entropy.extrapolation import extrapolate_entropy

COUNT_METHODS = ("extrapolated", "nsb", "plugin", "miller_madow")
MIN_COINCIDENCES = 3
"""A coincidence is a draw that repeats an earlier value. With fewer, only a bound is estimable."""


def from_counts(
    counts: ArrayLike, method: str = "extrapolated", *, base: float = e, outcomes: int | None = None
) -> Estimate:
    """Estimate the entropy of the distribution behind counts n, which total N, of K values.

    Parameters
    ----------
    counts : array_like of shape (values,)
        Non-negative whole numbers. Zeros are allowed.
    method : {"extrapolated", "nsb", "plugin", "miller_madow"}
        "extrapolated" is the unbiased estimate of the part that N draws resolve, plus the part of
        the rarer values, inferred from the low counts. "nsb" is the posterior mean under a mixture
        of symmetric Dirichlet priors. "plugin" is −Σ (n / N) log(n / N), which is biased low, and
        "miller_madow" adds (K − 1) / 2N to that.
    base : float
        The base of the logarithm.
    outcomes : int, optional
        The number of possible values, if it is known.

    Returns
    -------
    Estimate
        With `.sd` and `.interval()` for the first two methods. The default method gives a named
        lower bound if fewer than 3 draws repeat an earlier value.

    Examples
    --------
    >>> from_counts([2, 4], "miller_madow")
    0.7198 (miller_madow)
    """
    check_choice(method, COUNT_METHODS, "method")
    unit, all_counts = get_nats_per_unit(base), as_column(as_numbers(counts, "counts"), "counts")
    if all_counts.min() < 0 or all_counts.max() == 0 or np.any(all_counts % 1):
        raise ValueError(
            "counts must be whole numbers, none negative and not all zero. "
            "For probabilities use entropy()."
        )
    observed = all_counts[all_counts > 0]
    if method == "plugin":
        return Estimate(discrete.compute_plugin_entropy(observed) / unit, method)
    if method == "miller_madow":
        return Estimate(discrete.compute_miller_madow_entropy(observed) / unit, method)
    if outcomes is not None:
        check_count(outcomes, "outcomes", least=len(observed))
    if method == "nsb":
        return _estimate_by_nsb(observed, len(all_counts), outcomes, unit)
    estimate = estimate_by_extrapolation(observed, outcomes or inf, unit)
    if estimate.bound:
        warn(
            f"Fewer than {MIN_COINCIDENCES} of the {observed.sum():,.0f} draws repeat an earlier "
            "value, so the entropy is returned as a lower bound.",
            SparseDataWarning,
        )
    return estimate


def estimate_by_extrapolation(
    counts: np.ndarray, max_outcomes: float = inf, unit: float = 1.0
) -> Estimate:
    """Return the "extrapolated" entropy of positive `counts`, in units of `unit` nats."""
    maximum = log(max_outcomes) / unit
    if counts.sum() - len(counts) < MIN_COINCIDENCES:
        quantile = partial(_compute_collision_quantiles, counts, maximum, unit)
        return Estimate(quantile(np.array([0.05]))[0], "collision", inf, quantile, "lower")
    means, sds = np.divide(extrapolate_entropy(counts, max_outcomes), unit)
    quantile = partial(compute_mixture_quantiles, means, sds, maximum)
    sd = np.sqrt(np.minimum(means, maximum).var() + np.mean(sds**2))
    return Estimate(min(np.median(means), maximum), "extrapolated", min(sd, maximum / 2), quantile)


def _compute_collision_quantiles(
    counts: np.ndarray, maximum: float, unit: float, levels: np.ndarray
) -> np.ndarray:
    """Return confidence limits of −log Σ p², which is at most the entropy.

    The number of equal pairs of draws is nearly Poisson, with mean Σ p² per pair.
    """
    from scipy.special import gammainccinv

    total = counts.sum()
    pair_count, equal_count = total * (total - 1) / 2, counts @ (counts - 1) / 2
    with np.errstate(divide="ignore"):
        nats = np.log(max(pair_count, 1) / gammainccinv(equal_count + 1, levels))
    return np.clip(nats / unit, 0, maximum)


def _estimate_by_nsb(
    counts: np.ndarray, listed_count: int, outcomes: int | None, unit: float
) -> Estimate:
    if outcomes is None and counts.max() == 1:
        warn("No value occurs twice, so the data sets no upper limit.", SparseDataWarning)
    min_outcomes = outcomes or max(2, listed_count)
    max_outcomes = outcomes or max(min_outcomes, 10 * len(counts) ** 2)
    mean, sd = np.divide(discrete.compute_nsb_moments(counts, min_outcomes, max_outcomes), unit)
    quantile = partial(compute_beta_quantiles, mean, sd, log(max_outcomes) / unit)
    return Estimate(mean, "nsb", sd, quantile)
