"""Locating the header and the data rows among the cells of a file."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from bayeskit.design import name_rows
from bayeskit.tables.cells import NUMERIC_CELL, SAMPLE_ROW_COUNT, to_text_array
from bayeskit.tables.numbers import NUMBER_PATTERNS

FENCE = re.compile(r"```+\s*\w*")
_FOOTNOTE = re.compile(r"(?i)(data )?(sources?|notes?|quelle|fuente|fonte)\s?:.*|©.*")
_SENTENCE = re.compile(r"[*†]+\s?\w.*|(\S+ ){3,}\S+\.")
_MAX_FOOTNOTE_ROWS = 10


def extract_table(cells: pd.DataFrame, needed: Collection[str]) -> pd.DataFrame:
    """Extract the data rows under their column names, indexed by row number from 1."""
    cells = cells.set_axis(pd.RangeIndex(1, len(cells) + 1))
    row_numbers = cells.index.difference(_find_blank_rows(cells))
    if row_numbers.empty or (row_numbers := _drop_fences(cells, row_numbers)).empty:
        raise ValueError("it is empty.")
    sample = to_text_array(cells.loc[row_numbers[:SAMPLE_ROW_COUNT]])
    header_index = _find_header(sample, needed)
    header_row, is_named = row_numbers[header_index], sample[header_index] != ""
    names = [unicodedata.normalize("NFC", name) for name in sample[header_index, is_named]]
    first_column = (sample != "").any(axis=0).argmax()
    if is_named[first_column] and all(re.fullmatch(NUMBER_PATTERNS["."], name) for name in names):
        raise ValueError(f"row {header_row} holds numbers where the columns' names should be.")

    row_numbers = row_numbers[header_index + 1 :]
    row_numbers = _drop_comments(cells.iloc[:, first_column:], row_numbers)
    row_numbers = _drop_footnotes(cells.iloc[:, first_column:], row_numbers, len(names))
    last_row = row_numbers.max() if len(row_numbers) else header_row
    body = cells.loc[header_row + 1 : last_row]  # a slice copies nothing
    body = body if len(body) == len(row_numbers) else body.loc[row_numbers]
    unnamed = body.loc[:, ~is_named & (np.arange(len(is_named)) != first_column)]
    if len(overlong_rows := row_numbers.difference(_find_blank_rows(unnamed))):
        raise ValueError(
            f"there are cells under no column name in {name_rows(overlong_rows)}. Name every "
            f"column in row {header_row}, and put quotes around text that holds the separator."
        )
    return body.loc[:, is_named].set_axis(names, axis=1)


def count_needed_names(sample: np.ndarray, needed: Collection[str]) -> np.ndarray:
    """Count the `needed` names in each row of `sample`, in any letter case."""
    names = {name.casefold() for name in needed}
    return np.array([len(names & {cell.casefold() for cell in row}) for row in sample], dtype=int)


def _find_header(sample: np.ndarray, needed: Collection[str]) -> int:
    """Find the first row with all needed names, or else the first row that spans the table."""
    is_filled = sample != ""
    fill_rates = is_filled.mean(axis=0)
    is_filled = is_filled[:, fill_rates >= min(0.5, fill_rates.max())]
    # R and pandas leave the first name blank.
    spans_table = is_filled[:, int(is_filled.shape[1] > 1) :].all(axis=1)
    has_all_names = count_needed_names(sample, needed) >= max(len(set(needed)), 1)
    for is_candidate in (has_all_names & spans_table, has_all_names):
        if is_candidate.any():
            return int(is_candidate.argmax())
    return int(spans_table.argmax())


def _strip_column(column: pd.Series) -> pd.Series:
    return column.astype(str).str.strip().fillna("")


def _find_blank_rows(cells: pd.DataFrame) -> pd.Index:
    """Filter column by column, since the first one or two exclude most rows."""
    for column_index in range(cells.shape[1]):
        if len(cells) <= SAMPLE_ROW_COUNT:
            return cells.index[(to_text_array(cells) == "").all(axis=1)]
        cells = cells[_strip_column(cells.iloc[:, column_index]) == ""]
    return cells.index


def _drop_fences(cells: pd.DataFrame, row_numbers: pd.Index) -> pd.Index:
    """Drop the lines that open and close a Markdown code block."""
    first_cells = _strip_column(cells.iloc[:, 0])
    if not (has_backticks := first_cells.str.startswith("```")).any():
        return row_numbers
    is_fence = has_backticks & first_cells.str.fullmatch(FENCE.pattern)
    fences = _find_blank_rows(cells[is_fence].iloc[:, 1:])
    if len(fences) > 1 and fences[1] != row_numbers[-1]:
        raise ValueError(
            f"there is more after the Markdown fence that closes in row {fences[1]}. Keep only "
            "the table."
        )
    return row_numbers.difference(fences)


def _drop_comments(cells: pd.DataFrame, row_numbers: pd.Index) -> pd.Index:
    """A comment starts with `#` and a space, unlike the values `#1`, `#ff0000` and `#N/A`."""
    first_cells = _strip_column(cells.iloc[:, 0])
    first_cells = first_cells[first_cells.str.startswith("#")]
    comments = row_numbers.intersection(first_cells.index[first_cells.str.match(r"#+(\s|$)")])
    for row_number, row in zip(comments, to_text_array(cells.loc[comments]), strict=True):
        if row[0] != "#" and any(map(NUMERIC_CELL.fullmatch, row[1:])):
            raise ValueError(
                f"row {row_number} starts with {row[0]!r} and holds numbers, so it could be a "
                "comment or data. Delete the row, or its '#'."
            )
    return row_numbers.difference(comments)


def _drop_footnotes(cells: pd.DataFrame, row_numbers: pd.Index, column_count: int) -> pd.Index:
    """Drop final rows that start like "Source:", or hold only a sentence in their first cell."""
    for first_cell, *others in to_text_array(cells.loc[row_numbers[-_MAX_FOOTNOTE_ROWS:]])[::-1]:
        is_sentence = column_count > 1 and _SENTENCE.fullmatch(first_cell) and not any(others)
        if not (is_sentence or _FOOTNOTE.fullmatch(first_cell)):
            break
        if any(others) and _holds_data(cells.loc[row_numbers[[0, -1]]]):
            break
        row_numbers = row_numbers[:-1]
    return row_numbers


def _holds_data(rows: pd.DataFrame) -> bool:
    """Whether the last row, which starts like a footnote and has further cells, is data.

    A footnote has further cells if its sentence has a separator, which a space then follows, or if
    its prefix has a cell to itself. The first row shows whether data has those spaces too.
    """
    prefix, *others = text = to_text_array(rows)[-1]
    has_space = rows.map(lambda cell: str(cell).startswith(" ")).to_numpy()
    first_has_spaces, is_split = has_space[:, 1:][:, text[1:] != ""].all(axis=1)
    if is_split and not first_has_spaces:
        return False
    if prefix.endswith(":") and not any(map(NUMERIC_CELL.fullmatch, others)):
        return False
    if is_split or prefix.endswith(":"):
        raise ValueError(
            f"row {rows.index[-1]} starts with {prefix!r} and has further cells, so it could be a "
            "footnote or data. Delete the row, or move it to the middle of the table."
        )
    return True
