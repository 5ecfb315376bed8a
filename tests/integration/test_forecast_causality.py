"""Later rows never change an earlier forecast."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayeskit as bk
from bayeskit import likelihoods, priors

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::bayeskit.inference.diagnostics.ConvergenceWarning")


def simulate_series(row_count=40):
    rng, t = np.random.default_rng(0), np.arange(row_count)
    x = rng.normal(size=row_count)
    y = x + t / 10 + rng.normal(size=row_count)
    return pd.DataFrame({"t": t, "x": x, "y": y, "g": t // 3, "kind": np.where(t % 2, "a", "b")})


@pytest.mark.parametrize(
    "model",
    [
        bk.Regression("y ~ cr(t, df=4) + scale(x) + kind"),
        pytest.param(bk.Regression("y ~ scale(x) + kind"), marks=slow),
        pytest.param(bk.Regression("y ~ x + (1|g)"), marks=slow),
        pytest.param(bk.Regression("y ~ (1|t)", likelihoods.Normal(sigma=0.5)), marks=slow),
        pytest.param(bk.Regression("y ~ gp(t)"), marks=slow),
        pytest.param(bk.GP("y ~ t + x + kind"), marks=slow),
    ],
    ids=lambda model: f"{type(model).__name__}({model.formula})",
)
def test_later_rows_leave_forecasts_unchanged(model):
    data = simulate_series(34)
    future = {"t": [34, 35], "x": [50.0, -9.0], "y": [300.0, 2.0], "g": [-1, 0], "kind": ["0", "a"]}
    extended = pd.concat([data, pd.DataFrame(future)], ignore_index=True)
    results = [model.fit(rows, seed=1).lfo("t", start=31) for rows in (data, extended)]
    assert_allclose(results[1].elpd_i[:3], results[0].elpd_i, rtol=1e-9)
    assert_array_equal(results[1].method[:3], results[0].method)


@slow
def test_spline_forecasts_match_separate_fits(rng):
    t = np.arange(40)
    data = pd.DataFrame({"t": t, "y": np.exp(t / 6) + rng.normal(size=40)})
    model = bk.Regression("y ~ cr(t, df=8)")
    result = model.fit(data, seed=1).lfo("t")
    is_plain = (result.method == "refit").to_numpy()
    expected = [
        model.fit(data[:time], seed=2).predict(data[time : time + 1]).log_density(data.y[time])[0]
        for time in result.rows[is_plain]
    ]
    assert is_plain.sum() >= 5
    assert_allclose(result.elpd_i[is_plain], expected, atol=0.5)
    assert result.elpd < -150  # knots from all rows gave -99


def test_new_level_gets_its_prior():
    data = simulate_series(30).assign(kind=["a"] * 28 + ["b"] * 2)
    model_priors = {"Intercept": priors.Normal(0, 2), "kind": priors.Normal(0, 2)}
    model = bk.Regression("y ~ kind", likelihoods.Normal(sigma=1.5), model_priors)
    is_new = (data.kind == "b").to_numpy(float)
    root = np.linalg.cholesky(4 + 4 * np.outer(is_new, is_new) + 2.25 * np.eye(30))
    expected = stats.norm.logpdf(np.linalg.solve(root, data.y)) - np.log(root.diagonal())
    assert_allclose(model.fit(data, seed=1).lfo(start=28).elpd_i, expected[28:], atol=0.1)


@slow
@pytest.mark.parametrize("period", [1, 3])
def test_new_groups_match_closed_form(period):
    data = simulate_series(48).assign(g=np.arange(48) // period)
    model_priors = {"Intercept": priors.Normal(0, 2), "sd(1|g)": priors.LogNormal(np.log(2), 1e-3)}
    model = bk.Regression("y ~ (1|g)", likelihoods.Normal(sigma=1.0), model_priors)
    root = np.linalg.cholesky(4 + 4 * np.equal.outer(*[data.g.to_numpy()] * 2) + np.eye(48))
    expected = stats.norm.logpdf(np.linalg.solve(root, data.y)) - np.log(root.diagonal())
    result = model.fit(data, seed=1).lfo(start=42)
    assert_allclose(result.elpd_i, expected[42:], atol=0.1)
    assert ("psis" if period == 1 else "conditioned") in set(result.method)


@slow
def test_forecast_beyond_smooth_range_is_scored():
    data = simulate_series(30).assign(t=[*range(29), 200])
    fit = bk.Regression("y ~ gp(t)").fit(data, seed=1)
    result = fit.lfo("t", start=29)
    assert -6 < result.elpd < stats.norm.logpdf(0, 0, data.y[:29].std() / 2)


@slow
def test_late_binary_label_is_scored():
    data = pd.DataFrame({"y": ["no"] * 9 + ["yes"]})
    model = bk.Regression("y ~ 1", "bernoulli", {"Intercept": priors.Normal(0, 1.5)})
    eta = np.linspace(-9, 9, 1001)
    posterior = stats.norm.pdf(eta, 0, 1.5) * stats.logistic.sf(eta) ** 9
    expected = np.log(np.average(stats.logistic.cdf(eta), weights=posterior))
    assert model.fit(data, seed=1).lfo(start=9).elpd == pytest.approx(expected, abs=0.06)


@slow
def test_late_response_level_must_be_declared():
    data = simulate_series(31).assign(y=[1, 2, 3] * 10 + [4])
    model = bk.Regression("y ~ x", "ordered")
    with pytest.raises(ValueError, match=r"no forecast for time 30.*pandas\.Categorical"):
        model.fit(data, seed=1).lfo("t", start=30)
    declared = data.assign(y=pd.Categorical(data.y, ordered=True))
    assert -7 < model.fit(declared, seed=1).lfo("t", start=30).elpd < np.log(1 / 15)
