"""The classes that true and predicted labels share, and the positive one among them."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.labels import (
    Labels,
    factorise,
    find_label_indices,
    format_labels,
    sort_labels,
)
from bayeskit._internal.validation import check_rows


def encode_columns(
    labels: ArrayLike | None = None, **columns: ArrayLike
) -> tuple[Labels, list[np.ndarray]]:
    """Encode several columns against one tuple of labels.

    Parameters
    ----------
    labels : array_like, optional
        The labels in order; by default all that occur, sorted.
    **columns : array_like of shape (n,)
        The columns, by parameter name.

    Returns
    -------
    labels, codes : tuple, list of ndarray of shape (n,)
    """
    factorised = {name: factorise(column, name) for name, column in columns.items()}
    check_rows(**{name: codes for name, (_, codes) in factorised.items()})
    if labels is None:
        shared = _merge_labels(
            {name: set(column_labels) for name, (column_labels, _) in factorised.items()}
        )
    else:
        distinct, order = factorise(labels, "labels")
        if len(distinct) < len(order):
            raise ValueError("labels names a class twice.")
        shared = tuple(distinct[i] for i in order)
    return shared, [
        c if column_labels == shared else find_label_indices(column_labels, shared)[c]
        for column_labels, c in factorised.values()
    ]


def _merge_labels(columns: dict[str, set]) -> Labels:
    common = set.intersection(*columns.values())
    kinds = {
        frozenset(isinstance(label, str) for label in column_labels)
        for column_labels in columns.values()
    }
    if not common and len(kinds) > 1:
        raise ValueError(f"{' and '.join(columns)} mix text with other labels. Use one type.")
    for name, column_labels in columns.items():
        if any(isinstance(label, float) and label % 1 for label in column_labels - common):
            raise ValueError(
                f"{name} holds fractions, which look like scores and not labels. Apply a "
                "threshold, or turn them into strings if they do name classes."
            )
    return sort_labels(set.union(*columns.values()))


def is_binary(labels: Labels) -> bool:
    """Whether `labels` are 0 and 1, or −1 and 1, so that 1 (or True) is the positive class."""
    return set(labels) <= {0, 1} or set(labels) <= {-1, 1}


def mask_positive(labels: Labels, codes: np.ndarray, positive: Hashable) -> np.ndarray:
    """Return which rows are of the positive class, which data of one class may lack.

    Parameters
    ----------
    labels : tuple
        The distinct labels.
    codes : ndarray of shape (n,)
        Indices into `labels`.
    positive : hashable
        The positive label.

    Returns
    -------
    ndarray of bool, of shape (n,)
    """
    if positive in labels:
        return codes == labels.index(positive)
    if len(labels) > 1:
        raise ValueError(f"positive={positive!r} is not among the labels {format_labels(labels)}.")
    return np.zeros(len(codes), bool)
