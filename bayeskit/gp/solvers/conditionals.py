"""Batches of small conditional normals, and the low-rank term that they leave out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from bayeskit._internal.parallel import map_in_threads
from bayeskit.gp import linalg
from bayeskit.gp.solvers.base import INDEFINITE_MESSAGE, JITTERS, GPSolver, factorise
from bayeskit.kernels.covariance import Covariance, split_evenly
from bayeskit.kernels.tensors import to_numpy

BATCH_CELLS = 2**17  # in a batch of matrices that stays in cache with its intermediate results
GPU_BATCH_CELLS = 2**23
PADDING_VARIANCE = 1e100  # the noise of a missing neighbour, whose index is −1: it gets no weight
ANCHOR_JITTER = 1e-9


def map_batches[T](
    compute: Callable[[slice], T], solver: GPSolver, row_count: int, cells_per_row: int
) -> list[T]:
    """`compute` of each batch of rows, on threads if the solver uses them."""
    max_cells = BATCH_CELLS if solver.x.is_cpu else GPU_BATCH_CELLS
    batches = split_evenly(row_count, max(8, max_cells // cells_per_row)) if row_count else []
    if solver.uses_threads:
        return map_in_threads(compute, batches, first_alone=False)
    return [compute(batch) for batch in batches]


def factorise_batch(matrices: Tensor, diagonal: Tensor) -> Tensor:
    """The Cholesky factors of matrices + diag(diagonal), with jitter only where that fails."""
    matrices = matrices.clone(memory_format=torch.contiguous_format)  # a kernel may reuse its own
    scale = matrices.diagonal(dim1=-2, dim2=-1).mean(-1)
    matrices.diagonal(dim1=-2, dim2=-1).add_(diagonal)
    factors, errors = torch.linalg.cholesky_ex(matrices.mT)  # LAPACK's layout saves a transposition
    identity = torch.eye(matrices.shape[-1], dtype=scale.dtype, device=scale.device)
    for jitter in JITTERS[1:]:
        failed = (errors != 0) | ~factors[:, -1, -1].isfinite()
        if not failed.any():
            return factors
        shifted = matrices[failed] + jitter * scale[failed, None, None] * identity
        factors[failed], errors[failed] = torch.linalg.cholesky_ex(shifted)
    raise np.linalg.LinAlgError(INDEFINITE_MESSAGE)


def compute_whitening_weights(factors: Tensor) -> Tensor:
    """The last row of each L⁻¹: the weights that give the last variable's standardised residual.

    The last weight is the reciprocal of that variable's conditional sd.
    """
    unit = factors.new_zeros(*factors.shape[:2], 1)
    unit[:, -1] = 1
    return torch.linalg.solve_triangular(factors.mT, unit, upper=True)[..., 0]


def build_sparse_rows(weights: Tensor, indices: Tensor, width: int) -> sparse.csr_array:
    """The matrix whose rows have `weights` in the columns `indices`, less the missing ones."""
    is_present = indices >= 0
    offsets = np.append(0, to_numpy(is_present.sum(1)).cumsum())
    entries = to_numpy(weights[is_present]), to_numpy(indices[is_present])
    return sparse.csr_array((*entries, offsets), shape=(len(weights), width))


@dataclass(frozen=True, eq=False)
class LowRankTerm:
    """The part of the function that is features(x) z for a standard normal z.

    The first features are the trend's. The others whiten the kernel's values at the `anchors`,
    which carry its long-range structure. Neighbours then need only explain the remainder.
    """

    solver: GPSolver
    values: Tensor
    anchors: Tensor

    @cached_property
    def _whitening(self) -> Tensor:
        matrix = self.solver.kernel.compute_matrix(self.values, self.anchors, self.anchors)
        return linalg.invert_(factorise(lambda: matrix + (ANCHOR_JITTER * matrix.diag()).diag()))

    def compute_columns(
        self, y: Tensor, x: Tensor, kernel: Covariance | None, has_trend: bool = True
    ) -> Tensor:
        """`y` beside the features of a part of the function: (rows, 1 + trend + anchors)."""
        start = 1 + len(self.solver.trend.priors)
        columns = x.new_zeros(len(x), start + len(self.anchors))
        columns[:, 0] = y
        if has_trend:
            columns[:, 1:start] = self.solver.trend.compute_features(x)
        if kernel is not None and len(self.anchors):
            whitening = self._whitening

            def fill_rows(rows: slice) -> None:
                columns[rows, start:] = kernel(self.values, x[rows], self.anchors) @ whitening.mT

            map_batches(fill_rows, self.solver, len(x), len(self.anchors))
        return columns

    def subtract_from(self, matrices: Tensor, columns: Tensor) -> Tensor:
        """A batch of the kernel's matrices less the part that the anchors explain."""
        if not len(self.anchors):
            return matrices
        features = columns[..., -len(self.anchors) :]
        return matrices.baddbmm(features, features.mT, alpha=-1)


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The posterior N(mean, rootᵀ root) of z, given whitened columns [y, features].

    `log_integral` is the logarithm of the mean over z's prior of exp(−½ |y − features z|²).
    """

    mean: Tensor
    root: Tensor
    log_integral: float

    @classmethod
    def from_gram(cls, gram: Tensor) -> Coefficients:
        """From the cross-products of the whitened columns."""
        identity = torch.ones_like(gram[0, 1:]).diag()
        factor, error = torch.linalg.cholesky_ex(gram[1:, 1:] + identity)
        if error:
            raise np.linalg.LinAlgError(INDEFINITE_MESSAGE)
        root = torch.linalg.solve_triangular(factor, identity, upper=False)
        half = root @ gram[1:, 0]
        log_integral = (half @ half - gram[0, 0]) / 2 - factor.diagonal().log().sum()
        return cls(half @ root, root, float(log_integral))

    @property
    def residual_weights(self) -> Tensor:
        """The combination of the columns that is y less its posterior mean."""
        return torch.cat([self.mean.new_ones(1), -self.mean])

    @property
    def second_moments(self) -> Tensor:
        """E[c cᵀ] for c = (1, −z)."""
        moments = self.residual_weights.outer(self.residual_weights)
        moments[1:, 1:] += self.root.mT @ self.root
        return moments
