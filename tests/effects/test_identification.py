"""Effects and contrasts of rank-deficient designs."""

import numpy as np
import pandas as pd
import pytest

import bayeskit as bk

TREATED, CONTROL = {"arm": "treated"}, {"arm": "control"}


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    dose = np.repeat([0, 1, 2, 3], 20)
    arm, x = np.where(dose > 0, "treated", "control"), rng.normal(size=80)
    y = rng.normal((dose > 0) + dose / 2 + x, 0.3)
    return pd.DataFrame({"arm": arm, "dose": dose, "x": x, "y": y})


@pytest.mark.parametrize("levels", [["control", "treated"], ["treated", "control"]])
@pytest.mark.parametrize("dose", ["dose", "C(dose)"])
def test_contrast_names_empty_cells(trial, levels, dose):
    data = trial.assign(arm=pd.Categorical(trial.arm, levels))
    fit = bk.Regression(f"y ~ x + arm * {dose}").fit(data, seed=1)
    with pytest.raises(ValueError, match=r"not identified by the data.*\(arm=control, dose=1\)"):
        fit.contrast(TREATED, CONTROL)
    identified = fit.contrast(TREATED | {"dose": 2}, CONTROL | {"dose": 0})
    assert identified["mean"].item() == pytest.approx(2, abs=0.25) and not identified.note
    # Each row is unidentified here, but their difference is the slope of x.
    slope = fit.contrast(CONTROL | {"x": 1}, CONTROL | {"x": 0})
    assert slope["mean"].item() == pytest.approx(fit.posterior["x"].mean())


def test_effect_plot_and_prediction_name_empty_cells(trial, get_curve):
    fit = bk.Regression("y ~ arm * dose").fit(trial, seed=1)
    table = fit.effect("arm", at={"dose": 2})
    assert table["mean"].isna().tolist() == [True, False]
    assert "not identified by the data: no fitted row has (arm=control, dose=2)" in table.note
    ax = fit.plot("arm", at={"dose": 2})
    assert np.isnan(get_curve(ax, "mean")[1][0])
    assert "(arm=control, dose=2)" in ax.texts[0].get_text()
    assert "(arm=control, dose=2)" in fit.predict_mean({"arm": ["control"], "dose": [2]}).note
    assert not fit.predict(trial).note


def test_nonlinear_contrast_needs_every_row(trial):
    fit = bk.Regression("log(y + 9) ~ x + arm * dose").fit(trial, seed=1)
    with pytest.raises(ValueError, match="not identified"):
        fit.contrast(CONTROL | {"x": 1}, CONTROL | {"x": 0})


def test_collinear_columns(trial):
    data = trial.assign(z=1e9 + 3 * trial.x)
    fit = bk.Regression("y ~ x + z + dose").fit(data, seed=1)
    with pytest.raises(ValueError, match=r"no fitted row has \(x=1, z="):
        fit.contrast({"x": 1}, {"x": 0})
    joint = fit.contrast({"x": 1, "z": 1e9 + 3}, {"x": 0, "z": 1e9})
    assert joint["mean"].item() == pytest.approx(1, abs=0.15)


def test_ill_conditioned_design_is_identified(trial):
    data = trial.assign(year=2000 + 5 * trial.x)
    fit = bk.Regression("y ~ year + I(year**2) + I(year**3)").prior_draws(data, draws=10, seed=1)
    assert fit.effect("year").notna().all(axis=None)


def test_stated_prior_identifies_contrast(trial):
    priors = {"arm:dose": bk.priors.Normal(0, 0.1)}
    table = (
        bk.Regression("y ~ arm * dose", priors=priors).fit(trial, seed=1).contrast(TREATED, CONTROL)
    )
    assert "Identified by the stated priors" in table.note


def test_further_parameter_matters_only_through_mean(trial):
    likelihood, data = bk.likelihoods.Normal(sigma="~ arm * dose"), trial.assign(y=trial.y + 9)
    fit = bk.Regression("y ~ arm", likelihood).prior_draws(data, draws=10, seed=1)
    assert not fit.contrast(TREATED, CONTROL).note
    fit = bk.Regression("log(y) ~ arm", likelihood).prior_draws(data, draws=10, seed=1)
    with pytest.raises(ValueError, match="not identified"):
        fit.contrast(TREATED, CONTROL)


def test_gp_names_empty_cells(trial):
    fit = bk.GP("y ~ arm + C(dose)").fit(trial, inference="map", seed=1)
    assert "(arm=treated, dose=0)" in fit.contrast(TREATED, CONTROL).note


def test_effect_ignores_level_order(trial):
    data = trial.assign(site=np.resize(["b", "a"], 80))
    data["y"] += 5 * (data.site == "a")
    means = [
        bk.Regression("y ~ x + site")
        .fit(data.assign(site=pd.Categorical(data.site, levels)), seed=1)
        .effect("x")["mean"]
        for levels in (["a", "b"], ["b", "a"])
    ]
    np.testing.assert_allclose(*means, atol=0.05)
