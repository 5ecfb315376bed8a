"""Moment matching: draws moved towards the posterior without a row (Paananen and others, 2021).

ArviZ's implementation reports progress by warnings, which no filter hides safely from threads.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import scipy

from bayeskit._internal.progress import create_progress_bar
from bayeskit.inference import psis
from bayeskit.posterior import Unconstrained

MAX_MATCHED = 100
MAX_ITERATIONS = 30
TARGET_K = 0.5
"""Matching that stops as soon as k is acceptable leaves errors ten times as large."""


@np.errstate(all="ignore")
def match_rows(
    posterior: Unconstrained, rows: np.ndarray, r_eff: float, progress: bool | None = None
) -> dict[int, tuple[float, float]]:
    """The score and Pareto k of each row that matching repairs; it stops if most rows fail."""
    draw_log_density, matched = posterior.log_posterior(posterior.draws), {}
    with create_progress_bar("Moment matching", len(rows), progress) as progress_bar:
        for attempt_count, row in enumerate(rows.tolist(), start=1):
            score, k = _match_row(posterior, draw_log_density, row, r_eff)
            if k <= psis.get_pareto_k_threshold(len(draw_log_density)) and np.isfinite(score):
                matched[row] = score, k
            elif attempt_count - len(matched) > len(matched) + 2:
                break
            progress_bar.update()
    return matched


def _match_row(
    posterior: Unconstrained, draw_log_density: np.ndarray, row: int, r_eff: float
) -> tuple[float, float]:
    """Each draw moves to centre + (draw − mean) · linear, by any step that lowers k."""
    draws, mean = posterior.draws, posterior.draws.mean(axis=0)
    points, linear, point_log_density = draws, np.eye(len(mean)), draw_log_density
    weights, k = _smooth_weights(-posterior.log_likelihood(draws, row), r_eff)
    for _ in range(MAX_ITERATIONS):
        if k <= min(TARGET_K, psis.get_pareto_k_threshold(len(draws))):
            break
        for step in _generate_transforms(points, weights):
            moved = weights @ points + (draws - mean) @ (linear @ step)
            moved_log_density = posterior.log_posterior(moved)
            candidate = _smooth_weights(
                moved_log_density - posterior.log_likelihood(moved, row) - draw_log_density, r_eff
            )
            if candidate[1] < k:
                points, linear, point_log_density = moved, linear @ step, moved_log_density
                weights, k = candidate
                break
        else:
            break

    # The score divides a mean that suits the unmoved draws by one that suits the moved draws. So
    # half of each are used, and weighted as draws from the mixture of the two.
    half = len(draws) // 2
    origins = mean + np.linalg.solve(linear.T, (draws[half:] - points.mean(axis=0)).T).T
    density = np.append(point_log_density[:half], draw_log_density[half:])
    origin_log_density = np.append(draw_log_density[:half], posterior.log_posterior(origins))
    mixture = np.logaddexp(density, origin_log_density - np.linalg.slogdet(linear)[1])
    log_likelihood = posterior.log_likelihood(np.vstack([points[:half], draws[half:]]), row)
    log_weights = _replace_non_finite(density - mixture)
    ratios = _replace_non_finite(log_weights - log_likelihood)
    return float(scipy.special.logsumexp(log_weights) - scipy.special.logsumexp(ratios)), k


def _generate_transforms(points: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
    """Linear maps that leave the spread alone, match the weighted variances, or the covariance."""
    draw_count, parameter_count = points.shape
    yield np.eye(parameter_count)
    unweighted = (points - points.mean(axis=0)) / np.sqrt(draw_count)
    weighted = (points - weights @ points) * np.sqrt(weights)[:, None]
    scales = np.linalg.norm(weighted, axis=0) / np.linalg.norm(unweighted, axis=0)
    if (scales > 0).all():
        yield np.diag(scales)
    if draw_count >= 10 * parameter_count:
        with suppress(np.linalg.LinAlgError):
            current, target = (
                np.linalg.cholesky(m.T @ m, upper=True) for m in (unweighted, weighted)
            )
            yield np.linalg.solve(current, target)


def _smooth_weights(log_ratios: np.ndarray, r_eff: float) -> tuple[np.ndarray, float]:
    [log_weights], [k], _ = psis.smooth_log_weights(_replace_non_finite(log_ratios)[None], r_eff)
    return np.exp(log_weights), k if np.isfinite(log_ratios).any() else np.inf


def _replace_non_finite(log_ratios: np.ndarray) -> np.ndarray:
    """A point that the model rules out gets no weight."""
    return np.where(np.isfinite(log_ratios), log_ratios, -np.inf)
