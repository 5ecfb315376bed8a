"""Under "auto" a fit at its mode scores an outlier as the integral over hyperparameters does."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import bayeskit as bk
from bayeskit.kernels import Matern

ROW_COUNT, OUTLIER_ROW = 330, 325
LENGTHSCALE = 2.5


def simulate_outlier(row_count, shift):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, row_count)
    y = rng.normal(np.sin(x), 0.2)
    y[min(OUTLIER_ROW, row_count - 1)] += shift
    return pd.DataFrame({"x": x, "y": y})


def integrate_score(data, row, known_rows, priors):
    """log p(y[row] | y[known_rows]) by quadrature over the amplitude and sigma."""
    grids = np.geomspace(0.05, 30, 80), np.geomspace(0.1, 1.5, 400)
    over_amplitude, over_sigma = (
        prior.log_density(grid) + np.log(grid)
        for prior, grid in zip(priors.values(), grids, strict=True)
    )

    def compute_log_evidence(rows):
        eigenvalues, vectors = np.linalg.eigh(Matern(2.5, LENGTHSCALE)(data.x[rows]))
        variance = grids[0][:, None, None] ** 2 * eigenvalues + grids[1][:, None] ** 2
        terms = np.log(2 * np.pi * variance) + (data.y[rows].to_numpy() @ vectors) ** 2 / variance
        return logsumexp(over_amplitude[:, None] + over_sigma - terms.sum(-1) / 2)

    return compute_log_evidence(np.append(known_rows, row)) - compute_log_evidence(known_rows)


@pytest.fixture(scope="module")
def outlier_fit():
    model = bk.GP("y ~ x", Matern(2.5, LENGTHSCALE), mean="zero")
    fit = model.fit(simulate_outlier(ROW_COUNT, 6), seed=0)
    assert fit.inference == "map"
    return fit


@pytest.mark.parametrize("shift", [1.2, 2, 6])
def test_loo_matches_quadrature(outlier_fit, shift):
    data = simulate_outlier(ROW_COUNT, shift)
    fit = outlier_fit.model.fit(data, seed=0)
    other_rows = np.delete(np.arange(ROW_COUNT), OUTLIER_ROW)
    expected = integrate_score(data, OUTLIER_ROW, other_rows, fit.priors)
    assert fit.loo().elpd_i[OUTLIER_ROW] == pytest.approx(expected, abs=0.2)
    assert fit.loo().method[OUTLIER_ROW] == "laplace"


def test_kfold_matches_quadrature(outlier_fit):
    result = outlier_fit.kfold(2)
    known_rows = np.flatnonzero(result.folds != result.folds[OUTLIER_ROW])
    expected = integrate_score(outlier_fit.data, OUTLIER_ROW, known_rows, outlier_fit.priors)
    assert result.elpd_i[OUTLIER_ROW] == pytest.approx(expected, abs=0.2)
    assert list(np.flatnonzero(result.method == "evidence")) == [OUTLIER_ROW]
    assert not result.problems


def test_lfo_matches_quadrature(outlier_fit):
    result, data = outlier_fit.lfo(start=OUTLIER_ROW - 3), outlier_fit.data
    priors = outlier_fit.model.prior_draws(data[:OUTLIER_ROW]).priors
    expected = integrate_score(data, OUTLIER_ROW, np.arange(OUTLIER_ROW), priors)
    assert result.elpd_i[3] == pytest.approx(expected, abs=0.2)
    assert not result.problems


@pytest.mark.slow
def test_auto_loo_matches_bayes_at_each_row():
    data, model = simulate_outlier(301, 6), bk.GP("y ~ x")
    auto, bayes = (model.fit(data, inference=method, seed=0) for method in ("auto", "bayes"))
    assert auto.inference == "map"
    np.testing.assert_allclose(auto.loo().elpd_i, bayes.loo().elpd_i, atol=0.3)
