"""Familiar measures of accuracy, out of sample and with their standard errors."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from bayeskit import core
from bayeskit._internal.validation import get_interval_levels
from bayeskit.elpd.predictions import LooPredictions
from bayeskit.elpd.scores import standard_error
from bayeskit.posterior import Observed

BOOTSTRAPS = 200


def measures(
    predictions: LooPredictions, *, prob: float = 0.9, threshold: float = 0.5
) -> pd.DataFrame:
    """Compute measures of accuracy from the leave-one-out predictions.

    Parameters
    ----------
    predictions : LooPredictions
    prob : float
        The probability of the central intervals whose coverage is measured.
    threshold : float
        The probability at which the second of two levels, the positive one, is predicted.

    Returns
    -------
    pandas.DataFrame
        The `estimate` and `se` of RMSE, R², CRPS and coverage for a numeric response. For levels,
        those of precision, recall, F1, AUC and the Brier score, macro-averaged over three or more.
    """
    limits = get_interval_levels(prob)
    if not 0 < threshold < 1:
        raise ValueError(f"threshold must lie strictly between 0 and 1, not {threshold}.")
    if predictions.posterior.likelihood.build_uncensored_columns(0.0):
        raise ValueError("Censored rows have no known error to measure. Use loo() instead.")
    if predictions.posterior.likelihood.circle:
        raise ValueError("RMSE, R² and CRPS have no meaning for angles. Use loo() instead.")
    observed = predictions.posterior.observed
    if observed.labels:
        true_codes = observed.labels.code(observed.values).astype(int)
        estimates = _measure_labels(
            true_codes, predictions.probabilities.to_numpy(), threshold, observed
        )
    else:
        estimates = _measure_numbers(observed.values, predictions, limits)
    return pd.DataFrame(estimates, index=["estimate", "se"]).T.rename_axis("measure")


@np.errstate(all="ignore")
def _measure_numbers(
    y: np.ndarray, predictions: LooPredictions, limits: np.ndarray
) -> dict[str, tuple[float, float]]:
    """Standard errors by the delta method."""
    observed = predictions.posterior.observed
    counts, average = observed.counts, partial(np.average, weights=observed.counts)

    def compute_se(values: np.ndarray) -> float:
        return standard_error(counts * values, weights=observed.weights) / counts.sum()

    errors, spread = (y - predictions.mean) ** 2, (y - average(y)) ** 2
    rmse, unexplained = np.sqrt(average(errors)), average(errors) / average(spread)
    below, up_to = predictions.cdf
    covered = ((up_to >= limits[0]) & (below < limits[1])).astype(float)
    return {
        "rmse": (rmse, compute_se(errors) / (2 * rmse)),
        "r2": (1 - unexplained, compute_se(errors - unexplained * spread) / average(spread)),
        "crps": (average(predictions.crps), compute_se(predictions.crps)),
        "coverage": (average(covered), compute_se(covered)),
    }


def _measure_labels(
    true_codes: np.ndarray, p: np.ndarray, threshold: float, observed: Observed
) -> dict[str, tuple[float, float]]:
    """Standard errors by the Bayesian bootstrap."""
    binary = p.shape[1] == 2
    predicted_codes = (p[:, 1] >= threshold).astype(int) if binary else p.argmax(axis=1)
    average, levels = (None, [1]) if binary else ("macro", np.unique(true_codes).tolist())

    def compute_auc(sample_weight: np.ndarray | None) -> float:
        aucs = [core.roc_auc(true_codes == k, p[:, k], sample_weight=sample_weight) for k in levels]
        return float(np.mean(aucs))

    metrics: dict[str, Callable[..., float]] = {
        "precision": partial(core.precision, true_codes, predicted_codes, average=average),
        "recall": partial(core.recall, true_codes, predicted_codes, average=average),
        "f1": partial(core.f1, true_codes, predicted_codes, average=average),
        "auc": compute_auc,
        "brier": partial(core.brier_score, true_codes, p, labels=np.arange(p.shape[1])),
    }
    estimates, exponents = {}, observed.exponents
    shapes = observed.counts / exponents  # the sum of k exponential weights has the shape k
    for name, metric in metrics.items():
        estimate, rng = metric(sample_weight=observed.counts), np.random.default_rng(0)
        # No weights make an undefined metric defined, and it has given its warning.
        weights = (exponents * rng.standard_gamma(shapes) for _ in range(BOOTSTRAPS))
        replicates = [np.nan if np.isnan(estimate) else metric(sample_weight=w) for w in weights]
        estimates[name] = estimate, float(np.std(replicates, ddof=1))
    return estimates
