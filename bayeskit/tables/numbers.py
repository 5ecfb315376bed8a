"""Parsing text columns as numbers, with either decimal mark."""

import math
import re

import pandas as pd
import pyarrow

_THOUSANDS_MARKS = {".": "[, '’]", ",": "[. '’]"}
NUMBER_PATTERNS = {
    mark: rf"[-+]?(([0-9]+|[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}})+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)([eE][-+]?[0-9]+)?|[-+]?(?i:inf|infinity)"
    for mark, thousands in _THOUSANDS_MARKS.items()
}
"""The regular expression of a number, by decimal mark."""


def cast_plain_numbers(column: pd.Series) -> tuple[pd.Series, str | None] | None:
    """The fast path: one Arrow cast, for a column like 1234.5 or 1234,5 with no ambiguity.

    Returns the numbers and their decimal mark (None if they show none), or None for other columns.
    """
    cells = pyarrow.array(column)
    sample = cells[:20].drop_null().to_pylist()
    mark, other_mark = (",", ".") if any("," in cell for cell in sample) else (".", ",")
    if not all(re.fullmatch(NUMBER_PATTERNS[mark], cell) for cell in sample):
        return None  # Arrow is slow to reject a whole column
    has_mark = True
    if all(re.fullmatch(NUMBER_PATTERNS[other_mark], cell) for cell in sample):
        has_mark = column.str.contains(mark, regex=False).any()
        if has_mark and column.dropna().str.fullmatch(NUMBER_PATTERNS[other_mark]).all():
            return None
    if mark == ",":
        if column.str.contains(".", regex=False).any():
            return None
        cells = pyarrow.array(column.str.replace(",", "."))
    try:
        numbers = cells.cast("float64").to_numpy(zero_copy_only=False)
    except ValueError:
        return None
    magnitudes = abs(numbers)
    if ((magnitudes >= 2**53) & (magnitudes < math.inf)).any():
        return None
    return pd.Series(numbers, column.index, name=column.name), mark if has_mark else None


def find_decimal_marks(column: pd.Series) -> list[str]:
    """Find the decimal marks under which the most cells are numbers, if over half of them are."""
    distinct = _normalize_signs(column.dropna().drop_duplicates())
    counts = {mark: distinct.str.fullmatch(regex).sum() for mark, regex in NUMBER_PATTERNS.items()}
    best_count = max(counts.values())
    return [mark for mark, count in counts.items() if len(distinct) / 2 < count == best_count]


def parse_numbers(column: pd.Series, mark: str) -> pd.Series:
    """Parse with the decimal `mark`. Invalid cells stay text, for the model to name their rows."""
    normalized = _normalize_signs(column)
    is_valid = normalized.str.fullmatch(NUMBER_PATTERNS[mark])
    digits = normalized.where(is_valid).str.replace(_THOUSANDS_MARKS[mark], "", regex=True)
    if digits.dropna().str.fullmatch("[-+]?[0-9]{16,}").any():
        return column  # identifiers, which floats would merge
    numbers = digits.str.replace(",", ".").astype("float64[pyarrow]").astype(float)
    if (is_invalid := column.notna() & ~is_valid).any():
        are_integers = (numbers.dropna() % 1 == 0).all()
        return column if are_integers else numbers.astype(object).mask(is_invalid, column)
    return numbers


def _normalize_signs(column: pd.Series) -> pd.Series:
    """NFKC maps full-width digits and no-break spaces to ASCII, but also 10² to 102."""
    if column.str.isascii().all():
        return column
    normalized = column.str.normalize("NFKC").mask(column.str.contains("[²³¹⁰-₉½¼¾]"), column)
    return normalized.str.replace("[−–]", "-", regex=True)
