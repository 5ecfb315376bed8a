"""Results agree on both sides of each threshold that weights and ar() have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeskit as bk
from bayeskit import posterior
from bayeskit.design import weights
from bayeskit.regression import ar_densities
from bayeskit.regression.series import windows

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
PANEL = pd.DataFrame(
    {"id": np.arange(200) // 20, "t": np.arange(200) % 20, "x": RNG.normal(size=200)}
)
PANEL["y"] = PANEL["x"] + np.convolve(RNG.normal(size=202), [1, 0.7, 0.4], "valid")
PANEL["w"] = 1 + PANEL["t"] % 3


def test_group_size_limit_of_autocorrelated_loo(monkeypatch):
    fit = bk.Regression("y ~ x + (1|id) + ar(t, by=id)").fit(PANEL, seed=1)
    integrated = fit.loo()
    monkeypatch.setattr(ar_densities, "MAX_GROUP_SIZE", 19)
    smoothed = fit.model.fit(PANEL, seed=1).loo()
    assert (integrated.methods, smoothed.methods) == ("integrated", "psis")
    assert_allclose(smoothed.elpd_i, integrated.elpd_i, atol=0.03)


def test_window_limit_among_frequent_gaps(monkeypatch):
    data, model = (
        PANEL[(PANEL["t"] % 2 == 0) | (PANEL["t"] == 1)],
        bk.Regression("y ~ x + ar(t, by=id, p=2)"),
    )
    fit = model.fit(data, seed=0)
    assert "approximate" in " ".join(fit.diagnostics.notes)
    truncated = fit.backend.joint_log_likelihood()
    monkeypatch.setattr(windows, "get_max_width", lambda order: 20)
    # Reweighting to the exact likelihood moves no mean by a twentieth of its sd.
    ratios = np.exp(fit.backend.joint_log_likelihood() - truncated)
    for draws in fit.posterior.values():
        exact_mean = np.average(draws.ravel(), weights=ratios)
        assert exact_mean == pytest.approx(draws.mean(), abs=0.05 * draws.std())


def test_frequency_limits_of_folds_and_checks(monkeypatch):
    fit = bk.Regression("y ~ x", weights="w").fit(PANEL, seed=1)
    elpd, coverage = fit.kfold(5).elpd, bk.workflow.loo_pit(fit).coverage
    monkeypatch.setattr(weights, "MAX_HYPERGEOMETRIC_TOTAL", 0)
    monkeypatch.setattr(posterior, "MIN_OBSERVATION_SAMPLE", 300)
    assert fit.kfold(5).elpd == pytest.approx(elpd, abs=4)
    subsampled = bk.workflow.loo_pit(fit.model.fit(PANEL, seed=1))
    assert len(subsampled.values) == 300
    assert subsampled.coverage == pytest.approx(coverage, abs=0.03)


def test_equal_sampling_weights_match_no_weights():
    unweighted = bk.Regression("y ~ x + (1|id)").fit(PANEL, seed=1)
    model = bk.Regression("y ~ x + (1|id)", sampling_weights="w")
    weighted = model.fit(PANEL.assign(w=7.5), seed=1)
    assert_allclose(weighted.summary()["sd"], unweighted.summary()["sd"], rtol=0.15)
    # A single group's sandwich rests on its 20 residuals, so only the average can agree.
    assert_allclose(*(fit.group_effects()["sd"].mean() for fit in (weighted, unweighted)), rtol=0.1)
    assert weighted.loo().elpd == pytest.approx(unweighted.loo().elpd, abs=0.3)
