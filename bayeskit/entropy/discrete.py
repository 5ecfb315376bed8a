"""Estimators that work on one-dimensional arrays of counts, in nats."""

from collections.abc import Callable

import numpy as np


def compute_plugin_entropy(counts: np.ndarray) -> float:
    """Return the entropy of the frequencies of positive `counts`: −Σ (n / N) log(n / N)."""
    frequencies = counts / counts.sum()
    return float(0 - frequencies @ np.log(frequencies))


def compute_miller_madow_entropy(counts: np.ndarray) -> float:
    """Return the plug-in entropy less its first-order bias: Ĥ + (K − 1) / 2N."""
    return compute_plugin_entropy(counts) + (len(counts) - 1) / (2 * counts.sum())


def compute_nsb_moments(
    counts: np.ndarray, min_outcomes: int, max_outcomes: int
) -> tuple[float, float]:
    """Return the entropy's posterior moments, after Nemenman, Shafee and Bialek (2002).

    One Dirichlet(β) prior on K outcomes nearly fixes the entropy, at ξ = ψ(Kβ + 1) − ψ(β + 1).
    Mixing over β with density dξ/dβ makes the prior on the entropy nearly flat.

    Parameters
    ----------
    counts : ndarray of shape (observed values,)
        Positive counts.
    min_outcomes, max_outcomes : int
        The range over which K is integrated out, under a prior proportional to 1 / K².

    Returns
    -------
    mean, sd : float
    """
    from scipy.special import betaln

    if max_outcomes == 1:
        return 0.0, 0.0
    histogram = np.unique(counts, return_counts=True)

    def evaluate_grid(grid: np.ndarray) -> np.ndarray:
        sizes = min_outcomes - 1 + np.exp(grid)
        moments = np.transpose([_integrate_concentration(*histogram, size) for size in sizes])
        # There are K! / (K − observed)! assignments of the observed values to outcomes.
        moments[0] += grid - 2 * np.log(sizes) - betaln(sizes - len(counts) + 1, len(counts))
        return moments

    if min_outcomes == max_outcomes:
        _, mean, variance = _integrate_concentration(*histogram, float(min_outcomes))
    else:
        log_range = np.log(float(max_outcomes - min_outcomes + 1))
        _, mean, variance = _integrate_moments(evaluate_grid, 0, log_range, 24)
    return mean, np.sqrt(max(variance, 0))


def _integrate_concentration(
    counts: np.ndarray, multiplicities: np.ndarray, size: float
) -> tuple[float, float, float]:
    """Return the log evidence for K = `size`, and the entropy's mean and variance given it."""
    from scipy.special import betaln, polygamma

    def evaluate_grid(grid: np.ndarray) -> np.ndarray:
        beta = np.exp(grid)
        prior = (size * polygamma(1, size * beta + 1) - polygamma(1, beta + 1)) / np.log(size)
        evidence = betaln(counts @ multiplicities, size * beta)
        evidence -= betaln(counts, beta[:, None]) @ multiplicities
        moments = _compute_dirichlet_moments(
            np.append(counts, 0) + beta[:, None],
            np.append(multiplicities, size - multiplicities.sum()),
        )
        return np.array([evidence + np.log(prior) + grid, *moments])

    return _integrate_moments(evaluate_grid, np.log(1e-8 / size), np.log(1e9), 64)


def _integrate_moments(
    evaluate_grid: Callable[[np.ndarray], np.ndarray], lower: float, upper: float, point_count: int
) -> tuple[float, float, float]:
    """Integrate out a variable; `evaluate_grid` returns log weights, means and variances.

    The grid is narrowed until a third of its points have non-negligible weight.
    """
    for _ in range(8):
        grid, step = np.linspace(lower, upper, point_count, retstep=True)
        log_weight, means, variances = evaluate_grid(grid)
        support = np.flatnonzero(log_weight > log_weight.max() - 16)
        if len(support) > point_count / 3:
            break
        lower, upper = grid[max(support[0] - 1, 0)], grid[min(support[-1] + 1, point_count - 1)]
    weight = np.exp(log_weight - log_weight.max())
    mean = np.average(means, weights=weight)
    variance = np.average(variances + (means - mean) ** 2, weights=weight)
    return log_weight.max() + np.log(weight.sum() * step), mean, variance


def _compute_dirichlet_moments(
    alpha: np.ndarray, multiplicities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of H(p) for p ~ Dirichlet, with repeated columns of `alpha`."""
    from scipy.special import digamma, polygamma

    total = alpha @ multiplicities
    fraction, psi = alpha / total[:, None], digamma(alpha + 1)
    mean_psi = (fraction * psi) @ multiplicities
    between = (fraction * (psi - mean_psi[:, None]) ** 2) @ multiplicities
    within = (fraction * (alpha + 1) * polygamma(1, alpha + 1)) @ multiplicities
    variance = (between + within) / (total + 1) - polygamma(1, total + 1)
    return digamma(total + 1) - mean_psi, variance


def estimate_cross_entropy(p_counts: np.ndarray, q_counts: np.ndarray) -> float:
    """Return the unbiased estimate of the first M terms of −Σ p log q = Σ p Σ (1 − q)^v / v.

    The omitted terms are positive, and belong to values that are too rare for M draws from q.

    Parameters
    ----------
    p_counts, q_counts : ndarray of shape (values,)
        Counts of the same values, with zeros. `q_counts` totals M.

    Returns
    -------
    float
    """
    from scipy.special import digamma

    return float(digamma(q_counts.sum() + 1) - np.average(digamma(q_counts + 1), weights=p_counts))


def compute_chance_information(row_totals: np.ndarray, column_totals: np.ndarray) -> float:
    """Return the mean plug-in mutual information over all tables with these margins.

    Under a permutation, the count n of a cell with margins a and b is hypergeometric, and the mean
    is Σ P(n) (n / N) log(N n / a b).

    Parameters
    ----------
    row_totals, column_totals : ndarray of int, of shapes (rows,) and (columns,)
        The positive margins.

    Returns
    -------
    float
    """
    from scipy.special import gammaln

    total = int(row_totals.sum())
    log_factorial = gammaln(np.arange(total + 1) + 1)

    def compute_log_binomial(n: np.ndarray | int, k: np.ndarray) -> np.ndarray:
        return log_factorial[n] - log_factorial[k] - log_factorial[n - k]

    sizes, size_counts = np.unique(column_totals, return_counts=True)
    information = 0.0
    for a, multiplicity in zip(*np.unique(row_totals, return_counts=True), strict=True):
        # The cell counts that each column size allows, concatenated, without negligible tails.
        mean = a * sizes / total
        half_width = 10 * np.sqrt(mean) + 20
        start = np.maximum(np.maximum(1, a + sizes - total), mean - half_width).astype(int)
        lengths = np.minimum(np.minimum(a, sizes), mean + half_width).astype(int) - start + 1
        n = np.arange(lengths.sum()) + np.repeat(start - lengths.cumsum() + lengths, lengths)
        b = np.repeat(sizes, lengths)
        probability = np.exp(
            compute_log_binomial(a, n)
            + compute_log_binomial(total - a, b - n)
            - compute_log_binomial(total, b)
        )
        terms = probability * n * np.log(n / b * total / a)
        information += multiplicity * np.repeat(size_counts, lengths) @ terms
    return information / total
