"""The modules that bayeskit's kernels build, and users' modules in a GP."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from gpytorch import kernels as modules
from gpytorch.constraints import GreaterThan, Interval, LessThan
from gpytorch.priors import GammaPrior, HorseshoePrior, NormalPrior, UniformPrior
from scipy import stats

import bayeskit as bk
from bayeskit import kernels, priors
from bayeskit.gp.bound_model import BoundGP
from bayeskit.kernels.inputs import Inputs
from bayeskit.kernels.modules.fused import FUSED_CLASSES


@dataclass(frozen=True, repr=False)
class Exponential(kernels.Term):
    """Its gradients are written for one matrix, as the manual describes."""

    def with_slopes(self, x1, x2, values):
        correlation, amplitude = (-torch.cdist(x1, x2)).exp(), values["amplitude"]
        return amplitude**2 * correlation, lambda w: {
            "amplitude": 2 * amplitude * (w * correlation).sum(1)
        }


@pytest.fixture
def data(rng):
    x = rng.normal(size=(40, 2)) * [1, 1000]
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": rng.normal(np.sin(2 * x[:, 0]), 0.2)})


def get_priors(module, data, formula="y ~ a", **options):
    return BoundGP(bk.GP(formula, module, **options), data).space.priors


@pytest.mark.parametrize(("column_count", "ard"), [(1, True), (2, False), (4, True), (4, False)])
@pytest.mark.parametrize(
    ("parent", "options"),
    [
        *[(parent, {}) for parent in FUSED_CLASSES],
        (modules.MaternKernel, {"nu": 0.5}),
        (modules.MaternKernel, {"nu": 1.5}),
    ],
)
def test_fused_kernel_equals_parent(parent, options, column_count, ard, rng):
    options = options | ({"ard_num_dims": column_count} if ard else {})
    expected, actual = parent(**options).double(), FUSED_CLASSES[parent](**options).double()
    for raw in expected.parameters():
        raw.data += torch.tensor(rng.uniform(0, 1, raw.shape))
    actual.load_state_dict(expected.state_dict())
    x1, x2, weights = (
        torch.tensor(rng.normal(size=shape), requires_grad=True)
        for shape in [(2, 5, column_count), (2, 6, column_count), (2, 5, 6)]
    )

    def evaluate(module):
        matrix = module(x1, x2).to_dense()
        gradients = torch.autograd.grad(matrix, [x1, x2, *module.parameters()], weights)
        return matrix, module(x1, diag=True), *gradients

    torch.testing.assert_close(evaluate(actual), evaluate(expected), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    "kernel",
    [
        kernels.RationalQuadratic(ard=False) + kernels.Constant(),
        (kernels.RBF(columns=[2, 0]) + kernels.Linear(origin=1)) * kernels.Periodic(columns=1),
        kernels.SpectralMixture(2, columns=0) + kernels.SpectralMixture(2),
        kernels.MLP(2) * kernels.Categorical(),
        Exponential() + modules.LinearKernel() + modules.ScaleKernel(modules.PolynomialKernel(2)),
    ],
    ids=str,
)
def test_nodes_match_modules_in_batches_and_threads(kernel, rng):
    x = torch.tensor(rng.normal(size=(3, 5, 3)).round(1))
    covariance = kernel.bind(Inputs.from_array(np.outer([-1.0, 1.0], np.ones(3))))
    values = torch.tensor(covariance.compute_prior_medians())
    exported = kernel.to_gpytorch(3, torch.float64)(x).to_dense()
    torch.testing.assert_close(covariance(values, x, x), exported)
    weights = torch.tensor(rng.normal(size=(3, 5, 5)))

    def compute_gradient(factor):
        total = values.new_zeros(3, 5, len(values))
        covariance.root.with_slopes(values * factor, x, x)[1](weights, total)
        return total.sum((0, 1))

    factors = np.linspace(0.5, 1, 8)
    with ThreadPoolExecutor(4) as pool:
        for factor, actual in zip(factors, list(pool.map(compute_gradient, factors)), strict=True):
            leaf = (values * factor).requires_grad_()
            (expected,) = torch.autograd.grad(covariance(leaf, x, x), leaf, weights)
            torch.testing.assert_close(actual, expected)


def test_spectral_mixture_sums_products_over_inputs(rng):
    x, periods, lengths = rng.normal(size=(9, 2)), [[1, 2], [3, 0.5]], [[2, 1], [0.7, 4]]
    lags = (x[:, None] - x)[:, :, None]
    waves = np.exp(-0.5 * (lags / lengths) ** 2) * np.cos(2 * np.pi * lags / periods)
    kernel = kernels.SpectralMixture(2, np.ravel(periods), np.ravel(lengths), amplitude=[2, 3])
    np.testing.assert_allclose(kernel(x), waves.prod(-1) @ [4, 9], atol=1e-12)


def test_hyperparameter_order_is_that_of_saved_files(data):
    kernel = kernels.Periodic() + kernels.RationalQuadratic() + kernels.SpectralMixture(1)
    keys = [name.partition("[")[0].rpartition(".")[2] for name in get_priors(kernel, data)]
    assert keys[:3] == ["amplitude", "lengthscale", "period"]
    assert keys[3:6] == ["amplitude", "lengthscale", "alpha"]
    assert keys[6:] == ["amplitude", "period", "lengthscale", "sigma"]


def test_shared_lengthscale(data):
    data["b"] /= 1000
    fit = bk.GP("y ~ a + b", kernels.Matern(ard=False)).fit(data, inference="map", seed=0)
    assert list(fit.mode) == ["amplitude", "lengthscale", "sigma"]
    fixed = kernels.Matern(2.5, fit.mode["lengthscale"], amplitude=fit.mode["amplitude"])
    expected = bk.GP("y ~ a + b", fixed, bk.likelihoods.Normal(fit.mode["sigma"])).fit(data)
    assert fit.log_marginal_likelihood == pytest.approx(expected.log_marginal_likelihood)


@pytest.mark.parametrize(
    "module_class",
    [modules.RBFKernel, modules.PeriodicKernel, modules.PiecewisePolynomialKernel],
)
def test_module_precision_at_large_offset(module_class, rng):
    x, kernel = rng.integers(0, 64, size=(30, 1)) / 16, kernels.GPyTorch(module_class())
    np.testing.assert_allclose(kernel(x + 1.7e9, x[:28] + 1.7e9), kernel(x, x[:28]), atol=1e-12)


@pytest.mark.parametrize(
    ("constraint", "prior", "limits"),
    [
        (GreaterThan(3), None, [(3, np.inf)] * 2),
        (LessThan(0.25), None, [(0, 0.25)] * 2),
        (Interval(1, 2), GammaPrior(3.0, 2.0), [(1, 2)] * 2),
        (Interval(torch.tensor([1, 500]), torch.tensor([2, 900])), None, [(1, 2), (500, 900)]),
    ],
)
def test_prior_support_is_the_constraint(constraint, prior, limits, data):
    module = modules.RBFKernel(2, lengthscale_constraint=constraint, lengthscale_prior=prior)
    for given in ({}, {"lengthscale": priors.LogNormal(3, 5)}):
        actual = get_priors(module, data, "y ~ a + b", priors=given)
        assert [actual[f"lengthscale[{name}]"].support for name in "ab"] == limits


def test_posterior_draws_respect_constraint(data):
    module = modules.RBFKernel(lengthscale_constraint=GreaterThan(3))
    assert bk.GP("y ~ a", module).fit(data, draws=100, seed=0).posterior["lengthscale"].min() >= 3


@pytest.mark.parametrize(
    ("prior", "closure", "expected"),
    [
        (GammaPrior(3.0, 2.0), "lengthscale", stats.gamma(3, scale=0.5)),
        (NormalPrior(1.0, 1.0), "lengthscale", stats.truncnorm(-1, np.inf, 1)),
        (NormalPrior(0.0, 0.5, transform=torch.log), "lengthscale", stats.lognorm(0.5)),
        (GammaPrior(3.0, 2.0), lambda m: 1 / m.lengthscale, stats.invgamma(3, scale=2)),
        (UniformPrior(0.0, 1.0), lambda m: m.lengthscale**2, stats.powerlaw(2)),
    ],
)
def test_registered_prior_matches_closed_form(prior, closure, expected, data):
    module = modules.ScaleKernel(modules.MaternKernel())
    module.base_kernel.register_prior("any_name", prior, closure)
    actual, levels = get_priors(module, data)["lengthscale"], np.array([0.05, 0.5, 0.9])
    np.testing.assert_allclose(actual.support, expected.support(), atol=1e-9)
    x = expected.ppf(levels)
    np.testing.assert_allclose(actual.quantile(levels), x, rtol=1e-7)
    np.testing.assert_allclose(actual.log_density(x), expected.logpdf(x), atol=1e-7)


def test_transformed_prior_fit_matches_builtin(data):
    prior = NormalPrior(torch.tensor([0.0, 7.0]), 0.5, transform=torch.log)
    builtin = kernels.RBF([priors.LogNormal(0, 0.5), priors.LogNormal(7, 0.5)])
    actual, expected = (
        bk.GP("y ~ a + b", kernel).fit(data, inference="map", seed=0).mode
        for kernel in (modules.RBFKernel(2, lengthscale_prior=prior), builtin)
    )
    assert actual == pytest.approx(expected, rel=0.02)


def test_active_dims_order_labels_and_priors(data):
    module = modules.ScaleKernel(modules.RBFKernel(2, active_dims=[1, 0]))
    actual, expected = (get_priors(k, data, "y ~ a + b") for k in (module, kernels.RBF()))
    assert list(actual)[1:3] == ["lengthscale[b]", "lengthscale[a]"]
    assert all(actual[name] == expected[name] for name in list(actual)[1:3])


def test_periodic_module_finds_period_in_thousands(rng):
    x = rng.uniform(0, 20_000, 80)
    data = pd.DataFrame({"x": x, "y": rng.normal(np.sin(x / 500), 0.2)})
    fit = bk.GP("y ~ x", modules.PeriodicKernel()).fit(data, inference="map", seed=0)
    assert fit.mode["period_length"] == pytest.approx(1000 * np.pi, rel=0.01)


def test_linear_module_matches_builtin_on_engel():
    data = bk.datasets.load("engel")
    actual, expected = (
        bk.GP("foodexp ~ income", kernel).fit(data, inference="map", seed=0)
        for kernel in (modules.LinearKernel(), kernels.Linear())
    )
    assert actual.mode["sigma"] == pytest.approx(expected.mode["sigma"], rel=0.01)
    assert actual.loo().elpd == pytest.approx(expected.loo().elpd, abs=1)


def test_noise_floor_is_equal_across_rows():
    """A floor in proportion to each row's variance would fit noise that grows with the input."""
    data = bk.datasets.load("engel")
    solver = BoundGP(bk.GP("foodexp ~ income", kernels.Linear(0)), data).build_target(data).solver
    at_floor = [solver.evaluate(np.array([a, 1.0])).log_evidence for a in np.logspace(3, 5, 9)]
    assert max(at_floor) < solver.evaluate(np.array([0.5, 114.0])).log_evidence
    noise = solver.compute_noise_variance(solver.x.new_tensor([1e4, 1.0]), solver.x, None)
    assert noise.max() == noise.min()


def test_unsupported_modules_raise(data):
    joint = modules.RBFKernel(2)
    joint.register_prior("total", GammaPrior(2.0, 1.0), lambda m: m.lengthscale.sum())
    for module, message in [
        (joint, "total is a joint prior"),
        (modules.RBFKernel(lengthscale_prior=HorseshoePrior(1.0)), "HorseshoePrior"),
        (modules.RBFKernel(active_dims=[2]), "active_dims"),
        (modules.RBFKernel(batch_shape=torch.Size([2])), "batch_shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            get_priors(module, data, "y ~ a + b")
