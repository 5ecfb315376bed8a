"""Fitting with the Vecchia solver: a search on a sample of its conditionals, then on all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from torch import Tensor

from bayeskit.gp.mode_search import transfer_modes
from bayeskit.gp.neighbour_design import (
    NEGLIGIBLE_LOSS,
    build_vecchia_solver,
    compute_unexplained_share,
    design_neighbours,
    select_anchors,
)
from bayeskit.gp.roles import Roles
from bayeskit.gp.search_starts import generate_initial_points
from bayeskit.gp.solvers.vecchia import VecchiaSolver
from bayeskit.gp.target import Target
from bayeskit.inference.optimization import Mode

SCAN_COUNT = 10
SCAN_SIZE = 800
MAX_START_DEFICIT = 1.0  # in nats a row below the best mode; such a start is not followed
MAX_DESIGN_ROUNDS = 3
SAMPLE_SIZE = 1600
SAMPLE_GROWTH = 5
SAMPLE_TOLERANCE = 0.5  # in nats; a sample's mode is off by about this much for each parameter
TOLERANCE_PER_ROW = 1e-5
ANCHOR_COUNT = 128
MAX_UNEXPLAINED_SHARE = 0.2
MAX_WIDE_ROWS = 200_000  # past this size the neighbours are limited to 20, to bound the time


@dataclass(frozen=True, eq=False)
class VecchiaFit:
    """`loss` is the nats a row by which more neighbours would score higher."""

    target: Target
    solver: VecchiaSolver
    mode: Mode
    loss: float


def scan_sample(exact: Target, rng: np.random.Generator) -> Mode:
    """A global search on few neighbours, for a kernel of one scale in few inputs."""
    space = exact.space

    def build_surrogate(point: np.ndarray) -> Target:
        values = space.to_values(point)
        return Target(build_vecchia_solver(exact.solver, values, SCAN_COUNT, SCAN_SIZE), space)

    modes: list[Mode] = []
    given = [exact.start.point] if exact.start else []
    initial_points = generate_initial_points(build_surrogate(np.zeros(space.size)), rng)
    for start in chain(given, initial_points, _generate_short_scale_points(exact)):
        surrogate = build_surrogate(start)
        value = surrogate.evaluate_log_posterior(start[None])[0]
        if not modes or value > modes[0].value - MAX_START_DEFICIT * SCAN_SIZE:
            mode = surrogate.find_mode(start, None, SAMPLE_TOLERANCE, modes)
            modes = sorted([*modes, mode], key=lambda mode: -mode.value)
    return modes[0]


def _generate_short_scale_points(exact: Target) -> Iterator[np.ndarray]:
    """Lengthscales of a few times the spacing of the rows: in all inputs, and in each alone.

    A scan from long scales can end at the mode that takes such detail for noise.
    """
    is_scale = Roles(exact.space).is_scale
    if scale_count := is_scale.sum():
        spacing = 12**0.5 * exact.row_count ** (-1 / scale_count)  # in sds of uniform inputs
        yield is_scale * min(np.log(5 * spacing / scale_count**0.5), 0)
    for is_short in np.diag(is_scale)[is_scale] if scale_count > 1 else ():
        yield np.where(is_short, np.log(50 / exact.row_count), 2.0 * is_scale)


def fit_sample(exact: Target, point: np.ndarray, rng: np.random.Generator) -> VecchiaFit:
    """From `point`, alternate the design of the neighbours and a search on a sample."""
    space, max_count = exact.space, 30 if exact.row_count <= MAX_WIDE_ROWS else 20
    for _ in range(MAX_DESIGN_ROUNDS):
        solver, loss = design_neighbours(exact.solver, space.to_values(point), max_count, rng)
        solver = replace(solver, sample_size=SAMPLE_SIZE)
        target, mode = Target(solver, space), Mode(point, 0.0, np.zeros((0, 0)))
        if space.size:
            mode = target.find_mode(point, None, SAMPLE_TOLERANCE)
        shift, point = np.abs(mode.point - point).max(initial=0), mode.point
        if shift < 0.7:  # a factor of 2
            break
    return VecchiaFit(target, solver, mode, loss)


def fit_all_rows(exact: Target, fit: VecchiaFit, rng: np.random.Generator) -> VecchiaFit:
    """Continue from `fit_sample` on ever more conditionals, and then add the anchors."""
    space, mode, previous, solver = exact.space, fit.mode, fit.target, fit.solver
    sample_size = solver.sample_size
    while sample_size is not None:
        sample_size *= SAMPLE_GROWTH
        sample_size = sample_size if 3 * sample_size < exact.row_count else None
        rule = build_vecchia_solver(
            exact.solver, space.to_values(mode.point), solver.rule.count
        ).rule
        solver = replace(solver, rule=replace(rule, lags=solver.rule.lags), sample_size=sample_size)
        target = Target(solver, space)
        tolerance = SAMPLE_TOLERANCE if sample_size else TOLERANCE_PER_ROW * exact.row_count
        mode, previous = transfer_modes([mode], previous, target, max(tolerance, 0.02))[0], target
    solver = solver.with_anchors(_choose_anchors(exact, space.to_values(mode.point), fit.loss, rng))
    return VecchiaFit(Target(solver, space), solver, mode, fit.loss)


def _choose_anchors(
    exact: Target, values: np.ndarray, loss: float, rng: np.random.Generator
) -> Tensor:
    """Anchors for a sum or a period, or if they explain most of the kernel; otherwise none."""
    solver, is_lossy = exact.solver, loss > 2 * NEGLIGIBLE_LOSS
    if not has_one_scale(exact):  # the parts of a sum are told apart beyond the neighbours
        return select_anchors(solver, values, ANCHOR_COUNT * (2 + is_lossy), rng)
    # Even with a negligible loss, a gap or a forecast depends on rows beyond the neighbours.
    anchors = select_anchors(solver, values, ANCHOR_COUNT, rng)
    is_useful = compute_unexplained_share(solver, values, anchors) < MAX_UNEXPLAINED_SHARE
    return anchors if is_useful else anchors[:0]


def has_one_scale(exact: Target) -> bool:
    """Whether the kernel is neither a sum nor has a period to find."""
    return len(exact.solver.kernel.summands) == 1 and not len(exact.space.propose_starts())
