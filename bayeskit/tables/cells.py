"""The conventions for raw cells that the file readers and the type conversion share."""

import re

import numpy as np
import pandas as pd

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", ".")
ZERO_PADDED = "0[0-9]+"
TEXT_PREFIX = "\0"
"""Marks a missing-value token or a zero-padded integer that the file stores explicitly as text."""

SAMPLE_ROW_COUNT = 100
NUMERIC_CELL = re.compile(r"\W*\d[\d\W]*(?:[eE][-+]?\d+)?")
"""Any spelling of a number, a date or a time that has no letters."""


def to_text_array(cells: pd.DataFrame) -> np.ndarray:
    """Convert a few rows to an object array of stripped strings, with "" for null."""
    to_text = np.frompyfunc(lambda cell: str(cell).strip().removeprefix(TEXT_PREFIX), 1, 1)
    return to_text(cells.to_numpy(object, na_value=""))


def describe_first_cell(column: pd.Series) -> str:
    """Give the value, column and row of the first cell, for an error message."""
    return f"{column.iloc[0]!r} in column {column.name!r}, row {column.index[0]},"
