"""Labels of any hashable type as integer codes, in NumPy alone."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.validation import as_column

type Labels = tuple[Hashable, ...]


def factorise(values: ArrayLike, name: str) -> tuple[Labels, np.ndarray]:
    """Encode labels as integers.

    Parameters
    ----------
    values : array_like of shape (n,)
        Labels of any hashable type, none missing.
    name : str
        The parameter's name, for messages.

    Returns
    -------
    labels, codes : tuple, ndarray of shape (n,)
        The sorted distinct labels, and each row's index among them.
    """
    array = np.asarray(values)
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        array = np.asarray(values, dtype=object)  # else a NaN among strings becomes "nan"
    array = as_column(array, name)
    if len(array) == 0:
        raise ValueError(f"{name} is empty.")
    if array.dtype.kind in "OT":
        items = array.tolist()
        labels = sort_labels(_reject_missing(set(items), name))
        return labels, find_label_indices(items, labels)
    if array.dtype.kind in "biu" and int(array.max()) - int(array.min()) < len(array):
        distinct, codes = _factorise_by_counting(array)
    else:
        distinct, codes = _factorise_by_searching(array)
    return tuple(_reject_missing(distinct.tolist(), name)), codes


def _factorise_by_counting(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes = array.astype(np.intp, copy=False)
    if minimum := codes.min():
        codes = codes - minimum
    occurs = np.bincount(codes) > 0
    distinct = (np.flatnonzero(occurs) + minimum).astype(array.dtype)
    return distinct, codes if occurs.all() else (np.cumsum(occurs) - 1)[codes]


def _factorise_by_searching(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # A thousand rows usually contain every label, which avoids sorting the rest.
    distinct = np.unique(array[:: 1 + len(array) // 1000])
    codes = distinct[:-1].searchsorted(array)
    is_unmatched = distinct[codes] != array
    if is_unmatched.any():
        distinct = np.union1d(distinct, array[is_unmatched])
        codes = distinct.searchsorted(array)
    return distinct, codes


def _reject_missing[T: Iterable](labels: T, name: str) -> T:
    for label in labels:
        equals_itself = label == label  # false for NaN and NaT; not even a boolean for pandas' NA
        if label is None or not (equals_itself is True or equals_itself is np.True_):
            raise ValueError(f"{name} has a missing label ({label}). Drop or fill those rows.")
    return labels


def sort_labels(labels: set) -> Labels:
    try:
        return tuple(sorted(labels))
    except TypeError:
        return tuple(sorted(labels, key=repr))


def find_label_indices(items: Sequence[Hashable], labels: Labels) -> np.ndarray:
    """Return the index in `labels` of each of `items`, or raise a ValueError."""
    index = {label: i for i, label in enumerate(labels)}
    try:
        return np.fromiter(map(index.__getitem__, items), np.intp, len(items))
    except KeyError as error:
        raise ValueError(f"The label {error} is not among {format_labels(labels)}.") from None


def format_labels(labels: Sequence[Hashable]) -> str:
    """Return the first five `labels` as text, for a message."""
    suffix = f" and {len(labels) - 5} more" if len(labels) > 5 else ""
    return ", ".join(map(repr, labels[:5])) + suffix


def join_names(names: Iterable[str], max_count: int = 4) -> str:
    """Join up to `max_count` names, and count the rest.

    >>> join_names("abc"), join_names("abcdef")
    ('a, b and c', 'a, b, c, d and 2 more')
    """
    names = list(names)
    if len(names) > max_count:
        names[max_count:] = [f"{len(names) - max_count:,} more"]
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
