"""Validated access to the rows and columns of a pandas frame."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayeskit._internal.labels import join_names
from bayeskit.design import dates

_NUMBERS = {"boolean", "decimal", "floating", "integer", "mixed-integer-float"}
_DATES = {"date", "datetime", "datetime64", "period"}
_DURATIONS = {"timedelta", "timedelta64"}


def complete_rows(
    frame: pd.DataFrame, columns: Iterable[str], missing: str = "raise"
) -> pd.DataFrame:
    """Return the rows with a value in each of `columns`; raise for the others, or drop them."""
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}.')
    selected = [get_column(frame, name) for name in dict.fromkeys(columns)]
    if len(frame) == 0:
        raise ValueError("The data has no rows.")
    selected = [values for values in selected if not _is_finite_numpy_column(values)]
    keep = np.ones(len(frame), dtype=bool)
    for values in selected:
        if missing == "raise":
            refuse_missing(values, 'Fill them in, or leave those rows out with missing="drop".')
        else:
            keep &= ~_find_missing(values)
    if not keep.any():
        raise ValueError("No rows are left after dropping those with missing values.")
    for values in selected:
        if values.dtype.kind == "f":
            infinite = np.isinf(values.to_numpy(float, na_value=np.nan)) & keep
            refuse_rows(infinite, frame.index, f"Column {values.name!r} is infinite")
    return frame if keep.all() else frame[keep]


def get_complete_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return a column, or raise if it is absent or has missing values."""
    values = get_column(frame, name)
    refuse_missing(values)
    return values


def numeric_column(frame: pd.DataFrame, name: str) -> np.ndarray:
    """A column as finite floats. Booleans are 0 and 1, and dates are days since 1970-01-01."""
    if _is_finite_numpy_column(values := get_column(frame, name)):
        return values.to_numpy(float)
    refuse_missing(values)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.cat.categories.dtype)
    kind = infer_dtype(values)
    if kind in _DATES:
        return dates.to_epoch_days(values)
    if kind in _DURATIONS:
        values = pd.to_timedelta(values) / dates.DAY
    elif kind not in _NUMBERS and len(values):
        raise make_text_error(values)
    numbers = values.to_numpy(float)
    refuse_rows(~np.isfinite(numbers), frame.index, f"Column {name!r} is infinite")
    return numbers


def infer_kind(values: pd.Series | pd.Index) -> str:
    """Return "number", "date", "duration" or "text". A Categorical has the kind of its levels."""
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    inferred = infer_dtype(values.dtype.categories if is_categorical else values)
    kinds = {"number": _NUMBERS, "date": _DATES, "duration": _DURATIONS}
    return next((kind for kind, members in kinds.items() if inferred in members), "text")


def convert_arrow_column(values: pd.Series) -> pd.Series:
    """Convert a column with an `ArrowDtype` to the equivalent pandas dtype, without rounding."""
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values
    import pyarrow as pa

    converted = pa.array(values.array).to_pandas(integer_object_nulls=True)
    return converted.set_axis(values.index).rename(values.name)


def holds_dates(values: pd.Series | pd.Index) -> bool:
    return infer_dtype(values) in _DATES


def holds_quantities(values: pd.Series) -> bool:
    """Whether a column holds numbers other than booleans, dates or durations."""
    return infer_dtype(values) in (_NUMBERS | _DATES | _DURATIONS) - {"boolean"}


def make_text_error(values: pd.Series, advice: str = "") -> ValueError:
    """Build the error for text in a numeric column, naming the invalid cells."""
    non_numeric = values[pd.to_numeric(values.astype(str), errors="coerce").isna().to_numpy()]
    if non_numeric.empty:
        cause = "holds numbers stored as text. Convert it with pandas.to_numeric"
    elif not values.astype(str).str.contains(r"\d").any():
        cause = (
            f"should hold numbers, but has only labels such as {str(non_numeric.iloc[0])!r}. "
            'A response of labels takes the likelihood "bernoulli", "ordered" or "categorical"'
        )
    else:
        cause = (
            f"should hold numbers, but has text such as {str(non_numeric.iloc[0])!r} in "
            f"{name_rows(non_numeric.index)}. Correct those cells"
        )
    return ValueError(f"Column {values.name!r} {cause}{advice}.")


def name_rows(labels: Iterable[Any]) -> str:
    """Row labels for a message.

    >>> name_rows([3]), name_rows([3, 7]), name_rows(range(100))
    ('row 3', 'rows 3 and 7', 'rows 0, 1, 2, 3, 4 and 95 more')
    """
    names = [str(label) for label in labels]
    if len(names) < 2:
        return f"row {names[0]}" if names else "no rows"
    return f"rows {join_names(names, 5)}"


def refuse_rows(is_invalid: np.ndarray, index: pd.Index, problem: str, advice: str = "") -> None:
    if is_invalid.any():
        raise ValueError(f"{problem} in {name_rows(index[is_invalid])}. {advice}".strip())


def suggest_names(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choices nearest to a mistyped name, or else lists them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(name[:100].lower(), by_lower_case):
        return f"Did you mean {' or '.join(repr(by_lower_case[match]) for match in close)}?"
    listed = list(by_lower_case.values())
    return f"Choose from: {', '.join(listed[:50])}{', ...' if len(listed) > 50 else '.'}"


def check_name(name: str, choices: Collection[str], problem: str) -> None:
    """Unless `name` is among `choices`, raise a ValueError of `problem` and the nearest choices."""
    if name not in choices:
        raise ValueError(f"{problem} {suggest_names(str(name), choices)}")


def get_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return a column, or raise if it is absent or its name is duplicated."""
    if name not in frame.columns:
        hint = (
            "For π write np.pi." if name == "pi" else suggest_names(name, map(str, frame.columns))
        )
        raise ValueError(f"The data has no column {name!r}. {hint}")
    values = frame[name]
    if values.ndim > 1:
        raise ValueError(f"The data has {values.shape[1]} columns named {name!r}. Rename them.")
    return convert_arrow_column(values)


def _is_finite_numpy_column(values: pd.Series) -> bool:
    """The fast path: one pass shows that no value is missing or infinite."""
    is_numpy_numeric = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
    return is_numpy_numeric and bool(np.isfinite(values.values).all())


def _find_missing(values: pd.Series) -> np.ndarray:
    return np.asarray(values.array.isna())


def refuse_missing(values: pd.Series, advice: str = "Fill them in or omit those rows.") -> None:
    refuse_rows(
        _find_missing(values), values.index, f"Column {values.name!r} has missing values", advice
    )
