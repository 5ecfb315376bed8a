"""A fit as a GPyTorch or BoTorch model."""

import pickle
import subprocess
import sys

import gpytorch
import numpy as np
import pytest
import torch
from gpytorch import kernels as modules
from gpytorch.constraints import Interval
from gpytorch.priors import GammaPrior, NormalPrior

import bayeskit as bk
from bayeskit import kernels, priors

KERNELS = {
    "default": kernels.Matern(),
    "mixed_settings": kernels.RBF([priors.Gamma(4, 4), 3.0], amplitude=priors.HalfNormal(2))
    + kernels.Linear(),
    "spectral": kernels.SpectralMixture(1, columns=0) * kernels.MLP(1),
    "external": modules.ScaleKernel(
        modules.MaternKernel(
            ard_num_dims=2,
            lengthscale_prior=GammaPrior(3.0, 2.0),
            lengthscale_constraint=Interval(0.5, 9),
        ),
        outputscale_prior=NormalPrior(0.0, 1.0, transform=torch.log),
    ),
}


def compute_objective(model):
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    return objective(model(*model.train_inputs), model.train_targets) * len(model.train_targets)


def assert_predictions_match(model, fit, new, tolerance=1e-6):
    expected = fit.predict_mean(new)
    with torch.no_grad():
        actual = model.eval()(fit.backend.bound_model.encode_inputs(new)[0])
        np.testing.assert_allclose(
            (actual.mean.numpy() - expected.mean) / expected.sd, 0, atol=tolerance
        )
        np.testing.assert_allclose(actual.stddev, expected.sd, rtol=tolerance)


def test_modules_are_standard(simulate_sine_data):
    data, formula = simulate_sine_data(30, 2)
    fit = bk.GP(formula).fit(data, inference="map", seed=0)
    model = fit.to_gpytorch()
    kernel, base = model.covar_module, model.covar_module.base_kernel
    assert type(model.mean_module) is gpytorch.means.ConstantMean
    assert type(kernel) is modules.ScaleKernel and isinstance(base, modules.MaternKernel)
    actual = [kernel.outputscale.sqrt(), *base.lengthscale[0], model.likelihood.noise.sqrt()]
    assert [value.item() for value in actual] == pytest.approx(list(fit.mode.values()))
    assert {name: type(prior).__name__ for name, _, prior, *_ in model.named_priors()} == {
        "likelihood.noise_covar.noise_prior": "LogNormalPrior",
        "covar_module.outputscale_prior": "LogNormalPrior",
        "covar_module.base_kernel.lengthscale_prior": "LogNormalPrior",
    }
    base.sample_from_prior("lengthscale_prior")
    assert_predictions_match(pickle.loads(pickle.dumps(fit.to_gpytorch())), fit, data[:5])


@pytest.mark.parametrize("name", KERNELS)
def test_objective_is_stationary_at_mode(name, simulate_sine_data):
    (data, formula), (new, _) = simulate_sine_data(40, 2), simulate_sine_data(5, 2, seed=1)
    data["g"], new["g"] = list("pq") * 20, list("pqpqp")
    formula += " + g" * (name == "mixed_settings")
    fit = bk.GP(formula, KERNELS[name], mean="linear").fit(data, inference="map", seed=0)
    model = fit.to_gpytorch()
    assert_predictions_match(model, fit, new)
    objective, mode = compute_objective(model.train()), fit.backend.result.modes[0]
    expected = fit.backend.result.target(mode.point).value
    if name != "external":  # whose constraint truncates a prior, without GPyTorch normalising it
        assert objective.item() == pytest.approx(expected, abs=1e-6)
    objective.backward()
    assert max(p.grad.abs().max() for p in model.parameters() if p.requires_grad) < 0.3


@pytest.mark.parametrize("unit", [1e-4, 1e6])
def test_training_loop_stays_at_mode_in_any_units(unit, simulate_sine_data):
    data, formula = simulate_sine_data(60, noise=0.03)
    data = data.assign(y=unit * (5 + data.y), x0=1.7e9 + 1e5 * data.x0)
    fit, new = bk.GP(formula).fit(data, inference="map", seed=0), data[:5]
    model = fit.to_gpytorch()
    assert_predictions_match(model, fit, new)
    with torch.no_grad(), torch.random.fork_rng():
        torch.manual_seed(0)
        draws = model(model.train_inputs[0][[0, 0, 1]]).sample(torch.Size([4000]))
    np.testing.assert_allclose(draws.std(0), fit.predict_mean(new).sd[[0, 0, 1]], rtol=0.05)
    optimiser = torch.optim.Adam(model.train().parameters(), lr=0.02)
    for _ in range(60):
        optimiser.zero_grad()
        (-compute_objective(model)).backward()
        optimiser.step()
    assert_predictions_match(model, fit, new, tolerance=0.03)


def test_kernel_export_registers_only_given_priors():
    module = kernels.Matern(lengthscale=priors.Gamma(4, 2)).to_gpytorch(inputs=2)
    assert [(name, type(prior)) for name, _, prior, *_ in module.named_priors()] == [
        ("base_kernel.lengthscale_prior", GammaPrior)
    ]


BOTORCH_PROGRAM = """
import numpy as np, torch, bayeskit as bk
from botorch.acquisition import LogExpectedImprovement, qKnowledgeGradient
from botorch.acquisition.logei import qLogNoisyExpectedImprovement
from botorch.optim import optimize_acqf
from scipy.stats import norm

torch.manual_seed(0)
rng, grid = np.random.default_rng(0), np.linspace(0, 1000, 201)
x = rng.uniform(0, 1000, 12)
for unit in (1e-4, 1e6):
    y = unit * rng.normal(np.sin(x / 200), 0.05)
    fit = bk.GP("y ~ x").fit({"x": x, "y": y}, inference="map", seed=0)
    model, latent = fit.to_botorch(), fit.predict_mean({"x": grid})
    z = (latent.mean - y.max()) / latent.sd
    expected = latent.sd * (z * norm.cdf(z) + norm.pdf(z))
    analytic = LogExpectedImprovement(model, torch.tensor(y.max()))
    actual = analytic(torch.tensor(grid)[:, None, None]).exp().detach()
    np.testing.assert_allclose(actual / unit, expected / unit, atol=1e-8)
    bounds = torch.tensor([[0.0], [1000.0]]).double()
    best, _ = optimize_acqf(analytic, bounds, q=1, num_restarts=2, raw_samples=128)
    assert analytic(best).exp() > 0.98 * expected.max()
    noisy = qLogNoisyExpectedImprovement(model, model.train_inputs[0])
    batch, _ = optimize_acqf(noisy, bounds, q=2, num_restarts=2, raw_samples=32)
    assert (batch - 100 * np.pi).abs().min() < 120, batch
knowledge = qKnowledgeGradient(model, num_fantasies=3)
assert knowledge(500 * torch.rand(2, 4, 1).double()).isfinite().all()
"""


@pytest.mark.slow
def test_botorch_acquisition_functions():
    """In another process, since importing BoTorch changes GPyTorch's global settings."""
    subprocess.run([sys.executable, "-c", BOTORCH_PROGRAM], check=True)
