"""Survival curves, P(Y > t), with their posterior bands."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayeskit._internal.chunking import split_rows
from bayeskit._internal.validation import get_interval_levels
from bayeskit.design import as_frame, frames
from bayeskit.design.levels import factorise
from bayeskit.effects import grouping
from bayeskit.effects.inputs import list_inputs
from bayeskit.effects.kaplan_meier import FollowUp
from bayeskit.effects.table import SUMMARY_COLUMNS, summarize_draws
from bayeskit.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID_POINTS = 100
MAX_TIMES = 1000
MAX_CURVES = 20
MIN_MATCHING_ROWS = 10
"""A new row gets a Kaplan-Meier estimate if this many fitted rows have all of its inputs."""


@dataclass(frozen=True, eq=False, repr=False)
class SurvivalCurves:
    """What `predict_survival` returns: the posterior of P(Y > t) for each curve and time.

    Attributes
    ----------
    index : pandas.Index
        The label of each curve: a row of `new`, or a level of `by`.
    times : pandas.Index
    mean, sd, lower, upper : ndarray of shape (curves, times)
        The posterior's summary. `mean` is also the predicted probability for a new row.
    prob : float
        The probability between `lower` and `upper`, at each time.
    note : str
        Names the groups averaged over, and any extrapolation.
    """

    index: pd.Index
    times: pd.Index
    mean: np.ndarray
    sd: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    prob: float
    note: str
    _labels: list[str]
    _follow_ups: list[FollowUp | None]
    _last_time: float

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the curves.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper`, indexed by curve and time.
        """
        index = pd.MultiIndex.from_product([self.index.to_flat_index(), self.times])
        return pd.DataFrame({name: getattr(self, name).ravel() for name in SUMMARY_COLUMNS}, index)

    def __repr__(self) -> str:
        return f"{self.to_frame()}\n{self.note}".rstrip("\n")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curves and bands, beside the Kaplan-Meier estimate of any matching fitted rows.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        from bayeskit._internal import canvas

        if len(self.index) > MAX_CURVES:
            raise ValueError(
                f"A plot takes up to {MAX_CURVES} curves, not {len(self.index):,}. Pass fewer "
                "rows, or average them with by=."
            )
        ax, order = canvas.get_axes(ax), np.argsort(self.times)
        times, colours = self.times[order], canvas.get_colours(len(self.index))
        for curve, (label, follow_up) in enumerate(
            zip(self._labels, self._follow_ups, strict=True)
        ):
            style: Any = {"color": colours[curve]}
            ax.plot(times, self.mean[curve, order], label=f" {canvas.escape_label(label)}", **style)
            bounds = self.lower[curve, order], self.upper[curve, order]
            ax.fill_between(times, *bounds, alpha=0.18, lw=0, **style)
            if follow_up:
                ax.step(*follow_up.estimate_survival(), where="post", lw=0.8, **style)
        ax.fill_between([], [], color=canvas.GUIDE, alpha=0.4, lw=0, label=f"{self.prob:.0%} band")
        if any(self._follow_ups):
            ax.step([], [], color=canvas.DATA, lw=0.8, label="Kaplan-Meier")
        if times[-1] > self._last_time:
            ax.axvline(self._last_time, color=canvas.GUIDE, ls=":", label="last observed time")
        ax.set(xlabel=canvas.escape_label(self.times.name), ylabel="Survival probability")
        ax.set_ylim(-0.02, 1.02)
        if times[0] < times[-1]:
            ax.set_xlim(times[0], times[-1])
        canvas.add_legend(ax)
        return ax


def predict_survival(
    posterior: Posterior,
    new: object,
    times: ArrayLike | None,
    prob: float,
    by: str | None,
    groups: grouping.GroupsOption,
) -> SurvivalCurves:
    """See `RegressionFit.predict_survival`."""
    get_interval_levels(prob)
    if posterior.observed.labels:
        raise ValueError(
            f"The levels of {posterior.observed.name!r} have no survival function. Use "
            "predict(...).probabilities."
        )
    fitted, rows = FollowUp.from_posterior(posterior), posterior.data if new is None else new
    rows, grid = as_frame(rows), _validate_times(times, fitted)
    index, codes = _assign_curves(rows, by, is_averaged=new is None)
    curves = list(_group_indices(codes, len(index)))
    entry = posterior.likelihood.parameters.get("entry")
    entry_column, notes = entry and entry.column, []
    if new is None:
        follow_ups = [fitted.select_rows(indices) for indices in curves]
        labels = [f"{by} = {level}" if by else "all rows" for level in index]
        if entry_column:  # as the Kaplan-Meier estimate does
            first_entries = np.array([fitted.entry[indices].min() for indices in curves])
            rows = rows.assign(**{entry_column: first_entries[codes]})
            notes.append(f"Conditional on survival to the first {entry_column} of each curve.")
    else:
        is_plottable = not by and len(rows) <= MAX_CURVES
        follow_ups = [None] * len(index)
        labels = [f"{by} = {level}" for level in index]
        if is_plottable:
            follow_ups, labels = _match_rows(posterior, fitted, rows), _label_rows(posterior, rows)
        if entry_column in rows:
            notes.append(f"Conditional on survival to each row's {entry_column}.")
    if grid.max() > fitted.last_time:
        notes.append(f"Times after {fitted.last_time:.4g}, the last observed, are extrapolated.")
    evaluate, group_notes = _build_evaluator(posterior, rows, grid, groups)
    summaries = np.empty((len(index), len(grid), len(SUMMARY_COLUMNS)))
    counts = fitted.counts if new is None else np.ones(len(rows))
    for curve, indices in enumerate(curves):
        blocks = split_rows(len(indices), posterior.n_draws)
        total = sum(counts[indices[block]] @ evaluate(indices[block]) for block in blocks)
        summaries[curve] = summarize_draws(total / counts[indices].sum(), prob)
    note = " ".join(dict.fromkeys(filter(None, [*notes, *group_notes])))
    mean, sd, lower, upper = np.moveaxis(summaries, -1, 0)
    time_index = pd.Index(grid, name=posterior.observed.name)
    return SurvivalCurves(
        index, time_index, mean, sd, lower, upper, prob, note, labels, follow_ups, fitted.last_time
    )


