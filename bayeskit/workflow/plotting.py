"""The plot of each check. Importing this module loads Matplotlib."""

from functools import cache

import numpy as np
import pandas as pd
import scipy
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayeskit._internal.canvas import (
    ALARM,
    DATA,
    GUIDE,
    MODEL,
    add_legend,
    escape_label,
    format_column_label,
    set_tick_labels,
)
from bayeskit._internal.validation import get_interval_levels
from bayeskit.fit import BaseFit
from bayeskit.workflow.series import Scale, SeriesRenderer

MAX_PARAMETERS = 12
MAX_BARS = 40


def draw_replicates(ax: Axes, fit: BaseFit, y: np.ndarray, replicates: np.ndarray) -> None:
    """Draw the histogram of `y`, and the range of each bar over the `replicates`."""
    if labels := fit.observed.labels:
        edges = np.arange(len(labels.levels) + 1) - 0.5
        y, replicates = labels.code(y), labels.code(replicates)
        set_tick_labels(ax.xaxis, labels.levels)
    else:
        edges = _compute_bin_edges(y, replicates, fit.likelihood.discrete)
    fractions = np.array([np.histogram(values, edges)[0] for values in (y, *replicates)]) / len(y)
    for prob, alpha in ((0.9, 0.2), (0.5, 0.4)):
        lower, upper = np.quantile(fractions[1:], get_interval_levels(prob), axis=0)
        name = f"{prob:.0%} of replicates"
        ax.stairs(upper, edges, baseline=lower, fill=True, color=MODEL, alpha=alpha, label=name)
    ax.stairs(fractions[0], edges, color=DATA, linewidth=1.5, label="data")
    ax.set(xlabel=format_column_label(fit.data, fit.observed.name), ylabel="Share of rows")
    ax.set_ylim(0, 1.25 * ax.dataLim.y1)
    outside_fraction = 1 - fractions[1:].sum(axis=1).mean()
    add_legend(
        ax,
        title=f"{outside_fraction:.0%} fall off the axis" * bool(outside_fraction > 0.02),
        title_fontsize="small",
    )


def _compute_bin_edges(y: np.ndarray, replicates: np.ndarray, is_discrete: bool) -> np.ndarray:
    """Cover the data and most replicates, within twice the data's range on each side."""
    lower, upper = np.quantile(replicates, [0.02, 0.98], method="nearest")
    margin = 2 * (np.ptp(y) or abs(y[0]) or 1.0)
    lower = np.clip(lower, y.min() - margin, y.min())
    upper = np.clip(upper, y.max(), y.max() + margin)
    count = int(np.clip(2 * np.sqrt(len(y)), 8, MAX_BARS))
    if not is_discrete:
        return np.histogram_bin_edges([lower, upper], count)
    step = np.ceil((upper - lower + 1) / MAX_BARS)
    return np.arange(lower, upper + step + 1, step) - 0.5


def draw_pit(ax: Axes, values: np.ndarray) -> None:
    _draw_ecdf_band(ax, len(values), "Place in the leave-one-out prediction (PIT)")
    ax.plot(*_compute_ecdf_difference(values), color=DATA)
    add_legend(ax)


def draw_ranks(ax: Axes, ranks: pd.DataFrame, p_values: pd.Series) -> None:
    _draw_ecdf_band(ax, len(ranks), "Rank of the true value in the posterior")
    for index, name in enumerate(p_values.sort_values().index[:MAX_PARAMETERS]):
        style = {"label": f" {escape_label(name)}"} if index < 6 else {"color": GUIDE, "zorder": 1}
        ax.plot(*_compute_ecdf_difference(ranks[name].to_numpy()), linewidth=1.2, **style)
    add_legend(ax, ncols=2)


def _compute_ecdf_difference(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid, and the ECDF minus the uniform CDF on it."""
    x = np.linspace(0, 1, 201)
    return x, np.searchsorted(np.sort(values), x, side="right") / len(values) - x


def _draw_ecdf_band(ax: Axes, value_count: int, label: str) -> None:
    ax.fill_between(
        *_compute_ecdf_band(value_count),
        color=MODEL,
        alpha=0.15,
        lw=0,
        label="99% band if calibrated",
    )
    ax.axhline(0, color=GUIDE, linewidth=0.8)
    ax.set(xlabel=label, ylabel="Share below, less the expected", xlim=(0, 1))
    ax.margins(y=0.25)


@cache
def _compute_ecdf_band(value_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The simultaneous 99% band of Säilynoja et al. (2022), less the uniform CDF.

    Its pointwise level is the one that 1% of simulated uniform samples cross somewhere.
    """
    x = np.linspace(0, 1, 101)
    binomial = scipy.stats.binom(value_count, x[1:-1])
    bin_counts = np.random.default_rng(0).multinomial(value_count, np.diff(x), 2000)
    counts = bin_counts.cumsum(axis=1)[:, :-1]
    level = np.quantile(np.minimum(binomial.cdf(counts), binomial.sf(counts - 1)).min(axis=1), 0.01)
    lower, upper = binomial.ppf([[level], [1 - level]]) / value_count - x[1:-1]
    return x, np.pad(lower, 1), np.pad(upper, 1)


def draw_residuals(
    ax: Axes, data: pd.DataFrame, name: str, z: np.ndarray, codes: np.ndarray
) -> None:
    """Draw `z` along the column `name`, with its mean and sd in each bin of `codes`."""
    scale = Scale.from_column(column := data[name])
    x = scale.to_positions(column)
    ax.axhspan(-1, 1, color=MODEL, alpha=0.12, lw=0, label="expected: 0 ± 1")
    ax.axhline(0, color=GUIDE, linewidth=0.8)
    SeriesRenderer(ax, scale).draw_points(column, z)
    masks = [codes == code for code in range(min(codes.max() + 1, MAX_BARS))]
    centres = [np.median(x[mask]) for mask in masks]
    means, sds = [z[mask].mean() for mask in masks], [z[mask].std() for mask in masks]
    ax.errorbar(centres, means, sds, fmt="o", color=ALARM, ms=4, lw=1.2, label="mean ± sd in a bin")
    ax.set(xlabel=format_column_label(data, name), ylabel="Left-out error (normal score)")
    scale.configure_axis(ax)
    add_legend(ax)


def draw_sensitivity(ax: Axes, table: pd.DataFrame, threshold: float) -> None:
    table = table[table["diagnosis"] != ""].nlargest(MAX_PARAMETERS, "prior")
    positions = np.arange(len(table))
    ax.barh(positions - 0.2, table["prior"], 0.4, color=ALARM, label="to the prior")
    ax.barh(positions + 0.2, table["likelihood"], 0.4, color=MODEL, label="to the likelihood")
    ax.axvline(threshold, color=DATA, linestyle=":", linewidth=1)
    set_tick_labels(ax.yaxis, table.index)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.set(xlabel="Sensitivity", ylim=(len(table) - 0.5, -0.7 - 0.15 * len(table)))
    add_legend(ax, ncols=2, loc="upper center", columnspacing=1, handlelength=1)
