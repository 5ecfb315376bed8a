import pickle
import subprocess
import sys
from datetime import timedelta

import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.gaussian_process import kernels as sklearn_kernels

from bayeskit import kernels, priors
from bayeskit.kernels import (
    RBF,
    Categorical,
    Constant,
    GPyTorch,
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
    SpectralMixture,
)
from bayeskit.kernels.inputs import Inputs

SCALES = [0.5, 1.0, 3.0]
LEARNED = [
    RBF(),
    Matern(0.5),
    Matern(1.5),
    Matern(2.5),
    RationalQuadratic(),
    Periodic(),
    SpectralMixture(2),
    Linear(),
    Categorical(),
    (RBF(columns=0) + Linear(columns=[1, 2])) * Periodic(columns="x1") + Constant(),
    GPyTorch(gpytorch.kernels.ScaleKernel(gpytorch.kernels.RQKernel(ard_num_dims=3))),
]


@pytest.mark.parametrize(
    ("kernel", "reference", "columns"),
    [
        (RBF(SCALES, amplitude=2), 4 * sklearn_kernels.RBF(SCALES), 3),
        *[(Matern(nu, SCALES), sklearn_kernels.Matern(SCALES, nu=nu), 3) for nu in (0.5, 1.5, 2.5)],
        (Matern(2.5, 0.01), sklearn_kernels.Matern(0.01, nu=2.5), 3),
        (RationalQuadratic(1.5, alpha=0.7), sklearn_kernels.RationalQuadratic(1.5, 0.7), 3),
        (Periodic(period=1.3, lengthscale=0.8), sklearn_kernels.ExpSineSquared(0.8, 1.3), 1),
        (Linear() + Constant(amplitude=3), sklearn_kernels.DotProduct(3), 3),
        (
            (RBF(1.0) + Linear()) * Matern(1.5, 2.0),
            (sklearn_kernels.RBF(1.0) + sklearn_kernels.DotProduct(0))
            * sklearn_kernels.Matern(2.0),
            2,
        ),
    ],
    ids=str,
)
def test_matrices_match_scikit_learn(kernel, reference, columns, rng):
    x = rng.normal(size=(300, columns))
    x[1] = x[0]
    np.testing.assert_allclose(kernel(x), reference(x), atol=1e-11)
    np.testing.assert_allclose(kernel(x[:4], x), reference(x[:4], x), atol=1e-11)


def test_spectral_mixture_matches_gpytorch(rng):
    periods, lengths, x = np.array([0.7, 3.0]), np.array([2.0, 0.5]), rng.normal(size=(20, 1))
    reference = gpytorch.kernels.SpectralMixtureKernel(2).double()
    reference.mixture_weights = torch.tensor([4.0, 1.0]).double()
    reference.mixture_means = torch.tensor(1 / periods).view(2, 1, 1)
    reference.mixture_scales = torch.tensor(1 / (2 * np.pi * lengths)).view(2, 1, 1)
    kernel = SpectralMixture(2, periods, lengths, amplitude=[2, 1])
    np.testing.assert_allclose(
        kernel(x), reference(torch.tensor(x)).to_dense().detach(), atol=1e-10
    )


def test_categorical_matrix():
    matrix = Categorical([0.5, 0.0], amplitude=2)([[0, 0], [3, 0], [0, 1]])
    np.testing.assert_allclose(matrix, [[4, 2, 0], [2, 4, 0], [0, 0, 4]])


def test_column_selection(rng):
    x = pd.DataFrame(rng.normal(size=(5, 2)), columns=["a", "b"])
    np.testing.assert_array_equal(RBF(1.0, columns="b")(x), RBF(1.0)(x.b))
    np.testing.assert_array_equal(RBF(1.0, columns=1)(x.to_numpy()), RBF(1.0)(x.b))


@pytest.mark.parametrize("columns", [1, 3])
def test_large_offset_precision(columns, rng):
    x = rng.integers(0, 50, size=(30, columns)).astype(float)
    np.testing.assert_allclose(Matern(2.5, 9.0)(x + 1.7e9), Matern(2.5, 9.0)(x), atol=1e-12)


@pytest.mark.parametrize("kernel", LEARNED, ids=str)
def test_psd_and_gradients_at_duplicate_rows(kernel, rng):
    x = rng.normal(size=(6, 3)).round(1)
    x[1] = x[0]
    covariance, x = kernel.bind(Inputs.from_array(x)), torch.tensor(x)
    values = torch.tensor(rng.uniform(0.4, 0.9, len(covariance.hyperparameters)))
    matrix = covariance(values, x, x)
    torch.testing.assert_close(matrix.diagonal(), covariance.compute_variance(values, x))
    assert torch.linalg.eigvalsh(matrix).min() > -1e-12
    assert torch.autograd.gradcheck(lambda v: covariance(v, x, x), values.requires_grad_())


