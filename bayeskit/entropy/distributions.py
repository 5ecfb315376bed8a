"""Information measures of known discrete distributions, in nats unless `base` says otherwise.

Every argument here is a set of probabilities, and is refused unless it sums to 1.
"""

from math import e, inf, log

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.validation import as_distribution, as_probabilities
from bayeskit.entropy.alignment import align_outcomes

TABLE_AXES = (-2, -1)


def get_nats_per_unit(base: float) -> float:
    """Return log(`base`), or raise a ValueError unless `base` is above 1."""
    if not 1 < base < inf:
        raise ValueError(f"base must be above 1, such as 2 for bits, not {base!r}.")
    return log(base)


def _compute_entropy(p: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    return 0 - np.sum(p * np.log(np.where(p > 0, p, 1)), axis)


def _compute_divergence(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    from scipy.special import rel_entr

    # The p − q sum to zero, but subtracting them makes each term positive, so nothing cancels.
    return np.maximum(rel_entr(p, q) - (p - q), 0).sum(-1)


def _as_distribution_pair(p: ArrayLike, q: ArrayLike, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays of distributions, with their common outcomes moved to the last axis."""
    p_axis, q_axis = (axis if np.ndim(values) > 1 else -1 for values in (p, q))
    q = align_outcomes(p, q, p_axis, q_axis)
    first, second = (
        np.moveaxis(as_distribution(values, name, outcome_axis), outcome_axis, -1)
        for values, name, outcome_axis in ((p, "p", p_axis), (q, "q", q_axis))
    )
    if first.shape[-1] != second.shape[-1]:
        raise ValueError(f"p has {first.shape[-1]} outcomes but q has {second.shape[-1]}.")
    return first, second


def _as_joint_table(joint: ArrayLike) -> np.ndarray:
    if np.ndim(joint) < 2:
        raise ValueError("joint must be a table, with a row for each x and a column for each y.")
    return as_distribution(joint, "joint", TABLE_AXES)


def information_content(probability: ArrayLike, base: float = e) -> np.ndarray:
    """The surprisal of an event: −log p.

    Parameters
    ----------
    probability : array_like
        Values in [0, 1].
    base : float
        The base of the logarithm.

    Returns
    -------
    ndarray of the same shape

    Examples
    --------
    >>> information_content([1, 0.5, 0.125], base=2).tolist()
    [0.0, 1.0, 3.0]
    """
    with np.errstate(divide="ignore"):
        return (0 - np.log(as_probabilities(probability, "probability"))) / get_nats_per_unit(base)


def entropy(probabilities: ArrayLike, base: float = e, *, axis: int = -1) -> np.ndarray:
    """The expected surprisal: H(p) = −Σ p log p.

    For counts use `from_counts`, and for raw observations `from_samples`.

    Parameters
    ----------
    probabilities : array_like
        Probabilities that sum to 1 along `axis`.
    base : float
        The base of the logarithm.
    axis : int
        The axis of the outcomes.

    Returns
    -------
    ndarray
        One value for each distribution; a scalar for one.

    Examples
    --------
    >>> float(entropy([0.5, 0.25, 0.25], base=2))
    1.5
    """
    p = as_distribution(probabilities, "probabilities", axis)
    return _compute_entropy(p, axis) / get_nats_per_unit(base)


def perplexity(probabilities: ArrayLike, *, axis: int = -1) -> np.ndarray:
    """The number of equally likely outcomes that has the same entropy: exp H(p).

    Parameters
    ----------
    probabilities : array_like
        Probabilities that sum to 1 along `axis`.
    axis : int
        The axis of the outcomes.

    Returns
    -------
    ndarray
        One value for each distribution; a scalar for one.

    Examples
    --------
    >>> float(perplexity([0.5, 0.5, 0]))
    2.0
    """
    return np.exp(entropy(probabilities, axis=axis))


def cross_entropy(p: ArrayLike, q: ArrayLike, base: float = e, *, axis: int = -1) -> np.ndarray:
    """The expected surprisal under q of outcomes from p: −Σ p log q = H(p) + KL(p ‖ q).

    Parameters
    ----------
    p, q : array_like
        Probabilities that sum to 1 along `axis`.
    base : float
        The base of the logarithm.
    axis : int
        The axis of the outcomes.

    Returns
    -------
    ndarray
        One value for each distribution; a scalar for one.

    Examples
    --------
    >>> float(cross_entropy([1, 0], [0.25, 0.75], base=2))
    2.0
    """
    from scipy.special import xlogy

    return (0 - xlogy(*_as_distribution_pair(p, q, axis)).sum(-1)) / get_nats_per_unit(base)


def kl_divergence(p: ArrayLike, q: ArrayLike, base: float = e, *, axis: int = -1) -> np.ndarray:
    """The Kullback-Leibler divergence: KL(p ‖ q) = Σ p log(p / q).

    Parameters
    ----------
    p, q : array_like
        Probabilities that sum to 1 along `axis`.
    base : float
        The base of the logarithm.
    axis : int
        The axis of the outcomes.

    Returns
    -------
    ndarray
        One value for each distribution; a scalar for one.

    Examples
    --------
    >>> float(kl_divergence([0.5, 0.5], [0.9, 0.1]).round(4))
    0.5108
    """
    return _compute_divergence(*_as_distribution_pair(p, q, axis)) / get_nats_per_unit(base)


def jensen_shannon(p: ArrayLike, q: ArrayLike, base: float = e, *, axis: int = -1) -> np.ndarray:
    """A symmetric divergence of at most one bit: ½ KL(p ‖ m) + ½ KL(q ‖ m), with m = (p + q) / 2.

    Its square root is the Jensen-Shannon distance.

    Parameters
    ----------
    p, q : array_like
        Probabilities that sum to 1 along `axis`.
    base : float
        The base of the logarithm.
    axis : int
        The axis of the outcomes.

    Returns
    -------
    ndarray
        One value for each distribution; a scalar for one.

    Examples
    --------
    >>> float(jensen_shannon([1, 0], [0, 1], base=2))
    1.0
    """
    p, q = _as_distribution_pair(p, q, axis)
    # Doubling p and q, where m would halve their sum, prevents underflow.
    total = _compute_divergence(2 * p, p + q) + _compute_divergence(2 * q, p + q)
    return total / 4 / get_nats_per_unit(base)


def joint_entropy(joint: ArrayLike, base: float = e) -> np.ndarray:
    """The joint entropy: H(X, Y) = −Σ p(x, y) log p(x, y).

    Parameters
    ----------
    joint : array_like of shape (..., x values, y values)
        Probabilities that sum to 1 over the last two axes.
    base : float
        The base of the logarithm.

    Returns
    -------
    ndarray of shape (...)

    Examples
    --------
    >>> float(joint_entropy([[0.25, 0.25], [0.5, 0]], base=2))
    1.5
    """
    return _compute_entropy(_as_joint_table(joint), TABLE_AXES) / get_nats_per_unit(base)


def conditional_entropy(joint: ArrayLike, base: float = e) -> np.ndarray:
    """The entropy of the column given the row: H(Y | X) = H(X, Y) − H(X).

    Parameters
    ----------
    joint : array_like of shape (..., x values, y values)
        Probabilities that sum to 1 over the last two axes.
    base : float
        The base of the logarithm.

    Returns
    -------
    ndarray of shape (...)

    Examples
    --------
    >>> float(conditional_entropy([[0.25, 0.25], [0.5, 0]], base=2).round(4))
    0.5
    """
    p = _as_joint_table(joint)
    nats = _compute_entropy(p, TABLE_AXES) - _compute_entropy(p.sum(-1), -1)
    return np.maximum(nats, 0) / get_nats_per_unit(base)


def mutual_information_from_joint(joint: ArrayLike, base: float = e) -> np.ndarray:
    """The mutual information: I(X; Y) = KL(p(x, y) ‖ p(x) p(y)).

    For paired observations use `mutual_information`.

    Parameters
    ----------
    joint : array_like of shape (..., x values, y values)
        Probabilities that sum to 1 over the last two axes.
    base : float
        The base of the logarithm.

    Returns
    -------
    ndarray of shape (...)

    Examples
    --------
    >>> float(mutual_information_from_joint([[0.5, 0], [0, 0.5]], base=2))
    1.0
    """
    p = _as_joint_table(joint)
    marginal_sum = _compute_entropy(p.sum(-1), -1) + _compute_entropy(p.sum(-2), -1)
    return np.maximum(marginal_sum - _compute_entropy(p, TABLE_AXES), 0) / get_nats_per_unit(base)
