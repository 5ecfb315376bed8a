import json
from dataclasses import dataclass

import gpytorch
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayeskit as bk
from bayeskit import maths, priors
from bayeskit.gp import mode_search
from bayeskit.inference import importance, optimization
from bayeskit.inference.diagnostics import ConvergenceWarning
from bayeskit.kernels import RBF, Linear, Matern, Periodic, RationalQuadratic, SpectralMixture


@dataclass(frozen=True)
class RootOfHalfNormal(priors.Prior):
    """The prior of an sd whose square is half-normal."""

    support = (0.0, np.inf)

    def formula(self, x):
        return maths.log(x) - x**4 / 2 + np.log(4 / np.sqrt(2 * np.pi))

    def distribution(self):
        return stats.gengamma(0.5, 4, scale=2**0.25)


@pytest.mark.parametrize("method", ["importance", "nuts"])
def test_posterior_matches_posteriordb(reference, monkeypatch, method):
    if method == "nuts":
        monkeypatch.setattr(importance.Weights, "is_reliable", lambda *_: False)
        monkeypatch.setattr("bayeskit.inference.importance.MAX_PROPOSALS", 0)
    directory = reference / "posteriordb"
    published = json.loads((directory / "posteriors.json").read_text())["gp_regr"]["parameters"]
    given_priors = {
        "lengthscale": priors.Gamma(25, 4),
        "amplitude": priors.HalfNormal(2),
        "sigma": RootOfHalfNormal(),
    }
    fit = bk.GP("y ~ 0 + x", RBF(), priors=given_priors).fit(
        pd.read_csv(directory / "gp_regr.csv"), seed=1
    )
    assert fit.backend.result.method == method and fit.diagnostics.ok
    summary = fit.summary()
    assert list(summary.index) == ["amplitude", "lengthscale[x]", "sigma"]
    for row, name in zip(summary.index, ["amplitude", "lengthscale", "noise_sd"], strict=True):
        mean, sd = published[name]["exact_mean"], published[name]["exact_sd"]
        assert summary["mean"][row] == pytest.approx(mean, abs=0.1 * sd)
        assert summary["sd"][row] == pytest.approx(sd, rel=0.1)
    assert np.isfinite(fit.loo().elpd)


def test_mode_and_curvature_match_scipy(simulate_sine_data):
    data, formula = simulate_sine_data(60, 2)
    fit = bk.GP(formula, mean="zero").fit(data, inference="map", seed=0)
    mu, sigma = np.array([[prior.mu, prior.sigma] for prior in fit.priors.values()]).T

    def compute_loss(logs):
        amplitude, *lengthscales, noise = np.exp(logs)
        matrix = Matern(2.5, lengthscales, amplitude=amplitude)(data[["x0", "x1"]])
        evidence = stats.multivariate_normal(cov=matrix + noise**2 * np.eye(60)).logpdf(data.y)
        return -evidence - stats.norm(mu, sigma).logpdf(logs).sum()

    point = np.log(list(fit.mode.values()))
    assert compute_loss(point) < optimize.minimize(compute_loss, mu, method="L-BFGS-B").fun + 0.01
    steps = 0.01 * np.eye(4)
    hessian = [
        [
            compute_loss(point + a + b)
            - compute_loss(point + a - b)
            - compute_loss(point - a + b)
            + compute_loss(point - a - b)
            for a in steps
        ]
        for b in steps
    ]
    sd = np.sqrt(np.linalg.inv(np.array(hessian) / 4e-4).diagonal())
    summary = fit.summary(prob=0.6827)
    np.testing.assert_allclose(np.log(summary.upper / summary.lower) / 2, sd, rtol=0.06)


@pytest.mark.parametrize("inference", ["map", "bayes"])
def test_results_are_unit_invariant(simulate_sine_data, inference):
    data, formula = simulate_sine_data(40, 2)
    other = data.assign(x0=data.x0 * 86_400 + 1.7e9, y=data.y * 1e-6 + 3e-3)
    model = bk.GP(formula, Matern() + Linear(), mean="linear")
    a, b = (model.fit(d, inference=inference, draws=100, seed=1) for d in (data, other))
    assert b.mode["matern.lengthscale[x0]"] == pytest.approx(
        86_400 * a.mode["matern.lengthscale[x0]"], rel=0.01
    )
    np.testing.assert_allclose((b.predict().mean - 3e-3) * 1e6, a.predict().mean, atol=0.02)
    np.testing.assert_allclose(b.predict().sd * 1e6, a.predict().sd, rtol=0.03)


