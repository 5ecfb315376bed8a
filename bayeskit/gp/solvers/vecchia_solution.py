"""The Vecchia solver's posterior: each new row given its neighbours and the low-rank term."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular
from torch import Tensor

from bayeskit.gp.mean import Trend
from bayeskit.gp.solvers.base import LOG_2PI, NOISE_FLOOR, Solution
from bayeskit.gp.solvers.conditionals import (
    PADDING_VARIANCE,
    Coefficients,
    LowRankTerm,
    build_sparse_rows,
    compute_whitening_weights,
    factorise_batch,
    map_batches,
)
from bayeskit.gp.solvers.neighbours import QUERY_ROWS, NeighbourPool
from bayeskit.gp.solvers.solution import TINY
from bayeskit.kernels.covariance import Covariance, split_evenly
from bayeskit.kernels.tensors import to_numpy

SAMPLE_CELLS = 2**23  # in one block of draws by rows


class _Conditionals(NamedTuple):
    """For new values f, `weights` f + `offset` − `loadings` ξ is standard normal, as is ξ.

    Row i's `weights` apply to its neighbours among the new rows, and then to itself.
    """

    weights: Tensor
    offset: Tensor
    loadings: Tensor


@dataclass(frozen=True, eq=False)
class VecchiaSolution(Solution):
    """For a joint distribution, new rows are also conditioned on earlier new rows."""

    pool: NeighbourPool
    low_rank: LowRankTerm
    columns: Tensor
    noise: Tensor
    coefficients: Coefficients
    log_evidence: float

    @property
    def cell_count(self) -> int:
        return self.columns.numel()

    def compute_marginals(self, covariance: Covariance, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = x.new_empty(2, len(x))
        for rows in split_evenly(len(x), QUERY_ROWS) if len(x) else ():
            blocks = torch.arange(rows.stop - rows.start, device=x.device)[:, None]
            jitter = self._compute_jitter(x[rows])
            weights, offset, loadings = self._condition_rows(covariance, x[rows], blocks, jitter)
            mean[rows] = -offset / weights[:, 0]
            variance[rows] = (1 + loadings.square().sum(1)) / weights[:, 0].square() - jitter
        return mean, variance.clamp_min_(0)

    def compute_joint(self, covariance: Covariance, x: Tensor) -> tuple[Tensor, Tensor]:
        order, whitening, conditionals = self._condition_in_order(covariance, x)
        right = np.column_stack([*map(to_numpy, conditionals[1:]), np.eye(len(x))])
        solved = x.new_tensor(spsolve_triangular(whitening, right)[np.argsort(order)])
        return -solved[:, 0], solved[:, 1:] @ solved[:, 1:].mT

    def sample_jointly(
        self, covariance: Covariance, x: Tensor, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        order, whitening, conditionals = self._condition_in_order(covariance, x)
        offset, loadings = to_numpy(conditionals.offset), to_numpy(conditionals.loadings)
        result = np.empty((count, len(x)))
        for draws in split_evenly(count, max(8, SAMPLE_CELLS // len(x))):
            size = draws.stop - draws.start
            right = loadings @ rng.standard_normal((loadings.shape[1], size)) - offset[:, None]
            right += rng.standard_normal(right.shape)
            result[draws, order] = spsolve_triangular(whitening, right).T
        return result

    def compute_log_density(
        self, covariance: Covariance, x: Tensor, y: Tensor, noise: Tensor
    ) -> float:
        order, whitening, (weights, offset, loadings) = self._condition_in_order(
            covariance, x, noise
        )
        residual = offset + x.new_tensor(whitening @ to_numpy(y)[order])
        whitened = torch.cat([residual[:, None], loadings], 1)
        log_integral = Coefficients.from_gram(whitened.mT @ whitened).log_integral
        return log_integral + float(weights[:, -1].log().sum()) - len(y) * LOG_2PI / 2

    def compute_coefficients(self, trend: Trend) -> tuple[Tensor, Tensor]:
        root = self.coefficients.root[:, : len(trend.priors)]
        return self.coefficients.mean[: len(trend.priors)], root.mT @ root

    def _compute_jitter(self, x: Tensor) -> Tensor:
        """A noise variance that lets coinciding rows be factorised."""
        return NOISE_FLOOR * self.pool.solver.kernel.compute_variance(self.values, x) + TINY

    def _condition_in_order(
        self, covariance: Covariance, x: Tensor, noise: Tensor | None = None
    ) -> tuple[np.ndarray, sparse.csr_array, _Conditionals]:
        """A random order of the rows, and in it their lower triangular whitening matrix."""
        order, positions = np.random.default_rng(0).permutation(len(x)), np.arange(len(x))
        x, count = x[order], min(max(self.pool.rule.count, 30), len(x))
        noise = self._compute_jitter(x) if noise is None else noise[order]
        earlier = replace(self.pool, x=x, noise=noise).find_earlier(positions, positions, count)
        blocks = torch.cat([earlier, earlier.new_tensor(positions[:, None])], 1)
        conditionals = self._condition_rows(covariance, x, blocks, noise)
        return order, build_sparse_rows(conditionals.weights, blocks, len(x)), conditionals

    def _condition_rows(
        self, covariance: Covariance, x: Tensor, blocks: Tensor, noise: Tensor
    ) -> _Conditionals:
        """Condition the last new row in each of `blocks` on the others and on training rows."""
        solver, values = self.pool.solver, self.values
        if has_trend := any(part.root is solver.trend for part in covariance.summands):
            kernel = None if covariance.root is solver.trend else solver.kernel
        else:
            kernel = covariance
        count = min(self.pool.rule.prediction_count, len(solver.x))
        neighbours = self.pool.find_nearest(x, count)
        new_columns = self.low_rank.compute_columns(x.new_zeros(len(x)), x, kernel, has_trend)
        size, coefficients = count + blocks.shape[1], self.coefficients

        def condition_batch(rows: slice) -> tuple[Tensor, Tensor, Tensor]:
            old, new = neighbours[rows], blocks[rows]
            inputs = torch.cat([solver.x[old], x[new]], 1)
            matrices = solver.kernel(values, inputs, inputs)
            if kernel is not solver.kernel:  # a part's covariance with anything is its own kernel
                cross = 0 if kernel is None else kernel(values, inputs[:, count:], inputs)
                matrices[:, count:] = matrices.mT[:, count:] = cross
            columns = torch.cat([self.columns[old], new_columns[new]], 1)
            diagonal = torch.cat([self.noise[old], noise[new]], 1)
            diagonal.masked_fill_(torch.cat([old, new], 1) < 0, PADDING_VARIANCE)
            factors = factorise_batch(self.low_rank.subtract_from(matrices, columns), diagonal)
            weights = compute_whitening_weights(factors)
            whitened = (weights[:, None] @ columns)[:, 0]
            offset = whitened @ coefficients.residual_weights
            return weights[:, count:].clone(), offset, whitened[:, 1:] @ coefficients.root.mT

        results = map_batches(condition_batch, solver, len(x), size**2)
        return _Conditionals(*map(torch.cat, zip(*results, strict=True)))
