"""The recentring node, against dense linear algebra and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize

from bayeskit.regression import cholesky_transform


@pytest.mark.parametrize("block_sizes", [[1], [9], [4, 1, 6]])
@pytest.mark.parametrize("bandwidth", [2, 20])
def test_values_and_gradients_match_dense_factorisation(block_sizes, bandwidth, rng, monkeypatch):
    for name in ("_solve_lower", "_solve_upper"):  # interpreted, to avoid compiling
        monkeypatch.setattr(cholesky_transform, name, getattr(cholesky_transform, name).py_func)
    root = linalg.block_diag(*(rng.normal(size=(size, size)) for size in block_sizes))
    root = np.triu(np.tril(root), -bandwidth)
    precision, inputs = root @ root.T, rng.normal(size=(3, len(root)))
    cotangents = rng.normal(size=(2, len(root)))

    def compute_expected(flat_inputs):
        scales, b, noise = flat_inputs.reshape(3, -1)
        lower = linalg.cholesky(np.eye(len(b)) + np.outer(scales, scales) * precision, lower=True)
        return np.array([linalg.solve(lower.T, linalg.solve(lower, b) + noise), lower.diagonal()])

    ends = cholesky_transform.find_envelope(precision + 1e-20)
    assert (ends <= np.repeat(np.cumsum(block_sizes), block_sizes)).all()
    v, diagonal, *saved = cholesky_transform._compute_values.py_func(precision, ends, *inputs)
    assert_allclose([v, diagonal], compute_expected(inputs))
    gradients = cholesky_transform._compute_gradients.py_func(
        precision, ends, inputs[0], v, *saved, *cotangents
    )
    expected = optimize.approx_fprime(
        inputs.ravel(), lambda point: np.sum(compute_expected(point) * cotangents)
    )
    assert_allclose(np.ravel(gradients), expected, atol=1e-5)
