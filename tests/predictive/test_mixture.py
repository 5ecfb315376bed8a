import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayeskit import likelihoods as lk
from bayeskit.design import Formula
from bayeskit.predictive import Draws, Mixture


def build_mixture(likelihood, eta, left="y", **further):
    eta = np.asarray(eta, dtype=float)
    return Mixture(
        likelihood,
        lambda rows: {"eta": eta[rows], **further},
        pd.RangeIndex(len(eta)),
        Formula.parse(f"{left} ~ 1").response,
        draws=eta.shape[1],
    )


def test_log_response_matches_lognormal():
    prediction, reference = (
        build_mixture(lk.Normal(), [[1.0]], "log(y)", sigma=0.8),
        stats.lognorm(0.8, 0, np.e),
    )
    np.testing.assert_allclose(
        [prediction.mean[0], prediction.sd[0]], [reference.mean(), reference.std()], rtol=1e-7
    )
    np.testing.assert_allclose(np.ravel(prediction.interval(0.9)), reference.interval(0.9))
    np.testing.assert_allclose(prediction.log_density([2.0]), reference.logpdf(2))
    np.testing.assert_allclose(prediction.cdf([2.0]), reference.cdf(2))
    assert (prediction.log_density([-1.0])[0], prediction.cdf([-1.0])[0]) == (-np.inf, 0)


def test_decreasing_transform_interval():
    prediction = build_mixture(lk.Normal(), [[2.0]], "1 / y", sigma=0.1)
    lower, upper = prediction.interval(0.8)
    assert lower < 0.5 < upper
    np.testing.assert_allclose([prediction.cdf(lower), prediction.cdf(upper)], [[0.1], [0.9]])


@pytest.mark.parametrize(("draws", "tolerance"), [(5, 1e-8), (4000, 0.02)])
def test_quantiles_invert_cdf(rng, draws, tolerance):
    prediction = build_mixture(lk.Normal(), rng.normal(0, 5, (70, draws)), sigma=0.3)
    np.testing.assert_allclose(prediction.cdf(prediction.quantile(0.1)), 0.1, atol=tolerance)


def test_total_variance():
    prediction = build_mixture(lk.Poisson(), np.log([[1.0, 5.0]]))
    np.testing.assert_allclose([prediction.mean[0], prediction.sd[0] ** 2], [3, 3 + 4])
    np.testing.assert_allclose([prediction.expected().mean[0], prediction.expected().sd[0]], [3, 2])
    assert prediction.log_density([0.5])[0] == -np.inf
    assert np.ravel(prediction.interval(0.9)).tolist() == [0, 8]


def test_samples_are_joint_and_reproducible(rng):
    prediction = build_mixture(lk.Normal(), np.tile(rng.normal(size=4000), (100, 1)), sigma=1e-6)
    samples = prediction.sample(7, seed=1)
    assert samples.shape == (7, 100) and np.ptp(samples, axis=1).max() < 1e-4
    np.testing.assert_array_equal(samples, prediction.sample(7, seed=1))


def test_heavy_tail_mean_is_winsorised():
    prediction = build_mixture(lk.StudentT(), [[0.0]], "log(y)", sigma=0.1, nu=3.0)
    radius = 6 * 0.1 * np.ptp(stats.t(3).interval(0.5)) / 1.349
    expected = stats.t(3, 0, 0.1).expect(lambda z: np.exp(np.clip(z, -radius, radius)))
    assert prediction.mean[0] == pytest.approx(expected, rel=1e-3)
    assert "no finite mean" in prediction.note and prediction.note in repr(prediction.expected())


def test_draws_kernel_density(rng):
    values = rng.normal(size=(1, 20_000))
    prediction = Draws(lambda rows: values[rows], pd.RangeIndex(1), 20_000)
    assert prediction.log_density([0.5])[0] == pytest.approx(stats.norm.logpdf(0.5), abs=0.05)


def test_invalid_arguments_raise():
    prediction = build_mixture(lk.Normal(), [[0.0], [1.0]], sigma=1.0)
    with pytest.raises(ValueError, match="such as 0.9"):
        prediction.interval(90)
    with pytest.raises(ValueError, match="each of the 2 rows"):
        prediction.log_density([1, 2, 3])
    with pytest.raises(ValueError, match="n must be a whole number"):
        prediction.sample(2.5)
