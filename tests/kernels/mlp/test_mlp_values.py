import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import integrate, special

from bayeskit import kernels
from bayeskit.gp.mlp import LeakyReLU, MLPKernel, critical_weight_sd

NAMES = ["relu", "leaky_relu", "erf", "gelu", "tanh"]


@pytest.mark.parametrize("numpy_arcsine", [True, False])
def test_values_match_neural_tangents(reference, monkeypatch, numpy_arcsine):
    monkeypatch.setattr("bayeskit.kernels.mlp.primitives.NUMPY_ARCSINE", numpy_arcsine)
    published = json.loads((reference / "mlp" / "kernels.json").read_text())
    x = np.array(published["x"])
    for case in published["cases"]:
        settings = [case[key] for key in ("depth", "activation", "weight_sd", "bias_sd")]
        for tangent, key in (False, "nngp"), (True, "ntk"):
            module = MLPKernel(*settings, tangent)(torch.tensor(x)).to_dense().detach()
            for matrix in kernels.MLP(*settings, tangent)(x), module:
                np.testing.assert_allclose(matrix, case[key], rtol=1e-9, atol=1e-9)


def integrate_moment(f, x, weight_sd):
    """w² E[f(u) f(v)] for the two rows of x, by Simpson's rule on a fine grid."""
    factor = np.linalg.cholesky(weight_sd**2 * x @ x.T / x.shape[1])
    z = np.linspace(-8, 8, 1601)
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    inner = integrate.simpson(f(factor[1, 0] * z[:, None] + factor[1, 1] * z) * density, x=z)
    return weight_sd**2 * integrate.simpson(f(factor[0, 0] * z) * inner * density, x=z)


@pytest.mark.parametrize("weight_sd", [0.01, 1, 10])
def test_tanh_matches_integration(weight_sd):
    x = np.array([[1.0, 0.5], [0.6, 0.9]])
    value = integrate_moment(np.tanh, x, weight_sd)
    derivative_moment = integrate_moment(lambda u: 1 - np.tanh(u) ** 2, x, weight_sd)
    tangent = value + derivative_moment * weight_sd**2 * (x[0] @ x[1]) / 2
    assert kernels.MLP(1, "tanh", weight_sd, 0)(x)[0, 1] == pytest.approx(value, rel=1e-6)
    assert kernels.MLP(1, "tanh", weight_sd, 0, True)(x)[0, 1] == pytest.approx(tangent, rel=1e-6)


@pytest.mark.parametrize(
    ("function", "name", "tolerances"),
    [
        (special.erf, "erf", (1e-8, 1e-8)),
        (torch.nn.functional.gelu, "gelu", (1e-8, 1e-8)),
        (lambda u: u.tanh(), "tanh", (1e-6, 1e-6)),
        (lambda u: np.maximum(u, 0), "relu", (1e-4, 2e-2)),
        (np.abs, LeakyReLU(-1), (2e-4, 4e-2)),
    ],
)
def test_custom_activation_accuracy(function, name, tolerances):
    x = np.linspace(-1.3, 1.3, 80)
    for tangent, tolerance in zip((False, True), tolerances, strict=True):
        exact = kernels.MLP(3, name, 1.4, 0.5, tangent)(x)
        matrix = kernels.MLP(3, function, 1.4, 0.5, tangent)(x)
        scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
        assert np.abs((matrix - exact) / scale).max() < tolerance
        assert np.linalg.eigvalsh(matrix / scale).min() > -1e-10


@pytest.mark.parametrize(
    ("function", "name", "sd", "errors"),
    [
        (special.erf, "erf", 2, (1e-9, 1e-8)),
        (special.erf, "erf", 3, (1e-7, 1e-5)),
        (special.erf, "erf", 5, (1e-5, 1e-3)),
        (lambda u: np.maximum(u, 0), "relu", 100, (1e-5, 1e-2)),
    ],
)
def test_single_layer_quadrature_accuracy(function, name, sd, errors):
    angle = np.linspace(0, np.pi, 300)
    x = 2**0.5 * np.column_stack([np.cos(angle), np.sin(angle)])
    for tangent, error in zip((False, True), errors, strict=True):
        actual, exact = (kernels.MLP(1, f, sd, 0, tangent)(x[:1], x) for f in (function, name))
        assert np.abs(actual - exact).max() < error * exact.max()


