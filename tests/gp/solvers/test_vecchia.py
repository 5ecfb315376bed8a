"""The Vecchia solver against dense formulas, and against the exact solver."""

from dataclasses import replace

import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

import bayeskit as bk
from bayeskit.gp.bound_model import BoundGP
from bayeskit.gp.neighbour_design import build_vecchia_solver, design_neighbours
from bayeskit.kernels import MLP, RBF, Linear, Matern, Periodic
from bayeskit.likelihoods import Normal

MODELS = {
    "default": bk.GP("y ~ a + b"),
    "sum": bk.GP("y ~ a + b", Matern(1.5) + RBF() * Periodic() + Linear(), mean="linear"),
    "known_noise": bk.GP("y ~ a + b + g", likelihood=Normal("se"), mean="zero"),
    "mlp": bk.GP("y ~ a + b", MLP()),
    "module": bk.GP("y ~ a + b", gpytorch.kernels.PiecewisePolynomialKernel(ard_num_dims=2)),
}


def simulate_rows(row_count, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, row_count))
    a[1], b[1] = a[0], b[0]
    y, se = np.sin(2 * a) + b + rng.normal(0, 0.3, row_count), rng.uniform(0.2, 0.5, row_count)
    return pd.DataFrame({"a": a, "b": b, "g": np.resize(list("uvw"), row_count), "se": se, "y": y})


def build_solvers(model, data, count, anchor_count=0):
    """The exact solver, the Vecchia solver, and values for both."""
    target = BoundGP(model, data).build_target(data)
    values = target.space.to_values(np.linspace(-0.5, 0.2, target.space.size))
    solver = build_vecchia_solver(target.solver, values, count)
    return target.solver, replace(solver, anchors=solver.x[2 : 2 + anchor_count]), values


@pytest.mark.parametrize("anchor_count", [0, 5])
@pytest.mark.parametrize("name", MODELS)
def test_all_neighbours_match_exact_solver(name, anchor_count):
    data = simulate_rows(37)
    exact, solver, values = build_solvers(MODELS[name], data, 29, anchor_count)
    new, y = exact.x[28:], exact.y[28:]
    exact, solver = (each.select_rows(np.arange(28)) for each in (exact, solver))
    actual, expected = (each.evaluate(values, gradient=True, loo=True) for each in (solver, exact))
    assert actual.log_evidence == pytest.approx(expected.log_evidence)
    assert_allclose(actual.gradient, expected.gradient, rtol=1e-5, atol=1e-7)
    assert_allclose(actual.loo.mean, expected.loo.mean, atol=1e-6)
    assert_allclose(actual.loo.variance, expected.loo.variance, rtol=1e-6)

    def summarise(solution):
        noise, whole = torch.linspace(0.1, 0.2, len(y)).double(), exact.covariance
        yield solution.compute_log_density(whole, new, y, noise)
        yield from solution.compute_coefficients(exact.trend) if exact.trend.priors else ()
        for part in whole, *exact.kernel.summands, replace(whole, root=exact.trend):
            yield from solution.compute_marginals(part, new)
            yield from solution.compute_joint(part, new)

    for pair in zip(summarise(solver.solve(values)), summarise(exact.solve(values)), strict=True):
        assert_allclose(*pair, atol=2e-6, rtol=1e-6)


def test_few_neighbours_match_dense_formulas():
    exact, solver, values = build_solvers(MODELS["default"], simulate_rows(150), 4)
    matrix = exact.kernel(torch.tensor(values), exact.x, exact.x).numpy()
    matrix, whitening = matrix + values[-1] ** 2 * np.eye(150), np.zeros((150, 150))
    for block in solver.blocks.numpy():
        rows = block[block >= 0]
        whitening[rows[-1], rows] = np.linalg.inv(np.linalg.cholesky(matrix[rows][:, rows]))[-1]
    covariance = np.linalg.inv(whitening.T @ whitening) + exact.trend.sigma[0] ** 2
    precision, y = np.linalg.inv(covariance), exact.y.numpy()
    actual = solver.evaluate(values, loo=True)
    assert actual.log_evidence == pytest.approx(multivariate_normal(cov=covariance).logpdf(y))
    assert_allclose(actual.loo.mean, y - precision @ y / precision.diagonal(), atol=1e-7)
    assert_allclose(actual.loo.variance, 1 / precision.diagonal(), rtol=1e-7)


