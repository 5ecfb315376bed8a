"""Multimodal posteriors, against brute-force quadrature or the generating parameters."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayeskit as bk
from bayeskit import likelihoods as lk
from bayeskit import priors
from bayeskit.regression import modes, sampling
from bayeskit.regression.bound_model import bind_regression
from bayeskit.regression.evidence import estimate_log_evidence

slow = pytest.mark.slow
PRIORS = {
    "Intercept_centered": priors.Normal(0, 6),
    "x": priors.Normal(0, 3),
    "sigma": priors.HalfStudentT(3, 2),
}
ROBUST_LINE = bk.Regression("y ~ x", "student_t", PRIORS | {"nu": priors.Gamma(2, 0.1)})


def simulate_line(seed, row_count=40, outlier_count=6, centre=(10, -5), noise=0.15):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, row_count)
    inliers = np.column_stack([x, rng.normal(x, noise)])
    outliers = rng.normal(centre, 0.2, (outlier_count, 2))
    return pd.DataFrame(np.vstack([inliers, outliers]), columns=["x", "y"])


def integrate_robust_line(data):
    """Return the slope's grid and log marginal under ROBUST_LINE, times the grid's spacing."""
    slopes, intercepts = np.arange(-1.6, 1.6, 0.02), np.arange(-1.4, 1.4, 0.025)
    x, y, nus = data.x.to_numpy(), data.y.to_numpy(), np.exp(np.arange(-1.4, 5, 0.25))
    squares = (y - intercepts[:, None] - slopes[:, None, None] * x) ** 2
    total = np.full(squares.shape[:2], -np.inf)
    for width in np.exp(np.arange(-3.4, 3.6, 0.15)):  # sigma * sqrt(nu)
        sigmas, sums = width / np.sqrt(nus), np.log1p(squares / width**2).sum(axis=2)
        constants = len(y) * stats.t.logpdf(0, nus, scale=sigmas) + np.log(2 * sigmas * nus)
        constants += stats.t.logpdf(sigmas, 3, scale=2) + stats.gamma.logpdf(nus, 2, scale=10)
        densities = np.exp(constants - (nus + 1) / 2 * sums[..., None]).sum(axis=2)
        total = np.logaddexp(total, np.log(densities + 1e-300))
    total += stats.norm.logpdf(intercepts + slopes[:, None] * x.mean(), 0, 6)
    total += stats.norm.logpdf(slopes, 0, 3)[:, None] + np.log(0.02 * 0.025 * 0.15 * 0.25)
    return slopes, special.logsumexp(total, axis=1)


def assert_same_distribution(draws, grid, log_density, tolerance=0.04):
    expected = special.softmax(log_density).cumsum()
    actual = (draws.reshape(-1, 1) < grid + (grid[1] - grid[0]) / 2).mean(axis=0)
    assert np.abs(actual - expected).max() < tolerance


@pytest.mark.parametrize("seed", range(3))
def test_leverage_cluster_is_rejected(seed):
    fit = bk.Regression("y ~ x", "student_t").fit(simulate_line(seed), seed=seed)
    assert fit.diagnostics.ok and fit.diagnostics.notes == ()
    assert fit.posterior["x"].mean() == pytest.approx(1, abs=0.07)
    assert fit.refit(np.arange(3, 46), seed).posterior["x"].mean() == pytest.approx(1, abs=0.07)


def simulate_crossing_lines(seed):
    data = simulate_line(seed, 40, 0, noise=0.1)
    return data.assign(y=np.where(data.index < 22, data.y, -data.y))


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(simulate_line(0, noise=0.5), id="comparable masses"),
        *(
            pytest.param(simulate_line(seed, noise=noise), id=f"noise {noise}, {seed}", marks=slow)
            for seed in (1, 2)
            for noise in (0.15, 0.4, 0.55)
        ),
        pytest.param(simulate_line(3, outlier_count=14), id="large cluster", marks=slow),
        pytest.param(simulate_line(4, 15, 1, (8, -4), 0.4), id="one outlier", marks=slow),
        pytest.param(simulate_line(5, centre=(0, 8)), id="vertical outliers", marks=slow),
        pytest.param(simulate_crossing_lines(6), id="crossing lines", marks=slow),
    ],
)
def test_student_t_matches_quadrature(data):
    slopes, log_marginal = integrate_robust_line(data)
    for seed in range(2):
        fit = ROBUST_LINE.fit(data, seed=seed)
        assert fit.diagnostics.ok
        assert_same_distribution(fit.posterior["x"], slopes, log_marginal)
    actual = estimate_log_evidence(
        fit.backend._bound_model, fit.backend._bound_model.encode_data(data), seed=0
    )
    assert actual == pytest.approx(special.logsumexp(log_marginal), abs=0.08)


def test_mode_weights_are_noted():
    data = simulate_line(0, 20, 0)
    mirrored = pd.concat([data, data.assign(y=-data.y)], ignore_index=True)
    fit = bk.Regression("y ~ x", lk.StudentT(sigma=0.15, nu=2)).fit(mirrored, seed=0)
    assert fit.diagnostics.ok and "2 modes" in fit.diagnostics.notes[0]
    assert (fit.posterior["x"] > 0).mean() == pytest.approx(0.5, abs=0.02)


def test_too_many_modes_fail_diagnostics(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_MODES", 1)
    with pytest.warns(bk.ConvergenceWarning, match="separate modes"):
        ROBUST_LINE.fit(simulate_line(0, noise=0.5), seed=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("predictor_count", [3, 12])
def test_leverage_cluster_with_many_predictors(predictor_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(150, predictor_count))
    y = rng.normal(x.sum(axis=1), 0.1)
    x[:20], y[:20] = rng.normal(6, 0.2, (20, predictor_count)), rng.normal(-10, 0.2, 20)
    data = pd.DataFrame(x).add_prefix("x")
    fit = bk.Regression(f"y ~ {'+'.join(data)}", "student_t").fit(data.assign(y=y), seed=seed)
    np.testing.assert_allclose(fit.summary()["mean"][list(data)], 1, atol=0.05)


@slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("group_sd", [0.3, 5])
def test_leverage_cluster_with_groups(group_sd, seed):
    data = simulate_line(seed, 100, 12)
    data["g"] = np.arange(len(data)) % 10
    data["y"] += np.random.default_rng(seed).normal(0, group_sd, 10)[data.g]
    fit = bk.Regression("y ~ x + (1|g)", "student_t").fit(data, seed=seed)
    assert fit.diagnostics.ok
    assert fit.posterior["x"].mean() == pytest.approx(1, abs=0.06)


@slow
def test_mirrored_group_modes_have_equal_weight():
    data = simulate_line(0, 48, 0).assign(g=np.arange(48) % 6)
    data = pd.concat([data, data.assign(x=-data.x)], ignore_index=True)
    data["y"] += np.linspace(-2, 2, 6)[data.g]
    fit = bk.Regression("y ~ x + (1|g)", lk.StudentT(sigma=0.15, nu=2)).fit(data, seed=0)
    assert fit.diagnostics.ok
    assert (fit.posterior["x"] > 0).mean() == pytest.approx(0.5, abs=0.04)


@slow
@pytest.mark.parametrize(
    ("likelihood", "compute_response"),
    [
        (lk.Normal(link="log"), lambda x, rng: rng.normal(np.exp(4 * x - 5), 0.3)),
        (lk.Normal(sigma="~ x"), lambda x, rng: rng.normal(0, 0.1, len(x)) + (x > 0) * (5 + x)),
    ],
    ids=["log link", "modelled sigma"],
)
def test_mirrored_data_gives_symmetric_posterior(likelihood, compute_response, rng):
    x = np.linspace(0.5, 2, 100)
    y = compute_response(x, rng)
    is_log_link = likelihood.link == "log"
    data = {"x": [*x, *-x], "y": [*y, *(y if is_log_link else -y)]}
    fit = bk.Regression("y ~ x" if is_log_link else "y ~ 1", likelihood).fit(data, seed=0)
    assert fit.diagnostics.ok
    slopes = fit.posterior["x" if is_log_link else "sigma_x"]
    assert (slopes > 0).mean() == pytest.approx(0.5, abs=0.04)


@slow
def test_zero_inflated_matches_quadrature():
    """The zeros at x > 0 come either from a falling rate or from the inflation."""
    x = np.repeat([-1.0, 0.0, 3.0], [3, 3, 6])
    y = np.array([9, 3, 6, 4, 7, 3, 0, 0, 0, 0, 0, 0])
    chosen = {"Intercept_centered": priors.Normal(0, 4), "x": priors.Normal(0, 2)}
    fit = bk.Regression("y ~ x", lk.ZeroInflated("poisson"), chosen).fit({"x": x, "y": y}, seed=0)
    slopes, intercepts, zeros = np.arange(-3, 3, 0.02), np.arange(-3, 6, 0.03), np.r_[0.005:1:0.01]
    rates = np.exp(intercepts[:, None] + slopes[:, None, None] * (x - x.mean()))
    pmf = stats.poisson.pmf(y, rates)
    likelihood = sum((zero * (y == 0) + (1 - zero) * pmf).prod(axis=2) for zero in zeros)
    marginal = likelihood @ stats.norm.pdf(intercepts, 0, 4) * stats.norm.pdf(slopes, 0, 2)
    assert fit.diagnostics.ok
    assert_same_distribution(fit.posterior["x"], slopes, np.log(marginal + 1e-300))


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (priors.Normal(0, 1), 9.5),
        (priors.Normal(0, 1), 10.5),
        pytest.param(priors.Normal(0, 1), 14, marks=slow),
        pytest.param(priors.Cauchy(0, 0.001), 1.5, marks=slow),
        pytest.param(priors.StudentT(7, 0, 0.02), 6, marks=slow),
    ],
    ids=str,
)
def test_prior_in_conflict_matches_quadrature(prior, mean):
    y = mean + stats.norm.ppf(np.arange(0.5, 20) / 20)
    chosen = {"Intercept": prior, "sigma": priors.HalfStudentT(3, 5)}
    fit = bk.Regression("y ~ 1", priors=chosen).fit({"y": y}, seed=0)
    grid, sigmas = np.arange(-4, 16, 0.0005), np.exp(np.arange(-1, 4, 0.08))
    squares = 20 * (y.var() + (grid[:, None] - y.mean()) ** 2)
    joint = -squares / (2 * sigmas**2) - 19 * np.log(sigmas) + stats.t.logpdf(sigmas, 3, scale=5)
    log_marginal = special.logsumexp(joint, axis=1) + prior.distribution().logpdf(grid)
    assert fit.diagnostics.ok
    assert_same_distribution(
        fit.posterior["Intercept"],
        grid[::20],
        special.logsumexp(np.roll(log_marginal, 10).reshape(-1, 20), axis=1),
    )


@pytest.mark.parametrize("method", ["maximum_likelihood", "maximum_a_posteriori"])
def test_point_estimate_is_global_maximum(method):
    estimate = getattr(bk.Regression("y ~ x", "student_t"), method)(simulate_line(0))
    assert estimate["x"] == pytest.approx(1, abs=0.07)


def test_tied_response_singularity_is_ignored(rng):
    data = {"x": rng.normal(size=200), "y": rng.normal(3, 0.9, 200).round()}
    fit = bk.Regression("y ~ x", "student_t").fit(data, seed=0)
    assert fit.diagnostics.ok and fit.posterior["sigma"].min() > 0.5


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
def test_clean_data_needs_no_restart(likelihood, monkeypatch):
    monkeypatch.setattr(modes, "maximise_density", lambda *_: pytest.fail("The search restarted."))
    fit = bk.Regression("y ~ x", likelihood).fit(simulate_line(0, 200, 0), seed=0)
    assert fit.diagnostics.notes == ()


@pytest.mark.parametrize("seed", range(6))
def test_interpolation_singularity_is_ignored(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(30, 9))).add_prefix("x")
    y = data.sum(axis=1) + rng.normal(0, 0.1, 30) + 30 * (data.index < 4)
    bound_model, frame = bind_regression(
        bk.Regression(f"y ~ {'+'.join(data)}", "student_t"), data.assign(y=y)
    )
    target = sampling.find_significant_modes(bound_model, bound_model.encode_data(frame), False)[
        0
    ].target
    np.testing.assert_allclose(
        target.compute_values(np.zeros((1, target.dim)))["coefficients"], 1, atol=0.15
    )
