"""Pareto-smoothed importance sampling (PSIS) by ArviZ, for a block of rows at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from bayeskit._internal import parallel
from bayeskit._internal.chunking import split_rows
from bayeskit.maths import log_mean_exp

MAX_UNSMOOTHED_WEIGHT = 0.002
"""Screening skips a row whose normalised weights are all below this, so that its ESS is over 500.
Smoothing would take most of the time, and move such a score by under 0.001."""

MAX_UNSCREENED_ROWS = 32
"""Smoothing every row of data this small takes under 20 ms, and gives ArviZ's result exactly."""

MIN_TAIL_FIT_DRAWS = 25
"""The tail is at most a fifth of the draws, and ArviZ fits none of fewer than five."""


class SmoothedWeights(NamedTuple):
    """Normalised log weights as (rows, draws), and two values for each row."""

    log_weights: np.ndarray
    pareto_k: np.ndarray
    """0 where no smoothing is needed."""
    is_smoothed: np.ndarray


class LooEstimate(NamedTuple):
    """A value for each row."""

    elpd: np.ndarray
    pareto_k: np.ndarray
    in_sample: np.ndarray
    """The log of the mean likelihood, with the row left in."""


def get_pareto_k_threshold(draw_count: int) -> float:
    """The largest Pareto k at which `draw_count` draws give a reliable estimate."""
    return min(1 - 1 / math.log10(draw_count), 0.7) if draw_count > 10 else 0.0


def estimate_loo(
    get_log_likelihood: Callable[[slice], np.ndarray],
    row_count: int,
    draw_count: int,
    r_eff: float = 1.0,
    *,
    screen: bool = True,
    exponents: np.ndarray | None = None,
) -> LooEstimate:
    """elpdᵢ = log Σₛ wᵢₛ pᵢₛ, where the weights w are 1 / p, smoothed and normalised.

    `get_log_likelihood(block)` is (rows, draws). `screen` is as in `smooth_log_weights`.
    If the posterior raises each row's p to its entry of `exponents`, so do the weights.
    """
    screen = screen and row_count > MAX_UNSCREENED_ROWS

    @np.errstate(invalid="ignore")
    def estimate_block(block: slice) -> LooEstimate:
        log_likelihood = np.ascontiguousarray(get_log_likelihood(block), dtype=float)
        powers = np.ones(1) if exponents is None else exponents[block]
        log_weights, k, is_smoothed = smooth_log_weights(
            -powers[:, None] * log_likelihood, r_eff, screen=screen
        )
        is_smoothed |= powers != 1
        elpd = log_weights[:, 0] + log_likelihood[:, 0]  # in other rows, all terms are equal
        elpd[is_smoothed] = log_mean_exp(log_weights[is_smoothed] + log_likelihood[is_smoothed])
        minimum = log_likelihood.min(axis=1)
        elpd = np.where(np.isfinite(minimum), elpd + np.log(draw_count), minimum)
        return LooEstimate(elpd, k, log_mean_exp(log_likelihood))

    blocks = parallel.map_in_threads(estimate_block, list(split_rows(row_count, draw_count)))
    return LooEstimate(*np.concatenate(blocks, axis=1))


@np.errstate(all="ignore")
def smooth_log_weights(
    log_ratios: np.ndarray, r_eff: float = 1.0, *, screen: bool = False
) -> SmoothedWeights:
    """Smooth and normalise each row of `log_ratios`, which is (rows, draws).

    With `screen`, rows whose weights are all below `MAX_UNSMOOTHED_WEIGHT` are only normalised.
    """
    draw_count, maximum = log_ratios.shape[1], log_ratios.max(axis=1, keepdims=True)
    log_weights = log_ratios - maximum
    if not np.isfinite(maximum).all():  # infinite ratios share all the weight
        log_weights[np.isnan(log_weights)] = 0
    totals = np.exp(log_weights).sum(axis=1)
    log_weights -= np.log(totals)[:, None]
    # A tail of ties can't be fitted. It is negligible if the largest ratio is near the mean ratio.
    has_tail = draw_count >= MIN_TAIL_FIT_DRAWS
    is_negligible = totals / draw_count > (0.05 if has_tail else 0.5)
    is_selected = (1 / totals >= MAX_UNSMOOTHED_WEIGHT) | (not screen)
    pareto_k = np.where(is_selected & ~is_negligible, np.inf, 0.0)
    for row in np.flatnonzero(is_selected & has_tail):
        if (spread := np.ptp(log_weights[row])) < np.finfo(float).eps:
            continue
        # ArviZ warns, and fits nothing, if its input is constant or not finite.
        smoothed, k = array_stats.psislw(-log_weights[row].clip(min=-1e300), r_eff)
        if np.isfinite(k) and not np.isnan(smoothed).any():
            # If no weight is twice another, the shape of the tail makes no difference.
            is_uniform = spread < np.log(2)
            pareto_k[row] = 0 if is_uniform and k > get_pareto_k_threshold(draw_count) else k
            log_weights[row] = smoothed
    return SmoothedWeights(log_weights, pareto_k, is_selected)