@pytest.mark.parametrize("kernel", [RBF(), Matern()], ids=str)
def test_mode_search_resolves_seasons(kernel):
    fit = bk.GP("co2 ~ date", kernel).fit(bk.datasets.load("co2_monthly"), seed=0)
    assert fit.mode["sigma"] < 0.4  # the seasons alone have an sd of 2
    assert fit.mode["lengthscale[date]"] < 365


@pytest.mark.parametrize("seed", range(5))
def test_mode_search_finds_relevant_input(simulate_sine_data, seed):
    data, formula = simulate_sine_data(100, 10, seed)
    data["y"] = np.random.default_rng(seed + 5).normal(np.sin(5 * data.x3), 0.1)
    assert bk.GP(formula).fit(data, inference="map", seed=0).mode["sigma"] < 0.15  # not 0.7


@pytest.mark.parametrize("period", [3.3, 25.0])
@pytest.mark.parametrize("kernel", [Periodic() + Linear(), SpectralMixture(2)], ids=str)
def test_period_is_recovered(kernel, period, rng):
    x = np.arange(150.0)
    y = np.sin(2 * np.pi * x / period) + x / 100 + 0.3 * rng.normal(size=150)
    mode = bk.GP("y ~ x", kernel).fit({"x": x, "y": y}, inference="map", seed=0).mode
    assert pytest.approx(period, rel=0.02) in [v for k, v in mode.items() if "period[" in k]


def test_mauna_loa_forecast():
    data = bk.datasets.load("co2_monthly")
    past, future = data[data.year < 1997], data[data.year >= 1997]
    kernel = (
        RBF(name="trend")
        + RBF(name="decay") * Periodic(period=1.0, name="season")
        + RationalQuadratic(name="medium")
        + RBF(name="weather")
    )
    fit = bk.GP("co2 ~ year", kernel).fit(past, seed=0)
    forecast = fit.predict(future)
    lower, upper = forecast.interval(0.99)
    assert np.sqrt(np.mean((forecast.mean - future.co2) ** 2)) < 2.5  # the level rose by 8
    assert np.mean((lower < future.co2) & (future.co2 < upper)) > 0.8
    assert np.ptp(fit.components(future)["decay * season"].mean) == pytest.approx(6, abs=1)


def test_gpytorch_kernel_matches_builtin(simulate_sine_data):
    data, formula = simulate_sine_data(80, 2)
    data["x0"] *= 1000
    module = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(ard_num_dims=2))
    external, builtin = (
        bk.GP(formula, k).fit(data, inference="map", seed=0) for k in (module, Matern())
    )
    assert external.mode["lengthscale[x0]"] == pytest.approx(
        builtin.mode["lengthscale[x0]"], rel=0.1
    )
    np.testing.assert_allclose(external.predict().mean, builtin.predict().mean, atol=0.02)


def test_gpytorch_registered_prior_is_kept(simulate_sine_data):
    data, formula = simulate_sine_data(20)
    module = gpytorch.kernels.RBFKernel(lengthscale_prior=gpytorch.priors.GammaPrior(400.0, 100.0))
    fit = bk.GP(formula, module).fit(data, inference="map", seed=0)
    assert fit.priors["lengthscale"] == priors.Gamma(400, 100)


def test_auto_integrates_small_data_only(simulate_sine_data):
    fits = [
        bk.GP("y ~ x0").fit(simulate_sine_data(rows)[0], draws=100, seed=0) for rows in (15, 400)
    ]
    assert [fit.inference for fit in fits] == ["bayes", "map"]
    assert fits[0].diagnostics.pareto_k < 0.7 and "mode" in str(fits[1].diagnostics)


