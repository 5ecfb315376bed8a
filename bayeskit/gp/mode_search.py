"""The modes of the hyperparameters: a wide search on few rows, then few steps on many."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from bayeskit.gp.curvature import compute_expansion
from bayeskit.gp.roles import order_exchangeable_terms
from bayeskit.gp.search_starts import generate_initial_points, generate_restart_points
from bayeskit.gp.target import Target
from bayeskit.inference.optimization import Mode, deduplicate_modes
from bayeskit.kernels.tensors import limit_threads, to_numpy

SEARCH_ROWS = 160
MAX_MULTISTART_ROWS = 800  # exclusive; below it several local searches are cheap
MAX_DENSE_INPUTS = 3  # in more inputs, even all rows are too far apart to show short scales
MAX_RESTART_ROUNDS = 4
SEARCH_TOLERANCE = 0.03  # it leaves a mode within a quarter of a posterior sd
INTERMEDIATE_TOLERANCE = 0.2
MAX_RELEVANT_GAP = 12.0
MAX_SUBSET_GAP = 30.0


def find_modes(target: Target, rng: np.random.Generator) -> list[Mode]:
    """The distinct modes that were found, the highest first."""
    if not target.space.size:
        return [Mode(np.zeros(0), 0.0, np.zeros((0, 0)))]
    if target.start and target.start.is_exclusive:
        with limit_threads(target.row_count):
            modes = [target.find_mode(target.start.point)]
    else:
        modes = _search_in_stages(target, rng)
    if not np.isfinite(modes[0].value):
        target.solver.solve(target.space.to_values(modes[0].point))  # raises, with the reason
    return modes


def _search_in_stages(target: Target, rng: np.random.Generator) -> list[Mode]:
    sizes = [target.row_count]
    while sizes[0] > 1.5 * SEARCH_ROWS:
        sizes.insert(0, max(sizes[0] // 4, SEARCH_ROWS))
    restart_size = max(size for size in sizes if size < MAX_MULTISTART_ROWS)
    if target.row_count >= MAX_MULTISTART_ROWS:
        sizes.insert(-1, target.row_count // 2)  # its steps cost a sixth of the full-size ones
    subsets = (select_informative_rows(target, size, rng) for size in sizes[:-1])
    stages = [*map(target.select_rows, subsets), target]
    modes: list[Mode] = []
    for i, stage in enumerate(stages):
        if i and stage is target:
            modes += _find_short_scale_modes(target, modes[0], rng)
        with limit_threads(stage.row_count):
            if i == 0:
                modes = _search_from(stage, _generate_starts(stage, rng), [])
            elif stage.row_count <= restart_size:
                modes = _continue_from(_rank_modes(modes, stage)[0][:3], stages[i - 1], stage)
            else:
                tolerance = SEARCH_TOLERANCE if stage is target else INTERMEDIATE_TOLERANCE
                modes = transfer_modes(modes, stages[i - 1], stage, tolerance)
            if stage.row_count == restart_size:
                modes = _restart_until_stable(stage, modes)
                modes = _refine_modes(target, modes) if stage is target else modes
    return modes


def _refine_modes(target: Target, modes: list[Mode]) -> list[Mode]:
    """Converge fully at the modes that have any mass. Duplicates then merge."""
    refined: list[Mode] = []
    for mode in modes:
        if not mode.value < modes[0].value - MAX_RELEVANT_GAP:
            covariance = None if target.solver.supports_information_matrix else mode.covariance
            refined.append(target.find_mode(mode.point, covariance, known_modes=refined))
    return deduplicate_modes(refined)


def _generate_starts(target: Target, rng: np.random.Generator) -> Iterable[np.ndarray]:
    given = [target.start.point] if target.start else []
    return chain(given, generate_initial_points(target, rng))


def _search_from(target: Target, starts: Iterable[np.ndarray], modes: list[Mode]) -> list[Mode]:
    for start in starts:
        mode = target.find_mode(start, tolerance=SEARCH_TOLERANCE, known_modes=modes)
        if mode not in modes:
            modes = deduplicate_modes([*modes, order_exchangeable_terms(target, mode)])
    return modes


def _restart_until_stable(target: Target, modes: list[Mode]) -> list[Mode]:
    for _ in range(MAX_RESTART_ROUNDS):
        best = modes[0]
        modes = _search_from(target, generate_restart_points(target, best), modes)
        if not modes[0].value > best.value + 1:
            break
    return modes


def _find_short_scale_modes(target: Target, best: Mode, rng: np.random.Generator) -> list[Mode]:
    """The modes of adjacent rows, other than `best`: scattered rows hide short scales."""
    if target.solver.x.shape[1] > MAX_DENSE_INPUTS:
        return []
    subset = target.select_rows(_select_clusters(target, SEARCH_ROWS, 0, 3, rng))
    with limit_threads(subset.row_count):
        known = subset.find_mode(best.point, tolerance=SEARCH_TOLERANCE)
        modes = _search_from(subset, _generate_starts(subset, rng), [known])
        fitted_value = subset.evaluate_log_posterior(best.point[None])[0]
    # The prior outweighs few rows, so a mode that is lower here may be far higher on all of them.
    is_improved = known.value > fitted_value + 2 * target.space.size
    modes = [
        mode
        for mode in modes[:2]
        if mode.value > modes[0].value - MAX_SUBSET_GAP
        and (is_improved or not known.contains(mode.point))
    ]
    if not modes or target.row_count < MAX_MULTISTART_ROWS:
        return modes
    # They are ranked beside the modes of half the rows, so they need a similar sampling error.
    larger = target.select_rows(_select_clusters(target, target.row_count // 3, 0, 16, rng))
    with limit_threads(larger.row_count):
        return _continue_from(modes, subset, larger, INTERMEDIATE_TOLERANCE)


def select_informative_rows(target: Target, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows at random, which show the broad shape, and clusters, which show detail and noise."""
    return _select_clusters(target, count, count // 2, min(count // 32, 16), rng)


def _select_clusters(
    target: Target, count: int, random_count: int, cluster_count: int, rng: np.random.Generator
) -> np.ndarray:
    """`random_count` rows at random, and the rest of `count` as clusters of nearest neighbours."""
    x = to_numpy(target.solver.x)
    x = (x - x.mean(axis=0)) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    order = rng.permutation(len(x))
    x, is_selected = x[order], np.arange(len(x)) < random_count
    for i, centre in enumerate(x[:cluster_count]):
        distance = np.where(is_selected, np.inf, np.square(x - centre).sum(axis=1))
        size = (count - is_selected.sum()) // (cluster_count - i)
        is_selected[np.argpartition(distance, size)[:size]] = True
    return np.sort(order[is_selected])


def transfer_modes(
    modes: list[Mode], previous: Target, target: Target, tolerance: float
) -> list[Mode]:
    """Continue the search on a large set of rows, from the best of `modes` and any close second."""
    if not target.space.size:
        return modes
    ranked, gaps = _rank_modes(modes, target)
    # A subset's mode is expected to lose half this much by its sampling error.
    margin = target.space.size * target.row_count / previous.row_count
    is_close = target.solver.x.shape[1] <= MAX_DENSE_INPUTS and len(gaps) > 1 and gaps[1] < margin
    return _continue_from(ranked[: 1 + int(is_close)], previous, target, tolerance)


def _rank_modes(modes: list[Mode], target: Target) -> tuple[list[Mode], np.ndarray]:
    """Another stage's modes and any given start, by their value here, and each one's deficit."""
    if target.start:
        modes = [*modes, Mode(target.start.point, -np.inf, modes[0].covariance)]
    if len(modes) == 1:
        return modes, np.zeros(1)
    values = target.evaluate_log_posterior(np.array([mode.point for mode in modes]))
    order = np.argsort(-values)
    with np.errstate(invalid="ignore"):
        return [modes[i] for i in order], values[order[0]] - values[order]


def _continue_from(
    modes: list[Mode], previous: Target, target: Target, tolerance: float = SEARCH_TOLERANCE
) -> list[Mode]:
    new_modes: list[Mode] = []
    for mode in modes:
        covariance = None
        if not target.solver.supports_information_matrix:
            with limit_threads(previous.row_count):
                precision = np.linalg.inv(compute_expansion(previous, mode).covariance)
            prior = np.diag(target.space.prior_sd**-2.0)
            covariance = np.linalg.inv(target.row_count / previous.row_count * precision + prior)
        new_modes.append(target.find_mode(mode.point, covariance, tolerance, new_modes))
    return deduplicate_modes(new_modes)
