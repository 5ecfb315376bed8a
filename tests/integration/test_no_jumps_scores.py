"""Scores agree on both sides of each size at which cross-validation changes its method."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeskit as bk
from bayeskit.elpd import held_out, leave_future_out, leave_one_out, refits
from bayeskit.maths import log_mean_exp
from bayeskit.regression import held_out as joint_density
from bayeskit.regression import marginal, small_groups

slow = pytest.mark.slow


def repeat_fit(fit):
    """The same draws, without cached scores."""
    return fit.model.fit(fit.data, seed=fit.seed)


@pytest.fixture(scope="module")
def line_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    data = pd.DataFrame({"x": x, "y": rng.normal(x), "g": np.arange(120) // 20})
    return bk.Regression("y ~ x").fit(data, seed=1)


@pytest.fixture(scope="module")
def leverage_fit():
    """Each of the first four rows dominates one coefficient, so that its Pareto k is high."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(120, 4)) + 40 * np.eye(120, 4), columns=list("abcd"))
    data["y"] = rng.normal(size=120)
    return bk.Regression("y ~ a + b + c + d").fit(data, seed=1)


@pytest.fixture(scope="module")
def group_fit():
    rng, g = np.random.default_rng(0), np.arange(120) // 4
    data = pd.DataFrame({"y": rng.normal(2 * rng.normal(size=30)[g]), "g": g})
    return bk.Regression("y ~ (1|g)").fit(data, seed=1)


@slow
@pytest.mark.parametrize("name", ["MATCHING_CELLS", "MAX_MATCHED"])
def test_moment_matching_limits(leverage_fit, monkeypatch, name):
    matched = leverage_fit.loo()
    monkeypatch.setattr(leave_one_out, name, 0)
    refitted = repeat_fit(leverage_fit).loo()
    assert "moment_match" in matched.methods and "refit" in refitted.methods
    assert_allclose(refitted.elpd_i, matched.elpd_i, atol=0.15)


@slow
@pytest.mark.parametrize("correlation_rows", [0, refits.MAX_CORRELATION_ROWS])
def test_refit_limits(leverage_fit, monkeypatch, correlation_rows):
    expected = leverage_fit.loo()
    monkeypatch.setattr(leave_one_out, "MAX_MATCHED", 0)
    monkeypatch.setattr(refits, "MAX_CORRELATION_ROWS", correlation_rows)
    flagged_count = int((expected.method != "psis").sum())
    folded = leverage_fit.loo(max_refits=flagged_count - 1)
    assert "kfold" in folded.methods
    assert_allclose(folded.elpd_i, expected.elpd_i, atol=0.3)


@slow
def test_group_refit_limit(line_fit):
    groups = np.arange(120) // 10
    separate, shared = (line_fit.logo(groups, max_refits=limit) for limit in (12, 11))
    assert (separate.methods, shared.methods) == ("refit", "kfold")
    is_paired = np.bincount(shared.folds)[shared.folds] > 10
    assert_allclose(shared.elpd_i[~is_paired[::10]], separate.elpd_i[~is_paired[::10]])
    refit = line_fit.refit(np.flatnonzero(~is_paired), seed=2)
    for group in np.unique(groups[is_paired]):  # these two have 10 training rows fewer
        expected = log_mean_exp(
            refit.backend.held_out_log_likelihood(line_fit.data[groups == group])
        )
        assert shared.elpd_i[group] == pytest.approx(expected, abs=0.1)


@slow
def test_evidence_limits(line_fit, monkeypatch):
    groups = np.arange(120) < 60
    plain = line_fit.logo(groups)
    monkeypatch.setattr(held_out, "MIN_OVERLAP_ESS", np.inf)
    by_evidence = line_fit.logo(groups)
    monkeypatch.setattr(held_out, "MAX_EVIDENCE_FITS", 0)
    above_limit = line_fit.logo(groups)
    assert (plain.methods, by_evidence.methods) == ("refit", "evidence")
    assert_allclose(by_evidence.elpd_i, plain.elpd_i, atol=0.15)
    assert_allclose(above_limit.elpd_i, plain.elpd_i)
    assert above_limit.problems and not by_evidence.problems


