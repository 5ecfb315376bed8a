"""Default priors do not constrain a response that saturates along a skewed column."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayeskit as bk
from bayeskit import likelihoods, priors
from bayeskit.regression import widening


def simulate_skewed_column():
    rng = np.random.default_rng(0)
    return np.exp(rng.normal(0, 2.5, 400)), rng


def get_priors(model, data):
    return model.prior_draws(data, draws=1, seed=0).priors


def test_logistic_matches_statsmodels():
    x, rng = simulate_skewed_column()
    y = 1 * (rng.random(len(x)) < special.expit(x - 2))
    with np.errstate(over="ignore"):
        expected = sm.Logit(y, sm.add_constant(x)).fit(disp=0)
    fit = bk.Regression("y ~ x", "bernoulli").fit({"x": x, "y": y}, seed=1)
    assert (abs(fit.summary()["mean"].to_numpy() - expected.params) < expected.bse / 2).all()


def test_ordered_matches_statsmodels():
    x, rng = simulate_skewed_column()
    data = pd.DataFrame({"x": x, "y": np.digitize(3 * x + rng.logistic(size=len(x)), [1, 3, 5])})
    expected = OrderedModel(data.y, data[["x"]], distr="logit").fit(method="bfgs", disp=0)
    fit = bk.Regression("y ~ x", "ordered").fit(data, seed=1)
    assert abs(fit.posterior["x"].mean() - expected.params["x"]) < expected.bse["x"] / 2


@pytest.mark.parametrize(
    ("likelihood", "simulate"),
    [
        ("poisson", lambda eta, rng: rng.poisson(np.exp(eta))),
        ("negative_binomial", lambda eta, rng: rng.poisson(np.exp(eta) * rng.gamma(5, 0.2, 400))),
        (likelihoods.Normal(link="log"), lambda eta, rng: rng.normal(np.exp(eta))),
        (likelihoods.Censored("normal", lower=0), lambda eta, rng: rng.normal(eta).clip(0)),
    ],
)
def test_priors_cover_true_coefficients(likelihood, simulate):
    x, rng = simulate_skewed_column()
    data = {"x": x, "y": simulate(3 - 2 * x, rng)}
    resolved = get_priors(bk.Regression("y ~ x", likelihood), data)
    for name, expected in {"x": -2, "Intercept_centered": 3 - 2 * x.mean()}.items():
        assert abs(expected - resolved[name].mu) < 1.5 * resolved[name].sigma


def test_moderate_effect_keeps_defaults():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    data = {"x": x, "y": rng.random(200) < special.expit(x)}
    resolved = get_priors(bk.Regression("y ~ x", "bernoulli"), data)
    assert resolved["x"].sigma == pytest.approx(2.5 / x.std())


def test_stated_prior_is_not_widened():
    x, rng = simulate_skewed_column()
    model = bk.Regression("y ~ x", "poisson", {"x": priors.Normal(0, 0.01)})
    assert get_priors(model, {"x": x, "y": rng.poisson(np.exp(3 - 2 * x))})["x"].sigma == 0.01


@pytest.mark.parametrize("row_count", [100, 1000])
def test_separation_passes_diagnostics(row_count):
    x = np.random.default_rng(0).normal(size=row_count)
    assert bk.Regression("y ~ x", "bernoulli").fit({"x": x, "y": x > 0}, seed=1).diagnostics.ok


@pytest.mark.parametrize("skew", [0.5, 2.5])
@pytest.mark.parametrize(("intercept", "slope"), [(0, 0.3), (-2, 1), (-7, 0.01), (3, -2), (2, -9)])
@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson"])
def test_screening_matches_full_pilot(likelihood, intercept, slope, skew, rng, monkeypatch):
    x = np.exp(rng.normal(0, skew, 8000))
    probabilities = special.expit(intercept + slope * x)
    data = {"x": x, "y": rng.binomial(1 if likelihood == "bernoulli" else 20, probabilities)}
    model = bk.Regression("y ~ x", likelihood)
    actual = get_priors(model, data)
    monkeypatch.setattr(widening, "MIN_SCREENING_ROWS", len(x))
    assert actual == get_priors(model, data)
