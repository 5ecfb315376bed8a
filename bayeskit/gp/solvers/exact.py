"""The exact solver: one Cholesky factorisation, in one matrix of rows by rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayeskit.gp import linalg
from bayeskit.gp.solvers.base import (
    LOG_2PI,
    NOISE_FLOOR,
    Evaluation,
    GPSolver,
    Solution,
    apply_noise_floor,
    build_loo_rows,
    compute_noise_floor,
    factorise,
)
from bayeskit.gp.solvers.solution import BasisSolution
from bayeskit.kernels.covariance import get_tile_size, split_evenly
from bayeskit.kernels.nodes import Accumulator
from bayeskit.kernels.tensors import to_numpy

MAX_SINGLE_TILE_ROWS = 320
MAX_CACHED_CELLS = 2**25  # rows² × values; cached tiles take about 4 bytes for each
MIN_INFORMATION_REUSE_ROWS = 800  # with fewer, searches start far from their modes
MIN_GPU_ROWS = 500  # with fewer, a GPU's launch overhead exceeds a CPU's arithmetic
MIN_FEATURE = 1e-50  # its square keeps a factorisation clear of denormal numbers, which are slow


class ExactSolver(GPSolver):
    """With α = K⁻¹ y, the log evidence is −½ (yᵀα + log|K| + n log 2π).

    Its derivative with respect to K is ½ (α αᵀ − K⁻¹), so a gradient is one pass through the kernel
    alone. With Kⱼ the derivative of K in value j, the average information of Gilmour, Thompson and
    Cullis (1995) is ½ αᵀ Kⱼ K⁻¹ Kₖ α. Left out, row i has error αᵢ / K⁻¹ᵢᵢ and variance 1 / K⁻¹ᵢᵢ.
    """

    def evaluate(
        self,
        values: np.ndarray,
        *,
        gradient: bool = False,
        information: bool = False,
        loo: bool = False,
    ) -> Evaluation:
        if not self.x.is_cpu and len(self.x) < MIN_GPU_ROWS:
            options = {"gradient": gradient, "information": information, "loo": loo}
            return self._cpu_solver.evaluate(values, **options)
        # Where no kernel needs autograd, this mode saves a fifth of a small matrix's time.
        with torch.inference_mode() if self.supports_information_matrix else torch.no_grad():
            return self._evaluate(values, gradient, information, loo)

    def _evaluate(
        self, values: np.ndarray, gradient: bool, information: bool, loo: bool
    ) -> Evaluation:
        system = _System(self, values, cache_tiles=gradient and self._can_cache_tiles(values))
        factor, alpha = system.factor, system.alpha
        log_determinant = 2 * factor.diagonal().log().sum().item()
        log_evidence = -0.5 * (self.y.dot(alpha).item() + log_determinant + len(alpha) * LOG_2PI)
        gradients, curvature = np.zeros(len(values)), None
        if gradient:
            if information:
                whitened = linalg.solve_columns(factor, system.multiply_derivatives())
                curvature = to_numpy(whitened.mT @ whitened) / 2
            inverse = linalg.cholesky_inverse_(factor)
            gradients, precision = to_numpy(system.compute_gradient(inverse)), inverse.diagonal()
        elif loo:
            precision = linalg.invert_(factor).square_().sum(0)
        loo_rows = build_loo_rows(self.y, alpha / precision, 1 / precision) if loo else None
        return Evaluation(log_evidence, gradients, loo_rows, curvature)

    @torch.no_grad()
    def solve(self, values: np.ndarray) -> Solution:
        system = _System(self, values, cache_tiles=False)
        return BasisSolution(system.theta, self.x, system.alpha, linalg.invert_(system.factor))

    @property
    def supports_information_matrix(self) -> bool:
        return self.kernel.root.has_row_gradients

    @property
    def information_radius(self) -> float:
        # The information needs the tiles above the diagonal too, which adds a third to a step.
        return 1.0 if len(self.x) >= MIN_INFORMATION_REUSE_ROWS else 0.0

    def _can_cache_tiles(self, values: np.ndarray) -> bool:
        """Whether the tiles of K fit in memory until the gradient. An autograd tape may not."""
        is_bounded = len(self.x) ** 2 * len(values) <= MAX_CACHED_CELLS
        return len(self.tiles) == 1 or (is_bounded and self.supports_information_matrix)

    @cached_property
    def tiles(self) -> list[_RowBlock]:
        x, features = self.x, self.trend.compute_features(self.x)
        if not features.numel():
            features = x.new_full((len(x), 1), MIN_FEATURE)
        max_size = get_tile_size(x) if len(x) > MAX_SINGLE_TILE_ROWS else max(len(x), 1)
        return [_RowBlock(rows, x[rows], features[rows]) for rows in split_evenly(len(x), max_size)]

    @cached_property
    def _cpu_solver(self) -> ExactSolver:
        known_sd = None if self.known_sd is None else self.known_sd.cpu()
        return replace(self, x=self.x.cpu(), y=self.y.cpu(), known_sd=known_sd)

    @cached_property
    def mean_variance(self) -> Tensor:
        return self.trend.compute_features(self.x).square().sum(1)


class _RowBlock(NamedTuple):
    """Consecutive rows, with their inputs and the features of the mean."""

    rows: slice
    x: Tensor
    features: Tensor


class _System:
    """K at one vector of values: its factor, α, and sums over its derivatives."""

    def __init__(self, solver: ExactSolver, values: np.ndarray, cache_tiles: bool) -> None:
        self.solver, self.values, self.theta = solver, values, solver.x.new_tensor(values)
        self.kernel, self._cache_tiles = solver.kernel.root, cache_tiles
        self._accumulators: dict[tuple[slice, slice], Accumulator] = {}
        self._matrix = linalg.allocate_square(solver.x)
        self.factor = factorise(self._build_matrix)
        self.alpha = linalg.solve(self.factor, linalg.solve(self.factor, solver.y), transpose=True)

    def _iterate_tiles(self, triangle: bool) -> Iterator[tuple[_RowBlock, _RowBlock]]:
        blocks = self.solver.tiles
        return (
            (a, b) for i, a in enumerate(blocks) for b in (blocks[: i + 1] if triangle else blocks)
        )

    def _build_matrix(self) -> Tensor:
        solver, matrix = self.solver, self._matrix
        for a, b in self._iterate_tiles(triangle=True):
            if self._cache_tiles:
                tile, accumulate = self.kernel.with_slopes(self.theta, a.x, b.x)
                self._accumulators[a.rows, b.rows] = accumulate
            else:
                tile = self.kernel(self.theta, a.x, b.x)
            torch.addmm(tile, a.features, b.features.mT, out=matrix[a.rows, b.rows])
        diagonal = matrix.diagonal()
        median, self._median_index = (diagonal - solver.mean_variance).median(0)
        self.floor = compute_noise_floor(median, solver.mean_variance)
        self.noise = apply_noise_floor(self.floor, self.theta, solver.known_sd)
        diagonal.add_(self.noise)
        return matrix

    def _iterate_accumulators(self, triangle: bool) -> Iterator[tuple[slice, slice, Accumulator]]:
        for a, b in self._iterate_tiles(triangle):
            cached = self._accumulators.get((a.rows, b.rows))
            yield a.rows, b.rows, cached or self.kernel.with_slopes(self.theta, a.x, b.x)[1]

    def _initialise_total(self, on_diagonal: Tensor) -> Tensor:
        """Rows by values, holding the share of a learned noise in Σₖ wᵢₖ ∂Kᵢₖ."""
        total = self.theta.new_zeros(on_diagonal.shape[0], len(self.values))
        if self.solver.known_sd is None:
            total[:, -1].addcdiv_(on_diagonal, self.noise, value=2 * self.values[-1] ** 3)
        return total

    def multiply_derivatives(self) -> Tensor:
        """Kⱼ α for each value j, as (rows, values)."""
        total = self._initialise_total(self.alpha)
        for rows, columns, accumulate in self._iterate_accumulators(triangle=False):
            accumulate(self.alpha[columns].expand(rows.stop - rows.start, -1), total[rows])
        return total

    def compute_gradient(self, inverse: Tensor) -> Tensor:
        """From the lower triangle of K⁻¹, where each entry below the diagonal counts twice."""
        alpha, floor, noise = self.alpha, self.floor, self.noise
        on_diagonal = (alpha.square() - inverse.diagonal()).mul_(0.5)
        total = self._initialise_total(on_diagonal)
        # The kernel's median variance also sets the floor of the noise.
        floor_gradient = floor / noise if self.solver.known_sd is None else floor >= noise
        by_floor = on_diagonal.dot(floor_gradient.to(floor))
        on_diagonal.index_add_(0, self._median_index, by_floor[None], alpha=NOISE_FLOOR)
        for rows, columns, accumulate in self._iterate_accumulators(triangle=True):
            weights = alpha[rows].outer(alpha[columns]).sub_(inverse[rows, columns])
            if rows == columns:
                weights.tril_().diagonal().copy_(on_diagonal[rows])
            accumulate(weights, total[rows])
        return total.sum(0)
