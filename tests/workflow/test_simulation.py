"""Simulation-based calibration passes correct fits and detects incorrect ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import bayeskit as bk
from bayeskit import kernels, likelihoods, priors
from bayeskit.workflow import simulation_based_calibration

SAMPLER_OPTIONS = {"draws": 100, "chains": 1}
each_seed = pytest.mark.parametrize("seed", [1, 2])


@pytest.fixture
def data(rng):
    x = rng.normal(size=30)
    return pd.DataFrame({"x": x, "y": 50 + 3 * x + rng.normal(size=30)})


@dataclass(frozen=True, init=False)
class PriorOnlyRegression(bk.Regression):
    """Returns its prior, whose ranks are uniform for every parameter."""

    def fit(self, data, *, seed, **_):
        return self.prior_draws(data, draws=100, seed=seed)


@dataclass(frozen=True, init=False)
class DuplicatingRegression(bk.Regression):
    """Counts every row six times."""

    def fit(self, data, **options):
        return super().fit(pd.concat([data] * 6, ignore_index=True), **options)


@dataclass(frozen=True, init=False)
class RecordingRegression(bk.Regression):
    def fit(self, data, **options):
        RECORDED_FITS.append(fit := super().fit(data, **options))
        return fit


RECORDED_FITS = []


@each_seed
def test_regression_is_calibrated(data, seed):
    result = simulation_based_calibration(
        bk.Regression("y ~ x"), data, simulations=60, seed=seed, **SAMPLER_OPTIONS
    )
    assert result.ok, result
    assert list(result.ranks) == ["Intercept", "x", "sigma", "log-likelihood"]
    assert len(result.ranks) == 60 and result.plot().get_title("left").endswith("pass")


@each_seed
def test_log_likelihood_detects_ignored_data(data, seed):
    result = simulation_based_calibration(
        PriorOnlyRegression("y ~ x"), data, simulations=60, seed=seed
    )
    assert not result.ok and "log-likelihood is too low" in result.finding
    assert result.p_values.drop("log-likelihood").min() > 0.0025


@each_seed
def test_narrow_posterior_fails(data, seed):
    result = simulation_based_calibration(
        DuplicatingRegression("y ~ x"), data, simulations=40, seed=seed, **SAMPLER_OPTIONS
    )
    assert not result.ok and result.p_values["x"] < 0.0025


def test_default_priors_stay_fixed(data):
    RECORDED_FITS.clear()
    simulation_based_calibration(
        RecordingRegression("y ~ x"), data, simulations=20, **SAMPLER_OPTIONS
    )
    default_priors = bk.Regression("y ~ x").prior_draws(data).priors
    assert len(RECORDED_FITS) == 20 and all(fit.priors == default_priors for fit in RECORDED_FITS)
    assert len({fit.observed.values[0] for fit in RECORDED_FITS}) == 20


def test_missing_level_counts_as_refused(data):
    model = bk.Regression("y ~ x", "bernoulli", {"Intercept_centered": priors.Normal(4, 1)})
    labelled = data.assign(y=np.where(data["y"] > 50, "yes", "no"))
    result = simulation_based_calibration(model, labelled, simulations=40, **SAMPLER_OPTIONS)
    assert result.ok and result.refused > 0 and len(result.ranks) + result.refused == 40


@pytest.mark.slow
def test_gp_is_calibrated(data):
    model = bk.GP("y ~ x", kernel=kernels.RBF(lengthscale=1.0), likelihood=likelihoods.Normal(1.0))
    result = simulation_based_calibration(model, data.head(12), simulations=20, draws=100)
    assert result.ok and list(result.ranks) == ["Intercept", "amplitude", "log-likelihood"]


def test_gp_at_mode_raises(data):
    with pytest.raises(ValueError, match='inference="bayes"'):
        simulation_based_calibration(bk.GP("y ~ x"), data, inference="map")


@pytest.mark.slow
def test_parallel_ranks_match_serial(data):
    model, options = bk.Regression("y ~ x"), {"simulations": 20, **SAMPLER_OPTIONS}
    serial = simulation_based_calibration(model, data, n_jobs=1, **options)
    parallel = simulation_based_calibration(model, data, n_jobs=2, **options)
    pd.testing.assert_frame_equal(serial.ranks, parallel.ranks)


def test_invalid_arguments_raise(data):
    with pytest.raises(ValueError, match="simulations must be a whole number of at least 20"):
        simulation_based_calibration(bk.Regression("y ~ x"), data, simulations=5)
    with pytest.raises(ValueError, match="flat prior on x"):
        simulation_based_calibration(bk.Regression("y ~ x", priors={"x": priors.Flat()}), data)
