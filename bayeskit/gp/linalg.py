"""Triangular algebra on tensors, in place. A CPU uses SciPy's LAPACK, which is faster.

Only lower triangles are read. A row-major lower triangle is LAPACK's upper one, so the
transposed views below copy nothing.
"""

import math

import numpy as np
import torch
from scipy.linalg import blas, lapack
from torch import Tensor

from bayeskit.kernels.covariance import split_evenly
from bayeskit.kernels.tensors import to_numpy


def is_on_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu


def cholesky_(matrix: Tensor) -> bool:
    """Overwrite K with L, where L Lᵀ = K. False if K is not positive definite."""
    if is_on_cpu(matrix):
        info = lapack.dpotrf(matrix.numpy().T, overwrite_a=True)[1]
    else:
        factor, info = torch.linalg.cholesky_ex(matrix)
        matrix.copy_(factor)
    return not info and math.isfinite(matrix[-1, -1].item())


def invert_(lower: Tensor) -> Tensor:
    """Overwrite L with L⁻¹."""
    if is_on_cpu(lower):
        lapack.dtrtri(lower.numpy().T, overwrite_c=True)
        return lower
    identity = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)
    return lower.copy_(torch.linalg.solve_triangular(lower, identity, upper=False))


def cholesky_inverse_(lower: Tensor) -> Tensor:
    """Overwrite L with the lower triangle of (L Lᵀ)⁻¹."""
    if is_on_cpu(lower):
        lapack.dpotri(lower.numpy().T, overwrite_c=True)
        return lower
    return lower.copy_(torch.cholesky_inverse(lower)).tril_()


def solve(lower: Tensor, vector: Tensor, transpose: bool = False) -> Tensor:
    """L⁻¹ v, or L⁻ᵀ v."""
    if is_on_cpu(lower):
        return torch.from_numpy(blas.dtrsv(lower.numpy().T, vector.numpy(), trans=not transpose))
    matrix = lower.mT if transpose else lower
    return torch.linalg.solve_triangular(matrix, vector[:, None], upper=transpose)[:, 0]


def solve_columns(lower: Tensor, columns: Tensor) -> Tensor:
    """L⁻¹ B. Here `multiply` would make NumPy's threads compete with LAPACK's."""
    if is_on_cpu(lower):
        solved = blas.dtrsm(1.0, lower.numpy().T, columns.numpy().T, side=1)
        return torch.from_numpy(solved.T)
    return torch.linalg.solve_triangular(lower, columns, upper=False)


def multiply(rows: Tensor, lower: Tensor, transpose: bool = False) -> Tensor:
    """L v, or Lᵀ v, for each row v."""
    if not is_on_cpu(lower):
        return rows @ (lower if transpose else lower.mT)
    v, matrix, result = rows.numpy(), lower.numpy(), np.empty(rows.shape)
    for panel in _split_panels(len(matrix)):
        inner = slice(panel.start, None) if transpose else slice(panel.stop)
        part = matrix[inner, panel] if transpose else matrix[panel, inner].T
        np.matmul(v[:, inner], part, out=result[:, panel])
    return torch.from_numpy(result)


def add_gram_(total: Tensor, rows: Tensor) -> None:
    """Add Aᵀ A to the lower triangle of `total`, and to some of what lies above it."""
    matrix, a = (total.numpy(), rows.numpy()) if is_on_cpu(total) else (total, rows)
    for panel in _split_panels(len(matrix)) if is_on_cpu(total) else [slice(0, len(total))]:
        matrix[panel, : panel.stop] += a[:, panel].T @ a[:, : panel.stop]


def _split_panels(size: int) -> list[slice]:
    """Products by panels skip most of a triangle. SciPy's skip all of it, but hold the GIL."""
    return split_evenly(size, max(128, size // 16))


def find_pivots(matrix: Tensor, tolerance: float) -> np.ndarray:
    """Rows in the order in which each adds most variance, until none adds over `tolerance`."""
    _, order, rank, _ = lapack.dpstrf(to_numpy(matrix).T, tol=tolerance, overwrite_a=True)
    return order[: max(rank, 1)] - 1


def allocate_square(like: Tensor) -> Tensor:
    """A matrix of rows by rows. NumPy asks for huge pages, which are much quicker to fill."""
    shape = like.shape[:1] * 2
    return torch.from_numpy(np.empty(shape)) if is_on_cpu(like) else like.new_empty(shape)
