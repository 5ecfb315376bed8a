"""The normalised log marginal likelihood, against Gaussian closed forms and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayeskit as bk
from bayeskit import kernels, priors
from bayeskit import likelihoods as lk
from bayeskit.gp import inference
from bayeskit.regression import evidence
from bayeskit.regression.bound_model import bind_regression

PRIORS = {"Intercept_centered": priors.Normal(0, 2), "coefficients": priors.Normal(0, 1)}
SCALE_PRIOR = priors.HalfStudentT(3, 1)


@pytest.fixture
def data(rng):
    frame = pd.DataFrame({"x": rng.normal(size=30), "g": np.arange(30) % 6})
    return frame.assign(y=rng.normal(frame.x + rng.normal(size=6)[frame.g], 0.5))


def compute_fixed_covariance(columns):
    centred = (columns - columns.mean()).to_numpy()
    return 4 + centred @ centred.T


def integrate_scale(y, compute_covariance):
    """Integrate N(y | 0, compute_covariance(scale)) over SCALE_PRIOR."""
    scales = np.exp(np.arange(-8, 4, 0.05))
    terms = [stats.multivariate_normal.logpdf(y, cov=compute_covariance(s)) for s in scales]
    return special.logsumexp(terms + stats.t.logpdf(scales, 3) + np.log(2 * 0.05 * scales))


def estimate_evidence(model, data):
    bound_model, frame = bind_regression(model, data)
    return evidence.estimate_log_evidence(bound_model, bound_model.encode_data(frame), seed=0)


@pytest.mark.parametrize("likelihood", ["normal", "lognormal"])
def test_regression_matches_quadrature(data, likelihood):
    fixed = compute_fixed_covariance(data[["x"]])
    expected = integrate_scale(data.y, lambda sigma: fixed + sigma**2 * np.eye(30))
    if likelihood == "lognormal":
        data, expected = data.assign(y=np.exp(data.y)), expected - data.y.sum()
    model = bk.Regression("y ~ x", likelihood, PRIORS | {"sigma": SCALE_PRIOR})
    assert estimate_evidence(model, data) == pytest.approx(expected, abs=0.05)


def test_group_effects_match_quadrature(data):
    fixed = compute_fixed_covariance(data[["x"]]) + 0.25 * np.eye(30)
    same_group = np.equal.outer(data.g.to_numpy(), data.g.to_numpy())
    expected = integrate_scale(data.y, lambda sd: fixed + sd**2 * same_group)
    model = bk.Regression("y ~ x + (1|g)", lk.Normal(sigma=0.5), PRIORS | {"sd(1|g)": SCALE_PRIOR})
    assert estimate_evidence(model, data) == pytest.approx(expected, abs=0.05)


def test_latent_slopes_match_quadrature(data, rng):
    columns = pd.DataFrame(rng.normal(size=(30, 20))).add_prefix("x")
    fixed = compute_fixed_covariance(columns)
    expected = integrate_scale(data.y, lambda sigma: fixed + sigma**2 * np.eye(30))
    model = bk.Regression(f"y ~ {'+'.join(columns)}", priors=PRIORS | {"sigma": SCALE_PRIOR})
    assert estimate_evidence(model, columns.assign(y=data.y)) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("sigma", [None, 0.5])
def test_gp_matches_quadrature(data, sigma):
    x, identity = data.x.to_numpy(), np.eye(30)
    covariance = 1.5**2 * np.exp(-(np.subtract.outer(x, x) ** 2) / 8)
    if sigma:
        expected = stats.multivariate_normal.logpdf(data.y, cov=covariance + sigma**2 * identity)
    else:
        expected = integrate_scale(data.y, lambda sigma: covariance + sigma**2 * identity)
    kernel, given = kernels.RBF(2.0, amplitude=1.5), {} if sigma else {"sigma": SCALE_PRIOR}
    fit = bk.GP("y ~ x", kernel, lk.Normal(sigma=sigma), "zero", given).fit(
        data, inference="map", seed=0
    )
    actual = inference.estimate_log_evidence(fit.backend.bound_model.build_target(data), 0)
    assert actual == pytest.approx(expected, abs=0.05)
