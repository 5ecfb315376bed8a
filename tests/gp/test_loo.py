import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import bayeskit as bk
from bayeskit import priors
from bayeskit.kernels import Matern
from bayeskit.likelihoods import Normal


def test_fixed_hyperparameter_loo_is_exact(simulate_sine_data, compute_refit_scores):
    data, formula = simulate_sine_data(15, 2)
    kernel, level = Matern(2.5, 1.0, amplitude=1.0), {"Intercept": priors.Normal(1, 2)}
    model = bk.GP(formula, kernel, Normal(0.3), priors=level)
    loo = model.fit(data).loo()
    np.testing.assert_allclose(loo.elpd_i, compute_refit_scores(model, data), atol=1e-10)
    assert set(loo.method) == {"exact"}


def test_map_loo_matches_refits(simulate_sine_data, compute_refit_scores):
    data, formula = simulate_sine_data(50, 6, seed=1)
    model = bk.GP(formula)
    fit, refits = (
        model.fit(data, inference="map", seed=0),
        compute_refit_scores(model, data, inference="map"),
    )
    amplitude, *lengthscales, sigma = fit.mode.values()
    at_mode = bk.GP(formula, Matern(2.5, lengthscales, amplitude=amplitude), Normal(sigma))
    assert at_mode.fit(data).loo().elpd > refits.sum() + 6
    assert fit.loo().elpd == pytest.approx(refits.sum(), abs=2)
    np.testing.assert_allclose(fit.log_likelihood(slice(None))[:, 0], fit.loo().elpd_i)


def test_jackknife_optimism_matches_refits(simulate_sine_data):
    data, formula = simulate_sine_data(450, 3)
    fit = bk.GP(formula).fit(data, seed=0)
    loo, closed_form = fit.loo(), fit.backend.loo.expansion.loo.log_likelihood
    stepped = np.flatnonzero(loo.method == "jackknife")
    rows = stepped[np.argsort((loo.elpd_i.to_numpy() - closed_form)[stepped])[:8]]
    refits = [
        fit.backend.refit(np.delete(np.arange(450), row), 0).held_out_log_likelihood(
            data[row : row + 1]
        )[0]
        for row in rows
    ]
    optimism = (closed_form[rows] - loo.elpd_i.to_numpy()[rows]).sum()
    assert len(stepped) > 440
    assert optimism == pytest.approx((closed_form[rows] - refits).sum(), rel=0.2)


def test_outlier_is_refitted(simulate_sine_data, compute_refit_scores):
    data, formula = simulate_sine_data(320)
    data.loc[7, "y"] += 6
    model = bk.GP(formula)
    loo = model.fit(data, inference="map", seed=0).loo()
    assert loo.method[7] == "refit"
    assert loo.elpd_i[7] == pytest.approx(compute_refit_scores(model, data, [7])[0], rel=0.01)


def test_integrated_loo_matches_quadrature(simulate_sine_data):
    data, formula = simulate_sine_data(25)
    data.loc[3, "y"] += 3
    kernel = Matern(2.5, amplitude=1.0)
    fit = bk.GP(formula, kernel, mean="zero").fit(data, seed=0)
    log_posterior, scores = [], []
    for length in np.geomspace(0.005, 100, 50):
        matrix = Matern(2.5, length)(data.x0)
        for sigma in np.geomspace(0.03, 3, 60):
            inverse = np.linalg.inv(matrix + sigma**2 * np.eye(25))
            alpha, precision = inverse @ data.y, inverse.diagonal()
            pairs = zip(fit.priors.values(), (length, sigma), strict=True)
            prior = sum(p.log_density(value) + np.log(value) for p, value in pairs)
            log_posterior.append(prior + (np.linalg.slogdet(inverse)[1] - alpha @ data.y) / 2)
            scores.append(norm(0, precision**-0.5).logpdf(alpha / precision))
    log_posterior = np.array(log_posterior)[:, None]
    expected = logsumexp(log_posterior) - logsumexp(log_posterior - scores, axis=0)
    loo = fit.loo()
    np.testing.assert_allclose(loo.elpd_i, expected, atol=0.03, rtol=0.02)
    assert loo.pareto_k.max() < 0.7 and loo.method[3] == "adapted psis"


@pytest.mark.slow
@pytest.mark.parametrize(("inference", "seeds"), [("map", 6), ("auto", 3)])
def test_six_input_loo_matches_refits(simulate_sine_data, compute_refit_scores, inference, seeds):
    gaps = []
    for seed in range(100, 100 + seeds):
        data, formula = simulate_sine_data(50, 6, seed)
        refits = compute_refit_scores(bk.GP(formula), data, inference=inference, draws=100)
        gaps.append(bk.GP(formula).fit(data, inference=inference, seed=0).loo().elpd - refits.sum())
    print(gaps)
    assert np.abs(gaps).mean() < 2
