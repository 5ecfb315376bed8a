"""The ratio of two normalising constants, from draws of both densities (Meng and Wong, 1996)."""

import numpy as np
import scipy

MIN_OVERLAP_ESS = 25
"""Draws that the two densities must share for an error of about 0.3 in the log ratio."""


def bridge(numerator: np.ndarray, denominator: np.ndarray) -> tuple[float, float]:
    """log(Z₁ / Z₀), and the number of draws by which the two densities overlap.

    `numerator` and `denominator` are l = log(q₁ / q₀) at draws from q₁ and from q₀. With equally
    many of each, the log ratio c solves Σ₀ σ(l − c) = Σ₁ σ(c − l), and either sum is the overlap.
    """
    pooled = np.concatenate([numerator, denominator])
    log_odds = np.log(len(numerator) / len(denominator))
    if not np.isfinite(denominator).any():
        return -np.inf, 0.0

    def compute_log_sum(logits: np.ndarray) -> float:
        return scipy.special.logsumexp(scipy.special.log_expit(logits))

    finite = pooled[np.isfinite(pooled)]
    log_ratio = scipy.optimize.brentq(
        lambda c: (
            compute_log_sum(denominator - c + log_odds) - compute_log_sum(c - log_odds - numerator)
        ),
        finite.min() - 20,
        finite.max() + 20,
        maxiter=1000,
    )
    return log_ratio, float(np.exp(compute_log_sum(denominator - log_ratio + log_odds)))


@np.errstate(all="ignore")
def compute_log_mean_and_ess(log_likelihood: np.ndarray) -> np.ndarray:
    """The log of the mean along the last axis, and its ESS, which is infinite for a point mass."""
    if log_likelihood.shape[-1] == 1:
        return np.array(np.broadcast_arrays(log_likelihood[..., 0], np.inf))
    maximum = np.nan_to_num(log_likelihood.max(axis=-1), neginf=0.0)
    weights = np.exp(log_likelihood - maximum[..., None])
    total = weights.sum(axis=-1)
    ess = total**2 / np.einsum("...i,...i", weights, weights)
    return np.array([maximum + np.log(total / weights.shape[-1]), ess])
