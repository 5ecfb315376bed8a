"""Predictions, effects and scores don't depend on how the same data is expressed.

A change that leaves the sampler's input the same must give the same numbers. Any other may differ
by Monte Carlo error and by the small influence of the default priors.
"""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayeskit as bk
from bayeskit import kernels, priors
from bayeskit.likelihoods import Bernoulli, Censored, Cox, Normal, Truncated, VonMises

ROW_COUNT = 240
LEVELS = ["a", "b", "c"]


def simulate_data():
    rng = np.random.default_rng(0)
    x, level, site = (
        rng.uniform(0, 10, ROW_COUNT),
        np.arange(ROW_COUNT) % 3,
        np.arange(ROW_COUNT) // 20,
    )
    x = x.round(2)
    slopes = 0.25 + 0.08 * level + rng.normal(0, 0.1, 12)[site]
    eta = slopes * (x - 5) + 0.5 * level + rng.normal(0, 0.5, 12)[site]
    y = 20 + 2 * eta + rng.standard_normal(ROW_COUNT)
    columns = {
        "x": x,
        "g": np.array(LEVELS)[level],
        "site": site,
        "y": y,
        "floored": np.maximum(y, 22),
        "growth": np.exp(eta) + 0.5 * rng.standard_normal(ROW_COUNT),
        "count": rng.poisson(np.exp(1 + eta / 2)) * (rng.random(ROW_COUNT) < 0.8),
        "success": rng.random(ROW_COUNT) < expit(eta),
        "grade": np.digitize(eta + rng.logistic(size=ROW_COUNT), [-1, 0.5, 2]),
        "time": rng.weibull(1.5, ROW_COUNT) * np.exp(-eta / 2),
        "event": rng.random(ROW_COUNT) < 0.7,
        "cost": np.exp(y / 5) * (rng.random(ROW_COUNT) < 0.7),
        "share": np.clip((y - 17) / 8, 0, 1),
    }
    return pd.DataFrame(columns).assign(visit=np.arange(ROW_COUNT) % 20, weight=1 + site % 3)


DATA = simulate_data()

# Each takes the factor by which the response was multiplied.
QUICK_MODELS = {
    "interaction": lambda _: bk.Regression("y ~ x * g + I(x**2)"),
    "group_slopes": lambda _: bk.Regression("y ~ x + g + (x|site)"),
    "bernoulli": lambda _: bk.Regression("success ~ x * g", "bernoulli"),
}
SLOW_MODELS = {
    "splines": lambda _: bk.Regression("y ~ bs(x, df=5) + g"),
    "smooth": lambda _: bk.Regression("y ~ gp(x) + g"),
    "level_smooths": lambda _: bk.Regression("y ~ s(x, by=g)"),
    "level_processes": lambda _: bk.Regression("y ~ g + gp(x, by=g)"),
    "monotonic": lambda _: bk.Regression("y ~ x + g + mo(grade)"),
    "frequencies": lambda _: bk.Regression("y ~ x + g", weights="weight"),
    "survey": lambda _: bk.Regression("y ~ x + g", sampling_weights="weight"),
    "autocorrelated": lambda _: bk.Regression("y ~ x + g + ar(visit, by=site)"),
    "student_t": lambda _: bk.Regression("y ~ x + g", "student_t"),
    "modelled_sigma": lambda _: bk.Regression("y ~ x + g", Normal(sigma="~ x + g")),
    "log_link": lambda _: bk.Regression("growth ~ x + g", Normal(link="log")),
    "gamma": lambda _: bk.Regression("y ~ x + g", "gamma"),
    "tobit": lambda k: bk.Regression("floored ~ x + g", Censored("normal", lower=22 * k)),
    "truncated": lambda k: bk.Regression("y ~ x + g", Truncated("normal", lower=10 * k)),
    "factor_slopes": lambda _: bk.Regression("y ~ x + g + (g|site)"),
    "poisson_slopes": lambda _: bk.Regression("count ~ x + g + (x|site)", "poisson"),
    "zero_inflated": lambda _: bk.Regression("count ~ x + g", "zero_inflated_poisson"),
    "cox": lambda _: bk.Regression("time ~ x + g", Cox(event="event")),
    "skew_normal": lambda _: bk.Regression("y ~ x + g", "skew_normal"),
    "exponential": lambda _: bk.Regression("time ~ x + g", "exponential"),
    "hurdle_lognormal": lambda _: bk.Regression("cost ~ x + g", "hurdle_lognormal"),
    "hurdle_gamma": lambda _: bk.Regression("cost ~ x + g", "hurdle_gamma"),
    "inflated_beta": lambda _: bk.Regression("share ~ x + g", "zero_one_inflated_beta"),
    "von_mises": lambda k: bk.Regression("y ~ x + g", VonMises(period=40 * k)),
    "risk_ratio": lambda _: bk.Regression("event ~ x + g", Bernoulli(link="log")),
    "ordered": lambda _: bk.Regression("grade ~ x + g", "ordered"),
    "nonlinear": lambda k: bk.Regression(
        "y ~ top * expit(rate)",
        priors={
            "top_Intercept_centered": priors.Normal(40 * k, 10 * k),
            "rate_Intercept_centered": priors.Normal(0, 0.05),
        },
        parameters={"top": "~ g + (1|site)", "rate": "~ x"},
    ),
    "gp": lambda _: bk.GP("y ~ x + g"),
    "gp_linear_mean": lambda _: bk.GP("y ~ x + g", kernels.RBF(), mean="linear"),
}
MODELS = QUICK_MODELS | SLOW_MODELS
MODEL_NAMES = [*QUICK_MODELS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_MODELS)]

