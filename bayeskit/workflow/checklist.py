"""Run every check that needs no repeated fitting."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from bayeskit.fit import BaseFit
from bayeskit.inference.diagnostics import Diagnostics
from bayeskit.workflow.calibration import loo_pit, residuals
from bayeskit.workflow.replication import posterior_predictive, prior_predictive
from bayeskit.workflow.result import LINE_WIDTH, Check, NotApplicableError, require_fit
from bayeskit.workflow.sensitivity import prior_sensitivity

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Checklist:
    """The results of the quick checks. `checklist[name]` gives one of them.

    Attributes
    ----------
    diagnostics : Diagnostics
        The fit's convergence diagnostics.
    checks : mapping of str to Check
        The results by name, in the order in which to address failures.
    skipped : mapping of str to str
        The reason for each check that does not apply.
    """

    diagnostics: Diagnostics
    checks: Mapping[str, Check]
    skipped: Mapping[str, str]

    def __getitem__(self, name: str) -> Check:
        return self.checks[name]

    @property
    def ok(self) -> bool:
        """Whether the diagnostics and all checks passed."""
        return self.diagnostics.ok and all(check.ok for check in self.checks.values())

    @property
    def next_step(self) -> str:
        """The advice of the first failure, since one fault often fails later checks too."""
        advice = [check.advice for check in self.checks.values() if not check.ok]
        default_advice = "All checks pass. Compare the model with others by bk.compare."
        return next(iter([*self.diagnostics.problems, *advice]), default_advice)

    def _list_rows(self) -> Iterator[tuple[str, str, str]]:
        """Yield the verdict, name and finding of the diagnostics and of every check."""
        statistics = str(self.diagnostics).splitlines()[0]
        yield _format_verdict(self.diagnostics.ok), "Computation", statistics
        for check in self.checks.values():
            yield _format_verdict(check.ok), check.name, check.finding
        yield from (("skip", name, reason) for name, reason in self.skipped.items())

    def plot(self, ax: Axes | Sequence[Axes] | None = None) -> np.ndarray:
        """Draw a panel for each check.

        Parameters
        ----------
        ax : matplotlib Axes or a sequence of them, optional
            With fewer axes than checks, the first checks are drawn. By default a new figure.

        Returns
        -------
        ndarray of matplotlib Axes
        """
        from bayeskit._internal.canvas import get_panels

        pairs = zip(self.checks.values(), get_panels(ax, len(self.checks)), strict=False)
        return np.array([check.plot(panel) for check, panel in pairs])

    def __repr__(self) -> str:
        lines = [f"{verdict}  {name}: {finding}" for verdict, name, finding in self._list_rows()]
        fill = partial(textwrap.fill, width=LINE_WIDTH, subsequent_indent=" " * 6)
        return "\n".join([*map(fill, lines), "", fill(f"Next: {self.next_step}")])

    def _repr_html_(self) -> str:
        cell = '<td style="text-align: left">{}</td>'.format
        rows = "".join(
            f"<tr>{''.join(map(cell, map(escape, row)))}</tr>" for row in self._list_rows()
        )
        return f"<table>{rows}</table><p><b>Next:</b> {escape(self.next_step)}</p>"


def check(fit: BaseFit, *, seed: int = 0) -> Checklist:
    """Run every check but simulation-based calibration, which needs hundreds of fits.

    Parameters
    ----------
    fit : Fit
        A regression or a GP.
    seed : int
        Seeds the predictive checks.

    Returns
    -------
    Checklist
    """
    require_fit(fit)
    check_functions: dict[str, Callable[[BaseFit], Check]] = {
        "Prior predictive": partial(prior_predictive, seed=seed),
        "Residuals": residuals,
        "Posterior predictive": partial(posterior_predictive, seed=seed),
        "LOO-PIT": loo_pit,
        "Prior sensitivity": prior_sensitivity,
    }
    if fit.likelihood.discrete and not fit.observed.labels:
        # A missed curve distorts a continuous response's errors, so that comes first. For counts,
        # residual patterns can be assessed only once the dispersion is right.
        check_functions["Residuals"] = check_functions.pop("Residuals")
    checks, skipped = {}, {}
    for name, run_check in check_functions.items():
        try:
            checks[name] = run_check(fit)
        except NotApplicableError as reason:
            skipped[name] = str(reason)
    return Checklist(fit.diagnostics, checks, skipped)


def _format_verdict(ok: bool) -> str:
    return "pass" if ok else "FAIL"
