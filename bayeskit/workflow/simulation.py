"""Simulation-based calibration (Talts et al., 2018; Modrák et al., 2025).

Draw parameters from the priors and data from those, then fit. If the fit is right, the true value
of any quantity is one more draw from its posterior, so its rank among the draws is uniform.
"""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayeskit._internal import parallel
from bayeskit._internal.labels import join_names
from bayeskit._internal.validation import check_count
from bayeskit.fit import BaseFit, Data, Model
from bayeskit.inference.diagnostics import ConvergenceWarning
from bayeskit.workflow.calibration import compute_uniformity_p_value
from bayeskit.workflow.replication import draw_from_prior
from bayeskit.workflow.result import (
    FALSE_POSITIVE_RATE,
    Check,
    NotApplicableError,
    resolve_model_and_data,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LOG_LIKELIHOOD = "log-likelihood"
MIN_SIMULATIONS = 20
MAX_OBSERVATIONS = 1_000_000
RANKED_DRAWS = 100
"""Thinning to this many draws makes them nearly independent, which ranks require."""


@dataclass(frozen=True, eq=False, repr=False)
class Ranks(Check):
    """The result of `simulation_based_calibration`.

    Attributes
    ----------
    ranks : pandas.DataFrame of shape (fitted simulations, quantities)
        The rank of each true value among the posterior draws, scaled to (0, 1).
    p_values : pandas.Series
        Of each quantity's test of uniformity.
    refused : int
        The number of simulated data sets that could not be fitted.
    doubtful : int
        The number of fits whose diagnostics failed. Their ranks are included.
    """

    ranks: pd.DataFrame
    p_values: pd.Series
    refused: int
    doubtful: int

    def _plot_evidence(self, ax: Axes) -> None:
        from bayeskit.workflow.plotting import draw_ranks

        draw_ranks(ax, self.ranks, self.p_values)


def simulation_based_calibration(
    subject: BaseFit | Model,
    data: Data | None = None,
    *,
    simulations: int = 200,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Ranks:
    """Test whether fitting recovers parameters that are drawn from the priors.

    Every row of the summary is ranked, and so is the joint log-likelihood, which exposes a fit that
    ignores some of the data.

    Parameters
    ----------
    subject : Fit, Regression or GP
        A fit, or a model together with `data`.
    data : data frame or dict of columns, optional
        Required for a model; for a fit, by default its data.
    simulations : int
        The number of simulated data sets, at least 20.
    seed : int
        Seeds the simulation.
    n_jobs : int, optional
        The number of worker processes; -1 for one on each core.
    progress : bool, optional
        Whether to show a progress bar. By default it shows in a terminal or notebook.
    **options
        Passed to each `model.fit`.

    Returns
    -------
    Ranks

    Raises
    ------
    NotApplicableError
        If a prior is flat, or the fits have no posterior draws.
    """
    check_count(simulations, "simulations", MIN_SIMULATIONS)
    model, frame = resolve_model_and_data(subject, data)
    prior = draw_from_prior(model, frame, 1, seed)
    # Default priors are scaled to the response, and would otherwise follow each simulated one.
    fixed_model = replace(model, priors=prior.priors, likelihood=prior.likelihood)  # type: ignore[type-var]
    frame = _repeat_rows(prior)
    seeds = np.random.default_rng(seed).integers(2**31, size=(simulations, 2)).tolist()
    jobs = [partial(_run_simulation, fixed_model, frame, options, *pair) for pair in seeds]
    outcomes = parallel.run(jobs, n_jobs=n_jobs, description="Simulating", progress=progress)
    fitted = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    refused = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if len(fitted) < simulations / 2:
        raise ValueError(f"Most of the simulated data sets could not be fitted. {refused[0]}")
    ranks = pd.DataFrame([ranks for ranks, _ in fitted])[[*prior.posterior, LOG_LIKELIHOOD]]
    return _summarize_ranks(ranks, refused, doubtful=sum(not ok for _, ok in fitted))


def _repeat_rows(prior: BaseFit) -> pd.DataFrame:
    """Give each observation a row, since the copies of a row get different responses."""
    if not ((weights := prior.observed.weights) and weights.are_frequencies):
        return prior.data
    if (total := weights.values.sum()) > MAX_OBSERVATIONS:
        raise NotApplicableError(
            f"At most {MAX_OBSERVATIONS:,} observations can be simulated, not {total:,.0f}."
        )
    indices = np.repeat(np.arange(len(prior.data)), weights.values.astype(int))
    return prior.data.iloc[indices].assign(**{weights.name: 1})


def _run_simulation(
    model: Model, frame: pd.DataFrame, options: dict[str, Any], truth_seed: int, fit_seed: int
) -> tuple[dict[str, float], bool] | str:
    """Return the ranks and whether the diagnostics passed, or the reason why there is no fit.

    Rejection that depends on the data alone, not on the parameters, keeps the ranks uniform.
    """
    truth = model.prior_draws(frame, draws=1, seed=truth_seed)
    y: Any = truth.backend.replicates()[0]
    if labels := truth.observed.labels:
        # Only an ordered response keeps a level that no row has.
        is_ordered = model.likelihood.has_cutpoints
        if not is_ordered and len(np.unique(y)) < len(labels.levels):
            return "A level of the response did not occur."
        y = pd.Categorical.from_codes(labels.code(y).astype(int), labels.levels, ordered=is_ordered)
    simulated = frame.assign(
        **{truth.observed.name: y}, **model.likelihood.build_uncensored_columns(y)
    )
    if (weights := truth.observed.weights) and weights.are_frequencies:
        keys = [name for name in model.columns if name != weights.name]
        simulated = simulated.groupby(keys, observed=True, as_index=False)[[weights.name]].sum()
    try:
        truth = model.prior_draws(simulated, draws=1, seed=truth_seed)  # same draw, new response
    except ValueError as error:
        return str(error)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = model.fit(simulated, seed=fit_seed, progress=False, **options)
    if fit.n_draws == 1:
        raise NotApplicableError('Ranks need draws. For a GP, pass inference="bayes".')
    rng = np.random.default_rng([fit_seed, 1])
    true_values = _get_ranked_quantities(truth)
    draws = _get_ranked_quantities(fit)
    ranks = {name: _compute_rank(true_values[name][0], draws[name], rng) for name in true_values}
    return ranks, fit.diagnostics.ok


def _get_ranked_quantities(fit: BaseFit) -> dict[str, np.ndarray]:
    parameters = {name: draws.ravel() for name, draws in fit.posterior.items()}
    return parameters | {LOG_LIKELIHOOD: fit.backend.joint_log_likelihood()}


def _compute_rank(true_value: float, draws: np.ndarray, rng: np.random.Generator) -> float:
    """Return the rank in (0, 1), randomised over its step and ties to be exactly uniform."""
    thinned_draws = draws[:: max(1, len(draws) // RANKED_DRAWS)]
    below_count, tie_count = (thinned_draws < true_value).sum(), (thinned_draws == true_value).sum()
    return float((below_count + rng.random() * (tie_count + 1)) / (len(thinned_draws) + 1))


def _summarize_ranks(ranks: pd.DataFrame, refused: list[str], doubtful: int) -> Ranks:
    p_values = ranks.apply(compute_uniformity_p_value, raw=True).rename("p")
    failed = p_values[p_values < FALSE_POSITIVE_RATE / len(p_values)].sort_values().index
    finding = (
        f"In {len(ranks)} simulations the ranks of all {len(p_values)} quantities look uniform."
    )
    advice = ""
    if len(failed):
        finding = f"In {len(ranks)} simulations the ranks of {join_names(failed)} are not uniform."
        fault = _diagnose_ranks(ranks[failed[0]].to_numpy())
        finding += f" The posterior of {failed[0]} is {fault}."
        advice = (
            "The fit does not match the model that simulated the data. Check that a likelihood or "
            "prior of your own draws from its own density, then try more draws or tighter priors."
        )
    if doubtful:
        finding += f" The diagnostics failed in {doubtful}."
    if refused:
        finding += f" {len(refused)} more could not be fitted. {refused[0]}"
    name = "Simulation-based calibration"
    return Ranks(name, finding, advice, ranks, p_values, len(refused), doubtful)


def _diagnose_ranks(ranks: np.ndarray) -> str:
    # Both are means of a uniform value on (-1/2, 1/2) under calibration.
    shift, spread = ranks.mean() - 0.5, 2 * np.abs(ranks - 0.5).mean() - 0.5
    if abs(shift) > 0.8 * abs(spread):  # a large shift sends ranks to one end, and so raises both
        return "too low" if shift > 0 else "too high"
    return "too narrow" if spread > 0 else "too wide"
