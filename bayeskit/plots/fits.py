"""A fit along its predictors: which panels to draw, and on which axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayeskit import workflow
from bayeskit._internal.canvas import get_panels
from bayeskit._internal.validation import get_interval_levels
from bayeskit.design import frames
from bayeskit.effects.grouping import GroupsOption, list_group_columns, list_label_only_columns
from bayeskit.effects.inputs import list_predictors
from bayeskit.fit import BaseFit
from bayeskit.plots.fit_panel import FitPanel

MAX_PANELS = 12
MAX_DEFAULT_CURVES = 12


def fit(
    fit: BaseFit,
    x: str | Sequence[str] | None = None,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.9,
    groups: GroupsOption = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """Draw `fit.effect` along each predictor.

    If no varying column is held constant, the data and a band for new observations are drawn too.

    Parameters
    ----------
    fit : Fit
        A regression or a GP.
    x : str or sequence of str, optional
        The predictor of each panel; by default all, up to 12.
    by : str, optional
        A column with one curve for each of its levels.
    at : mapping, optional
        The values of other columns; by default their median or mode.
    prob : float
        The probability of the bands.
    groups : {"typical", "population", "fitted", "new"} or a mapping by factor, optional
        As in `Fit.effect`.
    ax : matplotlib Axes or a sequence of them, optional
        With fewer axes than panels, the first panels are drawn. By default a new figure.

    Returns
    -------
    matplotlib Axes, or an ndarray of them for several panels
    """
    if isinstance(x, Axes):  # as in the other plots, which take their axes first
        x, ax = None, x
    at = dict(at or {})
    get_interval_levels(prob)  # validates prob before any axes are created
    columns, by = _choose_columns(fit, x, by, at)
    if not columns:
        ax = workflow.posterior_predictive(fit).plot(get_panels(ax, 1)[0])
        ax.set_title("", loc="left")
        return ax
    panels = [FitPanel(fit.backend, column, by, at, prob, groups) for column in columns]
    axes = get_panels(ax, len(panels))
    for panel, panel_ax in zip(panels, axes, strict=False):
        panel.draw(panel_ax)
    panels[0].add_legend(axes[0])
    if len(axes) > 1 and ax is None:
        for panel_ax in axes[1:]:
            panel_ax.sharey(axes[0])
        axes[0].autoscale(axis="y")
    return axes[0] if len(axes) == 1 else np.array(axes)


def count_panels(fit: BaseFit) -> int:
    """Return the number of axes that `fit` fills by default."""
    return max(1, len(_choose_columns(fit, None, None, {})[0]))


def _choose_columns(
    fit: BaseFit, x: str | Sequence[str] | None, by: str | None, at: dict[str, Any]
) -> tuple[list[str], str | None]:
    """Return each panel's column, and `by`. A number and a category share one panel."""
    posterior = fit.backend
    group_columns, label_columns = list_group_columns(posterior), list_label_only_columns(posterior)
    further_columns = [name for formula in posterior.formulas[1:] for name in formula.columns]
    available = list(dict.fromkeys([*list_predictors(posterior), *further_columns, *group_columns]))
    requested = [] if x is None else [x] if isinstance(x, str) else list(x)
    for name in requested if by is None else [*requested, by]:
        frames.check_name(name, available, f"{name!r} is no predictor of this model.")
    if by in requested:
        raise ValueError(f"{by!r} can't be both x and by.")
    if requested:
        return requested, by
    free_columns = [name for name in available if name != by and name not in at]
    if len(free_columns) == 2 and by is None and not fit.likelihood.has_levels:
        for name, other in (free_columns, free_columns[::-1]):
            has_levels = other in group_columns or not frames.holds_quantities(fit.data[other])
            has_few_levels = has_levels and fit.data[other].nunique() <= MAX_DEFAULT_CURVES
            if has_few_levels and name not in group_columns:
                return [name], other
    predictors = [name for name in free_columns if name not in label_columns]
    return (predictors or free_columns)[:MAX_PANELS], by
