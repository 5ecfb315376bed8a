"""The points from which local searches start: first from the prior, then from the best mode."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.ndimage import maximum_filter

from bayeskit.gp.roles import Roles
from bayeskit.gp.target import Target
from bayeskit.inference.optimization import Mode

# A pattern's strongest frequency can be a harmonic, and on a regular grid harmonics are aliases.
PERIOD_FACTORS = (2, 3, 1 / 2, 1 / 3, 1 / 4, 1 / 5)


def generate_initial_points(target: Target, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Each scale that explains the data, the one input that does best alone, and proposals."""
    space, roles = target.space, Roles(target.space)
    proposals = np.unique(space.propose_starts(), axis=0)
    best_proposals = select_best(target, proposals, 3)
    centre = best_proposals[0] if len(best_proposals) else np.zeros(space.size)
    is_scale, is_noise = roles.is_scale, roles.is_noise
    if is_scale.any():
        yield from _scan_scales(target, centre, is_scale, is_noise)
    if len(roles.distance_terms) > 1:
        yield _stagger_terms(target, roles, centre)
    if is_scale.sum() > 1:
        yield _shorten_one_scale(target, centre + 2 * is_scale + is_noise / 2, is_scale)
    if len(best_proposals) or not is_scale.any():
        yield from best_proposals if len(best_proposals) else [centre]
        repeated = np.resize(proposals, (12, space.size))
        yield from select_best(target, np.where(repeated != 0, repeated, space.sample(12, rng)), 1)


def generate_restart_points(target: Target, mode: Mode) -> Iterator[np.ndarray]:
    """Points that keep most of a mode and change one aspect of it."""
    roles = Roles(target.space)
    yield from _vary_periods(target, roles, mode)
    if len(roles.terms) > 1 or roles.is_scale.sum() < 3:
        yield from _vary_scales(roles, mode.point)
    yield from _exchange_terms(roles, mode.point)
    yield from _separate_duplicates(target, roles, mode.point)
    if roles.is_scale.sum() >= 3:
        yield from _restore_inputs(target, roles, mode.point)


def select_best(target: Target, points: np.ndarray, count: int) -> np.ndarray:
    return points[np.argsort(-target.evaluate_log_posterior(points))[:count]]


def _scan_scales(
    target: Target, start: np.ndarray, is_scale: np.ndarray, is_noise: np.ndarray
) -> np.ndarray:
    """The two highest peaks over shorter lengthscales and other levels of noise."""
    noise_levels = slice(-1, 3.1, 2) if is_noise.any() else slice(1)
    scale_shifts, noise_shifts = np.mgrid[0:7.3:0.8, noise_levels]
    grid = start - scale_shifts[..., None] * is_scale - noise_shifts[..., None] * is_noise
    surface = np.full(grid.shape[:2], -np.inf)
    for i, points in enumerate(grid):
        surface[i] = target.evaluate_log_posterior(points)
        if i > 1 and (surface[i] < np.minimum(surface[i - 1], surface.max() - 10)).all():
            break
    peaks = surface[: i + 1] == maximum_filter(surface[: i + 1], size=3)
    return grid[: i + 1][peaks][np.argsort(-surface[: i + 1][peaks])[:2]]


def _stagger_terms(target: Target, roles: Roles, centre: np.ndarray) -> np.ndarray:
    """Each later term is shorter and smaller, as in a sum of a trend and details."""
    direction = 0.7 * roles.is_noise
    for index, term in enumerate(roles.distance_terms):
        rank = index / (len(roles.distance_terms) - 1)
        direction = direction + rank * (term.is_scale + 0.8 * term.is_amplitude)
    return select_best(target, centre - np.outer(np.arange(1.0, 6.0), direction), 1)[0]


def _shorten_one_scale(
    target: Target, point: np.ndarray, candidates: np.ndarray, coordinate: float | None = None
) -> np.ndarray:
    """The point with one lengthscale made short: whichever of `candidates` gains most by it.

    With all of them short no row has neighbours, so detail in one input would be fitted as noise.
    """
    short = np.minimum(point - 1, coordinate or -1.5 - np.log(candidates.sum()) / 2)
    return select_best(target, np.where(np.diag(candidates)[candidates], short, point), 1)[0]


def _vary_periods(target: Target, roles: Roles, mode: Mode) -> Iterator[np.ndarray]:
    """Other periods, ranked with the trend and the noise already fitted."""
    proposals = np.unique(target.space.propose_starts(), axis=0)
    for term in roles.terms:
        if not (is_period := term.is_period).any():
            continue
        points = np.where(is_period, np.vstack([proposals, np.zeros_like(mode.point)]), mode.point)
        for candidates in (points, mode.point + np.outer(np.log(PERIOD_FACTORS), is_period)):
            new = np.array([point for point in candidates if not mode.contains(point)])
            if len(new):
                # The detail that suits one period does not suit another.
                variants = np.stack([new, np.where(term.is_scale, -1.0, new)])
                values = np.array([target.evaluate_log_posterior(each) for each in variants])
                order = np.argsort(-values.max(axis=0))[:2]
                yield from variants[values.argmax(axis=0)[order], order]


def _vary_scales(roles: Roles, point: np.ndarray) -> Iterator[np.ndarray]:
    """Each term with more detail and less noise, and the reverse."""
    # With many terms each search is costly, and `_exchange_terms` adds long moves.
    shifts = (-0.5, -1.3, 1.0) if len(roles.terms) <= 2 else (-1.3,)
    for term in roles.terms:
        if term.is_scale.any():
            direction = term.is_scale + 0.5 * term.is_amplitude + 0.3 * roles.is_noise
            yield from (point + shift * direction for shift in shifts)


def _exchange_terms(roles: Roles, point: np.ndarray) -> Iterator[np.ndarray]:
    """Each pair of terms with their lengthscales and amplitudes exchanged."""
    for first, second in combinations(roles.distance_terms, 2):
        if (permutation := first.exchange_with(second)) is not None:
            yield point[permutation]


def _separate_duplicates(target: Target, roles: Roles, point: np.ndarray) -> Iterator[np.ndarray]:
    """Where two terms share one lengthscale, the first takes over and the second gets detail."""
    for first, second in combinations(roles.distance_terms, 2):
        if abs(point[first.is_scale].mean() - point[second.is_scale].mean()) < 0.2:
            merged = point + np.log(2) / 2 * first.is_amplitude
            for scale in (-2.0, -4.5):
                shortened = np.where(second.is_scale, scale, merged)
                amplitudes = np.arange(-5.0, 0.0)[:, None]
                yield select_best(target, np.where(second.is_amplitude, amplitudes, shortened), 1)[
                    0
                ]


def _restore_inputs(target: Target, roles: Roles, point: np.ndarray) -> Iterator[np.ndarray]:
    """Starts that explain some of a mode's noise with all the inputs that it ignores, or one."""
    is_scale, is_noise = roles.is_scale, roles.is_noise
    yield np.where(is_scale | is_noise, np.minimum(point - 1, 0), point)
    yield _shorten_one_scale(target, point - is_noise / 2, is_scale)
    # On few rows a weak trend in an input can explain noise too.
    if target.row_count < 20 * target.space.size and (ignored := is_scale & (point > 0)).any():
        yield _shorten_one_scale(target, point - is_noise * 0.8, ignored, coordinate=-0.6)
    elif (point[is_scale] > 2).any():
        # On many rows, so can a slow change along the inputs that the mode ignores.
        yield np.where(is_scale, np.minimum(point, 1), point - is_noise / 2)