REPARAMETERISATIONS = {
    "shift": lambda data: data.assign(x=data["x"] + 19_000),
    "rescale": lambda data: data.assign(x=data["x"] * -1e-6),
    "level_order": lambda data: data.assign(
        g=pd.Categorical(data["g"], LEVELS[::-1]), site=100 - data["site"]
    ),
    "row_order": lambda data: data.sample(frac=1, random_state=0),
}
REPRESENTATIONS = {
    "polars": pl.from_pandas,
    "nullable": lambda data: data.convert_dtypes(),
    "pyarrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "dict": lambda data: data.to_dict("list"),
    "dtypes": lambda data: data.astype({"g": "category", "site": float, "grade": np.int8}),
}


def compute_results(fit):
    """Each quantity with its posterior sd, for the rows in their original order."""
    order = np.argsort(fit.data.index)
    expected = fit.predict_mean()
    contrast = fit.contrast({"g": "c"}, {"g": "b"})
    return {
        "prediction": (expected.mean[order], expected.sd[order]),
        "contrast": (contrast["mean"].to_numpy(), contrast["sd"].to_numpy()),
        "scores": fit.loo().elpd_i.to_numpy()[order],
    }


@cache
def fit_baseline(name):
    fit = MODELS[name](1).fit(DATA, seed=1)
    return fit, compute_results(fit)


def assert_results_agree(actual, expected, factor=1.0, score_shifts=0.0):
    for key in ("prediction", "contrast"):
        (mean, sd), (expected_mean, expected_sd) = actual[key], expected[key]
        assert np.abs((mean / factor - expected_mean) / expected_sd).max() < 0.25, key
        assert_allclose(sd / factor, expected_sd, rtol=0.15, err_msg=key)
    assert (actual["scores"] + score_shifts).sum() == pytest.approx(expected["scores"].sum(), abs=1)


def assert_results_equal(actual, expected):
    for key, values in expected.items():
        assert_allclose(actual[key], values, rtol=1e-9, err_msg=key)


@pytest.mark.parametrize("change", REPARAMETERISATIONS)
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_reparameterised_predictors_agree(name, change):
    fit = MODELS[name](1).fit(REPARAMETERISATIONS[change](DATA), seed=2)
    assert fit.diagnostics.ok
    assert_results_agree(compute_results(fit), fit_baseline(name)[1])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_rescaled_response_agrees(name):
    baseline, expected = fit_baseline(name)
    is_density, column = ~baseline.observed.is_probability, baseline.observed.name
    factor = 1e6 if is_density.any() and column != "share" else 1
    fit = MODELS[name](factor).fit(DATA.assign(**{column: DATA[column] * factor}), seed=2)
    score_shifts = is_density * baseline.observed.counts * np.log(factor)
    assert_results_agree(compute_results(fit), expected, factor, score_shifts)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_representations_give_equal_draws(name):
    baseline = fit_baseline(name)[0]
    for representation, convert in REPRESENTATIONS.items():
        posterior = baseline.model.fit(convert(DATA), seed=1).posterior
        for key, draws in baseline.posterior.items():
            assert_allclose(posterior[key], draws, rtol=1e-9, err_msg=representation)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_loaded_fit_gives_equal_results(name, tmp_path):
    fit, expected = fit_baseline(name)
    fit.save(tmp_path / "fit.bk")
    loaded = bk.load(tmp_path / "fit.bk")
    assert loaded.priors == fit.priors
    assert_results_equal(compute_results(loaded), expected)


@pytest.mark.parametrize(
    "likelihood", [Normal(link="log"), Censored("normal", upper="limit"), "gamma"], ids=str
)
def test_small_sample_mode_scales_with_response(likelihood):
    data = DATA.iloc[:8].assign(limit=21.0, y=DATA["y"].clip(upper=21))
    model = bk.Regression("y ~ x", likelihood)
    mode = model.maximum_a_posteriori(data)
    scaled_mode = model.maximum_a_posteriori(data.assign(y=1e3 * data["y"], limit=21e3))
    noise_name = mode.index[-1]
    factor = 1e3 if noise_name == "sigma" else 1
    assert scaled_mode[noise_name] == pytest.approx(factor * mode[noise_name], rel=1e-3)