def _validate_times(times: ArrayLike | None, fitted: FollowUp) -> np.ndarray:
    if times is None:
        return np.linspace(fitted.first_time, fitted.last_time, GRID_POINTS)
    grid = np.atleast_1d(times)
    is_valid = grid.dtype.kind in "iuf" and grid.ndim == 1 and 0 < len(grid) <= MAX_TIMES
    if not (is_valid and np.isfinite(grid).all()):
        raise ValueError(
            f"times must be 1 to {MAX_TIMES:,} finite numbers in the units of the response, not "
            f"{np.array2string(grid, threshold=6)}."
        )
    return grid.astype(float)


def _assign_curves(
    rows: pd.DataFrame, by: str | None, is_averaged: bool
) -> tuple[pd.Index, np.ndarray]:
    """Return the curves' labels, and the index of each row's curve."""
    if by is not None:
        if not pd.api.types.is_scalar(by):
            raise ValueError(
                f"by must be the name of one column, not {by!r}. For several, add a column that "
                "combines their levels."
            )
        codes, levels = factorise(frames.get_complete_column(rows, by))
        return pd.Index(levels, name=by), codes
    if is_averaged:
        return pd.Index(["all"], name="rows"), np.zeros(len(rows), dtype=int)
    return rows.index, np.arange(len(rows))


def _group_indices(codes: np.ndarray, count: int) -> Iterator[np.ndarray]:
    ends = np.bincount(codes, minlength=count).cumsum()
    yield from np.split(np.argsort(codes, kind="stable"), ends)[:count]


def _build_evaluator(
    posterior: Any, rows: pd.DataFrame, times: np.ndarray, groups: grouping.GroupsOption
) -> tuple[Callable[[Any], np.ndarray], list[str]]:
    """Return a function from row indices to survival as (times, rows, draws), and its notes."""
    named_columns = list(rows.columns) if groups is None else []
    modes = grouping.choose_modes(posterior, named_columns, groups, "population")
    point_modes = {name: mode.replace("population", "typical") for name, mode in modes.items()}
    predictive = posterior.predict_marginal(rows, groups=point_modes)
    notes = [*grouping.describe_modes(posterior, modes, rows.columns), *predictive.notes]

    def compute_survival(parameters: dict[str, Any]) -> np.ndarray:
        return np.stack([predictive.evaluate_survival(time, parameters) for time in times])

    if "population" not in modes.values():
        return lambda indices: compute_survival(predictive.parameters(indices)), notes
    evaluate, note = posterior.average_over_groups(rows, modes, compute_survival)
    return evaluate, [*notes, note]


def _match_rows(
    posterior: Posterior, fitted: FollowUp, rows: pd.DataFrame
) -> list[FollowUp | None]:
    """For each row, the fitted rows that agree with it in every input that it gives."""
    columns = [name for name in list_inputs(posterior) if name in rows]
    entry = posterior.likelihood.parameters.get("entry")
    if (entry and fitted.entry.min() > 0) or (entry and entry.column in rows):
        return [None] * len(rows)  # the two would be conditional on different entries
    data = posterior.data[columns].to_numpy(object)
    masks = ((data == row).all(axis=1) for row in rows[columns].to_numpy(object))
    return [fitted.select_rows(mask) if mask.sum() >= MIN_MATCHING_ROWS else None for mask in masks]


def _label_rows(posterior: Posterior, rows: pd.DataFrame) -> list[str]:
    """Label each row by the inputs that differ between rows, unless it has a text label."""
    columns = [name for name in posterior.model.columns if name in rows]
    varying = [name for name in columns if rows[name].nunique() > 1]
    if not varying or rows.index.inferred_type == "string":
        return [label if isinstance(label, str) else f"row {label}" for label in rows.index]
    return [
        ", ".join(
            f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in row.items()
        )
        for row in rows[varying].to_dict("records")
    ]
