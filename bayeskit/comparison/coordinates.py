"""Pair the rows of two arrays by their coordinates."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from bayeskit.design import name_rows


class UnmatchedCoordinatesError(ValueError):
    """The coordinates do not determine which rows correspond."""


def match_coordinates(
    first: pd.Index, other: pd.Index, data: pd.DataFrame | None = None
) -> np.ndarray:
    """Pair two sets of row labels of equal length.

    Labels that count from 0 or from 1, in any order, also serve as positions. Other labels are
    paired by position only if they are sorted, since two such arrays then agree with each other.

    Parameters
    ----------
    first, other : Index of length n
    data : DataFrame of length n, optional
        The frame that `first` indexes. Its columns may hold the labels of `other`.

    Returns
    -------
    ndarray of int, of shape (n,)
        For each row of `first`, its position in `other`.

    Raises
    ------
    UnmatchedCoordinatesError
        If the labels differ, or are ambiguous.
    """
    identity = np.arange(len(first))
    if first.equals(other) and (first.nlevels == 1 or first.names == other.names):
        return identity
    first_positions, other_positions = _read_positions(first), _read_positions(other)
    if data is not None and other.name in data.columns:
        order = _find_order(pd.Index(data[other.name]), other)
        if order is not None:
            return order
    if data is not None and other_positions is not None:
        # Generated coordinates count the rows of the frame, whatever its own labels are.
        order = np.argsort(other_positions)
        by_label = None if other.is_monotonic_increasing else _find_order(first, other)
        if by_label is not None and not np.array_equal(by_label, order):
            raise UnmatchedCoordinatesError(
                "the shuffled coordinates could be either the frame's labels or its row positions"
            )
        return order
    for labels in _generate_label_candidates(first, other, data):
        if (order := _find_order(labels, other)) is not None:
            return order
    if first.nlevels > 1 and data is None and other.nlevels > 1:
        raise UnmatchedCoordinatesError(
            f"the dims {list(first.names)} and {list(other.names)} differ in names or coordinates"
        )
    if data is not None:
        first_positions = identity
    elif first_positions is None and other_positions is None:
        raise UnmatchedCoordinatesError(_describe_difference(first, other))
    positions = []
    for labels, known_positions in ((first, first_positions), (other, other_positions)):
        if known_positions is None and not (labels.nlevels == 1 and labels.is_monotonic_increasing):
            raise UnmatchedCoordinatesError(
                f"only one has the coordinates {list(labels.names)}, so their order is unknown"
            )
        positions.append(identity if known_positions is None else known_positions)
    return np.argsort(positions[1])[positions[0]]


def _read_positions(labels: pd.Index) -> np.ndarray | None:
    """Return the zero-based positions, if the labels are a permutation of 0..n−1 or 1..n."""
    if not is_integer_dtype(labels) or not labels.is_unique:
        return None
    start = labels.min()
    is_range = start in (0, 1) and labels.max() - start == len(labels) - 1
    return labels.to_numpy() - start if is_range else None


def _generate_label_candidates(
    first: pd.Index, other: pd.Index, data: pd.DataFrame | None
) -> Iterator[pd.Index]:
    """Yield the labellings of the first rows that may be the same as `other`."""
    names = list(other.names)
    if other.nlevels == 1:
        yield first
        if data is not None:
            yield from (pd.Index(column) for _, column in data.items())
        return
    if set(first.names) == set(names) and len(set(names)) == len(names):
        yield pd.MultiIndex.from_arrays([first.get_level_values(name) for name in names])
    elif None in (*first.names, *names):
        yield first
    if data is not None and set(names) <= set(data.columns):
        yield pd.MultiIndex.from_frame(data[names])


def _find_order(first: pd.Index, other: pd.Index) -> np.ndarray | None:
    """Return each label's position in `other`, unless the two differ as sets or are ambiguous."""
    if first.equals(other):
        return np.arange(len(first))
    if first.nlevels != other.nlevels or not (first.is_unique and other.is_unique):
        return None
    order = other.get_indexer(first)
    return order if order.min() >= 0 else None


def _describe_difference(first: pd.Index, other: pd.Index) -> str:
    if first.nlevels != other.nlevels:
        return f"one has the dims {list(first.names)} and the other {list(other.names)}"
    unshared = first.symmetric_difference(other, sort=False)
    if len(unshared):
        return f"only one of them has {name_rows(unshared)}"
    return "their coordinates are in different orders, and some are repeated"
