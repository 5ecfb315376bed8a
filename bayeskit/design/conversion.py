"""Any supported table as a pandas frame, with its integers and level orders intact."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayeskit.design.frames import convert_arrow_column


def as_frame(data: Any) -> pd.DataFrame:
    """Copy a table into a pandas frame.

    Parameters
    ----------
    data : data frame, dict of columns or list of dicts
        A data frame may come from any library that narwhals reads.

    Returns
    -------
    pandas.DataFrame
        It has string column names, and the index and `attrs` of a pandas input.
    """
    if isinstance(data, Mapping):
        frame = _convert_columns(data)
    elif isinstance(data, pd.DataFrame):
        frame = data.copy()
    elif isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        frame = _restore_integers(pd.DataFrame(data), lambda name: [row.get(name) for row in data])
    else:
        frame = _convert_native_frame(data)
    for index, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            frame.isetitem(index, convert_arrow_column(frame.iloc[:, index]))
    if not all(isinstance(name, str) for name in frame.columns):
        frame.columns = [str(name) for name in frame.columns]
    return frame


def _convert_columns(data: Mapping[str, Any]) -> pd.DataFrame:
    columns = {}
    for name, values in data.items():
        if type(values).__module__.startswith(("polars.", "pyarrow.")) and np.ndim(values):
            import narwhals as nw

            series = nw.from_native(values, allow_series=True, pass_through=True)
            if isinstance(series, nw.Series):
                values = _convert_native_frame(series.alias("values").to_frame())["values"].array
        shape = np.shape(values)
        if shape[1:] not in ((), (1,)):
            raise ValueError(f"Column {name!r} has shape {shape}; it needs one value per row.")
        columns[name] = np.asarray(values)[:, 0] if len(shape) == 2 else values
    lengths = {name: len(values) for name, values in columns.items() if np.ndim(values)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns differ in length: {lengths}.")
    frame = pd.DataFrame(columns, index=None if lengths or not columns else pd.RangeIndex(1))
    return _restore_integers(frame, columns.__getitem__)


def _convert_native_frame(data: Any) -> pd.DataFrame:
    import narwhals as nw

    table = nw.from_native(data, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if not isinstance(table, nw.DataFrame):
        raise ValueError(
            f"The data must be a data frame or a dict of columns, not {type(data).__name__}."
        )
    # Unlike an Enum's, these levels are in order of appearance, which depends on the row order.
    unordered = [
        name
        for name, dtype in table.schema.items()
        if dtype == nw.Categorical and not nw.is_ordered_categorical(table[name])
    ]
    frame = table.with_columns(table[name].cast(nw.String) for name in unordered).to_pandas()
    return _restore_integers(frame, lambda name: table[name].to_list())


def _restore_integers(frame: pd.DataFrame, get_source: Callable[[Any], Any]) -> pd.DataFrame:
    """Undo the rounding of large integers that pandas converted to floats to hold a NaN."""
    for name, values in list(frame.items()):
        if values.dtype == np.float64 and (np.abs(values.to_numpy()) >= 2**53).any():
            exact_values = pd.Series(get_source(name), frame.index, dtype=object)
            if infer_dtype(exact_values.dropna()) == "integer":
                frame[name] = exact_values
    return frame
