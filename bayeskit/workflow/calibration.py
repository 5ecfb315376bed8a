"""Calibration of the leave-one-out predictions, overall and along each predictor."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy

from bayeskit._internal.labels import join_names
from bayeskit.design.frames import holds_quantities
from bayeskit.fit import BaseFit
from bayeskit.workflow.result import (
    FALSE_POSITIVE_RATE,
    INTERCEPT_ADVICE,
    Check,
    NotApplicableError,
    require_fit,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_KS_DISTANCE = 0.01
"""With many rows a test detects negligible departures, so a failure also needs this effect size."""

MIN_ETA_SQUARED = 0.002
MAX_BINS = 10
ROWS_PER_BIN = 10


@dataclass(frozen=True, eq=False, repr=False)
class LooPit(Check):
    """The result of `loo_pit`.

    Attributes
    ----------
    values : ndarray of shape (rows,)
        P(Y ≤ yᵢ given y₋ᵢ), randomised where the response is discrete.
    p_value : float
        Of the test of uniformity.
    coverage : float
        The fraction of rows inside their central 90% interval.
    """

    values: np.ndarray
    p_value: float
    coverage: float

    def _plot_evidence(self, ax: Axes) -> None:
        from bayeskit.workflow.plotting import draw_pit

        draw_pit(ax, self.values)


@dataclass(frozen=True, eq=False, repr=False)
class Residuals(Check):
    """The result of `residuals`.

    Attributes
    ----------
    fit : Fit
        The fit that was checked.
    values : ndarray of shape (rows,)
        The LOO-PIT values as normal scores.
    table : pandas.DataFrame
        For each predictor, worst first, the p-values of a change in `level` and in `spread`.
    """

    fit: BaseFit
    values: np.ndarray
    table: pd.DataFrame

    def _plot_evidence(self, ax: Axes) -> None:
        from bayeskit.workflow.plotting import draw_residuals

        data, name = self.fit.data.iloc[self.fit.loo_predictions.pit_rows], self.table.index[0]
        draw_residuals(ax, data, name, self.values, assign_bins(data[name]))


def loo_pit(fit: BaseFit) -> LooPit:
    """Test whether the leave-one-out probability integral transform (PIT) is uniform.

    Parameters
    ----------
    fit : Fit
        A regression or a GP.

    Returns
    -------
    LooPit
    """
    require_fit(fit)
    pit = fit.loo_predictions.pit
    p_value = compute_uniformity_p_value(pit)
    ks_distance = scipy.stats.kstest(pit, "uniform").statistic
    coverage, coverage_50 = (float(np.mean(np.abs(pit - 0.5) < prob / 2)) for prob in (0.9, 0.5))
    finding = (
        f"The 50% and 90% intervals hold {coverage_50:.0%} and {coverage:.0%} of the rows left out."
    )
    advice = ""
    if p_value < FALSE_POSITIVE_RATE and ks_distance > MIN_KS_DISTANCE:
        fault, advice = _diagnose_miscalibration(pit, fit.likelihood.discrete)
        finding += f" {fault}"
    return LooPit("LOO-PIT", finding, advice, pit, p_value, coverage)


def residuals(fit: BaseFit) -> Residuals:
    """Test whether the level and spread of the LOO-PIT values change along each predictor.

    The values can be uniform overall though the model misses a curve, and for a binary response
    they nearly always are. Kruskal-Wallis tests compare them across bins of each predictor.

    Parameters
    ----------
    fit : Fit
        A regression or a GP.

    Returns
    -------
    Residuals

    Raises
    ------
    NotApplicableError
        If no predictor varies over enough rows to form two bins.
    """
    require_fit(fit)
    names = [name for formula in fit.backend.formulas for name in formula.columns]
    data = fit.data.iloc[fit.loo_predictions.pit_rows]
    bins = {
        name: codes for name in dict.fromkeys(names) if (codes := assign_bins(data[name])).any()
    }
    if not bins:
        raise NotApplicableError("No predictor varies over enough rows to show a pattern.")
    pit = fit.loo_predictions.pit
    tests = {name: _compute_kruskal_p_values(pit, codes) for name, codes in bins.items()}
    table = pd.DataFrame.from_dict(tests, orient="index", columns=["level", "spread"])
    table = table.loc[table.min(axis=1).sort_values(kind="stable").index]
    level, spread = (table.index[table[key] < FALSE_POSITIVE_RATE / table.size] for key in table)
    finding, advice = f"The errors show no pattern along {join_names(table.index)}.", ""
    # A changing spread inflates the level's false positive rate, so report the smaller p-value.
    if len(level) and table["level"].min() <= table["spread"].min():
        finding = f"The mean of the errors changes along {join_names(level)}."
        advice = f"Add a nonlinear term: a transform, gp({level[0]}), or an interaction."
    elif len(spread):
        finding = f"The size of the errors changes along {join_names(spread)}."
        advice = (
            f'Transform the response, or model its spread, as in Normal(sigma="~ {spread[0]}").'
        )
        if fit.likelihood.discrete:
            advice = f"Model the dispersion by {spread[0]}, or add what makes rows differ there."
    values = scipy.special.ndtri(pit.clip(1e-15, 1 - 1e-15))
    return Residuals("Residuals", finding, advice, fit, values, table)


def compute_uniformity_p_value(values: np.ndarray) -> float:
    """Apply ArviZ's test of each order statistic, which allows for dependence."""
    from arviz_stats.base import array_stats

    return float(array_stats.uniformity_test(values, method="pot_c")[0])


