"""A data frame as arrays and JSON values, with its row labels, dtypes, units and formats."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayeskit.design.packing import pack_label, pack_values, to_index, unpack_label, unpack_values


def pack_frame(frame: pd.DataFrame) -> dict[str, Any]:
    """Convert a frame to JSON values and arrays that have no object dtype.

    Parameters
    ----------
    frame : pandas.DataFrame
        Of its `attrs`, only the "units" and "formats" of its own columns are kept.

    Returns
    -------
    dict
        The argument of `unpack_frame`.
    """
    index = frame.index
    units, formats = frame.attrs.get("units", {}), frame.attrs.get("formats", {})
    index_levels = (index.get_level_values(level) for level in range(index.nlevels))
    return {
        "index": [pack_values(pd.Series(level, dtype=level.dtype)) for level in index_levels],
        "index_names": [pack_label(name) for name in index.names],
        "columns": [{"name": name, **pack_values(values)} for name, values in frame.items()],
        "units": [[name, str(units[name])] for name in frame.columns if name in units],
        "formats": [[name, formats[name]] for name in frame.columns if name in formats],
    }


def unpack_frame(packed: Mapping[str, Any]) -> pd.DataFrame:
    """Rebuild the frame that `pack_frame` converted.

    Parameters
    ----------
    packed : mapping
        The result of `pack_frame`.

    Returns
    -------
    pandas.DataFrame
    """
    columns = {column["name"]: unpack_values(column) for column in packed["columns"]}
    levels = [to_index(unpack_values(level)) for level in packed["index"]]
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    if any(len(values) != len(index) for values in columns.values()):
        raise ValueError(f"Each packed column must have {len(index)} values, as the index has.")
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(index)))
    frame.index = index.set_names([unpack_label(name) for name in packed["index_names"]])
    frame.attrs = {key: dict(packed[key]) for key in ("units", "formats") if packed.get(key)}
    return frame
