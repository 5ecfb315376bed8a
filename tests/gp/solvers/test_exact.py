"""With fixed hyperparameters every answer has a closed form, computed here in NumPy."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal, norm

import bayeskit as bk
from bayeskit import priors
from bayeskit.gp import linalg, predictive
from bayeskit.gp.bound_model import BoundGP
from bayeskit.gp.solvers import exact
from bayeskit.gp.solvers.inducing import InducingSolver
from bayeskit.kernels import RBF, Linear, Matern, Periodic
from bayeskit.likelihoods import LogNormal, Normal


def compute_matern(a, b):
    s = np.sqrt(5) * cdist(a, b) / 0.8
    return 1.5**2 * (1 + s + s**2 / 3) * np.exp(-s)


def compute_posterior(k, x, y, noise, new):
    factor, cross = cho_factor(k(x, x) + np.eye(len(x)) * noise**2), k(x, new)
    return cross.T @ cho_solve(factor, y), k(new, new) - cross.T @ cho_solve(factor, cross)


def get_inputs(data):
    return data.filter(like="x").to_numpy()


def build_fixed_model(formula, sigma=0.3, **options):
    options = {"mean": "zero"} | options
    return bk.GP(formula, Matern(2.5, 0.8, amplitude=1.5), Normal(sigma), **options)


@pytest.mark.parametrize(
    ("rows", "columns", "sigma"), [(1000, 3, 0.1), (800, 1, 0.01), (801, 1, 0.01), (1, 2, 0.3)]
)
def test_fit_matches_cholesky_reference(simulate_sine_data, rows, columns, sigma):
    (data, formula), (new, _) = (
        simulate_sine_data(rows, columns, noise=sigma),
        simulate_sine_data(40, columns, seed=1),
    )
    fit, x = build_fixed_model(formula, sigma).fit(data), get_inputs(data)
    mean, covariance = compute_posterior(compute_matern, x, data.y, sigma, get_inputs(new))
    np.testing.assert_allclose(fit.predict(new).mean, mean, atol=1e-8, rtol=0)
    np.testing.assert_allclose(fit.predict_mean(new).sd ** 2, covariance.diagonal(), atol=1e-10)
    np.testing.assert_allclose(fit.predict(new).sd ** 2, covariance.diagonal() + sigma**2, 1e-8)
    evidence = multivariate_normal(cov=compute_matern(x, x) + sigma**2 * np.eye(rows)).logpdf(
        data.y
    )
    assert fit.log_marginal_likelihood == pytest.approx(evidence, rel=1e-8)


def test_predictions_are_independent_of_chunking(simulate_sine_data, monkeypatch):
    (data, formula), (new, _) = simulate_sine_data(300, 3), simulate_sine_data(700, 3, seed=1)
    new.loc[0, "x0"] = 1e9
    fit = build_fixed_model(formula).fit(data)
    together = fit.predict(new).to_frame()
    pd.testing.assert_frame_equal(fit.predict(new[5:6]).to_frame(), together[5:6], atol=1e-11)
    monkeypatch.setattr(predictive, "CHUNK_CELLS", 100)
    monkeypatch.setattr("bayeskit._internal.chunking.BLOCK_CELLS", 64)
    pd.testing.assert_frame_equal(fit.predict(new).to_frame(), together, atol=1e-11)


def test_linear_mean_uncertainty(simulate_sine_data):
    data, formula = simulate_sine_data(40)
    data["x0"] += 10
    given_priors = {"Intercept": priors.Normal(3, 2), "x0": priors.Normal(-0.5, 0.25)}
    fit, x, new = (
        build_fixed_model(formula, mean="linear", priors=given_priors).fit(data),
        get_inputs(data),
        [[40.0]],
    )

    def k(a, b):
        return compute_matern(a, b) + 2**2 + 0.25**2 * np.array(a) @ np.array(b).T

    mean, variance = compute_posterior(k, x, data.y - 3 + 0.5 * data.x0, 0.3, new)
    far = fit.predict_mean({"x0": [40.0]})
    np.testing.assert_allclose([far.mean[0], far.sd[0] ** 2], [mean[0] - 17, variance[0, 0]])

    h, noisy = np.column_stack([np.ones(40), x]), compute_matern(x, x) + 0.09 * np.eye(40)
    covariance = np.linalg.inv(np.diag([1 / 4, 16]) + h.T @ np.linalg.solve(noisy, h))
    expected = covariance @ (h.T @ np.linalg.solve(noisy, data.y) + [3 / 4, -8])
    summary = fit.summary().loc[["Intercept", "x0"]]
    np.testing.assert_allclose(summary["mean"], expected)
    np.testing.assert_allclose(summary["sd"], np.sqrt(covariance.diagonal()), rtol=0.03)


def test_per_row_sigma(simulate_sine_data, rng):
    data, formula = simulate_sine_data(30)
    data["se"] = rng.uniform(0.05, 1, 30)
    fit, x = build_fixed_model(formula, "se").fit(data), get_inputs(data)
    mean, covariance = compute_posterior(compute_matern, x, data.y, data.se.to_numpy(), x)
    np.testing.assert_allclose(fit.predict_mean(data[["x0"]]).mean, mean)
    np.testing.assert_allclose(fit.predict().sd ** 2, covariance.diagonal() + data.se**2)
    with pytest.raises(ValueError, match=r"column 'se'.*predict_mean"):
        fit.predict(data[["x0"]]).mean  # noqa: B018


def test_offset_shifts_mean(simulate_sine_data):
    data, _ = simulate_sine_data(20)
    shifted = build_fixed_model("y ~ x0 + offset(o)").fit(
        data.assign(o=data.index * 5.0, y=data.y + data.index * 5)
    )
    plain = build_fixed_model("y ~ x0").fit(data)
    np.testing.assert_allclose(shifted.predict().mean, plain.predict().mean + data.index * 5)
    assert shifted.loo().elpd == pytest.approx(plain.loo().elpd)


def test_log_response_uses_column_scale(simulate_sine_data):
    data, _ = simulate_sine_data(25)
    on_log, raw = build_fixed_model("y ~ x0").fit(data), data.assign(y=np.exp(data.y))
    mean, sd, latent_sd = on_log.predict().mean, on_log.predict().sd, on_log.predict_mean().sd
    kernel = on_log.model.kernel
    for model in (
        build_fixed_model("log(y) ~ x0"),
        bk.GP("y ~ x0", kernel, LogNormal(0.3), "zero"),
    ):
        fit = model.fit(raw)
        np.testing.assert_allclose(fit.predict().mean, np.exp(mean + sd**2 / 2))
        np.testing.assert_allclose(
            fit.predict().interval(0.9), np.exp(on_log.predict().interval(0.9))
        )
        np.testing.assert_allclose(fit.predict_mean().mean, fit.predict().mean, rtol=1e-3)
        expected_sd = np.exp(mean + sd**2 / 2) * np.sqrt(np.expm1(latent_sd**2))
        np.testing.assert_allclose(fit.predict_mean().sd, expected_sd, rtol=0.01)
        np.testing.assert_allclose(
            fit.predict_mean().sample(4000, 1).std(0), expected_sd, rtol=0.06
        )
        assert fit.loo().elpd == pytest.approx(on_log.loo().elpd - data.y.sum())
        assert fit.log_marginal_likelihood == pytest.approx(
            on_log.log_marginal_likelihood - data.y.sum()
        )


def test_held_out_joint_log_likelihood(simulate_sine_data):
    data, formula = simulate_sine_data(30)
    mean, covariance = compute_posterior(
        compute_matern, get_inputs(data[:20]), data.y[:20], 0.3, get_inputs(data[20:])
    )
    expected = multivariate_normal(mean, covariance + 0.09 * np.eye(10)).logpdf(data.y[20:])
    part = build_fixed_model(formula).fit(data).backend.refit(np.arange(20), seed=0)
    assert part.held_out_log_likelihood(data[20:]) == pytest.approx([expected])


@pytest.mark.parametrize("anchors", [2048, 4])
def test_samples_are_joint(simulate_sine_data, monkeypatch, anchors):
    monkeypatch.setattr(predictive, "JOINT_ROWS", anchors)
    monkeypatch.setattr("bayeskit.gp.solvers.solution.JOINT_ROWS", anchors)
    (data, formula), new = simulate_sine_data(6), pd.DataFrame({"x0": [-3, -2.9, 0, 0, 2, 2.5]})
    model, x = build_fixed_model(formula), get_inputs(new)
    after = compute_posterior(compute_matern, get_inputs(data), data.y, 0.3, x)
    for prediction, (mean, covariance) in [
        (model.prior_predictive(new, noise=False), (np.zeros(6), compute_matern(x, x))),
        (model.fit(data).predict_mean(new), after),
        (model.fit(data).predict(new), (after[0], after[1] + 0.09 * np.eye(6))),
    ]:
        draws = prediction.sample(40_000, seed=1)
        np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.03)
        np.testing.assert_allclose(draws.var(axis=0), covariance.diagonal(), rtol=0.03)
        assert bool(prediction.note) == (anchors == 4)
        if not prediction.note:
            np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.06)


def test_prior_replicates_match_covariance(simulate_sine_data):
    data, formula = simulate_sine_data(4)
    model = build_fixed_model(formula, mean="constant", priors={"Intercept": priors.Normal(5, 3)})
    prior = model.prior_draws(data, draws=1000, seed=1)
    about = prior.backend.replicates() - prior.posterior["Intercept"].T
    expected = compute_matern(get_inputs(data), get_inputs(data)) + 0.09 * np.eye(4)
    np.testing.assert_allclose(about.T @ about / 1000, expected, atol=0.35)
    assert prior.posterior["Intercept"].std() == pytest.approx(3, rel=0.1)


def test_components_match_closed_form(simulate_sine_data):
    data, formula = simulate_sine_data(40, 2)
    first, second = (
        RBF(0.7, amplitude=1.0, columns="x0", name="bend"),
        Linear(0.0, amplitude=0.5, columns="x1"),
    )
    fit = bk.GP(
        formula, first + second, Normal(0.3), priors={"Intercept": priors.Normal(1, 2)}
    ).fit(data)
    parts, x = fit.components(), data[["x0", "x1"]]
    assert list(parts) == ["mean", "bend", "linear"]
    np.testing.assert_allclose(sum(part.mean for part in parts.values()), fit.predict().mean)
    gain = np.linalg.solve((first + second)(x) + 4 + 0.09 * np.eye(40), first(x))
    sd = np.sqrt((first(x) - first(x) @ gain).diagonal())
    np.testing.assert_allclose(
        parts["bend"].interval(0.9), norm(gain.T @ (data.y - 1), sd).interval(0.9)
    )


@pytest.mark.parametrize("host", [True, False], ids=["scipy", "torch"])
@pytest.mark.parametrize(("rows", "inducing"), [(30, None), (520, None), (200, 25)])
def test_gradients_match_finite_differences(simulate_sine_data, monkeypatch, rows, inducing, host):
    """The torch routines are those that a GPU would run."""
    data, formula = simulate_sine_data(rows, 3)
    model = bk.GP(formula, Matern() + Periodic(columns="x0"), mean="linear")
    target = BoundGP(model, data).build_target(data)
    solver, values = target.solver, target.space.to_values(np.zeros(target.space.size))
    if inducing:
        solver = solver.convert_to(InducingSolver, inducing=solver.x[:inducing])
    steps = 1e-6 * np.eye(len(values))
    expected = [
        (solver.evaluate(values + h).log_evidence - solver.evaluate(values - h).log_evidence) / 2e-6
        for h in steps
    ]
    monkeypatch.setattr(linalg, "is_on_cpu", lambda _: host)
    np.testing.assert_allclose(
        solver.evaluate(values, gradient=True).gradient, expected, 1e-5, 1e-4
    )


@pytest.mark.parametrize("rows", [30, 400])
def test_information_matches_definition(simulate_sine_data, rows):
    data, formula = simulate_sine_data(rows, 3)
    model, values = bk.GP(formula, mean="zero"), np.array([1.2, 0.7, 2.0, 3.0, 0.4])

    def matrix(v):
        return Matern(2.5, v[1:4], amplitude=v[0])(get_inputs(data)) + v[4] ** 2 * np.eye(rows)

    alpha = np.linalg.solve(matrix(values), data.y)
    products = [(matrix(values + h) - matrix(values - h)) @ alpha / 2e-5 for h in 1e-5 * np.eye(5)]
    expected = products @ np.linalg.solve(matrix(values), np.transpose(products)) / 2
    solver = BoundGP(model, data).build_target(data).solver
    actual = solver.evaluate(values, gradient=True, information=True).information
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_cached_tiles_match_recomputed_tiles(simulate_sine_data, monkeypatch):
    data, formula = simulate_sine_data(400, 2)
    kernel = Matern(0.5) * Periodic() + Matern(1.5) + Linear()
    target = BoundGP(bk.GP(formula, kernel), data).build_target(data)
    point = np.full(target.space.size, 0.1)
    actual = target(point, information=True)
    monkeypatch.setattr(exact, "MAX_CACHED_CELLS", 0)
    expected = target(point, information=True)
    np.testing.assert_allclose(actual.gradient, expected.gradient, rtol=1e-10)
    np.testing.assert_allclose(actual.information, expected.information, rtol=1e-10)


def test_information_reuse_preserves_mode(simulate_sine_data, monkeypatch):
    data, formula = simulate_sine_data(100, 2)
    target = BoundGP(bk.GP(formula), data).build_target(data)
    start = np.zeros(target.space.size)
    expected = target.find_mode(start)
    monkeypatch.setattr(exact, "MIN_INFORMATION_REUSE_ROWS", len(data))
    actual = target.find_mode(start)
    assert actual.converged and actual.value == pytest.approx(expected.value, abs=0.01)
    assert expected.contains(actual.point, squared_radius=0.05)


@pytest.mark.parametrize("sigma", [None, 1e-9])
def test_gradient_at_noise_floor(sigma):
    # With every row twice and no noise, half the eigenvalues are the floor, 1e-10 amplitude².
    data = pd.DataFrame({"x": [0.0, 0, 9, 9], "y": [1.0, 1, -1, -1]})
    model = bk.GP("y ~ x", RBF(), Normal(sigma), "zero")
    values = np.array([1.0, 1.0] + [1e-9] * (sigma is None))
    actual = BoundGP(model, data).build_target(data).solver.evaluate(values, gradient=True)
    assert actual.gradient[0] == pytest.approx(2 - 4, abs=1e-4)  # yᵀ K⁻¹ y − rows


@pytest.mark.parametrize("sigma", [None, 0.002, "se"])
def test_gpytorch_export_predictions(simulate_sine_data, sigma):
    (data, formula), (new, _) = (
        simulate_sine_data(850 if sigma == 0.002 else 60, 2),
        simulate_sine_data(5, 2, seed=1),
    )
    kernel = Matern(0.5, 0.8, amplitude=1.0) if sigma == 0.002 else Matern()
    fit = bk.GP(formula, kernel, Normal(sigma), "linear").fit(data.assign(se=0.2), inference="map")
    with torch.no_grad():
        exported = fit.to_gpytorch()(torch.tensor(get_inputs(new)))
        np.testing.assert_allclose(exported.mean, fit.predict_mean(new).mean, atol=1e-6)
        np.testing.assert_allclose(exported.stddev, fit.predict_mean(new).sd, atol=1e-6)
