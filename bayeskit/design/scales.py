"""Statistics of a numeric column, optionally weighted. Rounding error counts as no variation."""

import numpy as np
from numpy.typing import ArrayLike

type Weights = np.ndarray | None
"""The number of times that each row counts; None means once."""

ROUNDING_TOLERANCE = 32 * np.finfo(float).eps
"""A range below this fraction of a column's magnitude is floating-point error."""


def is_constant(values: np.ndarray) -> bool:
    """Whether the values differ by rounding error at most, as 0.3 and 0.1 + 0.2 do."""
    lowest, highest = values.min(), values.max()
    return bool(highest - lowest <= ROUNDING_TOLERANCE * max(abs(lowest), abs(highest)))


def compute_column_scales(matrix: np.ndarray, weights: Weights = None) -> np.ndarray:
    """The sd of each column; for a constant column its magnitude, or 1 if that is 0."""
    scales = [abs(x[0]) or 1.0 if is_constant(x) else compute_sd(x, weights) for x in matrix.T]
    return np.array(scales, dtype=float)


def count_observations(values: np.ndarray, weights: Weights) -> int:
    """The number of rows, with each repeated by its weight."""
    return len(values) if weights is None else round(weights.sum())


def compute_column_means(matrix: np.ndarray, weights: Weights) -> np.ndarray:
    """The mean of each column of the repeated rows. Unlike `numpy.average`, it allows no column."""
    return matrix.mean(axis=0) if weights is None else weights @ matrix / weights.sum()


def compute_sd(values: np.ndarray, weights: Weights = None, ddof: int = 0) -> float:
    """`numpy.std` of the repeated values."""
    if weights is None:
        return float(values.std(ddof=ddof))
    squares = (values - np.average(values, weights=weights)) ** 2
    return float(np.sqrt(weights @ squares / (weights.sum() - ddof)))


def compute_quantiles(values: np.ndarray, levels: ArrayLike, weights: Weights = None) -> np.ndarray:
    """`numpy.quantile` of the repeated values."""
    if weights is None:
        return np.quantile(values, np.asarray(levels))
    order = np.argsort(values)
    ends = np.cumsum(weights[order])
    ranks = np.multiply(levels, max(ends[-1] - 1, 0))
    indices = ends.searchsorted([np.floor(ranks), np.ceil(ranks)], side="right")
    lower, upper = values[order][np.minimum(indices, len(values) - 1)]
    return lower + (upper - lower) * (ranks % 1)
