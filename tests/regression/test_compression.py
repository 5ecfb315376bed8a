"""Compression preserves the likelihood, whatever arrays the rows carry."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeskit as bk
from bayeskit.regression.bound_model import bind_regression
from bayeskit.regression.compression import compress_rows


def encode_rows(likelihood, rng):
    frame = pd.DataFrame({"x": rng.integers(0, 3, 200) * 1.0, "y": rng.poisson(3, 200)})
    bound_model, _ = bind_regression(bk.Regression("y ~ x", likelihood), frame)
    return bound_model, bound_model.encode_data(frame), frame


@pytest.mark.parametrize("likelihood", ["normal", "poisson"])
def test_counts_are_preserved(likelihood, rng):
    bound_model, data, frame = encode_rows(likelihood, rng)
    weights = rng.choice([0.5, 2.0], 200)
    compressed = compress_rows(bound_model, data._replace(counts=weights))
    values = {
        "Intercept_centered": np.ones(1),
        "coefficients": np.ones((1, 1)),
        "sigma": np.ones(1),
    }
    eta = 1 + frame.x - frame.x.mean()
    log_p = {
        "normal": stats.norm.logpdf(frame.y, eta),
        "poisson": stats.poisson.logpmf(frame.y, np.exp(eta)),
    }
    actual = bound_model.compute_log_likelihood(compressed, values, 1)
    assert len(compressed.y) < 60
    assert actual == pytest.approx(weights @ log_p[likelihood])


def test_unmarked_array_is_preserved(rng):
    bound_model, data, frame = encode_rows("normal", rng)
    exposure = rng.choice([0.5, 2.0], 200)
    compressed = compress_rows(bound_model, data._replace(features=data.features | {"e": exposure}))
    actual = compressed.features["e"]
    assert len(actual) == 8 and set(actual) == {0.5, 2.0}
    expected = (frame.y**2 / exposure).sum()
    assert compressed.counts @ (compressed.y**2 / actual) == pytest.approx(expected)
