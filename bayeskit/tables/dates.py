"""Choosing the format with which pandas parses a text column as dates or times."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayeskit.tables.cells import describe_first_cell

_MONTH = (
    r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|tember|ember|ober|ust|ch|il|e|y|t)?\.?"
)
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([AaPp][Mm])?"
_TIME_SUFFIX = rf"(?:,? +|[T:])({_CLOCK})$"
_FIELD = re.compile(r"\d+|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)")
# The candidate orders of the fields, by the layout of a value: Y is four digits, 9 is one or two,
# and b is a month name.
_FIELD_ORDERS = {
    r"Y[-/.]9[-/.]9|Y年9月9日": ["Ymd"],
    r"9\. ?9\. ?Y": ["dmY"],
    r"9/9/Y|9-9-Y": ["dmY", "mdY"],
    r"9\.9\.9": ["dmy"],
    r"9/9/9|9-9-9": ["dmy", "mdy", "ymd"],
    r"9\W*b\W*Y": ["dbY"],
    r"9\W*b\W*9": ["dby"],
    r"b\W*9\W+Y": ["bdY"],
    r"b\W*9\W+9": ["bdy"],
    r"Y\W*b\W*9": ["Ybd"],
    r"b\W*Y": ["bY"],
    r"Y\W*b": ["Yb"],
    r"b[- ']+9": ["by"],
    r"9[-/.]Y": ["mY"],
    r"Y[-/]9|Y[- ]?[Mm]9|Y年9月": ["Ym"],
}
_QUARTER = r"(?i)(\d{4})[- /]?Q([1-4])|Q([1-4])[- /]?(\d{4})"
_WEEK = r"(\d{4})-?[Ww](\d\d?)(?:-([1-7]))?"
_ISO_DATE = r"\d{4}-\d\d?-\d\d?([T ]\d.*)?|\d{8}T\d.*"
# Excel and strptime assign these two-digit years to different centuries, or to the far future.
_AMBIGUOUS_YEARS = (2040, 2068)

type DateColumn = tuple[pd.Series, dict[str, Any]]


def parse_dates(
    column: pd.Series, fitted_format: Mapping[str, Any], date_format: str | None
) -> DateColumn | None:
    """Parse a text column as dates or durations, or return None if any cell is neither.

    A month, quarter or week becomes its first day. The second result describes the format.
    `date_format` overrides detection, and `fitted_format` resolves ambiguity.
    """
    values = column.dropna().drop_duplicates()
    if values.empty or not (date_format or re.search(r"\d", values.iloc[0])):
        return None
    fitted_date_format = fitted_format.get("date_format")
    result: DateColumn | None
    if date_format or (
        fitted_date_format and not _apply_format(values, fitted_date_format).hasnans
    ):
        result = _parse_with_format(values, date_format or str(fitted_date_format))
    elif _match_all(values, _CLOCK):
        # All like 1:10 and 1:20, they are dilutions or odds.
        is_ratio = _match_all(values, r"1:\d\d") and not fitted_format.get("period")
        result = None if is_ratio else (_parse_clock_times(values), {"period": "time"})
    elif _match_all(values, _ISO_DATE):
        result = _parse_iso_dates(values, fitted_format)
    elif _match_all(values, _QUARTER):
        quarters = values.map(lambda value: re.sub(_QUARTER, r"\1\4Q\2\3", value))
        starts = pd.PeriodIndex(quarters, freq="Q").to_timestamp()
        result = pd.Series(starts, values.index), {"period": "quarter"}
    elif _match_all(values, _WEEK):
        year, week, day = values.str.extract(_WEEK).fillna("1").T.to_numpy()
        weeks = pd.Series(year + " " + week + " " + day, values.index)
        result = pd.to_datetime(weeks, format="%G %V %u", errors="coerce"), {"period": "week"}
    else:
        detected = _detect_format(values, fitted_date_format)
        result = _parse_with_format(values, detected) if detected else None
    if result is None or result[0].hasnans:
        return None
    dates = result[0].set_axis(values).reindex(column)
    return dates.set_axis(column.index).rename(column.name), result[1]


def _match_all(values: pd.Series, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, values.iloc[0]) and values.str.fullmatch(pattern).all())


def _parse_clock_times(values: pd.Series) -> pd.Series:
    """Parse h:mm, h:mm:ss and 12-hour times as the duration since midnight."""
    fields = values.str.extract(_CLOCK)
    hours, minutes, seconds = (fields[index].astype(float) for index in range(3))
    if not (ambiguous := values[(hours > 24) & seconds.isna()]).empty:
        raise ValueError(
            f"{describe_first_cell(ambiguous)} may be hours:minutes or minutes:seconds. Write "
            "durations as h:mm:ss."
        )
    hours = hours.mask(fields[3].notna(), hours % 12 + 12 * (fields[3].str.lower() == "pm"))
    seconds = 3600 * hours + 60 * minutes + seconds.fillna(0)
    return pd.to_timedelta(seconds, unit="s").dt.round("us").dt.as_unit("us")


def _parse_iso_dates(values: pd.Series, fitted_format: Mapping[str, Any]) -> DateColumn | None:
    """Keep a common UTC offset, so that the model interprets later naive times in it."""
    values = values.str.replace(r" ?(UTC|GMT)$", "Z", regex=True)
    offsets = values.str.extract(r"[T ]\d[\d:.]* ?(Z|[-+][\d:]+)$")[0]
    has_mixed_offsets = offsets.nunique() > 1
    if offsets.hasnans and (offsets.notna().any() or fitted_format.get("mixed_offsets")):
        raise ValueError(
            f"{describe_first_cell(values[offsets.isna()])} has no UTC offset, unlike the other "
            "times in this column or in the fitted data. Add one, as in 2024-01-31T09:00+01:00."
        )
    dates = pd.to_datetime(values, format="ISO8601", utc=has_mixed_offsets, errors="coerce")
    return dates, {"mixed_offsets": True} if has_mixed_offsets else {}


def _parse_with_format(values: pd.Series, date_format: str) -> DateColumn:
    if (dates := _apply_format(values, date_format)).hasnans:
        cell = describe_first_cell(values[dates.isna()])
        raise ValueError(f"{cell} does not match the date format {date_format!r}.")
    if "%y" in date_format and (is_ambiguous := dates.dt.year.between(*_AMBIGUOUS_YEARS)).any():
        cell = describe_first_cell(values[is_ambiguous])
        raise ValueError(f"{cell} could be in either century. Write years with four digits.")
    if (times := values.str.extract(_TIME_SUFFIX)[0]).notna().any():
        dates = dates + _parse_clock_times(times.fillna("0:00").rename(values.name))
    return dates, {"date_format": date_format} | (
        {} if "%d" in date_format else {"period": "month"}
    )


def _apply_format(values: pd.Series, date_format: str) -> pd.Series:
    """Parse the date part of each value, with NaT where it does not match."""
    days = _normalize_days(values)
    return pd.to_datetime(days, format=date_format.replace("%B", "%b"), errors="coerce")


def _normalize_days(values: pd.Series) -> pd.Series:
    """Drop times of day, weekdays and ordinal suffixes, and abbreviate month names."""
    days = values.str.replace(_TIME_SUFFIX, "", regex=True).str.replace(_WEEKDAY, "", regex=True)
    days = days.str.replace(_MONTH, r"\1", regex=True)
    return days.str.replace(r"(\d)(?:st|nd|rd|th)\b", r"\1", regex=True)


def _detect_format(values: pd.Series, fitted_format: str | None) -> str | None:
    candidates = _list_candidate_formats(_normalize_days(values.iloc[:1]).iloc[0])
    parsed = {candidate: _apply_format(values, candidate) for candidate in candidates}
    parsed = {candidate: dates for candidate, dates in parsed.items() if not dates.hasnans}
    if not parsed:
        return None
    # The order of the fields carries over to new data, whatever separates them.
    fitted_order = re.findall("%(.)", (fitted_format or "").lower())
    for candidate in parsed:
        if re.findall("%(.)", candidate.lower()) == fitted_order:
            return candidate
    date_format, dates = next(iter(parsed.items()))
    ends_in_next_year = (dates.dt.month == (dates.dt.year + 1) % 100).all()
    if date_format in ("%Y-%m", "%Y/%m") and ends_in_next_year and len(values) > 1:
        return None  # seasons or fiscal years: 2010-11, 2011-12
    _check_unambiguous(values, parsed)
    return date_format


def _list_candidate_formats(value: str) -> list[str]:
    """List the strptime formats that fit the layout of one value."""
    symbols = {1: "9", 2: "9", 4: "Y"}
    layout = _FIELD.sub(
        lambda field: symbols.get(len(field[0]), "?") if field[0].isdigit() else "b", value
    )
    if re.fullmatch(r"9\.9\.9|9-9-9", layout) and len(value) < len("01.01.19"):
        return []  # a version or an item number, such as 1.2.10
    template = _FIELD.sub("%{}", re.sub("[{}%]", "", value))
    return [
        template.format(*order)
        for pattern, orders in _FIELD_ORDERS.items()
        if re.fullmatch(pattern, layout)
        for order in orders
    ]


def _check_unambiguous(values: pd.Series, parsed: dict[str, pd.Series]) -> None:
    (first_format, dates), *others = parsed.items()
    ambiguous, cause = values[:0], ""
    for _, other_dates in others:
        if ambiguous.empty:
            ambiguous = values[other_dates != dates]
            cause = "may have the day or the month first"
            cause += ", or the year" * any(key.startswith("%y") for key in parsed)
    if "%y" in first_format and "%d" not in first_format:
        years = dates.dt.year
        # Read as years, days of the month give a sparse series, or one that spans 28 to 31 years.
        months = 12 * years + dates.dt.month
        is_sparse = months.max() - months.min() > 3 * len(values)
        if years.between(2001, 2031).all() and (is_sparse or years.nunique() >= 28):
            ambiguous, cause = values, "may end in a day or in a year"
    if not ambiguous.empty:
        raise ValueError(
            f"{describe_first_cell(ambiguous)} {cause}. Write dates like 2024-01-31, or set "
            f"--date-format COLUMN=FORMAT with {' or '.join(parsed)}."
        )
