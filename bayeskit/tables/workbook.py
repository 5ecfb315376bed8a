"""The cells of one sheet of a workbook."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd
from python_calamine import CalamineWorkbook

from bayeskit.design.frames import check_name
from bayeskit.tables.cells import (
    NUMERIC_CELL,
    SAMPLE_ROW_COUNT,
    TEXT_PREFIX,
    ZERO_PADDED,
    to_text_array,
)
from bayeskit.tables.layout import count_needed_names

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TEXT_TOKEN = re.compile(f"NA|{ZERO_PADDED}")


def read_sheet(path: Path, sheet: str | None, needed: Collection[str]) -> pd.DataFrame:
    """Read the sheet named `sheet`, or else the only one that could hold the `needed` columns."""
    with CalamineWorkbook.from_path(path) as workbook:
        if sheet is not None:
            check_name(sheet, workbook.sheet_names, f"it has no sheet {sheet!r}.")
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
            for name in (workbook.sheet_names if sheet is None else [sheet])
        }
    ranks = {name: _rank_sheet(rows, needed) for name, rows in sheets.items()}
    candidates = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(candidates) > 1 and any(ranks[candidates[0]]):
        raise ValueError(
            f"the sheets {candidates} could each be the data. Select one with --sheet."
        )
    rows = [list(map(_mark_text_token, row)) for row in sheets[candidates[0]]]
    return pd.DataFrame(rows, dtype=object)


def _rank_sheet(rows: list[list], needed: Collection[str]) -> tuple[int, bool, bool]:
    """Rank by the needed names in one row, then by having several columns, then numbers."""
    sample = to_text_array(pd.DataFrame(rows[:SAMPLE_ROW_COUNT], dtype=object))
    name_count = count_needed_names(sample, needed).max(initial=0)
    is_table = name_count > 0 or min(sample.shape) > 1
    return name_count, is_table, any(map(NUMERIC_CELL.fullmatch, sample.flat))


def _mark_text_token(cell: object) -> object:
    return TEXT_PREFIX + cell if isinstance(cell, str) and _TEXT_TOKEN.fullmatch(cell) else cell
