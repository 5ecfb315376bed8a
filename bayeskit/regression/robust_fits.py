"""Subsets of rows that a different hyperplane fits, found by robust regression on residuals.

A likelihood that is not log-concave has a mode for each plausible choice of outliers. Elemental
starts, as in FAST-LTS (Rousseeuw and Van Driessen, 2006), enumerate those choices cheaply.
"""

from collections.abc import Iterator

import numpy as np

from bayeskit.design.weights import select_observations
from bayeskit.regression.expansion import estimate_derivatives
from bayeskit.regression.target import Target
from bayeskit.regression.terms.fixed import Slopes

SAMPLED_ROWS = 500
ITERATED_FITS = 16
MAX_ITERATIONS = 12
MAX_SUBSETS = 4
BIWEIGHT_CUTOFF = 4.685  # in residual scales: 95% efficient on normal residuals
INLIER_CUTOFF = 3.0
SCALE_QUANTILE, SCALE_CONSISTENCY = 0.3, 0.385  # the second is that quantile of |N(0, 1)|


def generate_inlier_masks(target: Target, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the inliers of each robust fit that differs from the fit at the target's centre."""
    bound_model, data = target.bound_model, target.data
    if bound_model.labels:
        return
    predictor = bound_model.linear[0]
    columns = [data.features[term].X for term in predictor.select_terms(Slopes)]
    design = np.hstack([np.ones((len(data.y), 1 if predictor.intercept else 0)), *columns])
    residuals, precisions = _compute_working_residuals(target)
    counts = np.ceil(data.counts) * (precisions > 0)
    design = design[:, design[counts > 0].any(axis=0)]
    if not 0 < 2 * design.shape[1] < counts.sum():
        return
    if bound_model.has_latents:  # they absorb part of a cluster of outliers, and blur the residuals
        leverage = _score_leverage(design)
        if not (mask := leverage <= np.quantile(leverage, 0.6)).all():
            yield mask
    indices = select_observations(counts, max(SAMPLED_ROWS, 10 * design.shape[1]), rng)
    initial_weights = _draw_initial_weights(design[indices], rng)
    design, residuals = design * np.sqrt(precisions)[:, None], residuals * np.sqrt(precisions)
    design /= np.sqrt(np.mean(design**2, axis=0))
    for coefficients, scale in _fit_robustly(design[indices], residuals[indices], initial_weights):
        yield (precisions > 0) & (np.abs(residuals - design @ coefficients) < INLIER_CUTOFF * scale)


def _compute_working_residuals(target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Return link(y) - eta, and the log likelihood's curvature at link(y): 0 where undefined."""
    bound_model, data = target.bound_model, target.data.add_draw_axis()
    totals = bound_model.compute_totals(target.compute_values(np.zeros((1, target.dim))), data)
    with np.errstate(all="ignore"):
        linked = bound_model.likelihood.transform.forward(data.y)
        defined = np.isfinite(linked)
        response: np.ndarray = np.asarray(np.where(defined, linked, totals[0]))
        curvatures = estimate_derivatives(
            bound_model, [response, *totals[1:]], bound_model.linear[0], data.y
        )[1]
    return (response - totals[0])[:, 0], (defined * curvatures)[:, 0]


def _score_leverage(design: np.ndarray) -> np.ndarray:
    """Return each row's squared distance from the median, in MADs, ignoring dummy columns."""
    distances = np.abs(design - np.median(design, axis=0))
    scales = np.median(distances, axis=0)
    return np.square(distances / np.where(scales > 0, scales, np.inf)).sum(axis=1)


def _draw_initial_weights(design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return 0/1 weights as (fits, rows): all rows, the low-leverage half, elemental subsets."""
    row_count, column_count = design.shape
    subset_count = min(16 * column_count, 96) if column_count <= 30 else 0
    weights = np.zeros((2 + subset_count, row_count))
    leverage = _score_leverage(design)
    weights[0], weights[1, np.argsort(leverage)[: (row_count + column_count) // 2]] = 1, 1
    subsets = rng.integers(row_count, size=(subset_count, column_count))
    np.put_along_axis(weights[2:], subsets, 1, axis=1)
    return weights


def _fit_robustly(
    design: np.ndarray, response: np.ndarray, weights: np.ndarray
) -> list[tuple[np.ndarray, float]]:
    """Run Tukey's biweight regression from each row of `weights`.

    `response` is in units of the noise sd at the current mode, so that mode has coefficients 0 and
    scale 1. Returns the coefficients and scale of each distinct other fit, the tightest first.
    """
    row_count, column_count = design.shape
    rank = column_count + int(SCALE_QUANTILE * (row_count - column_count))
    ridge = 1e-8 * np.eye(column_count)
    for _ in range(MAX_ITERATIONS):
        weighted = design.T * weights[:, None]
        coefficients = np.linalg.solve(weighted @ design + ridge, weighted @ response[:, None])
        fitted = coefficients[..., 0] @ design.T
        distances = np.abs(response - fitted)
        spreads = np.partition(distances, rank, axis=1)[:, rank] / SCALE_CONSISTENCY
        scales = spreads.clip(max=1)
        # A scale of 0 comes from tied responses, and is a singularity rather than a mode.
        kept = np.flatnonzero((scales > 1e-7) & ~_is_same_fit(fitted, scales, 0.0, 1.0))
        kept = kept[np.argsort(np.where(kept < 2, 0, spreads[kept]))[:ITERATED_FITS]]
        if not len(kept):
            return []
        weights = (1 - (distances[kept] / (BIWEIGHT_CUTOFF * scales[kept, None])) ** 2).clip(0) ** 2
    distinct_indices: list[int] = []
    for index in kept[np.argsort(spreads[kept])]:
        if not _is_same_fit(
            fitted[distinct_indices], scales[distinct_indices], fitted[index], scales[index]
        ).any():
            distinct_indices.append(index)
    return [(coefficients[index, :, 0], scales[index]) for index in distinct_indices[:MAX_SUBSETS]]


def _is_same_fit(
    fitted: np.ndarray, scales: np.ndarray, other_fitted: np.ndarray | float, other_scale: float
) -> np.ndarray:
    smaller, larger = np.minimum(scales, other_scale), np.maximum(scales, other_scale)
    close = np.abs(fitted - other_fitted).max(axis=1) < INLIER_CUTOFF * smaller
    return close & (smaller > 0.4 * larger)
