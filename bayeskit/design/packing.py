"""Columns and levels as JSON values and NumPy arrays, and back."""

import datetime
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayeskit.design import dates, frames

# Label types that JSON lacks, with their parsers. `datetime` precedes its base class, `date`.
_TAGGED_TYPES: dict[str, tuple[type, Callable[[str], Any]]] = {
    "decimal": (Decimal, Decimal),
    "datetime": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
}
_MASKED_ARRAYS = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
_LABEL_DTYPES = {"object": object, "str": "str", "string": "string"}


def pack_levels(levels: pd.Index) -> dict[str, Any]:
    """Convert distinct labels to JSON values and arrays that have no object dtype.

    Parameters
    ----------
    levels : pandas.Index
        Text, numbers, booleans, dates, times, durations, periods, intervals, bytes or tuples.
        A label of any other type is stored as its text, by which it still matches new data.

    Returns
    -------
    dict
        The argument of `unpack_levels`.
    """
    if isinstance(levels, pd.CategoricalIndex):
        levels = levels.astype(levels.categories.dtype)
    packed = pack_values(pd.Series(levels.to_flat_index()))
    if "labels" in packed:
        return {"labels": [packed["labels"][code] for code in packed["codes"]]}
    return packed


def unpack_levels(state: Mapping[str, Any]) -> pd.Index:
    """Rebuild the levels that `pack_levels` converted.

    Parameters
    ----------
    state : mapping
        The result of `pack_levels`.

    Returns
    -------
    pandas.Index
        The levels, in their original order.
    """
    if "codes" in state:
        raise ValueError("Packed levels must list each label, not codes.")
    if "labels" in state:
        levels = _unpack_labels(state["labels"])
    else:
        levels = to_index(unpack_values(state))
    if not levels.is_unique:
        raise ValueError("Packed levels must be distinct.")
    return levels


def pack_values(values: pd.Series) -> dict[str, Any]:
    """Convert a column. An unordered Categorical loses its unused levels."""
    values = frames.convert_arrow_column(values)
    array, kind = values.array, infer_dtype(values)
    if isinstance(array, pd.Categorical):
        # Unused levels can be the labels of other rows; in an ordered scale they carry meaning.
        array = array if array.ordered else array.remove_unused_categories()
        levels = pack_values(pd.Series(array.categories.to_flat_index()))
        return {"codes": array.codes, "levels": levels, "ordered": bool(array.ordered)}
    if isinstance(array, pd.arrays.IntervalArray):
        left, right = pack_values(pd.Series(array.left)), pack_values(pd.Series(array.right))
        return {"left": left, "right": right, "closed": array.closed}
    if isinstance(array, _MASKED_ARRAYS):
        filled = array.to_numpy(array.dtype.numpy_dtype, na_value=False)
        return {"array": filled, "missing": array.isna()}
    if kind == "period":
        periods = pd.PeriodIndex(values)
        return {"ordinals": periods.asi8, "frequency": periods.freqstr}
    if values.dtype == object and kind == "timedelta":
        return pack_values(pd.to_timedelta(values))
    if values.dtype == object and kind == "datetime" and len(dates.find_time_zones(values)) == 1:
        return pack_values(dates.to_timestamps(values))
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        zone = dates.format_time_zone(values.dtype.tz) or "UTC"
        return {"utc": values.dt.tz_convert(None).to_numpy(), "zone": zone}
    if (numpy_array := values.to_numpy()).dtype != object:
        return {"array": numpy_array}
    codes, labels = pd.factorize(numpy_array, use_na_sentinel=False)
    dtype = values.dtype.name if values.dtype.name in _LABEL_DTYPES else "object"
    return {"codes": codes, "labels": [pack_label(label) for label in labels], "dtype": dtype}


def unpack_values(packed: Mapping[str, Any]) -> pd.Series:
    """Rebuild the column that `pack_values` converted."""
    match packed:
        case {"codes": codes, "levels": levels, "ordered": ordered}:
            categories = to_index(unpack_values(levels))
            return pd.Series(pd.Categorical.from_codes(codes, categories, ordered))
        case {"left": left, "right": right, "closed": closed}:
            bounds = unpack_values(left), unpack_values(right)
            return pd.Series(pd.IntervalIndex.from_arrays(*bounds, closed))
        case {"array": np.ndarray() as array, "missing": np.ndarray() as missing}:
            return pd.Series(pd.array(array)).mask(missing)
        case {"array": np.ndarray() as array}:
            return pd.Series(array)
        case {"ordinals": np.ndarray() as ordinals, "frequency": frequency}:
            return pd.Series(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency))
        case {"days": np.ndarray() as days}:
            return pd.Series(pd.DatetimeIndex(days).date)
        case {"utc": np.ndarray() as times, "zone": zone}:
            # The instants are exact even if the zone is unknown on this machine.
            zone = dates.parse_time_zone(zone) or datetime.UTC
            return pd.Series(pd.DatetimeIndex(times, tz="UTC").tz_convert(zone))
        case {"codes": np.ndarray() as codes, "labels": labels}:
            dtype = _LABEL_DTYPES[packed["dtype"]] if "dtype" in packed else None
            column = _unpack_labels(labels, dtype)[codes]
            return pd.Series(column, dtype=column.dtype)
    raise ValueError(f"A packed column has unexpected keys or values: {list(packed)}.")


def to_index(values: pd.Series) -> pd.Index:
    """Convert a column to an Index, which has no float16 dtype."""
    dtype = np.float32 if values.dtype == np.float16 else values.dtype
    return pd.Index(values, dtype=dtype, tupleize_cols=False)


def pack_label(label: Any) -> Any:
    """Convert one label to a JSON value."""
    if label is pd.NA or label is pd.NaT:
        return None
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    if label is None or isinstance(label, str | int | float):
        return label
    if isinstance(label, tuple):
        return {"tuple": [pack_label(item) for item in label]}
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    for tag, (label_type, _) in _TAGGED_TYPES.items():
        if isinstance(label, label_type):
            return {tag: str(label)}
    return str(label)


def unpack_label(packed: Any) -> Any:
    """Rebuild the label that `pack_label` converted."""
    if packed is None or isinstance(packed, str | int | float):
        return packed
    ((tag, content),) = packed.items()
    if tag == "tuple":
        return tuple(map(unpack_label, content))
    return bytes.fromhex(content) if tag == "bytes" else _TAGGED_TYPES[tag][1](content)


def _unpack_labels(packed: list[Any], dtype: Any = None) -> pd.Index:
    return pd.Index([unpack_label(label) for label in packed], dtype=dtype, tupleize_cols=False)
