"""Converting each column of raw cells to numbers, booleans, dates or text."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayeskit.tables.cells import MISSING, TEXT_PREFIX, ZERO_PADDED, describe_first_cell
from bayeskit.tables.dates import parse_dates
from bayeskit.tables.numbers import cast_plain_numbers, find_decimal_marks, parse_numbers

type ColumnFormat = dict[str, Any]
type Converted = tuple[pd.Series, ColumnFormat]

_MAX_EVIDENCE_ROWS = 10_000


class _Formats(dict[str, ColumnFormat]):
    """pandas deep-copies `attrs` on each column access, which is quadratic in the column count."""

    def __deepcopy__(self, memo: dict) -> Self:
        return self


@dataclass
class TableConverter:
    """The cells of a table, how its file was written, and the options of `read_table`."""

    cells: pd.DataFrame
    separator: str | None
    quotes_only_text: bool
    needed: Collection[str] | None
    text: Collection[str]
    labels: Collection[str]
    quantities: Collection[str]
    decimal: str | None
    date_formats: Mapping[str, str]
    formats: Mapping[str, ColumnFormat]

    def convert_table(self) -> pd.DataFrame:
        """Convert every column, and record the needed ones' formats in `attrs["formats"]`."""
        columns, formats = [], _Formats()
        for name, cells in self.cells.items():
            is_needed = self.needed is None or name in self.needed
            try:
                column, column_format = self._convert_column(cells)
            except ValueError:
                is_label = name in self.labels and name not in self.date_formats
                if is_needed and not is_label:
                    raise
                column, column_format = self._convert_to_text(cells)
            if name in self.labels and not self._preserves_labels(column, column_format, cells):
                column, column_format = self._convert_to_text(cells)
            columns.append(_downcast_to_integers(column))
            formats[name] = column_format
        # A column of integers shows no decimal mark, but new values for it may have one.
        marks = {entry.get("decimal") for entry in formats.values()} - {None}
        for name, entry in list(formats.items()):
            if "decimal" in entry and not entry["decimal"] and len(marks) == 1:
                (entry["decimal"],) = marks
            if self.needed is not None and name not in self.needed:
                del formats[name]
        frame = pd.concat(columns, axis=1)
        frame.attrs["formats"] = formats
        return frame

    def _convert_column(self, cells: pd.Series) -> Converted:
        name = str(cells.name)
        fitted_format, date_format = self.formats.get(name, {}), self.date_formats.get(name)
        if name in self.text or fitted_format.get("text"):
            return self._convert_to_text(cells)
        is_date = bool(date_format or "date_format" in fitted_format)
        if cells.dtype == object:  # a workbook's cells have types
            values = cells.mask(cells.isin([*MISSING, f"{TEXT_PREFIX}NA"])).infer_objects()
            if values.dtype.kind in ("M" if is_date else "Mbfim"):
                return values, {}
        elif not is_date and (numbers := self._cast_to_numbers(cells)):
            return numbers
        column = _normalize_text(cells)
        has_codes = column.str.fullmatch(TEXT_PREFIX + ZERO_PADDED).any()
        if has_codes and not is_date and name not in self.formats:
            return self._convert_to_text(cells)
        column = column.str.removeprefix(TEXT_PREFIX)
        column = column.mask(column.isin(MISSING))
        if not is_date and (numbers := self._convert_to_numbers(column, cells)):
            return numbers
        lower_case = column.str.lower()
        if lower_case.dropna().isin(("true", "false")).all():
            return (lower_case == "true").astype("boolean").mask(column.isna()), {}
        return parse_dates(column, fitted_format, date_format) or self._convert_to_text(cells)

    def _cast_to_numbers(self, column: pd.Series) -> Converted | None:
        if not (cast := cast_plain_numbers(column)) or _is_month_and_year(column):
            return None
        numbers, mark = cast
        if self.decimal and mark not in (None, self.decimal):
            return None
        return numbers, {"decimal": self.decimal or mark}

    def _convert_to_numbers(self, column: pd.Series, cells: pd.Series) -> Converted | None:
        if cells.dtype != object and (cast := self._cast_to_numbers(column)):
            return cast
        if not (marks := find_decimal_marks(column)) or _is_month_and_year(column):
            return None
        # A workbook's numeric cells are exact, whatever decimal mark its text cells have.
        is_typed = _find_typed_numbers(cells)
        text = column[~is_typed]
        if is_typed.any():
            marks = find_decimal_marks(text) or marks
        mark = self.decimal or (marks[0] if len(marks) == 1 else self._resolve_decimal_mark(text))
        if mark == ",":
            column = column.mask(is_typed, column.str.replace(".", ","))
        numbers = parse_numbers(column, mark or ".")
        return self._convert_to_text(cells) if numbers is column else (numbers, {"decimal": mark})

    def _resolve_decimal_mark(self, column: pd.Series) -> str | None:
        """Choose the decimal mark of a column such as 1.200, 3.500, where both are valid."""
        if (ambiguous := column[column.str.contains("[.,]")]).empty:
            return None
        has_commas = ambiguous.str.contains(",").any()
        conventional = {",": ".", ";": "," if has_commas else None}.get(self.separator or "")
        fitted_format = self.formats.get(str(column.name))
        if len(self._evident_marks) == 1:
            marks = self._evident_marks | (
                {"."} if conventional == "." and not has_commas else set()
            )
        else:
            marks = {conventional, (fitted_format or {}).get("decimal")} - {None}
        # A writer of three decimals would not leave some values with none.
        has_fixed_decimals = not has_commas and len(ambiguous) == column.count()
        if not marks and fitted_format is None and self.separator != ";" and has_fixed_decimals:
            return "."
        if len(marks) != 1:
            raise ValueError(
                f"{describe_first_cell(ambiguous)} may have a decimal mark or a thousands mark. "
                "Set the file's decimal mark with --decimal . or --decimal ,"
            )
        return marks.pop()

    @cached_property
    def _evident_marks(self) -> set[Any]:
        """The decimal marks of the text columns that are valid under only one."""
        marks = []
        for _, cells in self.cells[:_MAX_EVIDENCE_ROWS].items():
            column = _normalize_text(cells[~_find_typed_numbers(cells)])
            if not _is_month_and_year(column):
                marks.append(find_decimal_marks(column.mask(column.isin(MISSING))))
        return {valid[0] for valid in marks if len(valid) == 1}

    def _convert_to_text(self, cells: pd.Series) -> Converted:
        """A missing-value token is a label if it was one in the fit, or is evidently text here."""
        marked = _normalize_text(cells)
        column = marked.str.removeprefix(TEXT_PREFIX)
        is_missing = column.isin(MISSING)
        is_label = column.isin(self.formats.get(str(cells.name), {}).get("na_labels", ()))
        if (is_marked := is_missing & (marked != column)).any():
            are_codes = column[~is_missing].dropna().str.fullmatch("[A-Z]{2}").all()
            is_label |= is_marked & (self.quotes_only_text | (are_codes & (column == "NA")))
        na_labels = sorted(column[is_missing & is_label].unique())
        column_format = {"text": True} | ({"na_labels": na_labels} if na_labels else {})
        return column.mask(is_missing & ~is_label), column_format

    def _preserves_labels(
        self, column: pd.Series, column_format: ColumnFormat, cells: pd.Series
    ) -> bool:
        """Numbers merge the labels 1.1 and 1.10, and a date is a poor label for a quarter."""
        if "period" in column_format:
            return column.name in self.quantities
        if "decimal" not in column_format:
            return True
        labels = self._convert_to_text(cells)[0].str.removesuffix(".0")
        return column.dtype != object and column.nunique() >= labels.nunique()


def _normalize_text(cells: pd.Series) -> pd.Series:
    if cells.dtype == object:  # a workbook stores every number as a float
        cells = cells.map(
            lambda cell: str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell),
            na_action="ignore",
        )
    column = cells.astype(str).str.strip()
    return column if column.str.isascii().all() else column.str.normalize("NFC")


def _find_typed_numbers(cells: pd.Series) -> pd.Series:
    if cells.dtype != object:
        return pd.Series(False, cells.index)
    return cells.map(type).isin([int, float]) & cells.notna()


def _is_month_and_year(column: pd.Series) -> bool:
    """01.2019 is a month, since no number is written with that leading zero."""
    pattern = r"(0[1-9]|1[0-2])\.(19|20)\d\d"
    if not all(re.fullmatch(pattern, cell) for cell in column.iloc[:1].dropna()):
        return False
    values = column.dropna()
    return bool(values.str.startswith("0").any() and values.str.fullmatch(pattern).all())


def _downcast_to_integers(column: pd.Series) -> pd.Series:
    if column.dtype != float:
        return column
    values = column.to_numpy()
    are_integers = (np.rint(values) == values).all() and (abs(values) < 2**53).all()
    return column.astype(int) if are_integers else column
