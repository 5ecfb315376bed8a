"""Prior and posterior predictive checks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayeskit._internal.labels import join_names
from bayeskit.fit import BaseFit, Data, Model
from bayeskit.posterior import format_number
from bayeskit.priors import Flat
from bayeskit.workflow.result import (
    FALSE_POSITIVE_RATE,
    INTERCEPT_ADVICE,
    Check,
    NotApplicableError,
    require_fit,
    resolve_model_and_data,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REPLICATE_COUNT = 1000
MAX_ROWS = 2000
MAX_PRIOR_ROWS = 300
MAX_PRIOR_SDS = 1000
"""Priors are too wide if a quarter of the simulated values lie this many sds from the data."""

STATISTICS: dict[str, Callable[..., np.ndarray]] = {
    "mean": np.mean,
    "median": np.median,
    "sd": np.std,
    "minimum": np.min,
    "maximum": np.max,
}


@dataclass(frozen=True, eq=False, repr=False)
class Replication(Check):
    """The result of `prior_predictive` or `posterior_predictive`.

    Attributes
    ----------
    fit : Fit
        The prior or posterior draws that were simulated from.
    observed : ndarray of shape (rows,)
        The response in the simulated rows, which are a random subset of large data.
    replicates : ndarray of shape (1000, rows)
        The simulated responses.
    table : pandas.DataFrame
        For each statistic: its `observed` value, the `lower` and `upper` bounds of the replicates'
        central 99%, and a two-sided tail probability `p`.
    """

    fit: BaseFit
    observed: np.ndarray
    replicates: np.ndarray
    table: pd.DataFrame

    def _plot_evidence(self, ax: Axes) -> None:
        from bayeskit.workflow.plotting import draw_replicates

        draw_replicates(ax, self.fit, self.observed, self.replicates)


def prior_predictive(
    subject: BaseFit | Model, data: Data | None = None, *, seed: int = 0
) -> Replication:
    """Check that the priors cover the data without implying extreme values.

    Parameters
    ----------
    subject : Fit, Regression or GP
        A fit, or a model together with `data`.
    data : data frame or dict of columns, optional
        Required for a model; for a fit, by default its data.
    seed : int
        Seeds the simulation.

    Returns
    -------
    Replication

    Raises
    ------
    NotApplicableError
        If a prior is flat.
    """
    model, frame = resolve_model_and_data(subject, data)
    prior = draw_from_prior(model, frame, REPLICATE_COUNT, seed)
    y, replicates, note = _draw_replicates(prior, MAX_PRIOR_ROWS, seed)
    # Under a log link, a few rows would dominate the mean of a data set drawn from wide priors.
    table = _tabulate_statistics(prior, y, replicates, "median", "sd")
    name, centre = prior.observed.name, np.median(y)
    minimum, maximum = prior.observed.values.min(), prior.observed.values.max()
    lower, upper = np.quantile(replicates, [0.05, 0.95], method="nearest")
    finding = (
        f"The priors put 90% of {name} between {_format_value(lower)} and {_format_value(upper)}; "
        f"the data runs from {_format_value(minimum)} to {_format_value(maximum)}."
    )
    distance = np.quantile(np.abs(replicates - centre), 0.75, method="nearest")
    advice = ""
    # Any wide prior on several slopes gives replicates a far larger sd than the data has.
    is_relevant = (table.index != "sd") | (table["observed"] > table["upper"])
    mismatches = _select_mismatches(table[is_relevant])
    if len(mismatches):
        finding = f"The priors all but rule out the data. {_describe_mismatches(mismatches)}"
        advice = (
            "Check the priors' units against the data's, and move or rescale those that are off."
        )
    elif prior.observed.labels:
        finding = f"The priors allow for the share of rows at each level of {name}."
    elif not distance / (y.std() or np.inf) <= MAX_PRIOR_SDS:
        finding += f" A quarter of what they simulate is over {MAX_PRIOR_SDS:,} sds away from it."
        advice = "Narrow the priors. With many predictors, try priors.R2D2() on the coefficients."
        if widened := prior.backend.widened_priors:
            advice = (
                f"Keep the default priors of {join_names(widened)}: they were widened because the "
                "response saturates, and narrower ones would bias the fit. To avoid the extreme "
                "values, transform the skewed predictor, for example with log()."
            )
    return Replication("Prior predictive", finding + note, advice, prior, y, replicates, table)


def posterior_predictive(fit: BaseFit, *, seed: int = 0) -> Replication:
    """Check that replicates match the data's mean, sd, extremes, zeros or level frequencies.

    Parameters
    ----------
    fit : Fit
        A regression or a GP.
    seed : int
        Seeds the simulation.

    Returns
    -------
    Replication

    Raises
    ------
    NotApplicableError
        If a column marks rows as censored.
    """
    require_fit(fit)
    if fit.likelihood.build_uncensored_columns(0.0):
        raise NotApplicableError("Replicates can't be censored as the data was. LOO-PIT can.")
    y, replicates, note = _draw_replicates(fit, MAX_ROWS, seed)
    table = _tabulate_statistics(fit, y, replicates, "mean", "sd", "minimum", "maximum")
    finding, advice = f"Replicates match the data's {join_names(table.index, 5)}.", ""
    if len(mismatches := _select_mismatches(table)):
        finding = f"Replicates differ from the data. {_describe_mismatches(mismatches)}"
        advice = _choose_advice(mismatches)
    return Replication("Posterior predictive", finding + note, advice, fit, y, replicates, table)


def draw_from_prior(model: Model, frame: pd.DataFrame, draws: int, seed: int) -> BaseFit:
    if flat_names := [name for name, prior in model.priors.items() if isinstance(prior, Flat)]:
        raise NotApplicableError(
            f"Nothing can be drawn from the flat prior on {join_names(flat_names)}."
        )
    return model.prior_draws(frame, draws=draws, seed=seed)


def _draw_replicates(fit: BaseFit, max_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, str]:
    rng, row_count = np.random.default_rng(seed), round(fit.observed.counts.sum())
    row_indices = fit.observed.draw_observations(max_rows, rng)
    note = f" This rests on a random {len(row_indices):,} of the {row_count:,} rows."
    replicates = fit.predict(fit.data.iloc[row_indices]).sample(REPLICATE_COUNT, seed=rng)
    note = note if row_count > len(row_indices) else ""
    return fit.observed.values[row_indices], replicates.clip(-1e150, 1e150), note


def _tabulate_statistics(
    fit: BaseFit, y: np.ndarray, replicates: np.ndarray, *statistics: str
) -> pd.DataFrame:
    data_sets = np.vstack([y, replicates])
    if labels := fit.observed.labels:
        pairs = zip(labels.levels, labels.scores, strict=True)
        by_name = {f"share of {level}": (data_sets == score).mean(axis=1) for level, score in pairs}
    else:
        by_name = {name: STATISTICS[name](data_sets, axis=1) for name in statistics}
        if "minimum" in by_name and fit.observed.is_probability.any() and (data_sets == 0).any():
            by_name["share of zeros"] = (data_sets == 0).mean(axis=1)
    values = np.array(list(by_name.values()))
    observed, simulated = values[:, :1], values[:, 1:]
    lower, upper = np.quantile(simulated, [0.005, 0.995], axis=1, method="nearest")
    # Ties count for neither side, so that a minimum of 0 in every data set is no mismatch.
    tail = np.minimum((simulated >= observed).mean(axis=1), (simulated <= observed).mean(axis=1))
    columns = {"observed": observed[:, 0], "lower": lower, "upper": upper}
    return pd.DataFrame(columns, index=list(by_name)).assign(p=np.minimum(2 * tail, 1))


def _select_mismatches(table: pd.DataFrame) -> pd.DataFrame:
    # Bonferroni over two tests: a fit matches all statistics but the minimum and the maximum.
    return table[table["p"] < FALSE_POSITIVE_RATE / 2]


def _describe_mismatches(mismatches: pd.DataFrame) -> str:
    return " ".join(
        f"Its {name} is {_format_value(observed)}, and theirs {_format_value(lower)} to "
        f"{_format_value(upper)}."
        for name, observed, lower, upper, _ in mismatches.head(5).itertuples()
    )


def _choose_advice(mismatches: pd.DataFrame) -> str:
    is_above = mismatches["observed"] > mismatches["lower"]
    if "mean" in mismatches.index and len(mismatches) == 1:
        return INTERCEPT_ADVICE
    if any(name.startswith("share") for name in mismatches.index):
        if is_above.get("share of zeros", False):
            alternative = '"negative_binomial", or ' * bool(is_above.get("sd", False))
            return f"For the extra zeros try {alternative}a zero-inflated or hurdle likelihood."
        return "Try a hurdle likelihood for counts, or wider priors for levels."
    if is_above.get("minimum", False) and is_above.get("maximum", False):
        return 'The data is skewed to the right: model its logarithm, or try "gamma".'
    is_wider = is_above.get("sd", False) or is_above.get("maximum", False)
    if is_wider or not is_above.get("minimum", True):
        return 'The data is the more extreme: try "student_t", or for counts "negative_binomial".'
    return (
        "The replicates are the more extreme: try a bounded likelihood or a transformed response."
    )


def _format_value(value: float) -> str:
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e7 else format_number(value)