def test_many_inputs_use_importance_sampling(simulate_sine_data):
    (data, formula), (new, _) = simulate_sine_data(60, 20), simulate_sine_data(300, 20, seed=1)
    fits = {
        method: bk.GP(formula).fit(data, inference=method, draws=100, seed=0)
        for method in ("auto", "map")
    }
    scores = {method: fit.predict(new).log_density(new.y).mean() for method, fit in fits.items()}
    assert fits["auto"].backend.result.method == "importance" and fits["auto"].diagnostics.ok
    assert scores["auto"] > scores["map"]


def simulate_two_sinusoids(rng):
    x = np.arange(60.0)
    y = np.sin(2 * np.pi * x / 5) + np.sin(2 * np.pi * x / 13) + 0.3 * rng.normal(size=60)
    return bk.GP("y ~ x", SpectralMixture(2, lengthscale=100, amplitude=1)), {"x": x, "y": y}


def test_symmetric_modes_have_equal_mass(rng, monkeypatch):
    """The two components can swap roles, so each ordering holds half of the posterior."""

    def find_both_orderings(target, rng):
        actual = mode_search.find_modes(target, rng)[0]
        return [actual, target.find_mode(actual.point[[1, 0, 2]])]

    monkeypatch.setattr("bayeskit.gp.inference.find_modes", find_both_orderings)
    model, data = simulate_two_sinusoids(rng)
    fit = model.fit(data, seed=0)
    assert np.mean(fit.posterior["period[1,x]"] < 8) == pytest.approx(0.5, abs=0.05)
    assert fit.diagnostics.ess_bulk > len(fit.backend.result.sampler.points) / 3


def test_multimodal_fallback_to_map(rng, monkeypatch):
    monkeypatch.setattr("bayeskit.inference.importance.MAX_PROPOSALS", 0)
    monkeypatch.setattr(importance.Weights, "is_reliable", lambda *_: False)
    monkeypatch.setattr(
        "bayeskit.gp.inference.find_modes", lambda *a: mode_search.find_modes(*a) * 3
    )
    model, data = simulate_two_sinusoids(rng)
    fit = model.fit(data, seed=0)
    assert fit.inference == "map" and "many separate modes" in str(fit.diagnostics)


def test_unconverged_search_warns(simulate_sine_data, monkeypatch):
    monkeypatch.setattr(optimization, "MAX_ITERATIONS", 1)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        bk.GP("y ~ x0").fit(simulate_sine_data(30)[0], inference="map", seed=0)


def compute_coverage(data_set_count, rows, **options):
    """How often 90% intervals hold new observations of functions drawn from a GP."""
    hits = []
    for seed in range(data_set_count):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2, 2, size=(rows + 200, 2))
        matrix = Matern(2.5, rng.uniform(0.5, 3, 2))(x) + rng.uniform(0.1, 0.5) ** 2 * np.eye(
            len(x)
        )
        y = 5 + np.linalg.cholesky(matrix) @ rng.normal(size=len(x))
        data = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y})
        fit = bk.GP("y ~ a + b").fit(data[:rows], seed=seed, **options)
        hits.append(np.abs(fit.predict(data[rows:]).cdf(y[rows:]) - 0.5) < 0.45)
    return np.mean(hits)


def test_coverage_on_moderate_data():
    assert 0.87 < compute_coverage(10, rows=350) < 0.93


@pytest.mark.slow
def test_coverage_on_small_data():
    assert 0.87 < compute_coverage(40, rows=30, draws=100) < 0.93


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yacht", "energy", "concrete", "power"])
def test_uci_scores_exceed_published(reference, name):
    published = json.loads((reference / "uci" / "published.json").read_text())["datasets"][name]
    data, target = pd.read_csv(reference / "uci" / published["data"]), published["target"]
    model, scores = bk.GP(f"{target} ~ {' + '.join(published['inputs'])}"), []
    for split in range(3 if name == "power" else 10):
        order, cut = np.random.RandomState(split).permutation(len(data)), int(0.9 * len(data))
        test = data.iloc[order[cut:]]
        actual = model.fit(data.iloc[order[:cut]], seed=split).predict(test)
        error = np.sqrt(np.mean((actual.mean - test[target]) ** 2))
        scores.append([error, actual.log_density(test[target]).mean()])
    error, log_density = np.mean(scores, axis=0)
    print(name, error, log_density)
    assert error < published["sparse_gp"]["rmse"]
    assert log_density > published["sparse_gp"]["log_lik"]
