"""The values and figures that `templates/page.html` lays out."""

import base64
import io
import platform
from importlib import metadata
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from bayeskit import __version__, plots, workflow
from bayeskit._internal import atomic_write
from bayeskit._internal.canvas import add_panels
from bayeskit.comparison import BaseComparison
from bayeskit.fit import BaseFit
from bayeskit.plots.comparisons import get_figure_size
from bayeskit.plots.fits import count_panels
from bayeskit.posterior import format_number
from bayeskit.report.rows import RowNamer

LIBRARIES = ("arviz-stats", "gpytorch", "numpy", "nutpie", "pandas", "pymc", "scipy", "torch")
SUMMARY_FORMATS = {"ess_bulk": "{:,.0f}", "ess_tail": "{:,.0f}", "r_hat": "{:.3f}"}
PANEL_SIZE = (3.5, 2.9)
DOTS_PER_INCH = 144
CSS_PIXELS_PER_INCH = 90


def write(comparison: BaseComparison, path: str | Path, *, row_labels: bool = False) -> Path:
    """Write a comparison as one self-contained HTML page.

    Parameters
    ----------
    comparison : BaseComparison
        The result of `bayeskit.compare`.
    path : str or pathlib.Path
        The destination, which is replaced atomically.
    row_labels : bool
        Whether to identify rows by the data's index, which may name people, or by position.

    Returns
    -------
    pathlib.Path
        The resolved path.
    """
    target = atomic_write.check_writable(path)
    page = _render_page(comparison, RowNamer(comparison, row_labels)).encode()
    with atomic_write.open_atomically(path) as file:
        file.write(page)
    return target


def _render_page(comparison: BaseComparison, namer: RowNamer) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayeskit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": _format_cell, "rewrite_rows": namer.rewrite_message}
    versions = {"bayeskit": __version__, "Python": platform.python_version()}
    return environment.get_template("page.html").render(
        comparison=comparison,
        namer=namer,
        versions=versions | {name: metadata.version(name) for name in LIBRARIES},
        format_summary=_format_summary,
        plot_ranking=_plot_ranking,
        plot_fit=_plot_fit,
    )


def _plot_ranking(comparison: BaseComparison) -> dict[str, object]:
    figure = Figure()
    plots.comparison(comparison, add_panels(figure, 1, get_figure_size(comparison))[0])
    return _encode_figure(figure)


def _plot_fit(fit: BaseFit) -> tuple[dict[str, object], workflow.Check | None]:
    """Plot the fit and its posterior predictive check, whose cost is bounded in the row count."""
    try:
        check = workflow.posterior_predictive(fit)
    except workflow.NotApplicableError:
        check = None
    figure, fit_panel_count = Figure(), count_panels(fit)
    panel_count = fit_panel_count + bool(check)
    panels = add_panels(figure, panel_count, PANEL_SIZE if panel_count > 2 else (5.0, 3.4))
    plots.fit(fit, ax=panels[:fit_panel_count])
    if check:
        check.plot(panels[-1])
    return _encode_figure(figure), check


def _encode_figure(figure: Figure) -> dict[str, object]:
    """Return the attributes of an `img` element that holds the figure as a PNG."""
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=DOTS_PER_INCH, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"src": source, "width": round(figure.get_figwidth() * CSS_PIXELS_PER_INCH)}


def _format_summary(summary: pd.DataFrame) -> pd.DataFrame:
    names = summary.columns.intersection(list(SUMMARY_FORMATS))
    return summary.assign(**{key: summary[key].map(SUMMARY_FORMATS[key].format) for key in names})


def _format_cell(value: object) -> object:
    if isinstance(value, float):
        return "" if pd.isna(value) else format_number(value)
    return value
