"""The neighbours and anchors that a kernel needs at given hyperparameters, by measurement."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bayeskit.gp import linalg
from bayeskit.gp.solvers.base import GPSolver
from bayeskit.gp.solvers.conditionals import (
    PADDING_VARIANCE,
    LowRankTerm,
    factorise_batch,
    map_batches,
)
from bayeskit.gp.solvers.neighbours import NeighbourPool, NeighbourRule
from bayeskit.gp.solvers.vecchia import VecchiaSolver
from bayeskit.kernels.tensors import to_numpy

COUNTS = (10, 15, 20, 30)
NEGLIGIBLE_LOSS = 0.005  # in nats a row
# Greedy selection costs ten passes over the rows, so it must gain one of these, in nats a row.
MIN_LIKELIHOOD_GAIN = 0.1
MIN_PREDICTION_GAIN = 0.01
MIN_SUM_GAIN = 0.03  # in the likelihood of a sum, whose parts' sizes depend on distant rows
MAX_CHEAP_ROWS = 10_000  # up to this size, fewer than 20 neighbours would save little time
PROBE_ROWS = 32
REFERENCE_COUNT = 128
MAX_FEATURE_CELLS = 2**25


def build_vecchia_solver(
    exact: GPSolver, values: np.ndarray, count: int, sample_size: int | None = None
) -> VecchiaSolver:
    """A solver on `count` nearest neighbours, in the metric that the kernel has at `values`."""
    weights = _estimate_input_weights(exact, exact.x.new_tensor(values), count)
    rule = NeighbourRule(count, weights, np.zeros((0, len(weights))), values)
    return exact.convert_to(VecchiaSolver, rule=rule, anchors=exact.x[:0], sample_size=sample_size)


@torch.no_grad()
def design_neighbours(
    exact: GPSolver, values: np.ndarray, max_count: int, rng: np.random.Generator
) -> tuple[VecchiaSolver, float]:
    """The cheapest rule with a negligible loss, or else the best, and its loss in nats a row."""
    solver = build_vecchia_solver(exact, values, max_count)
    min_count = 20 if len(exact.x) <= MAX_CHEAP_ROWS else 0
    counts = [count for count in COUNTS if min_count <= count <= max_count]
    greedy = replace(solver, rule=replace(solver.rule, lags=_find_lags(solver.pool, rng)))
    nearest_log_sds = _compute_log_sds(solver, values, REFERENCE_COUNT)
    greedy_log_sds = _compute_log_sds(greedy, values, max_count)
    reference, log_sds = min(nearest_log_sds[-1], greedy_log_sds[-1]), nearest_log_sds
    gains = nearest_log_sds[[max_count, solver.rule.prediction_count]] - greedy_log_sds[-1]
    min_gain = MIN_SUM_GAIN if len(exact.kernel.summands) > 1 else MIN_LIKELIHOOD_GAIN
    if (gains > [min_gain, MIN_PREDICTION_GAIN]).any():
        solver, log_sds = greedy, _compute_log_sds(greedy, values, REFERENCE_COUNT)
        reference = min(reference, log_sds[-1])
    count = next((c for c in counts if log_sds[c] - reference < NEGLIGIBLE_LOSS), max_count)
    return replace(solver, rule=replace(solver.rule, count=count)), log_sds[count] - reference


@torch.no_grad()
def estimate_loss(solver: VecchiaSolver, values: np.ndarray) -> tuple[float, int]:
    """The nats a row by which many more neighbours would score higher, and their number.

    This is the expected gain at `values`, so the response adds no sampling error.
    """
    for reference_count in (REFERENCE_COUNT, 4 * REFERENCE_COUNT):
        log_sds = _compute_log_sds(solver, values, reference_count)
        if (loss := log_sds[solver.rule.count] - log_sds[-1]) < 0.04 or len(solver.rule.lags):
            break
    return loss, reference_count


@torch.no_grad()
def select_anchors(
    solver: GPSolver, values: np.ndarray, count: int, rng: np.random.Generator
) -> Tensor:
    """At most `count` rows, each explaining most of what the earlier ones miss."""
    count = min(count, MAX_FEATURE_CELLS // len(solver.x))
    candidates = solver.x[rng.permutation(len(solver.x))[: 3 * count]]
    matrix = solver.kernel.compute_matrix(solver.x.new_tensor(values), candidates, candidates)
    return candidates[linalg.find_pivots(matrix, 1e-7 * float(matrix.diagonal().mean()))[:count]]


@torch.no_grad()
def compute_unexplained_share(solver: GPSolver, values: np.ndarray, anchors: Tensor) -> float:
    """The share of the kernel's variance that `anchors` miss, on evenly spaced rows."""
    theta, x = solver.x.new_tensor(values), solver.x[:: max(len(solver.x) // 500, 1)]
    columns = LowRankTerm(solver, theta, anchors).compute_columns(
        x.new_zeros(len(x)), x, solver.kernel, has_trend=False
    )
    return float(1 - columns.square().sum() / solver.kernel.compute_variance(theta, x).sum())


def _compute_log_sds(solver: VecchiaSolver, values: np.ndarray, count: int) -> np.ndarray:
    """The mean log sd of some rows given their first 0, 1, ..., `count` neighbours."""
    theta, row_count = solver.x.new_tensor(values), len(solver.x)
    # A random order's last rows have the most neighbours, and need only one tree.
    positions = np.arange(max(row_count - PROBE_ROWS, 0), row_count)
    order = np.random.default_rng(0).permutation(row_count)
    neighbours = solver.pool.find_earlier(order, positions, count)
    blocks = torch.cat([neighbours, neighbours.new_tensor(order[positions, None])], 1)
    noise = solver.compute_noise_variance(theta, solver.x, solver.known_sd)

    def compute_batch(rows: slice) -> Tensor:
        x, indices = solver.x[blocks[rows]], blocks[rows]
        diagonal = noise[indices].masked_fill_(indices < 0, PADDING_VARIANCE)
        last_rows = factorise_batch(solver.kernel(theta, x, x), diagonal)[:, -1]
        return last_rows.square().flip(1).cumsum(1).flip(1).log() / 2

    log_sds = map_batches(compute_batch, solver, len(blocks), (count + 1) ** 2)
    return to_numpy(torch.cat(log_sds).mean(0))


def _find_lags(pool: NeighbourPool, rng: np.random.Generator) -> np.ndarray:
    """The displacements from a few rows to their most informative rows, such as a period."""
    indices = torch.as_tensor(rng.permutation(len(pool.x))[:1024], device=pool.x.device)
    probes, x = indices[:4, None], pool.x[indices[:4]]
    candidates = torch.cat([pool.find_most_correlated(x, 1024), indices.expand(len(x), -1)], 1)
    selected = pool.select_greedily(x, candidates.masked_fill(candidates == probes, -1), 24)
    lags = to_numpy(pool.x[selected] - x[:, None]).reshape(-1, x.shape[1])
    return np.unique(np.vstack([lags, -lags]), axis=0)


@torch.no_grad()
def _estimate_input_weights(solver: GPSolver, theta: Tensor, count: int) -> np.ndarray:
    """For each input, the reciprocal of the shift that changes the function by a common amount.

    For a stationary kernel these are the reciprocal lengthscales, up to a factor. The amount is
    that at which a box of those shifts holds about `count` rows.
    """
    if solver.x.shape[1] == 1:
        return np.ones(1)
    probes = solver.x[np.random.default_rng(0).permutation(len(solver.x))[:PROBE_ROWS]]
    curves = [_trace_variogram(solver, theta, probes, j) for j in range(solver.x.shape[1])]
    levels = max(log_change[-1] for log_change, _, _ in curves) - np.linspace(30, 1, 59)
    log_share = sum(np.interp(levels, log_change, log_share) for log_change, _, log_share in curves)
    level = levels[np.argmin(np.abs(log_share + np.log(len(solver.x) / count)))]
    log_shifts = [
        # Outside the curve the variance of the change is taken to grow as the squared shift.
        np.interp(level, log_change, log_shift) + (level - np.clip(level, *log_change[[0, -1]])) / 2
        for log_change, log_shift, _ in curves
    ]
    return np.exp(-np.array(log_shifts))


def _trace_variogram(solver: GPSolver, theta: Tensor, probes: Tensor, column: int) -> np.ndarray:
    """For doubling shifts of one input, the logarithms of: the variance of the function's change,
    the shift, and the share of the input's values within it. Shifts end at values in the data."""
    distinct = probes.new_tensor(np.unique(to_numpy(solver.x[:, column])))
    steps = 2 ** torch.arange(max(len(distinct).bit_length() - 1, 1), device=probes.device)
    ranks = torch.searchsorted(distinct, probes[:, column].contiguous())[:, None]
    shifted_ranks = torch.where(ranks + steps < len(distinct), ranks + steps, ranks - steps)
    pairs = probes[:, None].repeat(1, 1 + len(steps), 1)
    pairs[:, 1:, column] = distinct[shifted_ranks.clamp_min(0)]
    matrices = solver.kernel(theta, pairs, pairs)
    variances = matrices.diagonal(dim1=-2, dim2=-1)
    change = (variances[:, :1] + variances[:, 1:] - 2 * matrices[:, 0, 1:]).mean(0)
    change = change.cummax(0).values.clamp_min(1e-14 * float(variances.mean()) + 1e-300)
    shift = (pairs[:, 1:, column] - pairs[:, :1, column]).square().mean(0).sqrt()
    share = ((2 * steps - 1) / len(distinct)).clamp_max(1).to(shift)
    return to_numpy(torch.stack([change, shift.where(shift > 0, 1.0), share]).log())
