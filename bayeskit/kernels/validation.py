"""Checking that a user's kernel is a covariance function, on a sample of the training rows.

The solvers evaluate a kernel in tiles, in batches and on the diagonal alone. One whose results
differ between those would give wrong predictions without an error.
"""

import math

import numpy as np
import torch
from torch import Tensor

from bayeskit.kernels.covariance import Covariance
from bayeskit.priors import Prior

MAX_SAMPLED_ROWS = 40
TOLERANCE = 1e-4  # relative to the largest element; above the rounding of GPyTorch's distances
GRADIENT_TOLERANCE = 1e-2
RELATIVE_STEP = 1e-6


@torch.no_grad()
def validate_covariance(covariance: Covariance, x: np.ndarray, name: str) -> None:
    """Raise a ValueError unless the kernel called `name` is valid at its priors' medians."""
    x = x[:: math.ceil(len(x) / MAX_SAMPLED_ROWS)]
    rows = torch.tensor(x[np.lexsort(x.T[::-1])], dtype=torch.float64)
    values = torch.from_numpy(covariance.compute_prior_medians())
    # Overlapping subsets, each with a narrower range than all the rows.
    row_count, stop, start = len(rows), (len(rows) + 1) // 2, len(rows) // 3
    block = covariance(values, rows[:stop], rows[start:])
    matrix = covariance(values, rows, rows)
    if matrix.shape != (row_count, row_count):
        raise ValueError(
            f"{name} returns shape {tuple(matrix.shape)} for {row_count} rows. A GP takes a kernel "
            "with one output for each row."
        )
    if not matrix.isfinite().all():
        return  # other hyperparameters may be valid, and the solver reports it if none are
    tolerance = TOLERANCE * matrix.abs().max().item()
    if not _is_close(block, matrix[:stop, start:], tolerance):
        raise ValueError(
            f"The value of {name} at a pair of rows is random or depends on the other rows, so "
            "predictions would be wrong. Call eval() on dropout, batch normalisation and "
            "ScaleToBounds layers."
        )
    if not _is_close(covariance.compute_variance(values, rows), matrix.diagonal(), tolerance):
        raise ValueError(
            f"The variances of {name} differ from the diagonal of its matrix. A Term's formula "
            "must accept batches of shape (..., rows, columns): use x.mT and x[..., j], not x.T "
            "and x[:, j]. A GPyTorch kernel must return the diagonal for diag=True."
        )
    is_symmetric = _is_close(matrix.T, matrix, tolerance)
    if not is_symmetric or torch.linalg.eigvalsh(matrix)[0] < -tolerance * row_count:
        raise ValueError(
            f"{name} is not a covariance function on these inputs: its matrix is not "
            f"{'positive semi-definite' if is_symmetric else 'symmetric'}."
        )
    if covariance.root.has_row_gradients:
        _validate_gradients(covariance, values, rows, name)


def _is_close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    return actual.shape == expected.shape and torch.allclose(actual, expected, 0, tolerance)


def _validate_gradients(covariance: Covariance, values: Tensor, rows: Tensor, name: str) -> None:
    """Compare the sums by row from `with_slopes` with central differences."""
    weights = torch.from_numpy(np.random.default_rng(0).normal(size=(len(rows), len(rows))))
    matrix, accumulate = covariance.root.with_slopes(values, rows, rows)
    magnitude, gradients = matrix.abs().max().item(), rows.new_zeros(len(rows), len(values))
    accumulate(weights.clone(), gradients)
    for index, hyperparameter in enumerate(covariance.hyperparameters):
        if not isinstance(hyperparameter.setting, Prior):
            continue
        step = torch.zeros_like(values)
        step[index] = RELATIVE_STEP * values[index]
        difference = covariance(values + step, rows, rows) - covariance(values - step, rows, rows)
        expected = (weights * difference).sum(-1) / 2
        tolerance = GRADIENT_TOLERANCE * expected.abs().max().item()
        tolerance += TOLERANCE * RELATIVE_STEP * magnitude
        if not _is_close(gradients[:, index] * step[index], expected, tolerance):
            raise ValueError(
                f"In {name}, the gradient of {hyperparameter.name} from with_slopes differs from "
                "finite differences of the matrix. Correct it, or implement covariance instead."
            )
