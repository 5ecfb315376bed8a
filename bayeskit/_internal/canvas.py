"""Axes, colours and labels that all the plots share. Nothing here changes a global style."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

if TYPE_CHECKING:
    import pandas as pd

# Okabe and Ito's colours, which stay apart under colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#666666")
MODEL, ALARM = PALETTE[:2]
DATA, GUIDE = "#333333", "#999999"
MAX_LABEL_LENGTH = 60


def get_axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """The caller's axes as they are, or those of a new figure."""
    if ax is None:
        return add_panels(_create_figure(), 1, size)[0]
    if not isinstance(ax, Axes):
        raise ValueError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def get_panels(ax: Any, count: int) -> list[Axes]:
    """Up to `count` of the caller's axes, or that many on a new figure."""
    if ax is None and count > 1:
        return add_panels(_create_figure(), count)
    return [get_axes(panel) for panel in np.ravel(ax)[:count]]


def add_panels(figure: Figure, count: int, size: tuple[float, float] = (4.2, 3.3)) -> list[Axes]:
    """Fill a figure with panels of one size, in at most three columns."""
    column_count = 2 if count == 4 else min(count, 3)
    row_count = -(-count // column_count)
    figure.set_size_inches(size[0] * column_count, size[1] * row_count)
    figure.set_layout_engine("constrained")
    axes = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def escape_label(text: object) -> str:
    """Escape mathtext, and truncate to `MAX_LABEL_LENGTH` characters."""
    text = str(text)
    truncated = text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"
    return truncated.replace("$", r"\$")


def format_column_label(frame: pd.DataFrame, name: str) -> str:
    """A column's name, with its unit where `frame.attrs["units"]` has one."""
    unit = frame.attrs.get("units", {}).get(name)
    return f"{escape_label(name)} ({escape_label(unit)})" if unit else escape_label(name)


def set_tick_labels(axis: Any, names: Iterable[object]) -> None:
    """Label the positions 0, 1, 2 and so on, skipping some when there are too many to read."""
    labels = [escape_label(name) for name in names]
    step = -(-len(labels) // 20)
    is_crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 36
    rotation_options = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    )
    axis.set_ticks(range(0, len(labels), step), labels[::step], **rotation_options)


def get_colours(count: int, ordered: bool = False) -> list[Any]:
    if ordered or count > 20:
        return list(colormaps["viridis"](np.linspace(0, 0.9, count)))
    if count > len(PALETTE):
        return [colormaps["tab20"](2 * i % 20 + i // 10) for i in range(count)]
    return list(PALETTE[:count])


def add_legend(ax: Axes, *entries: Any, **options: Any) -> None:
    ax.legend(*entries, **{"fontsize": "small", "framealpha": 0.7, "edgecolor": "none"} | options)


def _create_figure() -> Figure:
    from matplotlib import pyplot  # only here, as a caller's own axes need no window system

    return pyplot.figure()
