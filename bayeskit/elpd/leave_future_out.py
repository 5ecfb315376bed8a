"""Leave-future-out cross-validation: every forecast knows only what came before it."""

from functools import partial

import numpy as np
import pandas as pd

from bayeskit._internal import parallel
from bayeskit._internal.validation import check_count
from bayeskit.design.frames import holds_quantities
from bayeskit.elpd.forecaster import Forecaster
from bayeskit.elpd.held_out import concatenate_scores, describe_low_ess
from bayeskit.elpd.refits import (
    RowValues,
    compute_in_sample_scores,
    resolve_row_values,
    summarize_diagnostics,
)
from bayeskit.elpd.scores import Future
from bayeskit.posterior import Posterior

REFIT_GROWTH = 0.07
"""The model is refitted whenever the number of past times has grown by this fraction."""

SPLINE_REFIT_GROWTH = 0.02
"""The same for a formula with spline knots, which move with the data."""


def lfo(
    posterior: Posterior,
    time: RowValues | None = None,
    *,
    start: int | None = None,
    horizon: int = 1,
    exact: bool = False,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Future:
    """Compute Σₜ log p(y at times t to t + horizon − 1 | y before t).

    Each refit derives its design and default priors from the past rows alone.

    `Fit.lfo` documents the parameters.
    """
    time = posterior.time_column if time is None else time
    time_codes, times, origins = resolve_origins(posterior.data, time, start, horizon)
    start, order = int(origins[0]), np.argsort(time_codes, kind="stable")
    edges = np.searchsorted(time_codes[order], np.arange(len(times) + 1))
    forecaster = Forecaster(posterior, order, edges, times, horizon)
    growth = 0.0 if exact else SPLINE_REFIT_GROWTH if _has_knots(posterior) else REFIT_GROWTH
    jobs = [partial(forecaster.score_origins, part) for part in _split_origins(origins, growth)]
    segments = parallel.run(jobs, n_jobs=n_jobs, description="Forecasts", progress=progress)
    results = [result for segment in segments for result in segment]
    scores, method, is_reliable = concatenate_scores(results)
    is_refitted = np.array([result.diagnostics is not None for result in results])
    notes, problems = summarize_diagnostics(result.diagnostics for result in results)
    if not is_refitted.all():
        notes += (
            f"The model was refitted at {is_refitted.sum()} of the {len(origins):,} times; the "
            "forecasts between update the last refit with all earlier rows. exact=True refits at "
            "every time.",
        )
    in_sample = compute_in_sample_scores(posterior, np.zeros_like(time_codes), is_joint=True)
    cumulative = np.append(0, np.bincount(time_codes, in_sample).cumsum())
    in_sample_total = float((cumulative[origins + horizon] - cumulative[origins]).sum())
    return Future.of(
        scores,
        times[origins],
        method,
        p=in_sample_total - float(scores.sum()),
        question=f"leave-future-out ({horizon} ahead, after the first {start})",
        unit="time",
        units=time_codes,
        # Forecasts that overlap share their errors.
        clusters=(origins - start) // (4 * horizon) if horizon > 1 else None,
        forecast_horizon=int(horizon),
        min_observations=start,
        refits=origins[is_refitted],
        n_refits=int(is_refitted.sum()),
        source=posterior,
        notes=notes,
        problems=problems + describe_low_ess(times[origins][~is_reliable], "time"),
    )


def resolve_origins(
    data: pd.DataFrame, time: RowValues | None, start: int | None, horizon: int
) -> tuple[np.ndarray, pd.Index, np.ndarray]:
    """Each row's index among the distinct times, those times, and the indices of the forecasts."""
    codes, times = (np.arange(len(data)), data.index) if time is None else _encode_times(data, time)
    if len(times) < 2:
        raise ValueError("All rows have the same time, so there is no future to forecast.")
    check_count(horizon, "horizon", 1, len(times) - 1)
    start = len(times) // 2 if start is None else start
    check_count(start, f"With {len(times):,} times, start", 1, len(times) - horizon)
    return codes, times, np.arange(start, len(times) - horizon + 1)


def _encode_times(data: pd.DataFrame, time: RowValues) -> tuple[np.ndarray, pd.Index]:
    values = resolve_row_values(data, time, "time")
    if not holds_quantities(values) and not getattr(values.dtype, "ordered", False):
        raise ValueError(
            f"{values.name} must hold numbers or dates to put the rows in time order. Convert it "
            "with pandas.to_datetime or pandas.to_numeric."
        )
    codes, times = pd.factorize(values, sort=True)
    return codes, times.rename(values.name)


def _split_origins(origins: np.ndarray, growth: float) -> list[list[int]]:
    """Segments that each begin with a refit. Their starts don't depend on the number of times."""
    segments: list[list[int]] = []
    for origin in origins.tolist():
        if not segments or origin > segments[-1][0] * (1 + growth):
            segments.append([])
        segments[-1].append(origin)
    return segments


def _has_knots(posterior: Posterior) -> bool:
    factors = (factor for formula in posterior.formulas for factor in formula.term_factors)
    return any(factor.function in ("bs", "cr", "cc") for factor in factors)
