"""The variational inducing-point solver of Titsias (2009), a block of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from bayeskit._internal.parallel import limit_blas_threads, map_in_threads
from bayeskit.gp import linalg
from bayeskit.gp.solvers.base import (
    LOG_2PI,
    Evaluation,
    GPSolver,
    LooRows,
    build_loo_rows,
    factorise,
)
from bayeskit.gp.solvers.solution import BasisSolution
from bayeskit.kernels.covariance import get_tile_size, split_evenly
from bayeskit.kernels.nodes import Accumulator, differentiate_by_autograd
from bayeskit.kernels.tensors import to_numpy

if TYPE_CHECKING:
    import gpytorch

INDUCING_JITTER = 1e-10
PARTITION_COUNT = 4  # independent of the core count, so that sums are reproducible


@dataclass(frozen=True, eq=False)
class _Collapsed:
    """With R = chol(Kzz)⁻¹ and A = R Kzx / noise sd: B = I + A Aᵀ and v = B⁻¹ A y / noise sd."""

    bound: float
    whiten: Tensor
    b: Tensor
    b_inverse: Tensor
    v: Tensor
    residual: Tensor  # each row's variance given the inducing values


@dataclass(frozen=True, eq=False)
class InducingSolver(GPSolver):
    """The evidence's lower bound log N(y | 0, Q + noise) − ½ Σᵢ (Kᵢᵢ − Qᵢᵢ) / noiseᵢ.

    Q = Kxz Kzz⁻¹ Kzx is what the function's values at the `inducing` inputs explain. Time grows
    with rows × inducing², and memory with rows + inducing². Threads share the rows, and BLAS gets
    none of its own: its calls are many and short, and on a busy machine its threads would stall.
    """

    inducing: Tensor

    name = "inducing"

    @classmethod
    def restore(cls, exact: GPSolver, state: Mapping[str, Any]) -> Self | None:
        """The inverse of `capture_state`, or None if another solver wrote `state`."""
        if "inducing_inputs" not in state:
            return None
        return exact.convert_to(cls, inducing=exact.x.new_tensor(state["inducing_inputs"]))

    def capture_state(self) -> dict[str, np.ndarray]:
        return {"inducing_inputs": to_numpy(self.inducing)}

    @property
    def inducing_count(self) -> int:
        return len(self.inducing)

    def wrap_gpytorch_kernel(
        self, kernel: gpytorch.kernels.Kernel, likelihood: gpytorch.likelihoods.Likelihood
    ) -> gpytorch.kernels.Kernel:
        from gpytorch.kernels import InducingPointKernel

        return InducingPointKernel(kernel, self.inducing.clone(), likelihood)

    @limit_blas_threads()
    @torch.no_grad()
    def evaluate(
        self,
        values: np.ndarray,
        *,
        gradient: bool = False,
        information: bool = False,
        loo: bool = False,
    ) -> Evaluation:
        theta, kernel = self.x.new_tensor(values), self.covariance.root
        collapsed = self._collapse(theta)
        if not (gradient or loo):
            return Evaluation(collapsed.bound, np.zeros(len(values)))

        solution = self._build_solution(theta, collapsed)
        error, variance = torch.empty_like(self.y), torch.empty_like(self.y)
        prior, accumulate_prior = differentiate_by_autograd(
            lambda leaf: kernel(leaf, self.x, None), theta
        )
        noise, accumulate_noise = differentiate_by_autograd(
            lambda leaf: self.compute_noise_variance(leaf, self.x, self.known_sd), theta
        )

        def sum_blocks(blocks: list[slice]) -> Tensor:
            total = theta.new_zeros(len(theta))
            for rows in blocks:
                cross, accumulate = kernel.with_slopes(theta, self.x[rows], self.inducing)
                mean, gain = solution.project(cross)
                error[rows] = self.y[rows] - mean
                variance[rows] = prior[rows] - torch.linalg.vector_norm(gain, dim=1).square()
                if gradient:
                    adjoint = linalg.multiply(gain, solution.root, transpose=True)
                    adjoint.addcmul_(error[rows, None], solution.weights).div_(noise[rows, None])
                    total += _sum_gradient(accumulate, adjoint, theta)
            return total

        total = self._sum_over_rows(sum_blocks)
        if gradient:
            adjoint = _compute_inducing_adjoint(collapsed)
            adjoint.diagonal().mul_(1 + INDUCING_JITTER)
            _, accumulate = kernel.with_slopes(theta, self.inducing, self.inducing)
            total += _sum_gradient(accumulate, adjoint, theta)
            total += _sum_gradient(accumulate_prior, -0.5 / noise, theta)
            noise_adjoint = ((error.square() + variance) / noise - 1) / noise / 2
            total += _sum_gradient(accumulate_noise, noise_adjoint, theta)
        loo_rows = self._compute_loo(error, variance, collapsed.residual, noise) if loo else None
        return Evaluation(collapsed.bound, to_numpy(total), loo_rows)

    @limit_blas_threads()
    @torch.no_grad()
    def solve(self, values: np.ndarray) -> BasisSolution:
        theta = self.x.new_tensor(values)
        return self._build_solution(theta, self._collapse(theta))

    @limit_blas_threads()
    @torch.no_grad()
    def compute_residual_ratios(self, values: np.ndarray) -> np.ndarray:
        """The variance that the inducing points miss at each row, over the noise variance."""
        theta = self.x.new_tensor(values)
        whiten = self._compute_whitening(theta)
        prior = BasisSolution(theta, self.inducing, self.inducing[:, 0], whiten)
        residual = prior.compute_marginals(self.covariance, self.x)[1]
        return to_numpy(residual / self.compute_noise_variance(theta, self.x, self.known_sd))

    @torch.no_grad()
    def reselect_points(
        self, values: np.ndarray, residual_ratios: np.ndarray, count: int, rng: np.random.Generator
    ) -> InducingSolver:
        """At most `count` inducing points, each explaining most of what the earlier ones miss.

        The candidates are the current points, and rows drawn in proportion to `residual_ratios`.
        """
        theta = self.x.new_tensor(values)
        keys = np.log(residual_ratios + 1e-9) + rng.gumbel(size=len(self.x))
        candidates = torch.cat([self.inducing, self.x[np.argsort(-keys)[: 2 * count]]])
        matrix = self.covariance.compute_matrix(theta, candidates, candidates)
        order = linalg.find_pivots(matrix, INDUCING_JITTER * float(matrix.diagonal().mean()))
        return replace(self, inducing=candidates[order[:count]])

    def _sum_over_rows(self, sum_blocks: Callable[[list[slice]], Tensor]) -> Tensor:
        """The sum of `sum_blocks` over blocks of rows that stay in cache."""
        blocks = split_evenly(
            len(self.x), max(256, 2 * get_tile_size(self.x) ** 2 // len(self.inducing))
        )
        if len(blocks) < PARTITION_COUNT or not self.uses_threads:
            return sum_blocks(blocks)
        partitions = [blocks[i::PARTITION_COUNT] for i in range(PARTITION_COUNT)]
        return sum(map_in_threads(sum_blocks, partitions, first_alone=False))

    def _build_inducing_matrix(self, theta: Tensor) -> Tensor:
        matrix = self.covariance(theta, self.inducing, self.inducing)
        return matrix + (INDUCING_JITTER * matrix.diagonal()).diag()

    def _compute_whitening(self, theta: Tensor) -> Tensor:
        return linalg.invert_(factorise(lambda: self._build_inducing_matrix(theta)))

    def _collapse(self, theta: Tensor) -> _Collapsed:
        whiten = self._compute_whitening(theta)
        noise = self.compute_noise_variance(theta, self.x, self.known_sd)
        residual = self.covariance.compute_variance(theta, self.x).clone()
        sd = noise.sqrt()

        def sum_blocks(blocks: list[slice]) -> Tensor:
            """A Aᵀ, with A y / noise sd as one more row."""
            total = theta.new_zeros(len(whiten) + 1, len(whiten))
            for rows in blocks:
                a = linalg.multiply(self.covariance(theta, self.x[rows], self.inducing), whiten)
                residual[rows] -= torch.linalg.vector_norm(a, dim=1).square()
                a /= sd[rows, None]
                linalg.add_gram_(total[:-1], a)
                total[-1] += (self.y[rows] / sd[rows]) @ a
            return total

        sums = self._sum_over_rows(sum_blocks)
        b, c = sums[:-1].tril(), sums[-1]
        b.diagonal().add_(1)
        factor = factorise(b.clone)
        half = linalg.solve(factor, c)
        v = linalg.solve(factor, half, transpose=True)
        row_terms = LOG_2PI + noise.log() + (self.y.square() + residual) / noise
        bound = float(0.5 * (half @ half - row_terms.sum()) - factor.diagonal().log().sum())
        b_inverse = linalg.cholesky_inverse_(factor)
        return _Collapsed(bound, whiten, b, b_inverse, v, residual.clamp_min_(0))

    def _build_solution(self, theta: Tensor, collapsed: _Collapsed) -> BasisSolution:
        # The root is G R with Gᵀ G = I − B⁻¹. Reversing the order makes G lower triangular too.
        reduction = -_symmetrise(collapsed.b_inverse)
        reduction.diagonal().add_(1 + 1e-14)
        g = factorise(lambda: reduction.flip(0, 1)).flip(0, 1).mT
        root = linalg.multiply(g, collapsed.whiten, transpose=True)
        return BasisSolution(theta, self.inducing, collapsed.v @ collapsed.whiten, root)

    def _compute_loo(
        self, error: Tensor, variance: Tensor, residual: Tensor, noise: Tensor
    ) -> LooRows:
        """Given the inducing points this is a linear regression, where leverage gives the rest."""
        complement = (1 - (variance - residual) / noise).clamp(1e-14, 1)
        linear = build_loo_rows(self.y, error / complement, noise / complement)
        log_likelihood = linear.log_likelihood - to_numpy(0.5 * residual / noise)
        return LooRows(linear.mean, linear.variance + to_numpy(residual), log_likelihood)


def _sum_gradient(accumulate: Accumulator, weights: Tensor, theta: Tensor) -> Tensor:
    total = theta.new_zeros(len(weights), len(theta))
    accumulate(weights, total)
    return total.sum(0)


def _symmetrise(lower: Tensor) -> Tensor:
    return lower + lower.tril(-1).mT


def _compute_inducing_adjoint(collapsed: _Collapsed) -> Tensor:
    """The bound's derivative with respect to Kzz: ½ Rᵀ (2 I − B − B⁻¹ − v vᵀ) R."""
    inner = _symmetrise(collapsed.b + collapsed.b_inverse).addr_(collapsed.v, collapsed.v)
    inner.diagonal().sub_(2)
    half = linalg.multiply(inner, collapsed.whiten, transpose=True)
    return -0.5 * linalg.multiply(half.mT, collapsed.whiten, transpose=True)
