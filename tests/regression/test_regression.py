import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bayeskit as bk
from bayeskit import likelihoods, priors
from bayeskit.inference.diagnostics import ConvergenceWarning, Diagnostics


@pytest.fixture
def data(rng):
    x = rng.normal(1000, 10, 80)
    return pd.DataFrame({"x": x, "g": list("ab") * 40, "y": np.exp(rng.normal(0.004 * x, 0.1))})


def test_posterior_matches_conjugate(data):
    given = {"Intercept": priors.Normal(300, 0.1), "x": priors.Normal(0, 1)}
    model = bk.Regression("y ~ x", likelihoods.Normal(sigma=5), given)
    design = np.column_stack([np.ones(80), data.x])
    covariance = np.linalg.inv(design.T @ design / 25 + np.diag([100, 1]))
    mean = covariance @ (design.T @ data.y / 25 + [300 * 100, 0])
    fit = model.fit(data, seed=1)
    actual, sd = fit.summary(), np.sqrt(np.diag(covariance))
    assert (abs(actual["mean"] - mean) < 0.1 * sd).all()
    np.testing.assert_allclose(actual["sd"], sd, rtol=0.05)
    np.testing.assert_allclose(model.maximum_a_posteriori(data), mean, rtol=1e-6)
    new = np.array([1, 1100])
    expected = stats.norm(new @ mean, np.sqrt(new @ covariance @ new + 25))
    predicted = fit.predict({"x": [1100]})
    np.testing.assert_allclose(np.ravel(predicted.interval(0.9)), expected.interval(0.9), atol=0.5)
    assert predicted.log_density([35])[0] == pytest.approx(expected.logpdf(35), abs=0.02)


def test_default_priors_are_scale_invariant(data):
    def slope(frame):
        return bk.Regression("y ~ x").maximum_a_posteriori(frame)["x"]

    moved = data.assign(x=data.x * 1e3 + 1.7e9, y=data.y * 1e-6 + 4)
    assert slope(moved) == pytest.approx(slope(data) * 1e-9, rel=1e-5)
    assert bk.Regression("y ~ x").fit(moved, seed=1).diagnostics.ok


@pytest.mark.parametrize("right", ["year * g", "year + I(year**2)", "0 + g + year"])
def test_default_priors_cover_collinear_slopes(data, rng, right):
    year = rng.uniform(1990, 2020, 80)
    curve = (year - 2000) * (data.g == "b") + (year - 2000) ** 2 / 10
    data = data.assign(year=year, y=rng.normal(curve))
    actual = bk.Regression(f"y ~ {right}").fit(data, seed=1).predict_mean()
    least_squares = smf.ols(f"y ~ {right}", data).fit().fittedvalues
    assert (abs(actual.mean - least_squares) < 0.3 * actual.sd).all()


def test_log_response_matches_lognormal(data):
    logged = bk.Regression("log(y) ~ x").fit(data, seed=1)
    direct = bk.Regression("y ~ x", "lognormal").fit(data, seed=1)
    assert logged.priors == direct.priors
    assert logged.loo().elpd == pytest.approx(direct.loo().elpd, abs=0.3)
    np.testing.assert_allclose(logged.predict().mean, direct.predict().mean, rtol=0.005)


def test_seed_determines_draws(data):
    frames = [data, pl.from_pandas(data), data.to_dict("list"), data]
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda frame: bk.Regression("y ~ x + g").fit(frame, seed=7), frames))
    unseeded = bk.Regression("y ~ x + g").fit(data)
    for fit in fits:
        np.testing.assert_array_equal(fit.posterior["x"], fits[0].posterior["x"])
    again = unseeded.model.fit(data, seed=unseeded.seed)
    np.testing.assert_array_equal(again.posterior["x"], unseeded.posterior["x"])
    assert not np.array_equal(unseeded.posterior["x"], fits[0].posterior["x"])


def test_repr_and_pickle(data):
    fit = pickle.loads(pickle.dumps(bk.Regression("y ~ x + g").fit(data, seed=1)))
    assert list(fit.summary().index) == ["Intercept", "x", "g[T.b]", "sigma"]
    for text in ("Intercept_centered ~ Normal(", "sigma ~ HalfStudentT(", "Diagnostics pass"):
        assert text in repr(fit) and text in fit._repr_html_()


def test_prior_predictive_moments(data):
    given = {"Intercept": priors.Normal(3, 2), "x": priors.Normal(0, 0.001)}
    actual = bk.Regression("y ~ x", likelihoods.Normal(1), given).prior_predictive(data, seed=1)
    np.testing.assert_allclose(actual.mean, 3, atol=0.25)
    np.testing.assert_allclose(actual.sd, np.sqrt(4 + (data.x / 1000) ** 2 + 1), rtol=0.1)


