"""The mass, mean and variance of a distribution restricted to (lower, upper]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayeskit import maths as m
from bayeskit.maths import Value

type Moments = tuple[Value, Value, Value]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def compute_mass(distribution: Any, lower: Value, upper: Value) -> Value:
    """Use the survival function where a difference of CDFs would lose precision."""
    lower_cdf = distribution.cdf(lower)
    mass = distribution.cdf(upper) - lower_cdf
    if np.any(has_cancellation := (mass < 1e-4) & (lower_cdf > 0.5)):
        return np.where(has_cancellation, distribution.sf(lower) - distribution.sf(upper), mass)
    return mass


def compute_log_mass(lower_tails: tuple[Value, Value], upper_tails: tuple[Value, Value]) -> Value:
    """Subtract the smaller of the `log_tails` at the limits, as the larger can both round to 1."""
    (log_below_lower, log_from_lower), (log_up_to_upper, log_above_upper) = lower_tails, upper_tails
    uses_cdf = log_up_to_upper < log_from_lower
    outer, inner = (
        m.where(uses_cdf, log_up_to_upper, log_from_lower),
        m.where(uses_cdf, log_below_lower, log_above_upper),
    )
    return outer + m.log1mexp(inner - outer)


def compute_quantile(distribution: Any, lower: Value, upper: Value, p: Value) -> Value:
    lower_cdf, total = distribution.cdf(lower), compute_mass(distribution, lower, upper)
    is_upper_tail = lower_cdf > 0.5  # SciPy skips the NaNs, so each entry is inverted once
    upper_p = np.where(is_upper_tail, distribution.sf(upper) + total * (1 - p), np.nan)
    lower_p = np.where(is_upper_tail, np.nan, lower_cdf + total * p)
    return np.where(is_upper_tail, distribution.isf(upper_p), distribution.ppf(lower_p))


def normalize_moments(
    total: Value, first: Value, second: Value, mu: Value = 0, sigma: Value = 1
) -> Moments:
    """Convert the integrals of 1, z and z² over the interval, where y = mu + sigma z."""
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = first / total
        return total, mu + sigma * mean, sigma**2 * np.maximum(second / total - mean**2, 0)


def integrate_by_tilting(
    tilt_density: Callable[[int], tuple[Value, Any]],
    lower: Value,
    upper: Value,
    is_discrete: bool = False,
) -> Moments:
    """Use yᵏ p(y) = constant × another density; `tilt_density(k)` returns those two.

    If `is_discrete`, y (y - 1) replaces y².
    """
    total, first, second = (
        constant * compute_mass(distribution, lower, upper)
        for constant, distribution in map(tilt_density, range(3))
    )
    return normalize_moments(total, first, second + first * is_discrete)


def integrate_by_quadrature(distribution: Any, lower: Value, upper: Value) -> Moments:
    # The sine concentrates nodes at the ends, where the quantile function is steep.
    angles = _NODES * np.pi / 2
    points, weights = (1 + np.sin(angles)) / 2, _WEIGHTS * np.cos(angles) * np.pi / 4
    total = compute_mass(distribution, lower, upper)
    y = compute_quantile(distribution, lower, upper, points.reshape(-1, *[1] * np.ndim(total)))
    mean = np.tensordot(weights, y, 1)
    return total, mean, np.tensordot(weights, (y - mean) ** 2, 1)


def sum_over_counts(distribution: Any, lower: Value, upper: Value) -> Moments:
    """Sum over the interval, or if it is unbounded, subtract the terms below it."""
    first = second = 0.0
    if np.isfinite(upper).all():
        weights = ((y, (lower < y) & (y <= upper)) for y in range(int(np.max(upper)) + 1))
    else:
        first, second = distribution.mean(), distribution.var() + distribution.mean() ** 2
        weights = ((y, -1.0 * (y <= lower)) for y in range(int(np.max(lower)) + 1))
    for y, weight in weights:
        term = weight * distribution.pmf(y)
        first, second = first + term * y, second + term * y**2
    return normalize_moments(compute_mass(distribution, lower, upper), first, second)
