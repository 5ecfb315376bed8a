"""Whether two models scored the same observations, and which row of one is which of the other."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bayeskit.comparison.coordinates import UnmatchedCoordinatesError, match_coordinates
from bayeskit.design import name_rows
from bayeskit.elpd import Scores
from bayeskit.fit import BaseFit
from bayeskit.likelihoods.supports import Bounds
from bayeskit.posterior import Observed


@dataclass(frozen=True, eq=False)
class Subject:
    """The rows that a model was scored on. An external model may provide only their number.

    Attributes
    ----------
    name : str
        The model's name, for messages.
    size : int
        The number of rows.
    observed : Observed, optional
        The response.
    data : DataFrame, optional
        The frame that the model was fitted to.
    columns : tuple of str, optional
        The columns that the model reads.
    coordinates : Index, optional
        The row labels of a model that has no `data`.
    """

    name: str
    size: int
    observed: Observed | None = None
    data: pd.DataFrame | None = None
    columns: tuple[str, ...] | None = None
    coordinates: pd.Index | None = None

    @classmethod
    def of(cls, name: str, source: BaseFit | Scores) -> Subject:
        """Return the rows of `source`, a fit or its scores, under the model's `name`."""
        if isinstance(source, Scores):
            if source.units is not None:
                return cls(name, len(source.units), source.observed, source.data)
            return cls(name, len(source.rows), source.observed, source.data, None, source.rows)
        fit: BaseFit = source
        return cls(name, len(fit.data), fit.observed, fit.data, fit.model.columns)

    @property
    def labels(self) -> pd.Index:
        """The label of each row: the frame's index, the coordinates, or else its position."""
        if self.data is not None:
            return self.data.index
        return pd.RangeIndex(self.size) if self.coordinates is None else self.coordinates


def match_subjects(first: Subject, other: Subject) -> np.ndarray:
    """Pair the rows of two models, or raise a ValueError that names the difference.

    Labels and coordinates decide where the responses agree with them. Otherwise, as after a shuffle
    that reset the labels, the response and the shared columns decide.

    Parameters
    ----------
    first, other : Subject

    Returns
    -------
    ndarray of int, of shape (first.size,)
        For each row of `first`, its position in `other`.
    """
    if first is other:
        return np.arange(first.size)
    weights = [side.observed and side.observed.weights for side in (first, other)]
    if len({entry and entry.are_frequencies for entry in weights}) > 1:
        raise build_weights_error(first.name, other.name)
    if first.observed is None or other.observed is None:
        if first.size != other.size:
            raise ValueError(
                f"{first.name!r} has {first.size:,} rows and {other.name!r} has {other.size:,}. "
                "Models must be scored on the same rows. An array is (chains, draws, rows) or "
                "(draws, rows)."
            )
        try:
            return _match_by_coordinates(first, other)
        except UnmatchedCoordinatesError as error:
            raise ValueError(
                f"The rows of {first.name!r} and {other.name!r} can't be matched: {error}. Give "
                "both the same coordinates, or give the response as Outside(source, observed=y)."
            ) from None
    order = _match_by_content(first, other, first.observed, other.observed)
    if not np.allclose(first.observed.counts, other.observed.counts[order], rtol=1e-9):
        raise build_weights_error(first.name, other.name)
    first_kinds, other_kinds = first.observed.is_probability, other.observed.is_probability
    are_known = first_kinds.size and other_kinds.size
    if are_known and (differs := first_kinds != other_kinds[order]).any():
        names = (first.name, other.name) if first_kinds[differs][0] else (other.name, first.name)
        differs &= first_kinds == first_kinds[differs][0]
        raise build_score_type_error(
            *names, "" if differs.all() else name_rows(first.labels[differs])
        )
    if first.data is not None and other.data is not None:  # external models state no censoring
        _check_censoring(first, other, order)
    return order


