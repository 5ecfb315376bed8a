import numpy as np
import pytest

from bayeskit import kernels

X = np.array([[1.0, 0.5], [-0.4, 1.2], [0.1, -0.9]])


@pytest.mark.parametrize("tangent", [False, True])
@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "erf", "gelu", "tanh", np.sin])
def test_wide_networks_match_kernel(activation, tangent):
    kernel = kernels.MLP(2, activation, 1.3, 0.4, tangent, amplitude=2)
    empirical = kernel.finite(200).kernels(X, 150, seed=1)
    error = empirical.std(0) / np.sqrt(len(empirical))
    assert np.all(np.abs(empirical.mean(0) - kernel(X)) < 4 * error)
    assert error.max() < 0.02 * kernel(X).max()


@pytest.mark.parametrize("tangent", [False, True])
def test_error_scales_with_root_width(tangent):
    kernel, widths = kernels.MLP(3, "relu", 1.4, 0.2, tangent), [16, 64, 256]
    errors = [np.std(kernel.finite(w).kernels(X, 150, seed=1) - kernel(X)) for w in widths]
    assert np.polyfit(np.log(widths), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.1)


def test_sample_covariance_matches_kernel():
    kernel = kernels.MLP(2, "relu", 1.4, 0.5, amplitude=3)
    draws = kernel.finite(50).sample(X, 4000, seed=1)
    products = draws[:, :, None] * draws[:, None, :]
    assert np.all(np.abs(products.mean(0) - kernel(X)) < 4 * products.std(0) / np.sqrt(4000))


def test_seed_is_independent_of_inputs():
    networks = kernels.MLP(2, "tanh", 1.5, 0.1).finite(20)
    np.testing.assert_allclose(
        networks.sample(X, 3, seed=4)[:, 1:], networks.sample(X[1:], 3, seed=4)
    )
