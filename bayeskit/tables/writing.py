"""Writing CSV whose text a spreadsheet does not evaluate."""

import csv
import os
import re
from typing import Any, TextIO

import pandas as pd

from bayeskit._internal.atomic_write import open_atomically


def write_csv(frame: pd.DataFrame, destination: str | os.PathLike[str] | TextIO) -> None:
    """Write CSV in which no name or text cell can be taken for a spreadsheet formula.

    Parameters
    ----------
    frame : pandas.DataFrame
        The table. A named index is written as the first column.
    destination : str, path-like or text stream
        A path is replaced atomically.
    """
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    for column_index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            frame.isetitem(
                column_index, frame.iloc[:, column_index].astype(object).map(_escape_formula)
            )
    frame.columns = frame.columns.map(_escape_formula)
    # Quoted text stays in one cell even where the spreadsheet expects semicolons.
    text = frame.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    if isinstance(destination, str | os.PathLike):
        with open_atomically(destination) as file:
            file.write(text.encode())
    else:
        destination.write(text)


def _escape_formula(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and re.match(r"\s*[-=+@]|[\t\r]", cell)
    return f"'{cell}" if is_formula else cell
