"""One panel of a fit's plot: the data, the estimand's curves, and their bands."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayeskit._internal.canvas import (
    ALARM,
    DATA,
    add_legend,
    escape_label,
    format_column_label,
    get_colours,
)
from bayeskit._internal.validation import get_interval_levels
from bayeskit.design.levels import factorise
from bayeskit.effects import grouping
from bayeskit.effects.curves import Curves, estimate_curves
from bayeskit.effects.estimates import get_estimand_name
from bayeskit.effects.inputs import build_grid, has_discrete_grid, list_inputs, list_predictors
from bayeskit.effects.kaplan_meier import FollowUp
from bayeskit.likelihoods.supports import Circle
from bayeskit.plots.resolution import count_grid_points
from bayeskit.posterior import Posterior
from bayeskit.predictive import Mixture
from bayeskit.predictive.base import MIN_SIMULATIONS
from bayeskit.workflow.series import Scale, SeriesRenderer

MAX_CURVES = 20
MAX_BANDS = 7
MAX_LEVELS = 200
MODE_LABELS = {
    "typical": " of a typical group",
    "population": " over the population of groups",
    "new": " of a new group",
}


@dataclass(eq=False)
class FitPanel:
    """The fit along `column`, with a curve for each level of `by` or of the response."""

    posterior: Posterior
    column: str
    by: str | None
    at: dict[str, Any]
    prob: float
    groups: grouping.GroupsOption

    def __post_init__(self) -> None:
        posterior = self.posterior
        self.has_levels = posterior.likelihood.has_levels
        self.estimand = escape_label(get_estimand_name(posterior, self.has_levels))
        self.named_columns = [self.column, *([self.by] if self.by else []), *self.at]
        is_discrete = has_discrete_grid(posterior, self.column)
        value_count = 0 if is_discrete else posterior.data[self.column].nunique()
        point_count = count_grid_points(value_count, self._probe_curve)
        grid = build_grid(posterior, self.column, self.at, point_count).drop_duplicates(self.column)
        self.grid = grid.iloc[:: -(-len(grid) // MAX_LEVELS) if is_discrete else 1]
        self.scale = Scale.from_column(self.grid[self.column], is_discrete)
        self.by_levels = [None] if self.by is None else list(factorise(posterior.data[self.by])[1])
        if len(self.by_levels) > MAX_CURVES:
            raise ValueError(
                f"{self.by} has {len(self.by_levels):,} values, and by= takes up to {MAX_CURVES}. "
                f"Choose one with at={{{self.by!r}: ...}}."
            )
        if self.by and self.has_levels:
            raise ValueError(
                f"Each level of the response has a curve already. Fix {self.by} with at=."
            )
        self.curves = list(self._estimate_curves())

    @cached_property
    def held_columns(self) -> list[str]:
        """Columns that vary in the data but not in this panel, so the two are not comparable."""
        label_columns = grouping.list_label_only_columns(self.posterior)
        shown = {self.column, self.by, self.posterior.observed.name, *label_columns} - set(self.at)
        parameters = self.posterior.likelihood.parameters
        shown |= {parameter.column for key, parameter in parameters.items() if key != "trials"}
        shown |= set(self.posterior.series_columns)
        others = (name for name in list_inputs(self.posterior) if name not in shown)
        return [name for name in others if self.posterior.data[name].nunique() > 1]

    def draw(self, ax: Axes) -> None:
        labels, data = self.posterior.observed.labels, self.posterior.data
        response = format_column_label(data, self.posterior.observed.name)
        if labels:
            event = "" if self.has_levels else f" = {escape_label(labels.levels[1])}"
            response = f"Probability of {response}{event}"
            ax.set_ylim(-0.04, 1.04)
        elif self.estimand != "mean":
            response = f"{response}: {self.estimand}"
        ax.set(xlabel=format_column_label(data, self.column), ylabel=response)
        self.scale.configure_axis(ax)
        series, observations = list(self._list_series()), self.posterior.sample_observations()
        count, is_single = len(series), len(series) == 1
        colours = get_colours(count, ordered=self.has_levels and count > 4)
        for index, (label, table, y, mask) in enumerate(series):
            renderer = SeriesRenderer(ax, self.scale, colours[index], index, count)
            if circle := self.posterior.likelihood.circle:
                table, y = self._unwrap_angles(circle, table, y)
            renderer.draw_estimate(table["mean"], label)
            if count <= MAX_BANDS or self.scale.has_levels:
                band_label = f"{self.prob:.0%} for the {self.estimand}" * is_single
                renderer.draw_band(table["lower"], table["upper"], band_label)
            if not self.held_columns:
                draw_data = renderer.draw_proportions if labels else renderer.draw_points
                data_label = "observed share" if labels else "data"
                rows = observations[mask[observations]]
                is_censored = self._is_lower_bound[rows]
                rows, censored = rows[~is_censored], rows[is_censored]
                draw_data(data[self.column].iloc[rows], y[rows], data_label * is_single)
                if len(censored):
                    column = data[self.column].iloc[censored]
                    renderer.draw_points(column, y[censored], "censored" * is_single, marker="^")
        if not self.scale.has_levels and _needs_log_axis(self.posterior, self.column):
            ax.set_xscale("log")
        if _needs_log_axis(self.posterior, self.posterior.observed.name):
            ax.set_yscale("log")
        if self.held_columns:
            renderer.draw_rug(data[self.column])
        elif is_single and not labels and self._has_predictive_band:
            self._draw_predictive_band(renderer, table["mean"].to_numpy())
        if empty_cells := " or ".join(filter(None, (curves.empty_cells for curves in self.curves))):
            text = f"Not identified by the data, which has no\n{escape_label(empty_cells)}"
            style: Any = {"color": ALARM, "size": "small", "ha": "center", "va": "top"}
            ax.annotate(text, (0.5, -0.3), xycoords=ax.xaxis.label, **style)

    def add_legend(self, ax: Axes) -> None:
        """Add the legend, and a title that lists the columns held constant."""
        title = self.posterior.observed.name if self.has_levels else self.by
        is_long = len(ax.get_legend_handles_labels()[0]) > 5
        position = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if is_long else {}
        add_legend(ax, title=title and escape_label(title), title_fontsize="small", **position)
        # Trials and exposures set the scale of the axis, so their values are listed.
        typical = set(list_predictors(self.posterior)) & set(self.held_columns) - set(self.at)
        sizes = {name: self.grid[name].iloc[0] for name in self.held_columns if name not in typical}
        settings = [f"{name} = {value}" for name, value in (sizes | self.at).items()]
        settings += ["other predictors typical"] * bool(typical)
        if settings:
            text = escape_label(f"With {', '.join(settings)}")
            ax.set_title(text, loc="left", size="small", color=DATA)

    @property
    def _has_predictive_band(self) -> bool:
        """False if a known parameter varies by row, or if the density is only a working model."""
        columns = (parameter.column for parameter in self.posterior.likelihood.parameters.values())
        varies = any(self.posterior.data[name].nunique() > 1 for name in columns if name)
        return not varies and self.posterior.likelihood.estimand == "mean"

    def _probe_curve(self, point_count: int, indices: np.ndarray) -> np.ndarray:
        grid = build_grid(self.posterior, self.column, self.at, point_count)
        rows = grid.iloc[indices].reset_index(drop=True)
        columns = [self.column, *self.at]
        curves = estimate_curves(self.posterior, rows, columns, None, self.prob, self.has_levels)
        return curves.tables[0]["mean"].to_numpy()

    def _estimate_curves(self) -> Iterator[Curves]:
        codes = factorise(self.posterior.data[self.by])[0] if self.by else None
        for code, level in enumerate(self.by_levels):
            grid = self.grid.assign(**{self.by: level}) if self.by else self.grid
            if self.by and not self.held_columns:  # limit the curve to the range of its data
                in_range = self.scale.find_in_range(self.posterior.data[self.column][codes == code])
                grid = grid[in_range] if in_range.any() else grid
            yield estimate_curves(
                self.posterior, grid, self.named_columns, self.groups, self.prob, self.has_levels
            )

    def _list_series(self) -> Iterator[tuple[str, pd.DataFrame, np.ndarray, np.ndarray]]:
        """Yield each curve's label and table, the responses, and a mask of the curve's rows."""
        y, labels = self.posterior.observed.values, self.posterior.observed.labels
        all_rows, first = np.ones(len(y), dtype=bool), self.curves[0]
        if labels and self.has_levels:
            for level, score, table in zip(labels.levels, labels.scores, first.tables, strict=True):
                yield f" {escape_label(level)}", table, y == score, all_rows
        elif self.by is None:
            suffixes = (MODE_LABELS[mode] for mode in first.modes.values() if mode != "fitted")
            yield self.estimand + next(suffixes, ""), first.tables[0], y, all_rows
        else:
            codes = factorise(self.posterior.data[self.by])[0]
            for code, (level, curves) in enumerate(zip(self.by_levels, self.curves, strict=True)):
                table = curves.tables[0].reindex(self.grid.index)
                yield f" {escape_label(level)}", table, y, codes == code

    @cached_property
    def _is_lower_bound(self) -> np.ndarray:
        """Whether each row's true value may lie above its response."""
        if not self.posterior.likelihood.has_limits:
            return np.zeros(len(self.posterior.data), dtype=bool)
        follow_up = FollowUp.from_posterior(self.posterior)
        return follow_up.bound > follow_up.time

    def _unwrap_angles(
        self, circle: Circle, table: pd.DataFrame, y: np.ndarray
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Make the curve continuous, and move each response to the turn that is nearest to it."""
        mean = table["mean"].ffill().bfill().to_numpy()
        curve = np.unwrap(mean, period=circle.period)
        x = self.scale.to_positions(self.posterior.data[self.column])
        y = circle.align(y[:, None], np.interp(x, self.scale.positions, curve))[:, 0]
        return table[["mean", "lower", "upper"]].add(curve - mean, axis=0), y

    def _draw_predictive_band(self, renderer: SeriesRenderer, curve: np.ndarray) -> None:
        """Draw the interval of a new row, which is in a new group of each unnamed factor."""
        posterior = self.posterior
        if posterior.independent_rows:
            parents = grouping.find_parent_labels(posterior, self.grid.filter(self.named_columns))
            modes = grouping.choose_modes(posterior, [*self.named_columns, *parents], None, "new")
            predictive: Any = posterior.predict_marginal(self.grid.assign(**parents), groups=modes)  # type: ignore[attr-defined]
            bounds = _simulate_interval(predictive, self.prob, curve)
        else:
            bounds = np.array(posterior.predict(self.grid).interval(self.prob))
        bounds[:, self.curves[0].tables[0]["mean"].isna()] = np.nan
        if np.isinf(bounds).any():  # as under 1 / y; the band then ends at the edge of the axes
            limits = renderer.ax.set_ylim(renderer.ax.get_ylim())
            bounds = np.clip(bounds, *limits)
        renderer.draw_band(bounds[0], bounds[1], f"{self.prob:.0%} for a new row", is_wide=True)


def _simulate_interval(predictive: Mixture, prob: float, curve: np.ndarray) -> np.ndarray:
    """Return (2, rows) bounds. All rows share their random numbers, so that the band is smooth."""
    repeats, bounds = -(-MIN_SIMULATIONS // predictive.draws), []
    for index in range(len(predictive)):
        replicates = predictive.replicates(slice(index, index + 1), seed=0, repeats=repeats)
        if predictive.circle:
            replicates = predictive.circle.align(replicates, curve[index])
        bounds.append(np.quantile(replicates, get_interval_levels(prob), method="inverted_cdf"))
    return np.array(bounds, dtype=float).T


def _needs_log_axis(posterior: Posterior, name: str) -> bool:
    """Whether the formula takes the column's logarithm, and it spans a factor of over 100."""
    column = posterior.data[name]
    is_logged = f"log({name})" in posterior.model.formula.replace("`", "")
    return is_logged and column.dtype.kind in "iuf" and 0 < 100 * column.min() < column.max()
