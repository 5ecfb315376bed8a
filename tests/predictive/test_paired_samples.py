"""Samples of separate predictions, and the notes that predictions carry."""

import warnings

import numpy as np
import pytest

import bayeskit as bk
from bayeskit.comparison.stacking import Stacked


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=60), np.arange(60) % 6
    return {"x": x, "g": g, "y": rng.normal(x + 3 * g)}


@pytest.fixture(scope="module")
def fit(data):
    return bk.Regression("y ~ x + (1|g)").fit(data, seed=1)


@pytest.mark.parametrize(("count", "seed"), [(4000, None), (500, None), (9000, None), (4000, 3)])
@pytest.mark.parametrize("group", [0, "unseen"])
def test_samples_are_paired(fit, count, seed, group):
    first = fit.predict_mean({"x": [0, 1], "g": ["other", group]}).sample(count, seed)[:, 1]
    second = fit.predict_mean({"x": [0], "g": [group]}).sample(count, seed)[:, 0]
    assert (first - second).std() == pytest.approx(fit.posterior["x"].std(), rel=0.1)


def test_repeated_single_samples_cover_posterior(fit):
    prediction = fit.predict_mean({"x": [0], "g": [0]})
    samples = [prediction.sample(1) for _ in range(1000)]
    assert np.std(samples) == pytest.approx(prediction.sd[0], rel=0.15)


def test_new_groups_are_independent(fit):
    first, second = (fit.predict_mean({"x": [0], "g": [name]}).sample(4000) for name in "ab")
    expected = np.sqrt(2 * np.mean(fit.posterior["sd(1|g)"] ** 2))
    assert (first - second).std() == pytest.approx(expected, rel=0.1)


def test_noise_is_independent(fit):
    first, second = (fit.predict({"x": [0], "g": ["a"]}).sample(40_000) for _ in range(2))
    expected = np.sqrt(2 * np.mean(fit.posterior["sigma"] ** 2))
    assert (first - second).std() == pytest.approx(expected, rel=0.03)


def test_fits_with_one_seed_are_not_paired(data):
    model, new = bk.Regression("y ~ x"), {"x": [0]}
    fits = [model.fit(data | {"y": data["y"] + shift}, seed=1) for shift in (0, 1)]
    first, second = (fit.predict_mean(new).sample(4000)[:, 0] for fit in fits)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


@pytest.mark.parametrize("seed", [None, 1])
def test_stacked_samples_are_paired(fit, data, seed):
    fits = [fit, bk.Regression("y ~ x").fit(data, seed=1)]
    first, second = (
        Stacked([part.predict_mean(new) for part in fits], np.full(2, 0.5)).sample(100, seed)
        for new in ({"x": [0], "g": [0]}, {"x": [0, 1], "g": [0, 1]})
    )
    np.testing.assert_allclose(first[:, 0], second[:, 0])


def test_gp_warns_of_unpaired_samples(data):
    fit = bk.GP("y ~ x").fit(data, inference="map", seed=1)
    first, second = fit.predict_mean({"x": [0]}), fit.predict_mean({"x": [1]})
    with warnings.catch_warnings(action="error"):
        first.sample(10)
        first.sample(10)
        second.sample(10, np.random.default_rng(0))
    with pytest.warns(UserWarning, match="not paired.*one call"):
        second.sample(10)


def test_notes_propagate(fit):
    prediction = fit.predict().add_notes("First.", "", "Second.", "First.")
    assert prediction.expected().note == "First. Second."
    stacked = Stacked([prediction, fit.predict().add_notes("Second.", "Third.")], np.full(2, 0.5))
    assert stacked.note == "First. Second. Third."
