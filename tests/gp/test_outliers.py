"""Cross-validation by refits, where no draw of the hyperparameters explains a row."""

import numpy as np
import pytest
from scipy.special import logsumexp

import bayeskit as bk
from bayeskit.kernels import Matern

ROW_COUNT, OUTLIER_ROW = 30, 24


@pytest.fixture(scope="module")
def outlier_fit(simulate_sine_data):
    """A fit, and the score of some rows given others by quadrature over its hyperparameters."""
    data, _ = simulate_sine_data(ROW_COUNT)
    data.loc[OUTLIER_ROW, "y"] += 15
    z = data.y.to_numpy()
    model = bk.GP("log(y) ~ x0", Matern(2.5, amplitude=1.0), mean="zero")
    fit = model.fit(data.assign(y=np.exp(z)), seed=0)
    lengths, sigmas = np.geomspace(0.003, 300, 70), np.geomspace(0.02, 20, 120)
    matrices = np.array([Matern(2.5, length)(data.x0) for length in lengths])

    def compute_log_evidence(rows, priors):
        over_length, over_sigma = (
            prior.log_density(grid) + np.log(grid)
            for prior, grid in zip(priors.values(), (lengths, sigmas), strict=True)
        )
        sizes, vectors = np.linalg.eigh(matrices[:, rows][:, :, rows])
        variance = sizes[:, None] + sigmas[:, None] ** 2
        terms = np.log(2 * np.pi * variance) + (z[rows] @ vectors)[:, None] ** 2 / variance
        return logsumexp(over_length[:, None] + over_sigma - terms.sum(-1) / 2) - z[rows].sum()

    def compute_score(new, known, priors=fit.priors):
        log_joint = compute_log_evidence(np.union1d(new, known), priors)
        return log_joint - compute_log_evidence(known, priors)

    return fit, compute_score


def test_kfold_outlier_matches_quadrature(outlier_fit):
    fit, score = outlier_fit
    result = fit.kfold(3)
    exact = [score([i], np.flatnonzero(result.folds != result.folds[i])) for i in range(ROW_COUNT)]
    np.testing.assert_allclose(result.elpd_i, exact, atol=0.3)
    assert result.method[OUTLIER_ROW] == "evidence" and not result.problems
    assert set(result.method.drop(OUTLIER_ROW)) == {"kfold"}


def test_logo_outlier_matches_quadrature(outlier_fit):
    fit, score = outlier_fit
    g = np.arange(ROW_COUNT) % 3
    result = fit.logo(g)
    exact = [score(np.flatnonzero(g == group), np.flatnonzero(g != group)) for group in range(3)]
    np.testing.assert_allclose(result.elpd_i, exact, atol=0.3)
    assert result.method[OUTLIER_ROW % 3] == "evidence" and not result.problems


@pytest.mark.parametrize("horizon", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_lfo_outlier_matches_quadrature(outlier_fit, monkeypatch, horizon):
    monkeypatch.setattr("bayeskit.elpd.leave_future_out.REFIT_GROWTH", 10)
    fit, score = outlier_fit
    result = fit.lfo(start=20, horizon=horizon)
    exact = [
        score(np.arange(t, t + horizon), np.arange(t), fit.model.prior_draws(fit.data[:t]).priors)
        for t in range(20, ROW_COUNT + 1 - horizon)
    ]
    np.testing.assert_allclose(result.elpd_i, exact, atol=0.3)
    assert result.method[OUTLIER_ROW] == "evidence" and not result.problems
    assert result.method[21] == result.method[27] == "conditioned"


def test_map_outlier_score_matches_refit(outlier_fit):
    fit = outlier_fit[0].model.fit(outlier_fit[0].data, inference="map", seed=0)
    g = np.arange(ROW_COUNT) == OUTLIER_ROW
    expected = (
        fit.refit(np.flatnonzero(~g), 0)
        .predict(fit.data[g])
        .log_density(fit.data.y[OUTLIER_ROW])[0]
    )
    for result, index in ((fit.kfold(folds=g), OUTLIER_ROW), (fit.logo(g), 1)):
        assert result.elpd_i[index] == pytest.approx(expected, rel=0.02)
        assert "evidence" not in set(result.method) and not result.problems
