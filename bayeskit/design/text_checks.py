"""Checks that a text predictor holds categories, not numbers, dates or row identifiers."""

import re
from collections import Counter

import pandas as pd

from bayeskit.design import frames
from bayeskit.design.expression import quote_name

# Up to this many texts such as "1" and "2", or "1st" and "2nd", are accepted as labels.
MAX_TEXT_CODES = 20
# Text with more levels than both of these allow identifies rows.
MAX_SMALL_FACTOR_LEVELS = 7
MAX_LEVELS_PER_ROW = 0.75

_CODE = re.compile(r"-?\d+")
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF|JPY"
_MEASUREMENT = re.compile(rf"[-−(]?({_CURRENCY})?\s?{_NUMBER.pattern}\s?\D{{0,8}}")
_ORDINAL = re.compile(r"\d+(st|nd|rd|th)\b.*")
_MONTH_NAME = re.compile(
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?",
    re.IGNORECASE,
)
_YEAR, _MONTH, _SEPARATOR = r"(1[6-9]|2[01])\d\d", r"(0?[1-9]|1[0-2])", r"[-/.,' ]{0,2}"
_DAY_OR_YEAR = r"\d{1,4}(st|nd|rd|th)?"
_TIME = r"\d{1,2}:[0-5]\d(:[0-5]\d([.,]\d+)?)?\s?([ap]\.?m\.?)?\s?(Z|UTC|GMT|[-+]\d\d:?\d\d)?"
_DATE_OR_TIME = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?
    ( \d{{1,4}}(?P<separator>[-/.])\d{{1,2}}(?P=separator)\d{{1,4}}([ T].*)?     # 2019-01-15
    | (?=.*\d)({_DAY_OR_YEAR}{_SEPARATOR})?{_MONTH_NAME.pattern}                 # 15-Jan-19
      ({_SEPARATOR}{_DAY_OR_YEAR}){{0,2}}(,?[ T:]{_TIME}(\s{_YEAR})?)?
    | {_MONTH}[-/]{_YEAR} | {_YEAR}([-/]|[- ]?M){_MONTH}                         # 01/2019, 2019M01
    | {_YEAR}[-/: ]?(Q[1-4]|H[12]|W\d\d?(-?[1-7])?)                              # 2010Q1, 2019-W03
    | (Q[1-4]|H[12]|W\d\d?){_SEPARATOR}{_YEAR} | (Q[1-4][-/' ]|[1-4]Q)(\d\d|{_YEAR})  # Q1 2010
    | {_YEAR}年\d\d?月(\d\d?日)?
    | {_TIME}
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def check_text_is_categorical(values: pd.Series, levels: pd.Index) -> None:
    """Raise if a column would enter as a category only because it is stored as text."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return
    if values.dtype.kind == "c":
        raise ValueError(f"Column {values.name!r} holds complex numbers. Use their real parts.")
    labels = [str(level).strip() for level in levels.tolist()]

    def find_matches(pattern: re.Pattern[str]) -> list[str]:
        return [label for label in labels if pattern.fullmatch(label)]

    name = quote_name(str(values.name))
    advice = f", or write C({name}) if they are categories"
    is_few = len(labels) <= MAX_TEXT_CODES
    if len(date_labels := find_matches(_DATE_OR_TIME)) > len(labels) / 2:
        raise ValueError(
            f"Column {values.name!r} holds dates stored as text, or times of day, such as "
            f"{date_labels[0]!r}. Convert it with pandas.to_datetime or pandas.to_timedelta (in a "
            f"file, write every date like 2024-01-31){advice}."
        )
    if not (is_few and find_matches(_CODE) == labels):
        amounts = _find_amounts(labels)
        if len(amounts) == len(labels) > 1 or len(amounts) > max(2, len(labels) / 2):
            raise ValueError(
                f"Column {values.name!r} holds amounts stored as text, such as {amounts[0]!r}. "
                f"Leave only the number in each cell{advice}."
            )
        if len(find_matches(_NUMBER if is_few else _MEASUREMENT)) > len(labels) / 2:
            raise frames.make_text_error(values, advice)
    max_levels = max(MAX_SMALL_FACTOR_LEVELS, MAX_LEVELS_PER_ROW * len(values))
    if len(labels) > max_levels and find_matches(_MONTH_NAME) != labels:
        raise ValueError(
            f"Column {values.name!r} has {len(labels):,} distinct labels in {len(values):,} rows, "
            f"such as {labels[0]!r}. Convert it if it holds dates or numbers, remove it if it "
            f"identifies rows, use the group term (1 | {name}) in a regression{advice}."
        )


def _find_amounts(labels: list[str]) -> list[str]:
    """The labels that are a number with the most frequent unit, such as "$1.50" or "12 kg"."""
    units = {
        label: _NUMBER.sub("", label).strip("-− ").lower()
        for label in labels
        if _MEASUREMENT.fullmatch(label) and not _ORDINAL.fullmatch(label)
    }
    most_frequent = [unit for unit, _ in Counter(units.values()).most_common(1) if unit]
    return [label for label, unit in units.items() if unit in most_frequent]