def test_forecast_segments(line_fit):
    assert leave_future_out.REFIT_GROWTH * 116 > 3
    updated, refitted = (line_fit.lfo(start=116, exact=exact) for exact in (False, True))
    assert (updated.n_refits, refitted.n_refits) == (1, 4)
    assert_allclose(updated.elpd_i, refitted.elpd_i, atol=0.05)


@slow
def test_spline_forecast_segments(rng):
    t = np.arange(160)
    fit = bk.Regression("y ~ cr(t, df=6)").fit({"t": t, "y": rng.normal(np.sin(t / 30))}, seed=1)
    updated, refitted = (fit.lfo("t", start=152, exact=exact) for exact in (False, True))
    assert updated.n_refits < refitted.n_refits
    assert_allclose(updated.elpd_i, refitted.elpd_i, atol=0.15)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAX_WEIGHT_MOMENT", 1.0),
        ("MAX_LEVERAGE", 0.0),
        ("MIN_LEVERAGE", 1.0),
        ("MAX_GROUP_SIZE", 3),
    ],
)
def test_small_group_limits(group_fit, monkeypatch, name, value):
    default = group_fit.loo()
    monkeypatch.setattr(small_groups, name, value)
    other = repeat_fit(group_fit).loo()
    assert (other.method != default.method).any()
    assert other.elpd == pytest.approx(default.elpd, abs=0.5)
    assert other.p == pytest.approx(default.p, abs=0.5)
    assert_allclose(other.elpd_i, default.elpd_i, atol=0.2)


def test_joint_density_thinning(group_fit, monkeypatch):
    new = group_fit.data[:8].assign(g=[-1] * 5 + [-2] * 2 + [-3])
    all_draws = group_fit.backend.held_out_log_likelihood(new)
    monkeypatch.setattr(joint_density, "MAX_OPERATIONS", 1)
    thinned = group_fit.backend.held_out_log_likelihood(new)
    assert (len(all_draws), len(thinned)) == (4000, 100)
    assert log_mean_exp(thinned) == pytest.approx(log_mean_exp(all_draws), abs=0.15)


def test_new_group_ess_limit(monkeypatch):
    pinned = {"Intercept": bk.priors.Normal(1, 0.1), "sd(1|g)": bk.priors.LogNormal(-1, 0.1)}
    model = bk.Regression("y ~ (1|g)", "poisson", pinned)
    prior = model.prior_draws({"y": [0, 1], "g": [0, 1]}, draws=4000, seed=1)
    predictive = prior.predict({"g": [7] * 6})
    default = predictive.log_density(range(6))
    monkeypatch.setattr(marginal, "MIN_RELATIVE_ESS", 2.0)
    integrated = predictive.log_density(range(6))
    assert (integrated != default).any()
    assert_allclose(integrated, default, atol=0.05)


def test_nonlinear_new_group_integration_limit(monkeypatch):
    given = {"rate_Intercept": bk.priors.Normal(1, 0.05)}
    given |= dict.fromkeys(("sd", "sigma"), bk.priors.Uniform(0.3, 0.4))
    model = bk.Regression("y ~ exp(-rate * x)", priors=given, parameters={"rate": "~ (1|g)"})
    data = pd.DataFrame({"x": [0.5, 1, 2], "y": [0.2, 0.9, 0.6], "g": [0, 0, 1]})
    prediction = model.prior_draws(data, draws=4000, seed=0).predict(data, groups="new")
    scores = []
    for limit in (0.0, 1.0):
        monkeypatch.setattr(marginal, "MIN_RELATIVE_ESS", limit)
        scores.append(prediction.log_density(data["y"]))
    assert_allclose(*scores, atol=0.05)
