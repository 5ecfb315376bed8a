"""Shrinkage priors, gp() terms, effects and contrasts."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayeskit as bk
from bayeskit import priors


@pytest.mark.slow
@pytest.mark.parametrize("prior", [priors.Horseshoe(), priors.R2D2()], ids=str)
def test_shrinkage_recovers_sparse_coefficients(prior, rng):
    true_values, units = np.r_[2, -1.5, 1, np.zeros(27)], 10.0 ** rng.integers(-3, 4, 30)
    x = rng.normal(size=(50, 30))
    data = pd.DataFrame(x * units).add_prefix("x").assign(y=rng.normal(x @ true_values))
    formula = "y ~ " + " + ".join(data.columns[:-1])

    def compute_error(given):
        fit = bk.Regression(formula, priors=given).fit(data, seed=1)
        assert fit.diagnostics.ok
        return np.linalg.norm(fit.summary()["mean"][data.columns[:-1]] * units - true_values)

    assert compute_error({"coefficients": prior}) < 0.7 * compute_error({})


def test_r2d2_prior_matches_beta_prime(rng):
    data = pd.DataFrame(rng.normal(size=(50, 6)), columns=list("abcdey"))
    model = bk.Regression("y ~ a + b + c + d + e", priors={"coefficients": priors.R2D2(0.3, 20)})
    draws = model.prior_draws(data, draws=20_000, seed=1).posterior
    ratio = sum((draws[name] * data[name].std(ddof=0) / draws["sigma"]) ** 2 for name in "abcde")
    assert ratio.mean() == pytest.approx(6 / (14 - 1), rel=0.05)  # the mean of a beta prime


def test_hsgp_recovers_smooth_curve(rng):
    x = rng.uniform(0, 10, 100)
    fit = bk.Regression("y ~ gp(x)").fit(
        {"x": x, "y": rng.normal(np.sin(x), 0.2)}, draws=500, seed=1
    )
    assert fit.diagnostics.ok and "Hilbert-space approximation" in str(fit.diagnostics)
    assert np.std(fit.predict_mean().mean - np.sin(x)) < 0.1
    with pytest.raises(ValueError, match="outside the fitted range"):
        fit.predict({"x": [40]})


@pytest.mark.slow
def test_hsgp_basis_resolves_short_lengthscale(rng):
    x = rng.uniform(0, 100, 600)
    data = {"x": x, "y": rng.poisson(np.exp(2 + np.sin(x)))}
    fit = bk.Regression("y ~ gp(x)", "poisson").fit(data, draws=500, seed=1)
    assert fit.diagnostics.ok and "Hilbert-space approximation" in str(fit.diagnostics)
    assert np.std(np.log(fit.predict_mean().mean) - 2 - np.sin(x)) < 0.15
    with pytest.raises(ValueError, match="outside the fitted range"):
        fit.predict({"x": [400]})


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=500), "arm": rng.choice(["drug", "placebo"], 500)})
    data["y"] = rng.random(500) < special.expit(data.x + (data.arm == "placebo"))
    return bk.Regression("y ~ x + arm", "bernoulli").fit(data, seed=1)


def test_effect_matches_draws(trial):
    table, draws = trial.effect("x", at={"arm": "drug"}), trial.posterior
    curves = special.expit(draws["Intercept"].ravel() + np.outer(table.index, draws["x"]))
    np.testing.assert_allclose(table["mean"], curves.mean(axis=1))
    np.testing.assert_allclose(table["upper"], np.quantile(curves, 0.95, axis=1), atol=1e-3)
    assert list(trial.effect("arm").index) == ["drug", "placebo"]
    with pytest.raises(ValueError, match="no predictor 'dose'"):
        trial.effect("dose")


def test_contrast_averages_over_rows(trial):
    actual = trial.contrast({"arm": "placebo"}, {"arm": "drug"}).loc["y"]
    draws = {name: array.ravel() for name, array in trial.posterior.items()}
    eta = draws["Intercept"] + np.outer(trial.data.x, draws["x"])
    differences = (special.expit(eta + draws["arm[T.placebo]"]) - special.expit(eta)).mean(axis=0)
    assert [actual["mean"], actual["sd"]] == pytest.approx([differences.mean(), differences.std()])
    assert actual["p_positive"] == np.mean(differences > 0)


def test_categorical_effects_and_contrasts():
    data = bk.datasets.load("penguins")
    fit = bk.Regression("species ~ bill_length_mm", "categorical").fit(data, missing="drop", seed=1)
    totals = fit.effect("bill_length_mm")["mean"].groupby("bill_length_mm").sum()
    np.testing.assert_allclose(totals, 1)
    change = fit.contrast({"bill_length_mm": 50}, {"bill_length_mm": 35})["mean"]
    assert change["Adelie"] < -0.9 and change.sum() == pytest.approx(0, abs=1e-9)


def test_gp_effects_and_contrasts(rng):
    x = rng.uniform(0, 3, 60)
    fit = bk.GP("y ~ x").fit({"x": x, "y": rng.normal(x**2, 0.1)}, seed=1)
    table = fit.effect("x")
    np.testing.assert_allclose(table["mean"], table.index**2, atol=0.2)
    assert fit.contrast({"x": 2.0}, {"x": 1.0}).loc["y", "mean"] == pytest.approx(3, abs=0.15)
