"""Data, estimates and bands along an axis that holds either quantities or levels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes

from bayeskit._internal.canvas import DATA, MODEL, set_tick_labels
from bayeskit.design.frames import holds_dates, holds_quantities

MAX_POINTS = 5000
MAX_BINS = 12


@dataclass(frozen=True, eq=False)
class Scale:
    """A column's distinct `values`, in order. Levels are at 0, 1, 2 and so on."""

    values: pd.Index
    has_levels: bool

    @classmethod
    def from_column(cls, column: pd.Series, as_levels: bool = False) -> Self:
        distinct = pd.Index(column.drop_duplicates().sort_values().tolist(), tupleize_cols=False)
        if as_levels or not holds_quantities(column) or len(distinct) <= 2:
            return cls(distinct, True)
        return cls(pd.DatetimeIndex(distinct) if holds_dates(column) else distinct, False)

    @property
    def positions(self) -> np.ndarray:
        return self.to_positions(self.values)

    def to_positions(self, values: Any) -> np.ndarray:
        """Return axis coordinates, with NaN for a level that is not on the axis."""
        if self.has_levels:
            codes = self.values.get_indexer(pd.Index(values.tolist(), tupleize_cols=False))
            return np.where(codes < 0, np.nan, codes)
        if isinstance(self.values, pd.DatetimeIndex):
            return dates.date2num(pd.DatetimeIndex(values).tz_localize(None))
        if isinstance(self.values, pd.TimedeltaIndex):
            return np.asarray(pd.TimedeltaIndex(values) / pd.Timedelta(days=1))
        return np.asarray(values, dtype=float)

    def find_in_range(self, column: pd.Series) -> np.ndarray:
        """Return a mask of the values within one grid step of the range of `column`."""
        x, positions = self.to_positions(column), self.positions
        if self.has_levels:
            return np.isin(positions, x)
        step = positions[1] - positions[0]
        return (x.min() - step <= positions) & (positions <= x.max() + step)

    def configure_axis(self, ax: Axes) -> None:
        if self.has_levels:
            set_tick_labels(ax.xaxis, self.values)
            ax.set_xlim(-0.6, len(self.values) - 0.4)
        elif isinstance(self.values, pd.DatetimeIndex):
            ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif isinstance(self.values, pd.TimedeltaIndex):
            ax.set_xlabel(f"{ax.get_xlabel()} (days)")


@dataclass(frozen=True)
class SeriesRenderer:
    """Draws one of `count` series. At each level the series are offset horizontally."""

    ax: Axes
    scale: Scale
    colour: Any = MODEL
    index: int = 0
    count: int = 1

    @property
    def width(self) -> float:
        return 0.7 / self.count * self.scale.has_levels

    @property
    def shift(self) -> float:
        return (self.index - (self.count - 1) / 2) * self.width

    def draw_estimate(self, y: Any, label: str) -> None:
        style: Any = (
            {"marker": "o", "ls": "", "mfc": "white", "ms": 5} if self.scale.has_levels else {}
        )
        self.ax.plot(
            self.scale.positions + self.shift, y, c=self.colour, label=label, zorder=4, **style
        )

    def draw_band(self, lower: Any, upper: Any, label: str, is_wide: bool = False) -> None:
        x = self.scale.positions + self.shift
        style: Any = {"color": self.colour, "label": label, "alpha": 0.13 if is_wide else 0.3}
        if not self.scale.has_levels:
            self.ax.fill_between(x, lower, upper, lw=0, zorder=1 if is_wide else 3, **style)
        elif is_wide:
            self.ax.bar(x, upper - lower, self.width, lower, zorder=1, **style)
            self.ax.use_sticky_edges = False
        else:
            self.ax.vlines(x, lower, upper, lw=3, zorder=3, **style | {"alpha": 1})

    def draw_points(
        self, column: pd.Series, y: np.ndarray, label: str = "", marker: str = "o"
    ) -> None:
        """Scatter up to `MAX_POINTS` random rows, with horizontal jitter at each level."""
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(y))[:MAX_POINTS]
        x = self.scale.to_positions(column.iloc[rows]) + self.shift
        x += self.width * (rng.uniform(-0.4, 0.4, len(x)) if column.duplicated().any() else 0.2)
        label += f" ({MAX_POINTS:,} of {len(y):,})" * bool(label and len(y) > MAX_POINTS)
        size, alpha = (12, 0.55) if len(y) < 400 else (4, 0.4)
        style: Any = {"color": self._data_colour, "alpha": alpha, "lw": 0, "marker": marker}
        self.ax.scatter(x, y[rows], size if marker == "o" else 2.5 * size, label=label, **style)

    def draw_proportions(self, column: pd.Series, is_event: np.ndarray, label: str = "") -> None:
        """Scatter the proportion of events at each distinct value, or in bins of equal count."""
        rows = pd.DataFrame({"x": self.scale.to_positions(column), "share": is_event})
        is_discrete = self.scale.has_levels or rows["x"].nunique() <= MAX_BINS
        count = np.clip(len(rows) // 15, 2, MAX_BINS)
        bins = rows["x"] if is_discrete else (rows["x"].rank() - 1) * count // len(rows)
        means = rows.groupby(bins.to_numpy()).mean()
        x = means["x"] + self.shift + self.width / 5
        self.ax.scatter(x, means["share"], 18, color=self._data_colour, lw=0, label=label, zorder=5)

    def draw_rug(self, column: pd.Series) -> None:
        """Mark the data's positions along the bottom of the axes."""
        if not self.scale.has_levels:
            x = np.unique(self.scale.to_positions(column))
            x, transform = x[:: -(-len(x) // 1000)], self.ax.get_xaxis_transform()
            self.ax.plot(x, 0 * x + 0.015, "|", color=DATA, alpha=0.3, transform=transform)

    @property
    def _data_colour(self) -> Any:
        return DATA if self.count == 1 else self.colour
