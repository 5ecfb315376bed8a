"""The columns of s() against the covariance functions and smoothers that they stand for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RBFInterpolator

from bayeskit.design.splines import BLOCK_ROWS, Spline


def project_and_normalise(kernel, unpenalised):
    projection = np.eye(len(kernel)) - unpenalised @ np.linalg.pinv(unpenalised)
    covariance = projection @ kernel @ projection
    return covariance / covariance.diagonal().mean()


def compute_covariance(inputs, column_count=100, period=None):
    columns = Spline.learn(inputs, column_count, period).evaluate(inputs)
    return columns @ columns.T


def test_cubic_spline_is_integrated_brownian_motion(rng):
    x = rng.choice(rng.lognormal(size=40), 70)
    lower, upper = np.minimum.outer(x, x), np.maximum.outer(x, x)
    expected = project_and_normalise(lower**2 * (3 * upper - lower), np.vander(x, 2))
    assert_allclose(compute_covariance(x[:, None]), expected, atol=1e-4)


def test_periodic_spline_has_bernoulli_polynomial_kernel(rng):
    x = rng.uniform(-50, 50, 40)
    lag = np.subtract.outer(x, x) / 7 % 1
    expected = project_and_normalise(-((lag * (1 - lag)) ** 2), np.ones((40, 1)))
    assert_allclose(compute_covariance(x[:, None], period=7), expected, atol=1e-4)


def test_thin_plate_spline_matches_scipy_interpolant(rng):
    inputs, new = rng.normal(size=(2, 30, 2)) * [1, 1000]
    y, spline = rng.normal(size=30), Spline.learn(inputs, 100)

    def encode(rows):
        return np.column_stack([np.ones(30), spline.evaluate_trends(rows), spline.evaluate(rows)])

    expected = RBFInterpolator(inputs / inputs.std(axis=0), y)(new / inputs.std(axis=0))
    assert_allclose(encode(new) @ np.linalg.solve(encode(inputs), y), expected, atol=1e-3)


@pytest.mark.parametrize("input_count", [1, 2])
def test_prior_is_invariant_to_units_and_row_order(input_count, rng):
    inputs, order = rng.normal(size=(300, input_count)), rng.permutation(300)
    changed = (inputs * [1e-3, 1e6][:input_count] + 19_000)[order]
    expected = compute_covariance(inputs, 20)[np.ix_(order, order)]
    assert_allclose(compute_covariance(changed, 20), expected, atol=1e-4)


def test_extrapolation_is_linear_with_a_continuous_slope(rng):
    x = rng.uniform(size=(50, 1))
    spline, end = Spline.learn(x, 8), x.max()
    columns = spline.evaluate(end + np.array([[-1e-5], [0], [1], [2]]))
    slopes = np.diff(columns, axis=0) / [[1e-5], [1], [1]]
    assert_allclose(slopes, [slopes[0]] * 3, atol=1e-3)


def test_columns_are_orthogonal_over_several_blocks(rng):
    x = rng.lognormal(size=(BLOCK_ROWS + 500, 1))
    spline = Spline.learn(x, 20)
    matrix = np.hstack([np.ones_like(x), spline.evaluate_trends(x), spline.evaluate(x)])
    gram = matrix.T @ matrix / len(x)
    assert_allclose(gram, np.diag(gram.diagonal()), atol=1e-6)
    assert gram.diagonal()[2:].sum() == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("outlier", [1e3, 1e6])
def test_outlier_leaves_other_rows_resolved(outlier, rng):
    x = np.append(rng.uniform(0, 10, 200), outlier)[:, None]
    spline = Spline.learn(x, 30)
    matrix = np.column_stack([np.ones(201), spline.evaluate_trends(x), spline.evaluate(x)])
    matrix, y = matrix / np.linalg.norm(matrix, axis=0), np.sin(x[:, 0])
    assert_allclose(matrix @ np.linalg.lstsq(matrix, y)[0], y, atol=0.01)
