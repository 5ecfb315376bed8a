"""Prior sensitivity by power scaling (Kallioinen et al., 2024)."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayeskit._internal.labels import join_names
from bayeskit.fit import BaseFit
from bayeskit.workflow.result import Check, NotApplicableError, require_fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

THRESHOLD = 0.05
POWERS = (0.99, 1.01)


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Check):
    """The result of `prior_sensitivity`.

    Attributes
    ----------
    table : pandas.DataFrame
        Each quantity's sensitivity to the `prior` and to the `likelihood`, and its `diagnosis`:
        "conflict", "weak data", "fine", or empty if it is not assessed.
    """

    table: pd.DataFrame

    def _plot_evidence(self, ax: Axes) -> None:
        from bayeskit.workflow.plotting import draw_sensitivity

        draw_sensitivity(ax, self.table, THRESHOLD)


def prior_sensitivity(fit: BaseFit) -> Sensitivity:
    """Measure how the posterior changes as the priors or the likelihood take a power near 1.

    The draws are reweighted, so nothing is refitted. A kernel's hyperparameters are weakly
    identified and nearly always sensitive, so a model with a kernel is assessed by its predictions
    and by the parameters whose priors were stated.

    Parameters
    ----------
    fit : Fit
        A regression or a GP.

    Returns
    -------
    Sensitivity

    Raises
    ------
    NotApplicableError
        If the fit has no posterior draws.
    """
    require_fit(fit)
    posterior = fit.backend.unadjusted
    log_priors = posterior.log_prior() if fit.n_draws > 1 else {}
    if not log_priors:
        raise NotApplicableError('Power scaling needs draws. Fit a GP with inference="bayes".')
    quantities, excluded = dict(fit.posterior), []
    functions = {call.function for formula in posterior.formulas for call in formula.smooths}
    if posterior.kernel or functions - {"ar"}:
        stated = fit.model.priors.keys()
        excluded = [name for name in quantities if not stated & {name, name.partition("[")[0]}]
        quantities |= _draw_predictions(fit)
    if fit.likelihood.baseline_size and "baseline" not in fit.model.priors:
        # This default smooths the hazard, so like a latent's prior it is meant to be informative.
        del log_priors["baseline"]
        quantities = {k: v for k, v in quantities.items() if not k.startswith("baseline[")}
    shape = next(iter(fit.posterior.values())).shape
    draws = np.stack([values.reshape(shape) for values in quantities.values()])
    table = pd.DataFrame(index=list(quantities))
    table["prior"] = _compute_sensitivity(draws, sum(log_priors.values()))
    table["likelihood"] = _compute_sensitivity(draws, posterior.joint_log_likelihood())
    is_sensitive = table > THRESHOLD
    cases = [table.index.isin(excluded), is_sensitive.all(axis=1), is_sensitive["prior"]]
    table["diagnosis"] = np.select(cases, ["", "conflict", "weak data"], "fine")
    finding, advice = _describe_sensitivity(table.drop(excluded))
    finding += " As the model has a kernel, its predictions were judged." * bool(excluded)
    return Sensitivity("Prior sensitivity", finding, advice, table)


def _draw_predictions(fit: BaseFit) -> dict[str, np.ndarray]:
    """Return a replicate under each draw, at the rows of five quantiles of the response."""
    ranks = np.linspace(0.1, 0.9, 5) * len(fit.data)
    row_indices = np.unique(np.argsort(fit.observed.values, kind="stable")[ranks.astype(int)])
    names = (f"prediction[{label}]" for label in fit.data.index[row_indices])
    replicates = fit.backend.conditional(row_indices).replicates(seed=fit.seed)
    return dict(zip(names, replicates, strict=False))


def _describe_sensitivity(table: pd.DataFrame) -> tuple[str, str]:
    table = table.sort_values("prior", ascending=False)
    conflict, weak = (table.index[table["diagnosis"] == key] for key in ("conflict", "weak data"))
    findings, advice = [], ""
    if len(weak):
        findings.append(f"The priors, more than the data, determine {join_names(weak)}.")
        advice = "Choose those priors with care, and report how the answer changes under others."
    if len(conflict):
        findings.insert(0, f"The priors conflict with the data on {join_names(conflict)}.")
        advice = "Unless those priors state real knowledge, widen them and fit again."
    prefix = "The largest" if findings else "Nothing is sensitive to the priors: the largest"
    findings.append(f"{prefix} sensitivity is {table['prior'].max():.3f}, against {THRESHOLD}.")
    return " ".join(findings), advice


def _compute_sensitivity(draws: np.ndarray, log_density: np.ndarray | float) -> np.ndarray:
    """Return the gradient of the cumulative Jensen-Shannon distance against log₂ of the power."""
    from arviz_stats.base import array_stats

    if not np.ptp(log_density):  # flat priors, which no power changes
        return np.zeros(len(draws))
    centred = np.reshape(log_density, draws.shape[1:]) - np.max(log_density)
    smooth_weights = partial(array_stats.power_scale_lw, centred, axis=(0, 1), prob=0.05)
    lower, upper = (np.exp(smooth_weights(power)[0]) for power in POWERS)
    return np.array([array_stats.power_scale_sense(row, lower, upper, *POWERS) for row in draws])
