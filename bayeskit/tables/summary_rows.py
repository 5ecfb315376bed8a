"""Detecting rows of totals or other statistics, which must not be fitted as observations."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from bayeskit.tables.cells import to_text_array

_MAX_SUMMARY_ROWS = 6
_SUMMARY_LABEL = re.compile(
    r"(?i)((grand|overall|column) )?"
    r"(totals?|totale|totaal|sum|summe|gesamt|insgesamt|итого|合计|合計"
    r"|mean|average|avg|mittelwert|moyenne|st(d|andard)\.? ?dev(iation|\.)?)"
    r"(:|\s*\(.*\)|,? (all|of all|for all)\b.*)?"
)
_SUBTOTAL_LABEL = r"(?i)(.* )?(sub-?total|zwischensumme)( .*|:)?"
_STATISTICS: dict[str, Callable[[np.ndarray], float]] = {
    "sums": np.sum,
    "means": np.mean,
    "standard deviations": lambda x: x.std(ddof=1),
}
_MAX_COINCIDENCE_PROBABILITY = 1e-6


def check_summary_rows(frame: pd.DataFrame) -> None:
    """Raise a ValueError if a row is labelled as a summary, or equals a statistic of the others."""
    row_count = len(frame)
    # The first row, and each of the last rows against those above it.
    candidates = [*range(max(row_count - _MAX_SUMMARY_ROWS, 1), row_count), 0][:row_count]
    for _, column in frame.select_dtypes(["str", "object"]).items():
        sample = to_text_array(column.iloc[candidates].to_frame())[:, 0]
        for row_index, label in zip(candidates, sample, strict=True):
            if _SUMMARY_LABEL.fullmatch(label) and (column == label).sum() == 1:
                raise _make_error(frame.index[row_index], f"totals or statistics ({label!r})")
        labels = column.drop_duplicates().astype(str)
        if not (subtotals := labels[labels.str.fullmatch(_SUBTOTAL_LABEL)]).empty:
            raise _make_error(subtotals.index[0], f"subtotals ({subtotals.iloc[0]!r})")
    numeric = frame.select_dtypes("number", exclude="timedelta")
    columns = [column.to_numpy(float) for _, column in numeric.items()]
    for row_index in candidates:
        others = slice(row_index) if row_index else slice(1, None)
        pairs = [(x[row_index], x[others]) for x in columns if np.isfinite(x[row_index])]
        if statistic := _identify_statistic(pairs):
            raise _make_error(frame.index[row_index], f"totals or statistics (column {statistic})")


def _identify_statistic(pairs: list[tuple[float, np.ndarray]]) -> str | None:
    """Name the statistic that a row holds. Each pair is one cell and the rest of its column."""
    # For each statistic that all cells match so far, the probability that data would by chance.
    probabilities = dict.fromkeys(_STATISTICS, 1.0)
    large_sum_count = 0
    for value, others in pairs:
        if len(others := others[np.isfinite(others)]) < 3:
            continue
        # Half a unit in the last printed digit; rounding errors add up in a sum.
        tolerance = 0.5 * 10.0 ** -len(np.format_float_positional(value).partition(".")[2])
        tolerance = max(tolerance, 1e-9 * abs(value))
        is_sum = abs(value - others.sum()) <= tolerance * np.sqrt(len(others) if value % 1 else 1)
        if is_sum and abs(value) > 1.5 * abs(others).max():
            term_count = np.count_nonzero(others)
            # Small counts such as 1, 2, 3, 6 coincide often, so they need a second column.
            if term_count >= 6 and abs(value) >= 20:
                return "sums"
            large_sum_count += int(term_count >= 3)
        for name, statistic in list(_STATISTICS.items()):
            if name in probabilities and abs(value - statistic(others)) <= tolerance:
                frequency = np.mean(abs(others - value) <= tolerance)
                probabilities[name] *= max(frequency, tolerance / max(others.std(), tolerance))
            else:
                probabilities.pop(name, None)
    if large_sum_count >= 2:
        return "sums"
    significant = (name for name, p in probabilities.items() if p < _MAX_COINCIDENCE_PROBABILITY)
    return next(significant, None)


def _make_error(row_number: int, content: str) -> ValueError:
    return ValueError(
        f"row {row_number} looks like a row of {content}. Delete it; if it is an observation, "
        "rename it or move it to the middle of the table."
    )
