"""The levels of categories and groups: learned from the training rows, matched in new ones."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.design import dates, frames

type Factorization = tuple[np.ndarray, pd.Index]  # a code for each row, and the labels


def factorise(values: pd.Series) -> Factorization:
    """Return codes and the levels that occur: in a Categorical's order, or else sorted."""
    try:
        codes, distinct = pd.factorize(values, sort=True)
    except TypeError:
        raise ValueError(f"Column {values.name!r} holds values that can't be levels.") from None
    levels = pd.Index(distinct.tolist(), tupleize_cols=False)
    if levels.dtype == object and len(set(names := list(map(str, levels)))) < len(levels):
        merged, levels = pd.factorize(pd.Index(names))  # 3 and "3" are one label
        codes = merged[codes]
    # A missing value turns a column of integers into floats, which must not rename its levels.
    if levels.dtype.kind == "f" and (abs(levels) < 2**53).all() and (levels % 1 == 0).all():
        levels = levels.astype(np.int64)
    return codes, levels


def factorise_jointly(columns: Sequence[pd.Series]) -> Factorization:
    """Return codes and levels for the combinations of several columns."""
    name = ":".join(str(values.name) for values in columns)
    return combine_factorizations([factorise(values) for values in columns], name)


def combine_factorizations(parts: Sequence[Factorization], name: str) -> Factorization:
    """Combine the factorizations of several columns, with labels like "north:3"."""
    codes, levels = parts[0]
    for inner_codes, inner_levels in parts[1:]:
        pairs, codes = np.unique(codes * len(inner_levels) + inner_codes, return_inverse=True)
        outer_indices, inner_indices = np.divmod(pairs, len(inner_levels))
        labels = levels[outer_indices].tolist(), inner_levels[inner_indices].tolist()
        levels = pd.Index([f"{outer}:{inner}" for outer, inner in zip(*labels, strict=True)])
        if not levels.is_unique:
            raise ValueError(f"Colons in the labels of {name!r} make groups ambiguous.")
    return codes, levels


def match_levels(labels: pd.Index, levels: pd.Index) -> np.ndarray:
    """Return each label's index in `levels`, or -1. The labels 3, 3.0 and "3" are equal."""
    if frames.holds_dates(labels) and frames.holds_dates(levels):
        labels, levels = (pd.Index(dates.to_timestamps(pd.Series(x))) for x in (labels, levels))
    if labels.dtype == levels.dtype and labels.equals(levels):
        return np.arange(len(levels))
    indices: dict[Any, int] = {level: index for index, level in enumerate(levels.tolist())}
    indices = {str(level): index for level, index in indices.items()} | indices
    is_numeric = frames.infer_kind(levels) == "number"

    def find_index(label: Any) -> int:
        index = indices.get(label, indices.get(str(label), -1))
        if index < 0 and is_numeric:  # one new word makes a whole column text
            index = indices.get(_parse_number(str(label)), -1)
        elif index < 0 and isinstance(label, float) and label.is_integer():
            index = indices.get(str(int(label)), -1)
        return index

    return np.array([find_index(label) for label in labels.tolist()], dtype=np.int64)


def _parse_number(text: str) -> float | None:
    for parse in (int, float):  # int is first because float rounds long identifiers
        with suppress(ValueError):
            return None if "_" in text else parse(text)
    return None


def refuse_unseen_levels(values: pd.Series, codes: np.ndarray, levels: pd.Index) -> None:
    """Raise if any of `codes` is -1, naming the label and its rows."""
    if (is_unseen := codes < 0).any():
        label = str(values[is_unseen].iloc[0])
        problem = f"Column {values.name!r} has levels that the fit never saw, such as {label!r},"
        frames.refuse_rows(
            is_unseen, values.index, problem, frames.suggest_names(label, map(str, levels))
        )


def refuse_rounded_labels(values: pd.Series) -> None:
    """Raise if labels are floats too large to distinguish consecutive integers."""
    if values.dtype.kind == "f":
        array = values.to_numpy()
        frames.refuse_rows(
            np.spacing(np.abs(array)) > 1,
            values.index,
            f"Column {values.name!r} has labels too large for {array.dtype} to hold exactly",
            'Distinct labels may have merged. Read the column as text or with dtype "Int64".',
        )


def refuse_unordered_labels(values: pd.Series) -> None:
    """Raise unless `factorise` returns the levels of a column in a meaningful order."""
    if not getattr(values.dtype, "ordered", frames.infer_kind(values) != "text"):
        raise ValueError(
            f"Column {values.name!r} has no order. State it with pandas.Categorical(values, "
            "[lowest, ..., highest], ordered=True), or for a file with its levels option."
        )