def test_invalid_activation_is_reported():
    with pytest.warns(RuntimeWarning, match="too quickly"):
        kernels.MLP(1, np.sin, 30, 0)([1.0, 2.0])
    with pytest.raises(ValueError, match="finite number for each entry"):
        kernels.MLP(1, np.sum, 1, 0)([1.0, 2.0])


@pytest.mark.parametrize("threads", [1, 2])
def test_tiled_matrix_matches_rows(rng, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    x, kernel = rng.normal(size=(600, 5)), kernels.MLP(2, "relu", 1.3, 0.2, True, amplitude=3)
    matrix, rows = kernel(x), [0, 319, 320, 599]
    np.testing.assert_allclose(matrix, matrix.T, rtol=1e-12)
    np.testing.assert_allclose(matrix[rows], kernel(x[rows], x), rtol=1e-10)
    np.testing.assert_allclose(matrix[:, 1:], kernel(x, x[1:]), rtol=1e-10)


@pytest.mark.parametrize("columns", [1, 3, 784])
def test_degenerate_rows_at_depth_100(rng, columns):
    x = rng.normal(size=(20, columns))
    square, critical = np.mean(x**2, axis=1), 2**0.5
    tangent = kernels.MLP(100, "relu", critical, 0, tangent=True)(np.vstack([x, x, 0 * x]))
    np.testing.assert_allclose(tangent[:20, 20:40].diagonal(), 101 * 2 * square, rtol=1e-11)
    np.testing.assert_allclose(tangent[40:], 0, atol=1e-90)
    opposite = kernels.MLP(1, "relu", critical, 0, tangent=True)(x, -x)
    np.testing.assert_allclose(opposite.diagonal(), 0, atol=1e-14)


@pytest.mark.parametrize("activation", NAMES)
def test_large_inputs_are_finite(activation):
    assert np.isfinite(kernels.MLP(3, activation, 1.5, 0.5, True)([1.7e9, 1.7e9, -2e9, 0])).all()


@pytest.mark.parametrize(
    ("activation", "bias_variance", "weight_variance", "tolerance"),
    [
        ("relu", 0, 2, 1e-9),
        ("relu", 1, 2, 1e-9),
        ("leaky_relu", 0.1, 2 / 1.01, 1e-9),
        ("erf", 0, np.pi / 4, 1e-9),
        ("tanh", 0, 1, 1e-9),
        (np.tanh, 0, 1, 1e-9),
        # With q = 2, E[erf²] = (2/π) arcsin(4/5) and E[erf′²] = 4 / 3π.
        ("erf", 2 - 1.5 * np.arcsin(0.8), 3 * np.pi / 4, 1e-7),
        (special.erf, 2 - 1.5 * np.arcsin(0.8), 3 * np.pi / 4, 1e-7),
    ],
)
def test_critical_scale_matches_closed_form(activation, bias_variance, weight_variance, tolerance):
    critical = critical_weight_sd(activation, bias_variance**0.5)
    assert critical**2 == pytest.approx(weight_variance, abs=tolerance)


def test_correlation_about_critical_scale():
    def compute_correlation(factor):
        k = kernels.MLP(300, "tanh", factor * critical_weight_sd("tanh", 0.3), 0.3)([1.0, 2.0])
        return k[0, 1] / np.sqrt(k[0, 0] * k[1, 1])

    assert compute_correlation(0.95) > 1 - 1e-6
    assert compute_correlation(1.05) < 0.95


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: kernels.MLP(0), "depth"),
        (lambda: kernels.MLP(2.5), "depth"),
        (lambda: kernels.MLP(10**9), "at most"),
        (lambda: kernels.MLP(2, "swish"), "leaky_relu"),
        (lambda: kernels.MLP(2, weight_sd=0), "weight_sd"),
        (lambda: kernels.MLP(2, width=5), "no setting 'width'"),
        (lambda: kernels.MLP(2)([1.0]), "weight_sd, bias_sd"),
        (lambda: kernels.MLP(2).finite(10), "as numbers"),
        (lambda: kernels.MLP(2, "relu", 1, 0).finite(10**6).sample([1.0]), "weights"),
        (lambda: MLPKernel(2, bias_sd=-1), "bias_sd"),
        (lambda: critical_weight_sd(np.zeros_like), "flat"),
    ],
)
def test_invalid_settings_raise(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_import_does_not_load_torch():
    program = "import sys; from bayeskit.kernels import MLP; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