def test_binary_text_response(data):
    fit = bk.Regression("g ~ x", "bernoulli").fit(data, seed=1)
    actual = fit.predict(data[:2])
    np.testing.assert_allclose(actual.probabilities["b"], actual.mean)
    np.testing.assert_allclose(
        np.exp(actual.log_density(["a", "b"])), np.diag(actual.probabilities)
    )


def test_missing_value_handling(data):
    data.loc[[3, 5], "x"] = np.nan
    with pytest.raises(ValueError, match="'x' has missing values in rows 3 and 5"):
        bk.Regression("y ~ x").fit(data)
    assert len(bk.Regression("y ~ x").fit(data, missing="drop", seed=1).data) == 78


def test_counts_must_be_integral():
    model = bk.Regression("y ~ 1", "poisson")
    assert model.fit({"y": [0.0, 1.0]}, seed=1).diagnostics.ok
    with pytest.raises(ValueError, match="whole numbers.* rows 0 and 1"):
        model.fit({"y": [0.5, 1.7]})


def test_unseen_level_error(data):
    with pytest.raises(ValueError, match="'g'.*'z'"):
        bk.Regression("y ~ g").fit(data, seed=1).predict({"g": ["z"]})


@pytest.mark.parametrize(
    ("formula", "likelihood"),
    [
        ("split ~ x", "bernoulli"),
        ("y ~ x + distribution + constant", "normal"),
        ("y ~ " + " + ".join(f"noise{j}" for j in range(30)), "normal"),
    ],
    ids=["separation", "redundant columns", "more columns than rows"],
)
def test_degenerate_posteriors_are_proper(data, rng, formula, likelihood):
    noise = {f"noise{j}": rng.normal(size=80) for j in range(30)}
    data = data.assign(split=data.x > 1000, distribution=data.x, constant=3.0, **noise)[:20]
    assert bk.Regression(formula, likelihood).fit(data, seed=1).diagnostics.ok


@pytest.mark.parametrize(
    ("formula", "given", "message"),
    [
        ("y ~ x", {"z": priors.Normal()}, "no parameter 'z'.*Intercept.*x.*sigma"),
        ("y ~ x", {"sigma": priors.Normal(-5)}, "sigma lies between 0 and inf"),
        ("y ~ x", {"sigma": priors.LKJ()}, "can't be the prior of sigma"),
        ("y ~ x", dict.fromkeys(["Intercept", "Intercept_centered"], priors.Normal()), "both"),
        ("y ~ x + I(2 * x) + g", {"coefficients": priors.Flat()}, r"x, I\(2 \* x\):"),
        ("y ~ sigma", {}, "named 'sigma'"),
        ("y ~ Intercept", {}, "named 'Intercept'"),
        ("y ~ log(y)", {}, "can't also be a predictor"),
        ("~ x", {}, "needs a response"),
        ("x ~ I(sigma * 2)", {}, "exactly"),
    ],
)
def test_mistakes_name_their_cause(data, formula, given, message):
    with pytest.raises(ValueError, match=message):
        bk.Regression(formula, priors=given).fit(data.assign(sigma=data.x, Intercept=data.x))


def test_three_row_data():
    model, data = bk.Regression("y ~ x"), {"x": [1, 2, 4], "y": [1.0, 3.0, 4.0]}
    fit = model.fit(data, seed=1)
    assert fit.diagnostics.ok and np.isfinite(fit.kfold(3).elpd)
    np.testing.assert_allclose(
        fit.backend.log_prior()["coefficients"], fit.priors["x"].log_density(fit.posterior["x"])
    )
    line = np.polynomial.polynomial.polyfit(data["x"], data["y"], 1)
    np.testing.assert_allclose(model.maximum_likelihood(data)[:2], line, rtol=1e-5)


def test_separation_has_no_maximum_likelihood(data):
    with pytest.raises(ValueError, match="no maximum.* x "):
        bk.Regression("y ~ x", "bernoulli").maximum_likelihood(data.assign(y=data.x > 1000))


def test_low_ess_warns(data):
    with pytest.warns(ConvergenceWarning, match="effective draws") as caught:
        fit = bk.Regression("y ~ x").fit(data, draws=20, seed=1)
    assert caught[0].filename == __file__ and "DIAGNOSTICS FAIL" in repr(fit)


def test_diagnostics_name_unconverged_parameter(rng):
    draws = rng.normal(size=(2, 4, 1000))
    assert Diagnostics.from_chains("ab", draws, 0).ok
    draws[1, 0] += 1
    problems = " ".join(Diagnostics.from_chains("ab", draws, 3).problems)
    assert "disagree on b" in problems and "3 draws diverged" in problems


def test_progress_goes_to_standard_error(data, capsys):
    bk.Regression("y ~ x").fit(data, seed=1, progress=True)
    captured = capsys.readouterr()
    assert "Sampling" in captured.err and not captured.out