def assign_bins(column: pd.Series) -> np.ndarray:
    """Return a code for each row: its level, or its quantile bin. Rare levels share one code."""
    if holds_quantities(column):
        count = min(len(column) // ROWS_PER_BIN, MAX_BINS)
        if column.nunique() > count:
            column = (column.rank() - 0.5) * count // len(column)
    codes = pd.factorize(column)[0]
    return pd.factorize(np.where(np.bincount(codes)[codes] < ROWS_PER_BIN // 2, -1, codes))[0]


def _compute_kruskal_p_values(pit: np.ndarray, codes: np.ndarray) -> list[float]:
    """Return the p-values for level and spread, or 1 where the effect size is negligible."""
    sizes, p_values = np.bincount(codes), []
    for values in (pit, np.abs(pit - 0.5)):
        ranks = scipy.stats.zscore(scipy.stats.rankdata(values))
        eta_squared = (np.bincount(codes, ranks) ** 2 / sizes).sum() / len(pit)
        p_value = scipy.stats.chi2.sf(eta_squared * (len(pit) - 1), len(sizes) - 1)
        is_negligible = eta_squared < MIN_ETA_SQUARED and p_value < FALSE_POSITIVE_RATE
        p_values.append(1.0 if is_negligible else float(p_value))
    return p_values


def _diagnose_miscalibration(pit: np.ndarray, discrete: bool) -> tuple[str, str]:
    """Return the largest departure from uniformity, and the advice for it."""
    z = scipy.special.ndtri(pit.clip(1e-12, 1 - 1e-12))
    tail_advice = 'Try "negative_binomial", or a group effect.' if discrete else 'Try "student_t".'
    shift, spread, row_count = z.mean(), np.log(z.std()), len(z)
    # Each departure is in its own standard errors. A wrong spread distorts the shape as well.
    has_wrong_spread = abs(spread) * np.sqrt(2 * row_count) > 2.5 and abs(spread) > 0.15
    if has_wrong_spread and spread > 0:
        continuous_advice = 'Let the noise be learned, or try "student_t".'
        return (
            "The predictions are too narrow.",
            tail_advice if discrete else continuous_advice,
        )
    if has_wrong_spread and np.abs(z).max() < 4:  # an outlier is diagnosed as a heavy tail
        discrete_advice = "If the counts have an upper limit, try a binomial likelihood."
        continuous_advice = "Let the noise be learned, or loosen its prior."
        return "The predictions are too wide.", discrete_advice if discrete else continuous_advice
    if abs(shift) * np.sqrt(row_count) > 4:
        fault = f"The predictions are too {'low' if shift > 0 else 'high'}."
        return fault, INTERCEPT_ADVICE
    # Quantiles measure the shape, as one outlier would dominate the moments. Each statistic has
    # an sd of about 1 / √n for normal errors.
    lower, q25, median, q75, upper = np.quantile(z, [0.05, 0.25, 0.5, 0.75, 0.95])
    with np.errstate(all="ignore"):
        skew = abs(upper + lower - 2 * median) / (upper - lower) / 1.1
        tails = ((upper - lower) / (q75 - q25) - 2.44) / 2.6
    if skew > max(tails, 0.1, 2.5 / np.sqrt(row_count)):
        return "The errors are skewed.", "Transform the response, or use a skewed likelihood."
    if scipy.stats.kurtosis(z) > 0:
        return "The errors have heavier tails than predicted.", tail_advice
    advice = "Look for a missing predictor or group, or a bound on the response."
    return "The errors have another shape than predicted.", advice
