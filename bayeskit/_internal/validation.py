"""Checks on numbers, weights and probabilities, made once before any arithmetic."""

import threading
import warnings
from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

warning_filter_lock = threading.RLock()
"""Threads share the warning filters, and two that overlap in `catch_warnings` corrupt them."""


def warn(message: str, category: type[Warning]) -> None:
    """Issue `message` as a warning of `category`, attributed to the caller outside the package."""
    with warning_filter_lock:
        warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def check_choice(value: object, choices: Collection[str], name: str) -> None:
    """Raise a ValueError unless `value`, of the parameter `name`, is among `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(value: object, name: str, least: int = 1, most: float = np.inf) -> None:
    """Raise a ValueError unless `value`, of the parameter `name`, is an int in [least, most]."""
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        limits = f"from {least} to {most:,}" if most < np.inf else f"of at least {least}"
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")


def resolve_seed(seed: int | None) -> int:
    """Return `seed`, or a random one for None, so that an unseeded fit can be repeated."""
    if seed is None:
        return int(np.random.default_rng().integers(2**31))
    check_count(seed, "seed", 0)
    return int(seed)


def check_positive(value: float, name: str) -> None:
    """Raise a ValueError unless `value`, of the parameter `name`, is positive and finite."""
    if not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def check_rows(**columns: np.ndarray) -> None:
    """Raise a ValueError unless all `columns`, keyed by name, have the same length."""
    if len({len(column) for column in columns.values()}) > 1:
        sizes = " and ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise ValueError(f"The numbers of rows must match, but {sizes}.")


def get_interval_levels(prob: float) -> np.ndarray:
    """Return the quantile levels of a central interval.

    Parameters
    ----------
    prob : float
        The interval's probability, in (0, 1).

    Returns
    -------
    ndarray of shape (2,)
    """
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie strictly between 0 and 1, such as 0.9, not {prob!r}.")
    return np.array([1 - prob, 1 + prob]) / 2


def as_numbers(values: ArrayLike, name: str) -> np.ndarray:
    """Convert to float64, rejecting empty arrays and values that are not finite.

    Parameters
    ----------
    values : array_like
    name : str
        The parameter's name, for messages.

    Returns
    -------
    ndarray of the same shape
    """
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}.") from None
    if array.size == 0:
        raise ValueError(f"{name} is empty.")
    if not np.isfinite(array).all():
        position = ", ".join(map(str, np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]))
        raise ValueError(f"{name} has a missing or infinite value at position {position}.")
    return array


def as_column(array: np.ndarray, name: str) -> np.ndarray:
    """Flatten an array that has one value per row.

    Parameters
    ----------
    array : ndarray of shape (n,) or (n, 1)
    name : str
        The parameter's name, for messages.

    Returns
    -------
    ndarray of shape (n,)
    """
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must hold one value a row, but its shape is {array.shape}.")
    return array.reshape(-1)


def as_weights(sample_weight: ArrayLike | None, rows: np.ndarray) -> np.ndarray | None:
    """Validate row weights.

    Parameters
    ----------
    sample_weight : array_like of shape (n,), optional
        The non-negative weight of each row.
    rows : ndarray of length n
        The array that is weighted.

    Returns
    -------
    ndarray of shape (n,), or None
    """
    if sample_weight is None:
        return None
    weights = as_column(as_numbers(sample_weight, "sample_weight"), "sample_weight")
    check_rows(y_true=rows, sample_weight=weights)
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError("sample_weight must have no negative value, and not be all zero.")
    return weights


def as_probabilities(values: ArrayLike, name: str) -> np.ndarray:
    """Convert to float64, rejecting values outside [0, 1].

    Parameters
    ----------
    values : array_like
    name : str
        The parameter's name, for messages.

    Returns
    -------
    ndarray of the same shape
    """
    array = as_numbers(values, name)
    if array.min() < 0 or array.max() > 1 + 1e-12:
        raise ValueError(
            f"{name} must be probabilities between 0 and 1, not counts, scores or samples; "
            f"its values run from {array.min():g} to {array.max():g}."
        )
    return np.minimum(array, 1) if array.max() > 1 else array


def as_distribution(values: ArrayLike, name: str, axis: int | tuple[int, ...] = -1) -> np.ndarray:
    """Convert to probabilities, and renormalise sums that are within 1e-5 of 1.

    Parameters
    ----------
    values : array_like
    name : str
        The parameter's name, for messages.
    axis : int or tuple of int
        The axes over which the probabilities must sum to 1.

    Returns
    -------
    ndarray of the same shape
    """
    array = np.atleast_1d(as_probabilities(values, name))
    total = array.sum(axis, keepdims=True)
    furthest_total = total.flat[np.abs(total - 1).argmax()]
    if abs(furthest_total - 1) > 1e-5:
        raise ValueError(
            f"{name} must sum to 1 along axis {axis}, but a sum is {furthest_total:.7g}. "
            "Divide by the total if they are weights."
        )
    return array / total
