"""The time step of a series, learned from the gaps between its rows."""

from typing import NamedTuple

import numpy as np

TOLERANCE = 0.15
"""A gap within this many steps of a whole number of steps is on the grid."""

MAX_MEDIAN_LAG = 4
"""If the typical gap is more steps than this, the smallest gap is not the series' own step."""

DAYS_PER_MONTH = 365.2425 / 12


class TimeGrid(NamedTuple):
    """One lag in the units of the time column, and whether all lags are whole numbers."""

    step: float
    is_regular: bool


def learn_time_grid(gaps: np.ndarray, is_date: bool, requires_regular: bool) -> TimeGrid:
    """Find the grid of the positive `gaps`. Irregular times have the median gap as their step."""
    step = _snap_to_calendar(gaps[gaps < (1 + 2 * TOLERANCE) * gaps.min()].mean(), is_date)
    lags = np.rint(gaps / step)
    step = _snap_to_calendar(gaps.sum() / lags.sum(), is_date)
    is_on_grid = not find_off_grid(gaps / step).any()
    if is_on_grid and (requires_regular or np.median(lags) <= MAX_MEDIAN_LAG):
        return TimeGrid(step, True)
    return TimeGrid(float(np.median(gaps)), False)


def find_off_grid(lags: np.ndarray) -> np.ndarray:
    """Return a mask of the `lags` that are not whole numbers."""
    return np.abs(lags - np.rint(lags)) > TOLERANCE


def _snap_to_calendar(step: float, is_date: bool) -> float:
    """Months vary in length, and so do days under daylight saving time."""
    if not is_date:
        return float(step)
    months, days = round(step / DAYS_PER_MONTH), round(step)
    is_whole_weeks = step % 7 == 0 and step < 60
    if months and abs(step - months * DAYS_PER_MONTH) < 2.5 and not is_whole_weeks:
        return months * DAYS_PER_MONTH
    return float(days if days and abs(step - days) < 0.05 else step)
