"""Small real data sets, each with its credit and terms of use."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from bayeskit.design.frames import check_name

__all__ = ["Description", "describe", "load", "names"]

_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True, repr=False)
class Description:
    """What a data set holds, whom to credit for it, and on what terms it may be used."""

    name: str
    title: str
    credit: str
    terms: str
    columns: dict[str, str]
    units: dict[str, str]

    def __repr__(self) -> str:
        width = max(map(len, self.columns))
        lines = [f"{self.name}: {self.title}.", f"Credit: {self.credit}", f"Terms: {self.terms}"]
        for column, meaning in self.columns.items():
            unit = f" ({self.units[column]})" if column in self.units else ""
            lines.append(f"  {column:<{width}}  {meaning}{unit}")
        return "\n".join(lines)


def names() -> list[str]:
    """List the data sets that `load` accepts."""
    return list(_read_catalogue())


def load(name: str) -> pd.DataFrame:
    """Read a new copy of a data set.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    pandas.DataFrame
        With its columns' units in `attrs["units"]`.

    Examples
    --------
    >>> load("engel").shape
    (235, 2)
    """
    dates = _get_entry(name).get("dates")
    frame = pd.read_csv(_DIRECTORY / f"{name}.csv", parse_dates=dates)
    frame.attrs["units"] = describe(name).units
    return frame


def describe(name: str) -> Description:
    """Return a data set's credit, terms and columns.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    Description
    """
    entry = _get_entry(name)
    meanings = {column: details[0] for column, details in entry["columns"].items()}
    units = {column: details[1] for column, details in entry["columns"].items() if len(details) > 1}
    return Description(name, entry["title"], entry["credit"], entry["terms"], meanings, units)


def _get_entry(name: str) -> dict[str, Any]:
    check_name(name, names(), f"There is no data set named {name!r}.")
    return _read_catalogue()[name]


@cache
def _read_catalogue() -> dict[str, dict[str, Any]]:
    return tomllib.loads((_DIRECTORY / "catalogue.toml").read_text(encoding="utf-8"))
