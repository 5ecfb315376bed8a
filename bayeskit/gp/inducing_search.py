"""Fitting on large data: as many inducing points as the lengthscales need, within a limit."""

from dataclasses import dataclass

import numpy as np

from bayeskit.gp.mode_search import find_modes, select_informative_rows, transfer_modes
from bayeskit.gp.solvers.inducing import InducingSolver
from bayeskit.gp.target import Target
from bayeskit.inference.optimization import Mode

PILOT_ROWS = 1600
MIN_INDUCING_POINTS = 128
MAX_PILOT_LOSS = 0.1  # in nats a row
MAX_RATIO = 0.02  # this residual variance over the noise variance costs 0.01 nats a row
NEGLIGIBLE_RATIO_SUM = 0.01  # over all rows; it bounds the relative excess of a posterior variance


def get_default_limit(row_count: int) -> int:
    return 1024 if row_count <= 25_000 else 512


@dataclass(frozen=True, eq=False)
class InducingFit:
    target: Target
    mode: Mode
    residual_ratio: float  # the variance that the points miss, over the noise variance
    misses_detail: bool  # the fit attributes to noise what the pilot resolves

    @property
    def has_too_few_points(self) -> bool:
        return self.residual_ratio > 0.2 or self.misses_detail


@dataclass(frozen=True, eq=False)
class Pilot:
    """A fit to part of the data that resolves every scale, and is therefore a reference."""

    target: Target
    mode: Mode
    row_count: int


def fit_pilot(exact: Target, rng: np.random.Generator) -> Pilot:
    if exact.row_count > PILOT_ROWS:
        exact = exact.select_rows(select_informative_rows(exact, PILOT_ROWS, rng))
    return Pilot(exact, find_modes(exact, rng)[0], exact.row_count)


def are_points_enough(
    exact: Target, values: np.ndarray, limit: int, rng: np.random.Generator
) -> bool:
    """Whether `limit` inducing points leave a small residual, on a sample of the rows."""
    subset = exact.solver.select_rows(rng.permutation(exact.row_count)[: 4 * limit])
    solver = subset.convert_to(InducingSolver, inducing=subset.x[:1])
    solver = solver.reselect_points(values, np.ones(len(subset.x)), limit, rng)
    return bool(solver.compute_residual_ratios(values).mean() < MAX_RATIO)


def fit_inducing_points(
    exact: Target, pilot: Pilot, limit: int, is_adaptive: bool, rng: np.random.Generator
) -> InducingFit:
    """From the pilot's mode, alternate point selection and mode search."""
    mode, previous, space = pilot.mode, pilot.target, exact.space
    inducing, count = exact.solver.x[:1], min(MIN_INDUCING_POINTS, limit) if is_adaptive else limit

    stages = [exact]
    if exact.row_count > 25_000:
        row_indices = rng.permutation(exact.row_count)[: exact.row_count // 6]
        stages.insert(0, exact.select_rows(row_indices))
    tolerance = 0.02 if len(stages) == 1 else 1.0  # the remaining rows will move the mode
    previous_solver: InducingSolver | None = None
    for stage in stages:
        solver = stage.solver.convert_to(InducingSolver, inducing=inducing)
        values = space.to_values(mode.point)
        solver, count = _select_points(solver, values, count, limit, rng)
        target, inducing = Target(solver, space), solver.inducing
        if previous_solver is not None:
            # Each full-data iteration is O(n m²), so stop well within the approximation's error.
            residual_ratio = float(previous_solver.compute_residual_ratios(values).mean())
            tolerance = exact.row_count * float(np.clip(1e-3 * residual_ratio, 3e-6, 1e-3))
        mode, previous = transfer_modes([mode], previous, target, tolerance)[0], target
        previous_solver = solver
    while True:
        values = space.to_values(mode.point)
        residual_ratio = float(solver.compute_residual_ratios(values).mean())
        if residual_ratio < 2 * MAX_RATIO or count == limit:
            return InducingFit(target, mode, residual_ratio, _misses_detail(solver, pilot, mode))
        solver, count = _select_points(solver, values, min(2 * count, limit), limit, rng)
        target = Target(solver, space)
        mode = target.find_mode(mode.point, mode.covariance, tolerance)


def _misses_detail(solver: InducingSolver, pilot: Pilot, mode: Mode) -> bool:
    """Whether the pilot prefers its own mode to `mode`, and the points can't represent it.

    If they can, the pilot is at fault: neighbours conceal the misfit of a rigid kernel.
    """
    pilot_value, value = pilot.target.evaluate_log_posterior(
        np.array([pilot.mode.point, mode.point])
    )
    if pilot_value - value <= MAX_PILOT_LOSS * pilot.row_count:
        return False
    ratios = solver.compute_residual_ratios(pilot.target.space.to_values(pilot.mode.point))
    return bool(ratios.mean() > MAX_RATIO)


def _select_points(
    solver: InducingSolver, values: np.ndarray, count: int, limit: int, rng: np.random.Generator
) -> tuple[InducingSolver, int]:
    """Choose `count` points, and double them until the residual is small or at `limit`.

    The candidates avoid the current points' surroundings, which can leave an interval uncovered. So
    the last selection is repeated for as long as it has halved a residual that costs the bound.
    """
    ratios = solver.compute_residual_ratios(values)
    while True:
        solver, previous_sum = solver.reselect_points(values, ratios, count, rng), ratios.sum()
        ratios = solver.compute_residual_ratios(values)
        if count < limit and ratios.mean() >= MAX_RATIO:
            count = min(2 * count, limit)
        elif not NEGLIGIBLE_RATIO_SUM < ratios.sum() < previous_sum / 2:
            return solver, count