def _check_censoring(first: Subject, other: Subject, order: np.ndarray) -> None:
    """Refuse scores that are probabilities of different events, or conditional on different ones.

    A row at a limit is exempt: its score is the probability of the recorded value.
    """
    assert first.observed and other.observed
    if first.observed.bounds is None and other.observed.bounds is None:
        return
    y, bounds = first.observed.values, first.observed.get_bounds()
    other_bounds = Bounds(*(array[order] for array in other.observed.get_bounds()))
    are_same = partial(np.isclose, rtol=1e-5, atol=0)
    is_same_range = (
        are_same(bounds.lower, other_bounds.lower) & are_same(bounds.upper, other_bounds.upper)
    ) | (bounds.is_at_limit | other_bounds.is_at_limit)
    earliest = np.where(y >= 0, 0, -np.inf)  # an entry at time 0 is no delay
    entries = (np.maximum(side.entry, earliest) for side in (bounds, other_bounds))
    for is_same, fault, settings in (
        (is_same_range, "different censoring", "event, left, right and until"),
        (are_same(*entries), "different delayed entry", "entry"),
    ):
        if not is_same.all():
            raise ValueError(
                f"{first.name!r} and {other.name!r} have {fault} in "
                f"{name_rows(first.labels[~is_same])}, so their scores don't compare. Describe "
                f"the same observations with {settings} in all likelihoods."
            )


def build_response_error(
    first: str, first_response: str, other: str, other_response: str
) -> ValueError:
    """Return the error for models `first` and `other`, whose named responses differ."""
    return ValueError(
        f"The response of {first!r}, {first_response}, has other values than that of {other!r}, "
        f"{other_response}. Model one column, and put any transform in the formula, as in "
        '"log(y) ~ x"; for an external model, use Outside(idata, response="log(y)").'
    )


def build_weights_error(first: str, other: str) -> ValueError:
    """Return the error for two named models whose rows have different weights."""
    return ValueError(
        f"{first!r} and {other!r} weight their rows differently, so their scores don't compare. "
        "Give all models the same weights or sampling_weights; only a Regression takes them."
    )


def build_score_type_error(with_probability: str, with_density: str, rows: str = "") -> ValueError:
    """Return the error for two named models that score `rows` by probability and by density."""
    return ValueError(
        f"{with_probability!r} gives {rows or 'each row'} a probability and {with_density!r} gives "
        "a density, and the two don't compare: a density changes with the units. Use discrete "
        "likelihoods for all the models or for none, and censor them alike."
    )


def _match_by_coordinates(first: Subject, other: Subject) -> np.ndarray:
    if first.data is None and other.data is not None:
        return np.argsort(_match_by_coordinates(other, first))
    return match_coordinates(first.labels, other.labels, first.data)


def _match_by_content(
    first: Subject, other: Subject, first_observed: Observed, other_observed: Observed
) -> np.ndarray:
    """Pair by a key, which has a code for each row of `first` and then of `other`."""
    n = first.size
    other_values = _snap_values(other_observed.values, first_observed.values)
    key = _encode_jointly(pd.Series(first_observed.values), pd.Series(other_values))
    labels = _encode_jointly(*(side.labels.to_flat_index().to_series() for side in (first, other)))
    if _find_unpaired(key, n).any():
        raise _build_mismatch_error(first, other, key, labels)
    if first.data is None or other.data is None:
        orders = [np.arange(n)]
        with suppress(UnmatchedCoordinatesError):
            orders.insert(0, _match_by_coordinates(first, other))
        for order in orders:
            if np.array_equal(key[:n], key[n:][order]):
                return order
    else:
        conflicting = []
        for column in _encode_shared_columns(first.data, other.data):
            if key.max() == n - 1:
                break
            unpaired = _find_unpaired(refined := _combine_keys(key, column), n)
            if not unpaired.any():
                key = refined
            elif unpaired.mean() < 0.5:  # a column that differs in most rows was only rescaled
                conflicting.append(column)
        # Rows that differ in a column are different rows, unless something else identifies them.
        for column in conflicting if not _labels_identify_rows(first, other, key, labels) else ():
            refined = _combine_keys(key, column)
            if (_find_unpaired(refined, n) & (np.bincount(key)[key] > 2)).any():
                raise _build_mismatch_error(first, other, refined, labels)
        if not _find_unpaired(by_label := _combine_keys(key, labels), n).any():
            return _pair_rows(by_label, n)
    if not (_are_ties_duplicates(first, key[:n]) or _are_ties_duplicates(other, key[n:])):
        raise ValueError(
            f"The rows of {first.name!r} and {other.name!r} differ in order or in labels, and the "
            "data that they share is too little to match them. Fit both to the same data frame."
        )
    return _pair_rows(key, n)


