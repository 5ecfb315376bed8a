"""Predictions, contrasts and plots agree on both sides of each size at which a method switches."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import bayeskit as bk
from bayeskit import kernels, likelihoods
from bayeskit.effects import estimates
from bayeskit.gp import predictive
from bayeskit.plots.fit_panel import MAX_LEVELS
from bayeskit.plots.resolution import MAX_GRID_POINTS, MIN_GRID_POINTS
from bayeskit.predictive import Mixture
from bayeskit.predictive.mixture import EXACT_QUANTILES_UP_TO
from bayeskit.regression.terms import smooth_sum


def fit_fixed_gp(data):
    kernel = kernels.RBF(lengthscale=1.0, amplitude=2.0)
    return bk.GP("y ~ x + z", kernel, likelihoods.Normal(0.3)).fit(data, seed=1)


def simulate_surface(rng, row_count):
    x, z = rng.uniform(-2, 2, (2, row_count))
    return pd.DataFrame({"x": x, "z": z, "y": rng.normal(3 * x * z, 0.3)})


def test_quantiles_at_exact_limit(rng):
    eta = rng.normal(size=(50, EXACT_QUANTILES_UP_TO + 1))

    def compute_interval(draw_count):
        def get_parameters(rows):
            return {"eta": eta[rows, :draw_count], "sigma": 1.0}

        index = pd.RangeIndex(len(eta))
        return Mixture(likelihoods.Normal(), get_parameters, index, draws=draw_count).interval()

    differences = np.subtract(*map(compute_interval, EXACT_QUANTILES_UP_TO + np.arange(2)))
    standard_error = 0.05  # of the 5% quantile of 4,000 normal values with sd √2
    assert np.abs(differences).max() < 4 * standard_error
    assert np.abs(differences.mean(axis=1)).max() < 4 * standard_error / np.sqrt(len(eta))


def test_gp_contrast_at_joint_limit(rng, monkeypatch):
    fit, settings = fit_fixed_gp(simulate_surface(rng, 300)), ({"x": 1.0}, {"x": -1.0})
    exact = fit.contrast(*settings).iloc[0]
    for pair_count in (299, 150):
        monkeypatch.setattr(estimates, "JOINT_ROWS", 2 * pair_count)
        table = fit.contrast(*settings)
        assert table["mean"].item() == pytest.approx(exact["mean"], abs=0.1 * exact["sd"])
        assert table["sd"].item() == pytest.approx(exact["sd"], rel=0.1)
        assert f"from {pair_count} of them" in table.note


@pytest.mark.slow
def test_gp_samples_at_joint_limit(rng):
    fit = fit_fixed_gp(simulate_surface(rng, 30))
    new = simulate_surface(rng, predictive.JOINT_ROWS + 1)
    below, above = (fit.predict_mean(rows).sample(2000, rng).mean(1) for rows in (new[1:], new))
    assert above.std() == pytest.approx(below.std(), rel=0.1)
    assert above.mean() == pytest.approx(below.mean(), abs=0.15 * below.std())


@pytest.mark.parametrize("row_count", [MIN_GRID_POINTS // 2, MAX_GRID_POINTS // 2])
def test_plot_curve_at_grid_limits(rng, row_count):
    for count in (row_count, row_count + 1):
        data = simulate_surface(rng, count)
        fit = bk.Regression("y ~ x + z").prior_draws(data, draws=20, seed=1)
        x, y = fit.plot("x", at={"z": 0}, ax=Figure().add_subplot()).lines[0].get_data()
        assert_allclose(x[[0, -1]], [data.x.min(), data.x.max()])
        assert_allclose(y, fit.posterior["Intercept"].mean() + fit.posterior["x"].mean() * x)


@pytest.mark.parametrize("level_count", [MAX_LEVELS, MAX_LEVELS + 1, MAX_GRID_POINTS])
def test_plot_levels_at_grid_limits(rng, level_count):
    data = {"g": np.arange(level_count), "y": rng.normal(size=level_count)}
    fit = bk.Regression("y ~ (1|g)").prior_draws(data, draws=20, seed=1)
    (line,) = fit.plot(ax=Figure().add_subplot()).lines
    step = -(-level_count // MAX_LEVELS)
    assert line.get_linestyle() == "None"
    assert_allclose(line.get_ydata(), fit.predict_mean().mean[::step])


@pytest.mark.slow
def test_smooth_agrees_across_basis_sizes_and_recentrings(rng, monkeypatch):
    data = simulate_surface(rng, 200)
    data["y"] = rng.normal(np.sin(3 * data.x), 0.3)
    expected = bk.Regression("y ~ s(x, k=80)").fit(data, seed=1).predict_mean()
    for min_coupling in (smooth_sum.MIN_COUPLING, -1.0):
        monkeypatch.setattr(smooth_sum, "MIN_COUPLING", min_coupling)
        actual = bk.Regression("y ~ s(x)").fit(data, seed=2).predict_mean()
        assert np.abs((actual.mean - expected.mean) / expected.sd).max() < 0.25
        assert_allclose(actual.sd, expected.sd, rtol=0.1)
