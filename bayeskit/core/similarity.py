"""Cosine similarity of vectors and of documents."""

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.validation import as_numbers


def _normalise_vectors(a: ArrayLike, b: ArrayLike) -> list[np.ndarray]:
    """Return both sets of vectors scaled to length 1 along the last axis."""
    units = []
    for name, values in (("a", a), ("b", b)):
        vectors = np.atleast_1d(as_numbers(values, name))
        max_magnitude = np.abs(vectors).max(-1, keepdims=True)
        if not max_magnitude.all():
            raise ValueError(
                f"{name} holds a zero vector, which has no direction. Remove that vector."
            )
        vectors = vectors / max_magnitude  # so that the squares neither overflow nor underflow
        units.append(vectors / np.sqrt(np.vecdot(vectors, vectors))[..., None])
    if (sizes := [u.shape[-1] for u in units]) != sizes[::-1]:
        raise ValueError(f"The vectors in a have {sizes[0]} entries and those in b {sizes[1]}.")
    return units


def _clip_to_range(values: ArrayLike, name: str, lower: float, upper: float) -> np.ndarray:
    array = as_numbers(values, name)
    if array.min() < lower - 1e-6 or array.max() > upper + 1e-6:
        raise ValueError(f"For unit vectors, {name} must lie between {lower} and {upper}.")
    return array.clip(lower, upper)


def cosine_similarity(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """The cosine of the angle between vectors: a·b / (‖a‖ ‖b‖).

    Parameters
    ----------
    a : array_like of shape (d,) or (n, d)
        Non-zero vectors.
    b : array_like of shape (d,) or (m, d)
        Non-zero vectors.

    Returns
    -------
    ndarray of shape (n, m)
        One value for each pair; a vector argument contributes no axis.

    Examples
    --------
    >>> float(cosine_similarity([3, 4], [1, 0]))
    0.6
    >>> cosine_similarity([[1, 0], [0, 2]], [[5, 0], [-1, 0]]).tolist()
    [[1.0, -1.0], [0.0, 0.0]]
    """
    return np.inner(*_normalise_vectors(a, b)).clip(-1, 1)


def cosine_to_distance(cosine: ArrayLike) -> np.ndarray:
    """The Euclidean distance between two unit vectors: √(2 − 2 cos).

    Parameters
    ----------
    cosine : array_like
        Values in [−1, 1].

    Returns
    -------
    ndarray of the same shape

    Examples
    --------
    >>> cosine_to_distance([1, 0.5, -1]).tolist()
    [0.0, 1.0, 2.0]
    """
    return np.sqrt(2 - 2 * _clip_to_range(cosine, "cosine", -1, 1))


def distance_to_cosine(distance: ArrayLike) -> np.ndarray:
    """The cosine between two unit vectors a given distance apart: 1 − d² / 2.

    Parameters
    ----------
    distance : array_like
        Values in [0, 2].

    Returns
    -------
    ndarray of the same shape

    Examples
    --------
    >>> distance_to_cosine([0, 1, 2]).tolist()
    [1.0, 0.5, -1.0]
    """
    return 1 - _clip_to_range(distance, "distance", 0, 2) ** 2 / 2


def document_similarity(a: ArrayLike, b: ArrayLike) -> float:
    """The mean cosine over all pairs of words, one from each document, in linear time.

        meanᵢⱼ cos(aᵢ, bⱼ) = mean(aᵢ / ‖aᵢ‖) · mean(bⱼ / ‖bⱼ‖)

    Each document has a row for each word. This is not the cosine of the two means, which rescales
    them: a document whose words disagree is less than fully similar even to itself.

    Parameters
    ----------
    a : array_like of shape (d,) or (n, d)
        Non-zero vectors.
    b : array_like of shape (d,) or (m, d)
        Non-zero vectors.

    Returns
    -------
    float

    Examples
    --------
    >>> document_similarity([[1, 0], [0, 1]], [[1, 0], [0, 1]])
    0.5
    """
    first, second = (np.atleast_2d(unit) for unit in _normalise_vectors(a, b))
    if first.ndim > 2 or second.ndim > 2:
        raise ValueError("Each document must be a matrix with one row for each word.")
    return float(np.clip(first.mean(0) @ second.mean(0), -1, 1))