def _snap_values(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Replace `values` by those of `target` if they differ only by rounding."""
    if len(values) != len(target):
        return values
    tolerance = np.minimum(1e-5 * np.abs(target).max(), 1e-3 * target.std())
    for candidate in (target, np.sort(target)[np.argsort(np.argsort(values))]):
        if np.all(np.abs(values - candidate) <= tolerance):
            return candidate
    return values


def _encode_shared_columns(first: pd.DataFrame, other: pd.DataFrame) -> Iterator[np.ndarray]:
    for name in first.columns.drop_duplicates(keep=False):
        if list(other.columns).count(name) == 1:
            yield _encode_jointly(first[name], other[name])


def _encode_jointly(first: pd.Series, other: pd.Series) -> np.ndarray:
    """Return a code for each value of both series, in which 1 and 1.0 are equal."""
    dtype = float if is_numeric_dtype(first) and is_numeric_dtype(other) else str
    values = pd.concat([first.astype(dtype), other.astype(dtype)], ignore_index=True)
    return pd.factorize(values, use_na_sentinel=False)[0]


def _combine_keys(key: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.factorize(key * (codes.max() + 1) + codes)[0]


def _find_unpaired(key: np.ndarray, n: int) -> np.ndarray:
    """Return which rows, of the first n and of the others, have no counterpart with their key."""
    is_other = np.arange(len(key)) >= n
    occurrence = pd.Series(key).groupby(2 * key + is_other).cumcount().to_numpy()
    counts = [np.bincount(part, minlength=key.max() + 1) for part in (key[:n], key[n:])]
    return occurrence >= np.minimum(*counts)[key]


def _pair_rows(key: np.ndarray, n: int) -> np.ndarray:
    order = np.empty(n, dtype=int)
    order[np.argsort(key[:n], kind="stable")] = np.argsort(key[n:], kind="stable")
    return order


def _labels_identify_rows(
    first: Subject, other: Subject, key: np.ndarray, labels: np.ndarray
) -> bool:
    """Whether both have the same labels for the same responses, other than default ranges."""
    are_default = all(side.labels.equals(pd.RangeIndex(side.size)) for side in (first, other))
    return not are_default and not _find_unpaired(_combine_keys(key, labels), first.size).any()


def _are_ties_duplicates(subject: Subject, key: np.ndarray) -> bool:
    """Whether rows of one key are equal in the model's columns, so that any pairing is valid."""
    distinct_count = len(np.unique(key))
    if distinct_count == len(key) or subject.data is None:
        return distinct_count == len(key)
    inputs = subject.data[list(subject.columns or subject.data.columns)].astype(str)
    return len(inputs.set_axis(key).reset_index().drop_duplicates()) == distinct_count


def _build_mismatch_error(
    first: Subject, other: Subject, key: np.ndarray, labels: np.ndarray
) -> ValueError:
    assert first.observed and other.observed
    n, unpaired = first.size, _find_unpaired(key, first.size)
    if unpaired.mean() > 0.5 and (n == other.size or unpaired.all()):
        return build_response_error(
            first.name, first.observed.name, other.name, other.observed.name
        )
    by_label = _find_unpaired(labels, n)
    if by_label.any() and np.array_equal(by_label, _find_unpaired(_combine_keys(key, labels), n)):
        unpaired = by_label
    elif first.data is not None and other.data is not None:
        for column in _encode_shared_columns(first.data, other.data):
            if (refined := _find_unpaired(_combine_keys(key, column), n)).mean() < 0.5:
                key, unpaired = _combine_keys(key, column), refined
    differences = [
        f"only {side.name!r} has {name_rows(side.labels[mask])}"
        for side, mask in ((first, unpaired[:n]), (other, unpaired[n:]))
        if mask.any()
    ]
    return ValueError(
        f"The models were fitted to different rows: {', and '.join(differences)}. Fit them to the "
        'same rows; compare(models, data, missing="drop") drops the same rows for all.'
    )
