"""Reading a data file into a typed data frame."""

import csv
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError

from bayeskit.design.frames import get_column
from bayeskit.tables.cells import MISSING, describe_first_cell
from bayeskit.tables.conversion import TableConverter
from bayeskit.tables.delimited import read_delimited
from bayeskit.tables.layout import extract_table
from bayeskit.tables.summary_rows import check_summary_rows
from bayeskit.tables.units import drop_units_row
from bayeskit.tables.workbook import WORKBOOK_SUFFIXES, read_sheet


def read_table(
    path: str | os.PathLike[str],
    needed: Collection[str] | None = None,
    text: Collection[str] = (),
    labels: Collection[str] = (),
    *,
    quantities: Collection[str] = (),
    levels: Mapping[str, Sequence[Any]] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    date_formats: Mapping[str, str] | None = None,
    formats: Mapping[str, Mapping[str, Any]] | None = None,
) -> pd.DataFrame:
    """Read a delimited text file, a Parquet file or a workbook.

    Parameters
    ----------
    path : str or path-like
        The file. Its suffix selects the reader.
    needed : collection of str, optional
        The columns that will be used; by default, all. They are matched in any letter case, and
        select the sheet and the header row. Other columns stay text if they are ambiguous.
    text : collection of str
        Columns that stay text whatever they hold.
    labels : collection of str
        Columns that stay text if they are ambiguous, if numbers would merge two of their values,
        or if they hold months, quarters, weeks or times of day.
    quantities : collection of str
        The `labels` that are also used as numbers, so that their periods and times are parsed.
    levels : mapping of str to sequence, optional
        The levels of each column that becomes an ordered Categorical, lowest first.
    encoding : str, optional
        The encoding of a text file. By default chardet detects it.
    sheet : str, optional
        The name of a workbook's sheet.
    decimal : {".", ","}, optional
        The decimal mark. By default it is detected for each column.
    date_formats : mapping of str to str, optional
        The `strptime` format of a column's dates, without the time of day.
    formats : mapping, optional
        `attrs["formats"]` of the fitted data, to resolve ambiguous values in new data.

    Returns
    -------
    pandas.DataFrame
        Indexed by spreadsheet row number. `attrs["formats"]` maps each needed column of a text
        file or workbook to a JSON description of its format.
    """
    path, levels, date_formats = Path(path), levels or {}, date_formats or {}
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    if sheet is not None and not is_workbook:
        raise ValueError(f"sheet={sheet!r} was given, but {path} is not a workbook.")
    names = {*(needed or ()), *levels, *date_formats}
    column_formats = {name: dict(entry) for name, entry in (formats or {}).items()}
    for name, values in levels.items():
        column_formats[name] = describe_text_format(values)
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = pd.read_parquet(path)
            frame = frame.reset_index(drop=not any(frame.index.names))
            frame = match_column_names(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), names)
            return set_levels(frame, levels)
        cells, separator, quotes_only_text = (
            (read_sheet(path, sheet, names), None, False)
            if is_workbook
            else read_delimited(path, encoding, names)
        )
        cells = match_column_names(extract_table(cells, names), names)
        for name in date_formats:
            get_column(cells, name)
        text = {*text, *(name for name, entry in column_formats.items() if entry.get("text"))}
        frame = TableConverter(
            cells=drop_units_row(cells, needed, {*text, *labels}),
            separator=separator,
            quotes_only_text=quotes_only_text,
            needed=needed,
            text=text,
            labels=labels,
            quantities=quantities,
            decimal=decimal,
            date_formats=date_formats,
            formats=column_formats,
        ).convert_table()
        if formats is None:  # in new data, a summary row affects only its own prediction
            check_summary_rows(frame)
        return set_levels(frame, levels)
    except (ValueError, OSError, csv.Error, re.PatternError, CalamineError) as error:
        raise ValueError(f"Can't read {path}: {str(error).strip()}") from None


def describe_text_format(labels: Collection[Any]) -> dict[str, Any]:
    """Build the `formats` entry of a text column.

    Parameters
    ----------
    labels : collection
        The column's known labels.

    Returns
    -------
    dict
        An entry under which a label such as "NA" is not a missing value.
    """
    return {"text": True, "na_labels": sorted(set(labels).intersection(MISSING))}


def match_column_names(frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Rename the columns that differ from a requested name only in letter case.

    Parameters
    ----------
    frame : pandas.DataFrame
        The data.
    names : collection of str
        The requested names. One that `frame` already has is left alone.

    Returns
    -------
    pandas.DataFrame
        The data under the requested names.
    """
    unmatched = [str(column) for column in frame.columns if column not in names]
    renames: dict[str, str] = {}
    for name in sorted(set(names).difference(frame.columns)):
        matches = [column for column in unmatched if column.casefold() == name.casefold()]
        if len(set(matches)) > 1:
            raise ValueError(
                f"the columns {' and '.join(map(repr, matches))} differ only in letter case, so "
                f"{name!r} could be either. Use the exact name."
            )
        renames |= dict.fromkeys(matches, name)
    return frame.rename(columns=renames)


def set_levels(frame: pd.DataFrame, levels: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    """Convert columns to ordered Categoricals.

    Parameters
    ----------
    frame : pandas.DataFrame
        The data.
    levels : mapping of str to sequence
        Each column's levels, lowest first. Values match by their text, and 3.0 matches 3.

    Returns
    -------
    pandas.DataFrame
        A copy, in which levels that no row has are kept.
    """
    frame = frame.copy(deep=False)
    for name, values in levels.items():
        categories = list(map(str, values))
        if len(categories) < 2 or len(set(categories)) < len(categories) or "" in categories:
            raise ValueError(f"levels for {name!r} needs two or more distinct labels: {categories}")
        column = get_column(frame, name).astype(str)
        column = column.where(column.isin(categories), column.str.removesuffix(".0"))
        if not (unknown := column[column.notna() & ~column.isin(categories)]).empty:
            raise ValueError(f"{describe_first_cell(unknown)} is not in the levels {categories}.")
        frame[name] = pd.Categorical(column, categories, ordered=True)
    return frame
