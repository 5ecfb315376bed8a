import tracemalloc

import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal

import bayeskit as bk
from bayeskit.gp import inducing_search, linalg, settings
from bayeskit.gp.bound_model import BoundGP
from bayeskit.gp.solvers import inducing
from bayeskit.inference.diagnostics import ConvergenceWarning
from bayeskit.kernels import Matern
from bayeskit.likelihoods import Normal

KERNEL = Matern(2.5, 1.5, amplitude=1.0)


@pytest.fixture
def low_size_thresholds(monkeypatch):
    monkeypatch.setattr(settings, "MAX_AUTO_EXACT_ROWS", 300)
    monkeypatch.setattr(inducing_search, "PILOT_ROWS", 200)
    monkeypatch.setattr(inducing_search, "MIN_INDUCING_POINTS", 8)


def test_fit_matches_dense_formulas(simulate_sine_data, rng):
    (data, formula), (new, _) = simulate_sine_data(120, 2), simulate_sine_data(9, 2, seed=1)
    data["se"] = rng.uniform(0.5, 0.9, 120)
    fit = bk.GP(formula, KERNEL, Normal("se"), "zero").fit(data, inducing=20, seed=0)
    z, x, new_x = (
        fit.backend.state()["posterior"]["inducing_inputs"],
        data[["x0", "x1"]],
        new[["x0", "x1"]],
    )

    def q(a, b):
        return KERNEL(a, z) @ np.linalg.solve(KERNEL(z), KERNEL(z, b))

    matrix, missed = q(x, x) + np.diag(data.se**2), 1 - q(x, x).diagonal()
    bound = multivariate_normal(cov=matrix).logpdf(data.y) - (missed / data.se**2).sum() / 2
    assert fit.log_marginal_likelihood == pytest.approx(bound)
    inverse = np.linalg.inv(matrix)
    actual = fit.predict_mean(new)
    np.testing.assert_allclose(actual.mean, q(new_x, x) @ inverse @ data.y, atol=1e-7)
    np.testing.assert_allclose(
        actual.sd**2, 1 - (q(new_x, x) @ inverse @ q(x, new_x)).diagonal(), atol=1e-7
    )
    loo = fit.backend.conditional(slice(None))
    np.testing.assert_allclose(loo.mean, data.y - inverse @ data.y / inverse.diagonal(), atol=1e-7)
    np.testing.assert_allclose(loo.sd**2, 1 / inverse.diagonal() + missed, atol=1e-7)


def test_threaded_sums_match_serial(simulate_sine_data, monkeypatch):
    data, formula = simulate_sine_data(1500, 3)
    target = BoundGP(bk.GP(formula), data).build_target(data)
    solver = target.solver.convert_to(inducing.InducingSolver, inducing=target.solver.x[:300])
    values = target.space.to_values(np.zeros(5) - 1)
    threaded = solver.evaluate(values, gradient=True, loo=True)
    monkeypatch.setattr(inducing, "PARTITION_COUNT", 100)
    monkeypatch.setattr(linalg, "is_on_cpu", lambda _: False)  # whole products, by torch
    serial = solver.evaluate(values, gradient=True, loo=True)
    assert threaded.log_evidence == pytest.approx(serial.log_evidence)
    np.testing.assert_allclose(threaded.gradient, serial.gradient, rtol=1e-6)
    np.testing.assert_allclose(threaded.loo.mean, serial.loo.mean, atol=1e-7)


def test_gpytorch_export_matches_bound(simulate_sine_data):
    (data, formula), (new, _) = simulate_sine_data(150, 2), simulate_sine_data(9, 2, seed=1)
    fit = bk.GP(formula).fit(data, inducing=30, seed=0)
    with torch.no_grad():
        exported = fit.to_gpytorch()(torch.tensor(new[["x0", "x1"]].to_numpy()))
        np.testing.assert_allclose(exported.mean, fit.predict_mean(new).mean, atol=1e-5)
        np.testing.assert_allclose(exported.stddev, fit.predict_mean(new).sd, atol=1e-5)
    model, free_priors = fit.to_gpytorch().train(), fit.backend.bound_model.space.priors
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    bound = 150 * objective(model(*model.train_inputs), model.train_targets).item()
    # The objective includes the priors, as densities of the logarithms.
    log_prior = sum(
        p.log_density(fit.mode[k]) + np.log(fit.mode[k]) for k, p in free_priors.items()
    )
    assert bound == pytest.approx(fit.log_marginal_likelihood + log_prior, abs=1e-4)


def test_adaptive_points_match_exact_fit(simulate_sine_data, low_size_thresholds):
    data, formula = simulate_sine_data(700, 2)
    actual, exact = (bk.GP(formula).fit(data, inducing=n, seed=0) for n in ("auto", None))
    assert 8 < actual.inducing < 300 and exact.inducing is None
    assert "approximate" in str(actual) and actual.diagnostics.ok
    assert np.sqrt(np.mean((actual.predict().mean - exact.predict().mean) ** 2)) < 0.02
    assert actual.loo().elpd == pytest.approx(exact.loo().elpd, abs=0.01 * 700)
    assert actual.refit(np.arange(400), seed=0).inducing


def test_too_few_points_warn(rng):
    x = np.linspace(0, 100, 400)
    data = {"x": x, "y": np.sin(2 * x) + 0.1 * rng.normal(size=400)}
    with pytest.warns(ConvergenceWarning, match="too few.*inducing=40"):
        assert not bk.GP("y ~ x").fit(data, inducing=20, seed=0).diagnostics.ok


def test_prediction_memory_is_bounded(simulate_sine_data):
    data, formula = simulate_sine_data(60)
    fit = bk.GP(formula).fit(data, draws=100, seed=0)
    fit.backend._solutions.values = fit.backend._solutions.values[:64]
    many = fit.predict(pd.DataFrame({"x0": np.linspace(-2, 2, 100_000)}))
    tracemalloc.start()
    first = many.latent.get_marginals(slice(0, 10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert first.shape == (3, 10, 64) and peak < 64e6  # all rows at once would take 154 MB


def test_row_limits_raise():
    data = {"x": np.arange(20_001.0), "y": np.zeros(20_001)}
    with pytest.raises(ValueError, match="at most 20,000 rows"):
        bk.GP("y ~ x").fit(data, inducing=None)
    with pytest.raises(ValueError, match="needs an exact GP"):
        bk.GP("y ~ x").fit(data, inference="bayes")
