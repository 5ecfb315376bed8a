"""The axes that the curves of all metrics share. Importing this module loads Matplotlib."""

from matplotlib.axes import Axes

from bayeskit._internal.canvas import GUIDE, add_legend, escape_label, get_axes

FIGURE_SIZE = (4.6, 4.4)


def prepare_unit_square(
    ax: Axes | None, xlabel: str, ylabel: str, baseline: tuple[float, float] = (0, 1)
) -> Axes:
    """Return square axes with a dotted line, whose values at 0 and 1 are `baseline`."""
    ax = get_axes(ax, FIGURE_SIZE)
    ax.plot([0, 1], baseline, color=GUIDE, linestyle=":", linewidth=1)
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    return ax


def label_last_curve(ax: Axes, label: str, statistic: str, location: str) -> Axes:
    """Give the last line its legend entry, and draw the legend at `location`."""
    ax.lines[-1].set_label(f"{escape_label(label)}: {statistic}" if label else statistic)
    add_legend(ax, loc=location)
    return ax
