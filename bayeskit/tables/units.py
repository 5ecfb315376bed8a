"""Distinguishing a row of units under the header from the first row of data."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from bayeskit.tables.cells import MISSING, NUMERIC_CELL, SAMPLE_ROW_COUNT, to_text_array

_SYMBOL = (
    r"[kMGhdcmµμun]?(m|g|s|l|L|mol|Pa|Hz|Wh?|J|N|V|A|B|bar|cal)|°[CF]?|deg ?[CF]?|[%‰$€£¥℃KCFth]"
    r"|ha|in|ft|mi|lbs?|oz|mph|pp[mb]|rpm|bpm|mmHg|dB|pcs|USD|EUR|GBP|CHF|JPY"
    r"|(?i:(sec(ond)?|min(ute)?|h(ou)?r|day|week|month|y(ea)?r|gram|met(er|re)|dollar|euro)s?)"
    r"|(?i:percent|count|units?)"
)
_POWER = rf"({_SYMBOL})(\^?-?[123]|[²³])?"
_UNIT = re.compile(rf"({_POWER}|1(?=/))([/·* ]{_POWER})*|[-–—]|[(\[].*[)\]]")
_MARKDOWN_RULE = re.compile(r":?-{3,}:?|:-+:?|-+:")
# Text that describes a column of any type: "(kg)", "units", "yyyy-mm-dd".
_CAPTION = re.compile(r"(?i)[(\[].*[)\]]|units?:?|[-–—]|[ymd]{2,4}([-/.][ymd]{2,4}){2}")


def drop_units_row(
    table: pd.DataFrame, needed: Collection[str] | None, labels: Collection[str]
) -> pd.DataFrame:
    """Drop a first row that has units above numbers, and no cell that could be data.

    Other text above the numbers of a `needed` column is ambiguous, and raises a ValueError.
    """
    if len(table) < 2:
        return table
    [first_row] = to_text_array(table.iloc[:1])
    if all(map(_MARKDOWN_RULE.fullmatch, first_row)):
        return table.iloc[1:]
    if any(map(NUMERIC_CELL.fullmatch, first_row)):
        return table
    text_above_numbers, has_data = {}, False
    samples = to_text_array(table.iloc[1:SAMPLE_ROW_COUNT]).T
    for name, cell, sample in zip(table, first_row, samples, strict=True):
        if cell in MISSING:
            continue
        if cell not in sample and name not in labels and _is_mostly_numeric(sample):
            text_above_numbers[name] = cell
        elif cell in sample or not _CAPTION.fullmatch(cell):
            has_data = True
    has_unit = any(map(_UNIT.fullmatch, text_above_numbers.values()))
    if len(first_row) > 1 and has_unit and not has_data:
        return table.iloc[1:]
    for name, cell in text_above_numbers.items():
        if needed is None or name in needed:
            raise ValueError(
                f"row {table.index[0]} has {cell!r} above the numbers of column {name!r}, and no "
                "number of its own. If it is a row of units or a second header, delete it; if it "
                "is data, correct its cells."
            )
    return table


def _is_mostly_numeric(cells: np.ndarray) -> bool:
    values = [cell for cell in cells if cell not in MISSING]
    return sum(bool(NUMERIC_CELL.fullmatch(value)) for value in values) > len(values) / 2
