"""Where a GP changes its method, both methods give the same results on one data set."""

import numpy as np
import pandas as pd
import pytest

import bayeskit as bk
from bayeskit.gp import importance, inference, mode_search, settings
from bayeskit.gp.solvers import exact

NEW = pd.DataFrame({"x": np.linspace(0.5, 9.5, 10)})
MODEL = bk.GP("y ~ x")


def simulate_sine(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, row_count)
    return pd.DataFrame({"x": x, "y": rng.normal(np.sin(x), 0.2)})


def assert_same_results(fit, other, tolerance, elpd_tolerance):
    """`tolerance` is a fraction of the predictive sd."""
    expected, actual = fit.predict(NEW), other.predict(NEW)
    assert fit.diagnostics.ok and other.diagnostics.ok
    assert (np.abs(actual.mean - expected.mean) < tolerance * expected.sd).all()
    np.testing.assert_allclose(actual.sd, expected.sd, rtol=tolerance)
    assert other.loo().elpd == pytest.approx(fit.loo().elpd, abs=elpd_tolerance)


@pytest.mark.slow
def test_importance_sampling_matches_nuts(monkeypatch):
    data = simulate_sine(60)
    fit = MODEL.fit(data, seed=0)
    monkeypatch.setattr("bayeskit.inference.importance.MAX_PARETO_K", -np.inf)
    monkeypatch.setattr("bayeskit.inference.importance.MAX_PROPOSALS", 0)
    other = MODEL.fit(data, seed=0)
    assert (fit.backend.result.method, other.backend.result.method) == ("importance", "nuts")
    monkeypatch.undo()
    assert_same_results(fit, other, 0.03, 0.3)
    expected, actual = fit.summary(), other.summary()
    assert (np.abs(actual["mean"] - expected["mean"]) < 0.15 * expected["sd"]).all()


@pytest.mark.slow
def test_no_jump_in_importance_draw_count(monkeypatch):
    data = simulate_sine(importance.MAX_OVERSAMPLED_ROWS)
    fit = MODEL.fit(data, seed=0)
    fit.loo()
    for module in (importance, inference):
        monkeypatch.setattr(module, "MAX_OVERSAMPLED_ROWS", len(data) - 1)
    other = MODEL.fit(data, seed=0)
    assert other.diagnostics.ess_bulk < fit.diagnostics.ess_bulk
    assert_same_results(fit, other, 0.03, 0.3)


@pytest.mark.slow
def test_no_jump_from_integration_to_mode(monkeypatch):
    data = simulate_sine(settings.MAX_INTEGRATED_ROWS)
    fit = MODEL.fit(data, seed=0)
    monkeypatch.setattr(settings, "MAX_INTEGRATED_ROWS", len(data) - 1)
    other = MODEL.fit(data, seed=0)
    assert (fit.inference, other.inference) == ("bayes", "map")
    assert_same_results(fit, other, 0.03, 0.5)


def test_no_jump_from_one_tile_to_several(monkeypatch):
    data = simulate_sine(exact.MAX_SINGLE_TILE_ROWS)
    fit = MODEL.fit(data, seed=0)
    monkeypatch.setattr(exact, "MAX_SINGLE_TILE_ROWS", len(data) - 1)
    other = MODEL.fit(data, seed=0)
    assert [len(each.backend.result.target.solver.tiles) for each in (fit, other)] == [1, 2]
    assert_same_results(fit, other, 1e-5, 1e-4)


def test_no_jump_from_full_to_staged_search(monkeypatch):
    data = simulate_sine(int(1.5 * mode_search.SEARCH_ROWS))
    fit = MODEL.fit(data, inference="map", seed=0)
    monkeypatch.setattr(mode_search, "SEARCH_ROWS", mode_search.SEARCH_ROWS - 1)
    assert_same_results(fit, MODEL.fit(data, inference="map", seed=0), 0.005, 0.05)


def test_no_jump_from_exact_to_inducing(monkeypatch):
    data = simulate_sine(600)
    fit = MODEL.fit(data, seed=0)
    monkeypatch.setattr(settings, "MAX_AUTO_EXACT_ROWS", len(data) - 1)
    other = MODEL.fit(data, seed=0)
    assert fit.inducing is None and other.inducing < len(data)
    assert_same_results(fit, other, 0.01, 0.3)
