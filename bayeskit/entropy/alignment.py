"""Pair the outcomes or columns of two labelled arrays, without importing a frame library."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def _get_labels(values: Any, axis: int) -> list[Any]:
    """Return the labels along `axis` of a pandas object, or a frame's columns; else none."""
    if not -np.ndim(values) <= axis < np.ndim(values):
        return []
    if hasattr(values, "axes"):
        return list(values.axes[axis])
    return list(getattr(values, "columns", ())) if axis % np.ndim(values) == 1 else []


def align_columns(p: ArrayLike, q: ArrayLike) -> ArrayLike:
    """Return the sample `q` in the column order of `p`, if both are frames with the same names."""
    return _reorder_axis(q, 1, _get_labels(p, 1), _get_labels(q, 1))


def align_outcomes(p: ArrayLike, q: ArrayLike, p_axis: int, q_axis: int) -> ArrayLike:
    """Return the probabilities `q` in the outcome order of `p`, if both have labels."""
    p_labels, q_labels = _get_labels(p, p_axis), _get_labels(q, q_axis)
    unshared = set(p_labels) ^ set(q_labels)
    # Disjoint integers are row numbers, as in two slices of one frame.
    is_positional = set(p_labels).isdisjoint(q_labels) and any(
        all(isinstance(label, int) for label in labels) for labels in (p_labels, q_labels)
    )
    if unshared and not is_positional:
        raise ValueError(
            f"Only one of p and q has the outcome {min(unshared, key=str)!r}. Give it probability "
            "0, as p.align(q, fill_value=0) does, or pass arrays to pair outcomes by position."
        )
    return _reorder_axis(q, q_axis, p_labels, q_labels)


def _reorder_axis(q: ArrayLike, axis: int, p_labels: list[Any], q_labels: list[Any]) -> ArrayLike:
    indices = {label: index for index, label in enumerate(q_labels)}
    is_permutation = set(p_labels) == set(indices) and len(p_labels) == len(indices) == len(
        q_labels
    )
    if p_labels == q_labels or not is_permutation:
        return q
    return np.take(np.asarray(q), [indices[label] for label in p_labels], axis)
