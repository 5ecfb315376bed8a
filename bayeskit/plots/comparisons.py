"""A comparison's table as a plot."""

import numpy as np
from matplotlib.axes import Axes

from bayeskit._internal.canvas import GUIDE, MODEL, escape_label, get_axes
from bayeskit.comparison import BaseComparison


def comparison(comparison: BaseComparison, ax: Axes | None = None) -> Axes:
    """Draw each model's `elpd_diff`, with bars of one and two `dse`.

    The standard errors of the scores themselves are omitted: they are strongly correlated, and
    would hide significant differences.

    Parameters
    ----------
    comparison : Comparison
        The result of `bayeskit.compare`.
    ax : matplotlib Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib Axes
    """
    table = comparison.table
    ax = get_axes(ax, get_figure_size(comparison))
    ax.axvline(0, color=GUIDE, linestyle=":", linewidth=1)
    ranked = table.index.isin(comparison.ranked)
    positions = np.flatnonzero(ranked)
    difference, dse = table["elpd_diff"][ranked], table["dse"][ranked]
    for multiple, width in ((2, 1), (1, 3.5)):
        margin = multiple * dse
        ax.hlines(positions, difference - margin, difference + margin, color=MODEL, linewidth=width)
    ax.plot(difference, positions, "o", color=MODEL, markerfacecolor="white", markeredgewidth=1.8)
    for position in np.flatnonzero(~ranked).tolist():
        is_unreliable = table.index[position] in comparison.unreliable
        text = f"not ranked: {'unreliable' if is_unreliable else 'minus infinity'}"
        ax.text(0.02, position, text, color=GUIDE, va="center", transform=ax.get_yaxis_transform())
    ax.set_yticks(range(len(table)), [escape_label(name) for name in table.index])
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel="elpd behind the best model (± 1 and 2 se)")
    return ax


def get_figure_size(comparison: BaseComparison) -> tuple[float, float]:
    return 6.4, 1.0 + 0.4 * len(comparison.table)
