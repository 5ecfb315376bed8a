"""Dates of every dtype as timestamps, and time zones as portable names."""

import datetime
import re
from contextlib import suppress
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

DAY = pd.Timedelta(days=1).as_unit("s")
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")


def to_timestamps(values: pd.Series) -> pd.Series:
    """Convert dates, datetimes or periods to datetime64. Mixed time zones become UTC."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.cat.categories.dtype)
    if values.dtype.kind == "M":
        return values
    if infer_dtype(values) == "period":
        return pd.Series(pd.PeriodIndex(values).to_timestamp(), values.index, name=values.name)
    zones = find_time_zones(values)
    if len(zones) > 1 and any(zone is None for zone in zones):
        raise ValueError(f"Column {values.name!r} mixes times with and without a time zone.")
    return pd.to_datetime(values, utc=len(zones) > 1)


def to_epoch_days(values: pd.Series) -> np.ndarray:
    """Convert dates to days since 1970-01-01 UTC. Times with no zone count as UTC."""
    return ((pd.to_datetime(to_timestamps(values), utc=True) - _EPOCH) / DAY).to_numpy(float)


def parse_iso_dates(values: pd.Series) -> pd.Series:
    """Parse ISO 8601 text into Timestamp objects, each with its own offset, or NaT."""
    timestamps = {
        # pandas would also accept "now" and "today".
        text: pd.to_datetime(text, format="ISO8601", errors="coerce")
        if re.match(r"\s*\d{4}", text)
        else pd.NaT
        for text in set(values)
    }
    return pd.Series([timestamps[text] for text in values], values.index, object, values.name)


def find_time_zones(values: pd.Series) -> list[datetime.tzinfo | None]:
    """Return the distinct time zones of a column of dates; None stands for naive values."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return find_time_zones(pd.Series(values.cat.categories))
    if values.dtype != object:
        return [getattr(values.dtype, "tz", None)]
    zones = (getattr(value, "tzinfo", None) for value in values)
    return list({str(zone): zone for zone in zones}.values())  # dateutil's are not hashable


def format_time_zone(zone: datetime.tzinfo) -> str | None:
    """Return the IANA name or the fixed UTC offset of a zone, or None if it has neither."""
    offset = zone.utcoffset(None)
    if offset is not None and not isinstance(zone, ZoneInfo):
        return str(datetime.timezone(offset))
    named_zone = parse_time_zone(str(zone))
    return None if named_zone is None else str(named_zone)


def parse_time_zone(text: str) -> datetime.tzinfo | None:
    """Return the zone that `str(zone)` describes, or None. It never opens a path in `text`."""
    if text == "UTC":
        return datetime.UTC
    if match := re.fullmatch(r"UTC([-+])(\d\d):(\d\d)(?::(\d\d))?", text):
        hours, minutes, seconds = (int(match[1] + part) for part in match.groups("0")[1:])
        return datetime.timezone(datetime.timedelta(hours=hours, minutes=minutes, seconds=seconds))
    if match := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)", text):
        return datetime.timezone(datetime.timedelta(seconds=int(match[1])))
    if match := re.match(r"tzfile\([^']*'(?:.*zoneinfo/)?([^']+)'", text):
        text = match[1]
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(text)
    return None
