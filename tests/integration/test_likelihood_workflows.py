"""Survival, point masses and angles in every use of a fit, on data that the model generated."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import bayeskit as bk
from bayeskit import likelihoods as lk

ROW_COUNT = 200


def simulate_data():
    rng = np.random.default_rng(0)
    x, uniform = rng.normal(size=ROW_COUNT), rng.random(ROW_COUNT)
    time, mean = rng.weibull(1.5, ROW_COUNT) * np.exp(-x / 3), special.expit(x)
    columns = {
        "time": time.clip(max=1.5),
        "event": time < 1.5,
        "cost": (uniform > 0.3) * rng.gamma(3, np.exp(x)),
        "share": np.where(uniform < 0.3, uniform < 0.1, rng.beta(9 * mean, 9 - 9 * mean)),
        "skewed": x + stats.skewnorm.rvs(4, size=ROW_COUNT, random_state=rng),
        "angle": rng.vonmises(3 + x, 4),
        "success": uniform < np.exp(x / 4 - 1.2),
    }
    return pd.DataFrame({"x": x, "g": np.arange(ROW_COUNT) % 2, **columns})


DATA = simulate_data()
LIKELIHOODS = {
    "time": lk.Cox(event="event"),
    "cost": "hurdle_gamma",
    "share": "zero_one_inflated_beta",
    "skewed": "skew_normal",
    "angle": "von_mises",
    "success": lk.Bernoulli(link="log"),
}
each_response = pytest.mark.parametrize("response", LIKELIHOODS)
pytestmark = pytest.mark.slow


@cache
def fit_response(response):
    return bk.Regression(f"{response} ~ x", LIKELIHOODS[response]).fit(DATA, draws=500, seed=1)


@each_response
def test_cross_validations_agree(response):
    fit = fit_response(response)
    scores = fit.loo().elpd_i
    assert fit.kfold(4).elpd == pytest.approx(scores.sum(), abs=6)
    assert fit.logo("g").elpd == pytest.approx(scores.sum(), abs=12)
    assert fit.lfo(start=180).elpd == pytest.approx(scores[180:].sum(), abs=1.5)


@each_response
def test_pit_is_uniform(response):
    assert stats.kstest(fit_response(response).check()["LOO-PIT"].values, "uniform").pvalue > 0.01


@each_response
def test_pymc_model_scores_rows_equally(response):
    fit = fit_response(response)
    model, idata = fit.model.to_pymc(DATA), fit.idata.isel(draw=slice(5), chain=[0])
    options = {"model": model, "extend_inferencedata": False, "progressbar": False}
    scores = pm.compute_log_likelihood(idata, compile_kwargs={"mode": "FAST_COMPILE"}, **options)
    assert_allclose(scores[response][0].T, fit.log_likelihood()[:, :5], rtol=1e-7)


@each_response
def test_plot_follows_effect(response):
    fit = fit_response(response)
    curve = fit.plot("x", ax=Figure().add_subplot()).lines[0].get_ydata()
    expected = fit.effect("x")["mean"].to_numpy()
    expected = np.unwrap(expected) if response == "angle" else expected
    assert_allclose(curve[[0, -1]], expected[[0, -1]])


def test_point_mass_does_not_compare_with_density():
    normal = bk.Regression("cost ~ x").fit(DATA, seed=1)
    with pytest.raises(ValueError, match="probabilit"):
        bk.compare({"hurdle": fit_response("cost"), "normal": normal})


@pytest.mark.parametrize("response", ["time", "angle"])
def test_meaningless_measures_raise(response):
    with pytest.raises(ValueError, match="Use loo"):
        fit_response(response).measures()
