"""The type of a training column, which decides how the same column of new data is read."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import eq, ne
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayeskit.design import dates, frames
from bayeskit.design.levels import factorise, match_levels, refuse_unseen_levels

KINDS = ("number", "date", "duration", "text")

type Comparator = Callable[[Any, Any], Any]

# Letter grades and text that starts with a year are the labels whose order is alphabetical.
_ALPHABETICALLY_ORDERED = re.compile(r"[A-Za-z]|\d{4}[-/QMW].*")


@dataclass(frozen=True, eq=False)
class ColumnType:
    """What the training rows determine about one column.

    Parameters
    ----------
    kind : {"number", "date", "duration", "text"}
        Booleans are numbers, and a Categorical has the kind of its levels.
    is_zone_aware : bool
        Whether the dates have a time zone.
    time_zone : str or None
        The zone's IANA name or UTC offset; None unless the rows share one named zone.
    order : pandas.Index or None
        The levels of an ordered Categorical that the formula compares with <, <=, > or >=.
    date_literals : dict
        Days since 1970-01-01 UTC for each text that the formula compares the dates with.
    """

    kind: str
    is_zone_aware: bool = False
    time_zone: str | None = None
    order: pd.Index | None = None
    date_literals: dict[str, float] = field(default_factory=dict)

    @classmethod
    def learn(cls, values: pd.Series, comparators: Iterable[Comparator] = ()) -> ColumnType:
        """Infer the type of `values`, which the formula compares with text by `comparators`."""
        kind = frames.infer_kind(values)
        if kind == "date":
            zone, *other_zones = dates.find_time_zones(values)
            name = dates.format_time_zone(zone) if zone and not other_zones else None
            return cls(kind, zone is not None, name)
        if getattr(values.dtype, "ordered", False) and set(comparators) - {eq, ne}:
            return cls(kind, order=values.cat.categories)
        return cls(kind)

    def convert(self, values: pd.Series) -> pd.Series:
        """Return new values in this type's time zone, or raise if they are of another kind."""
        kind = frames.infer_kind(values)
        if {kind, self.kind} <= {"number", "text"} or values.empty:
            return values
        frames.refuse_missing(values)
        if self.kind == "date" and infer_dtype(values) == "string":
            values, kind = dates.parse_iso_dates(values), "date"
            problem = f"Column {values.name!r} must hold dates, but has text that is not ISO 8601"
            frames.refuse_rows(values.isna().to_numpy(), values.index, problem)
        if kind != self.kind:
            problem = (
                f"must hold {self.kind}s, as it did"
                if self.kind in ("date", "duration")
                else f"holds {kind}s, but did not"
            )
            raise ValueError(f"Column {values.name!r} {problem} when the model was fitted.")
        return self._convert_time_zone(dates.to_timestamps(values)) if kind == "date" else values

    def _convert_time_zone(self, times: pd.Series) -> pd.Series:
        if times.dt.tz is not None:
            if self.is_zone_aware:
                return times
            raise ValueError(
                f"Column {times.name!r} was fitted with no time zone, so a time in the zone "
                f"{times.dt.tz} is ambiguous. Remove the zone, as with .dt.tz_localize(None)."
            )
        if not self.is_zone_aware:
            return times
        advice = "Give each time a zone or a UTC offset."
        if self.time_zone is None:
            raise ValueError(f"Column {times.name!r} was not fitted in one named zone. {advice}")
        zone = dates.parse_time_zone(self.time_zone)
        times = times.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        problem = f"Column {times.name!r} has a time that {self.time_zone} skips or repeats"
        frames.refuse_rows(times.isna().to_numpy(), times.index, problem, advice)
        return times

    def check_comparison(self, name: str, comparator: Comparator, literal: str) -> None:
        """Raise unless comparing column `name` with the text `literal` is well defined."""
        if self.kind in ("number", "duration"):
            raise ValueError(f"Column {name!r} can't be compared with the text {literal!r}.")
        if self.kind == "date" or comparator in (eq, ne) or self.order is not None:
            return
        if not _ALPHABETICALLY_ORDERED.fullmatch(literal):
            raise ValueError(
                f"Column {name!r} has no order, so it can't be compared with {literal!r} by < or "
                ">. Use pandas.Categorical(values, [lowest, ..., highest], ordered=True)."
            )

    def compare(self, values: pd.Series, comparator: Comparator, literal: str) -> np.ndarray:
        """Compare each converted value with the text `literal`, giving 0.0 or 1.0."""
        if self.kind == "date":
            return comparator(dates.to_epoch_days(values), self.date_literals[literal]) * 1.0
        codes, labels = factorise(values)
        if self.order is None or comparator in (eq, ne):
            return np.array([comparator(str(label), literal) for label in labels], float)[codes]
        (literal_rank,) = match_levels(pd.Index([literal]), self.order)
        if literal_rank < 0:
            hint = frames.suggest_names(literal, map(str, self.order))
            raise ValueError(f"Column {values.name!r} has no level {literal!r}. {hint}")
        ranks = match_levels(labels, self.order)[codes]
        refuse_unseen_levels(values, ranks, self.order)
        return comparator(ranks, literal_rank) * 1.0