@pytest.mark.parametrize("far", [0, 500], ids=["near", "far"])
@pytest.mark.parametrize("kernel", [*LEARNED, Matern() * SpectralMixture(1)], ids=str)
def test_analytic_gradients_match_autograd(kernel, far, rng):
    x1, x2 = (rng.normal(size=(rows, 3)).round(1) for rows in (5, 7))
    x2[0] += far
    x2[1] = x1[0]
    node = (covariance := kernel.bind(Inputs.from_array(x1))).root
    x1, x2, weights = map(torch.tensor, (x1, x2, rng.normal(size=(5, 7))))
    values = torch.tensor(rng.uniform(0.4, 0.9, len(covariance.hyperparameters)))
    total = values.new_zeros(5, len(values))
    node.with_slopes(values, x1, x2)[1](weights, total)
    expected = torch.autograd.functional.jacobian(
        lambda v: (node(v, x1, x2) * weights).sum(1), values
    )
    torch.testing.assert_close(total.sum(0), expected.sum(0))
    if node.has_row_gradients:
        torch.testing.assert_close(total, expected)


def test_overridden_covariance_uses_autograd():
    class Squared(RBF):
        def covariance(self, x1, x2, values):
            return super().covariance(x1, x2, values) ** 2

    x, total = torch.zeros(1, 1).double(), torch.zeros(1, 2).double()
    node = Squared().bind(Inputs.from_array(x.numpy())).root
    node.with_slopes(torch.tensor([2.0, 1.0]).double(), x, x)[1](x + 1, total)
    assert total[0].tolist() == pytest.approx([4 * 2**3, 0])


@pytest.mark.parametrize("nu", [0.5, 2.5])
def test_float32_gradients_are_finite(nu):
    module = Matern(nu).to_gpytorch(inputs=3)
    module(torch.eye(3)).to_dense().sum().backward()
    assert all(p.grad.isfinite().all() for p in module.parameters())


def test_gpytorch_module_values_and_gradients(rng):
    x = torch.tensor(rng.normal(size=(2, 7, 3)))
    module = (Matern(amplitude=2.0) + Linear(amplitude=0.5)).to_gpytorch(3, torch.float64)
    expected = (Matern(2.5, 3**0.5, amplitude=2.0) + Linear(amplitude=0.5))(x[1])
    np.testing.assert_allclose(module(x).to_dense()[1].detach(), expected, atol=1e-10)
    np.testing.assert_allclose(module(x, diag=True)[1].detach(), expected.diagonal(), atol=1e-10)
    module(x).to_dense().sum().backward()
    gradients = [p.grad.ravel() for p in module.parameters() if p.requires_grad]
    assert (torch.cat(gradients) != 0).tolist() == [True] * 3


def test_gpytorch_kernel_is_copied(rng):
    module, x = gpytorch.kernels.RBFKernel(), rng.normal(size=8)
    module.lengthscale = 2.0
    np.testing.assert_allclose((Constant() + module)(x), 1 + RBF(2.0)(x), atol=1e-6)
    assert module.raw_lengthscale.dtype == torch.float32


@pytest.mark.parametrize(
    "kernel",
    [*LEARNED[:-1], RBF([1, priors.Gamma(2, 1), None], name="trend"), Linear(origin=[1, 2])],
    ids=str,
)
def test_repr_and_pickle_round_trip(kernel):
    assert eval(repr(kernel), vars(priors) | vars(kernels)) == kernel
    assert hash(pickle.loads(pickle.dumps(kernel))) == hash(kernel)


def test_durations_are_days():
    assert Periodic(period=timedelta(weeks=1)) == Periodic(period=np.timedelta64(168, "h"))
    assert Periodic(period=pd.Timedelta(hours=12)).period == 0.5


@pytest.mark.parametrize(
    ("make_error", "message"),
    [
        (lambda: Matern(lenghtscale=1), "no setting 'lenghtscale'.*lengthscale"),
        (lambda: Matern(nu=2), "0.5, 1.5 or 2.5"),
        (lambda: RBF(-1), "positive"),
        (lambda: RBF(np.nan), "positive"),
        (lambda: RBF("short"), "positive"),
        (lambda: RBF(priors.Normal(-5, 1)), "mass outside"),
        (lambda: RBF(priors.Flat()), "proper prior"),
        (lambda: Categorical(2), "at most 1"),
        (lambda: SpectralMixture(0), "whole number of at least 1"),
        (lambda: RBF() + 3, "not a kernel"),
        (lambda: RBF()([1.0]), r"fix lengthscale\[x0\]"),
        (lambda: RBF([1, 2])([1.0]), "needs one lengthscale"),
        (lambda: RBF(1, columns="z")([1.0]), "reads 'z'"),
        (lambda: RBF(1)([np.nan]), "finite"),
        (lambda: RBF(1)([[1.0, 2.0]], [1.0]), "same columns"),
        (lambda: Linear(origin=[0, 1])([1.0]), "origin"),
    ],
)
def test_invalid_settings_raise(make_error, message):
    with pytest.raises(ValueError, match=message):
        make_error()


def test_engine_imports_are_lazy():
    program = """
import sys, bayeskit as bk
model = bk.GP("y ~ x", bk.kernels.RBF() + bk.kernels.Linear())
assert "torch" not in sys.modules
model.fit({"x": [0, 1, 2, 3], "y": [1, 0, 2, 1]}, inference="map").predict().mean
assert "gpytorch" in sys.modules and not {"pymc", "pytensor"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)