@pytest.mark.parametrize("name", ["sum", "module"])
def test_gradient_matches_finite_differences(name):
    _, solver, values = build_solvers(MODELS[name], simulate_rows(120), 6)
    expected = [
        (solver.evaluate(values + step).log_evidence - solver.evaluate(values - step).log_evidence)
        for step in 1e-6 * np.eye(len(values))
    ]
    actual = solver.evaluate(values, gradient=True).gradient
    assert_allclose(actual, np.array(expected) / 2e-6, rtol=1e-4, atol=1e-5)


def test_neighbours_are_nearest_earlier_rows_in_lengthscale_units():
    kernel = Matern(lengthscale=[0.3, 9.0])
    exact, solver, _ = build_solvers(bk.GP("y ~ a + b", kernel), simulate_rows(2000), 10)
    blocks, points = solver.blocks.numpy(), exact.x.numpy() / [0.3, 9.0]
    order, shares = blocks[:, -1], []
    for position in range(10, 2000, 20):
        earlier = order[:position]
        expected = earlier[cdist(points[order[position], None], points[earlier])[0].argsort()[:10]]
        assert np.isin(blocks[position, :-1], [-1, *earlier]).all()
        shares.append(np.isin(expected, blocks[position]).mean())
    assert np.mean(shares) > 0.85


def test_neighbours_follow_a_period(rng):
    data = pd.DataFrame({"a": np.arange(1500.0), "y": rng.normal(size=1500)})
    kernel = RBF(2000.0, amplitude=1.0) * Periodic(97.0, 0.04, amplitude=1.0)
    exact = BoundGP(bk.GP("y ~ a", kernel, Normal(0.1), "zero"), data).build_target(data)
    values, x = exact.space.to_values(np.zeros(0)), exact.solver.x
    solver, _ = design_neighbours(exact.solver, values, 30, rng)
    nearest = build_vecchia_solver(exact.solver, values, 30)
    new = torch.cat([x[::100] + 0.5, x[-1] + x[10:200:20]])  # between the rows, and a forecast
    expected, actual, poor = (
        each.solve(values).compute_marginals(each.covariance, new)[1] + 0.01
        for each in (exact.solver, solver, nearest)
    )
    assert (actual / expected).max() < 1.15 and (poor / expected).max() > 10


def test_draws_are_joint_on_many_rows(rng):
    exact, solver, values = build_solvers(MODELS["default"], simulate_rows(300), 20, 30)
    values[1:3] = 0.3
    new = torch.tensor(rng.uniform(1.5, 3.5, (2500, 2)))
    mean, covariance = exact.solve(values).compute_joint(exact.covariance, new)
    draws = solver.solve(values).sample_jointly(exact.covariance, new, 1500, rng)
    assert np.abs((draws.mean(axis=0) - mean.numpy()) / draws.std(axis=0)).max() < 0.2
    # The average depends on distant pairs, and the differences on the closest ones.
    assert draws.mean(axis=1).var() == pytest.approx(covariance.mean().item(), rel=0.15)
    nearest = (cdist(new, new) + 9 * np.eye(2500)).argmin(axis=1)
    variances = covariance.diagonal()
    expected = variances + variances[nearest] - 2 * covariance[np.arange(2500), nearest]
    assert_allclose((draws - draws[:, nearest]).var(axis=0), expected, rtol=0.2, atol=1e-8)
