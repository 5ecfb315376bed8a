"""Each check passes a correct model and detects a misspecified one, on several data sets."""

import tracemalloc
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeskit as bk
from bayeskit import kernels, likelihoods, priors, workflow

each_seed = pytest.mark.parametrize("seed", [1, 2, 3])


def simulate_data(seed, kind="linear", row_count=300):
    rng = np.random.default_rng(seed)
    x, noise = rng.uniform(-2, 2, row_count), rng.normal(size=row_count)
    y = {
        "linear": 1 + 2 * x + noise,
        "curved": 1 + 2 * x + x**2 + noise,
        "heteroscedastic": 1 + 2 * x + noise * np.exp(x / 2),
        "heavy": 1 + 0.2 * x + rng.standard_t(2, row_count),
        "skewed": 1 + 2 * x + rng.exponential(size=row_count),
        "counts": rng.poisson(np.exp(1 + x / 2)),
        "zeros": rng.poisson(np.exp(2 + x / 4)) * (rng.random(row_count) > 0.25),
        "bounded": rng.binomial(8, 0.6, row_count),
        "binary": rng.random(row_count) < 1 / (1 + np.exp(-x)),
        "binary, curved": rng.random(row_count) < 1 / (1 + np.exp(2 - 1.5 * x**2)),
    }[kind]
    return pd.DataFrame({"x": x, "y": y})


@cache
def fit_regression(seed, kind="linear", likelihood="normal", **stated_priors):
    return bk.Regression("y ~ x", likelihood, stated_priors).fit(
        simulate_data(seed, kind), seed=seed
    )


@each_seed
@pytest.mark.parametrize(
    ("kind", "likelihood"), [("linear", "normal"), ("counts", "poisson"), ("binary", "bernoulli")]
)
def test_correct_model_passes(seed, kind, likelihood):
    checks = fit_regression(seed, kind, likelihood).check()
    assert checks.ok and len(checks.checks) == 5, checks
    assert "bk.compare" in checks.next_step


@each_seed
def test_misplaced_prior_fails(seed):
    model = bk.Regression("y ~ x", priors={"Intercept": priors.Normal(1000, 1)})
    result = workflow.prior_predictive(model, simulate_data(seed), seed=seed)
    assert not result.ok and "rule out the data. Its median" in result.finding


@each_seed
def test_vague_log_rate_prior_fails(seed):
    model = bk.Regression("y ~ x", "poisson", {"x": priors.Normal(0, 100)})
    assert (
        "Narrow the priors"
        in workflow.prior_predictive(model, simulate_data(seed, "counts")).advice
    )


def test_widened_priors_get_transform_advice(rng):
    x = rng.lognormal(0, 2.5, 400)
    data = {"x": x, "y": rng.poisson(np.exp(3 - 2 * x))}
    advice = workflow.prior_predictive(bk.Regression("y ~ x", "poisson"), data).advice
    assert "Keep the default priors" in advice and "log()" in advice and "Narrow" not in advice
    assert workflow.prior_predictive(bk.Regression("y ~ log(x)", "poisson"), data).ok


def test_default_priors_pass_with_many_slopes(rng):
    data = pd.DataFrame(rng.normal(size=(200, 6)), columns=list("abcdef"))
    data["y"] = rng.poisson(3, 200)
    for likelihood in ("normal", "poisson"):
        model = bk.Regression("y ~ a + b + c + d + e + f", likelihood)
        assert workflow.prior_predictive(model, data).ok


@each_seed
def test_replicates_detect_zeros_and_tails(seed):
    zeros = workflow.posterior_predictive(fit_regression(seed, "zeros", "poisson"))
    assert "zero-inflated" in zeros.advice and zeros.fit.check().next_step == zeros.advice
    assert zeros.table.loc["share of zeros", "observed"] == (zeros.fit.data["y"] == 0).mean()
    assert "student_t" in workflow.posterior_predictive(fit_regression(seed, "heavy")).advice


@each_seed
@pytest.mark.parametrize(
    ("kind", "sigma", "fault"),
    [
        ("linear", 0.5, "too narrow"),
        ("linear", 2.0, "too wide"),
        ("heavy", None, "heavier tails"),
        ("skewed", None, "skewed"),
    ],
)
def test_loo_pit_diagnosis(seed, kind, sigma, fault):
    result = workflow.loo_pit(fit_regression(seed, kind, likelihoods.Normal(sigma=sigma)))
    assert not result.ok and fault in result.finding


@each_seed
def test_underdispersed_count_advice(seed):
    assert "try a binomial" in workflow.loo_pit(fit_regression(seed, "bounded", "poisson")).advice


@each_seed
def test_residuals_detect_curve_and_spread(seed):
    assert "gp(x)" in fit_regression(seed, "curved").check().next_step
    assert 'sigma="~ x"' in workflow.residuals(fit_regression(seed, "heteroscedastic")).advice
    assert "gp(x)" in workflow.residuals(fit_regression(seed, "binary, curved", "bernoulli")).advice


def test_residuals_match_kruskal():
    result = workflow.residuals(fit_regression(1))
    tenths = result.values[np.argsort(result.fit.data["x"])].reshape(10, -1)
    assert result.table.loc["x", "level"] == pytest.approx(stats.kruskal(*tenths).pvalue)


@each_seed
def test_sensitivity_diagnosis(seed):
    conflict = workflow.prior_sensitivity(fit_regression(seed, x=priors.Normal(1.5, 0.1)))
    assert conflict.table.loc["x", "diagnosis"] == "conflict" and not conflict.ok
    model = bk.Regression("y ~ x + unseen", priors={"unseen": priors.Normal(0, 1)})
    data = simulate_data(seed).assign(unseen=np.random.default_rng(0).normal(0, 1e-4, 300))
    weak = workflow.prior_sensitivity(model.fit(data, seed=seed))
    assert list(weak.table["diagnosis"]) == ["fine", "fine", "weak data", "fine"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_sensitivity_matches_arviz():
    fit = fit_regression(1, x=priors.Normal(1.5, 0.1))
    table = workflow.prior_sensitivity(fit).table
    for group in ("prior", "likelihood"):
        expected = az.psense(fit.idata, group=group)
        np.testing.assert_allclose(
            table[group], [expected[name] for name in table.index], rtol=0.02
        )


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_gp_checks(seed):
    data = simulate_data(seed, "curved", row_count=80)
    checks = bk.GP("y ~ x").fit(data, seed=seed).check()
    assert checks.ok and not checks.skipped, checks
    linear_gp = bk.GP("y ~ x", kernel=kernels.Linear(), priors={"sigma": priors.LogNormal(0, 0.05)})
    checks = linear_gp.fit(data, seed=seed).check()
    assert not checks["Residuals"].ok and not checks["Prior sensitivity"].ok


def test_gp_joint_log_likelihood_matches_scipy():
    data = simulate_data(1, row_count=20).assign(y=lambda frame: np.exp(frame["y"]))
    kernel = kernels.RBF(lengthscale=1.0, amplitude=2.0)
    fit = bk.GP("log(y) ~ x", kernel=kernel, mean="zero").fit(data, seed=1)
    z, sigma = np.log(data["y"]), fit.posterior["sigma"].ravel()
    for draw in (0, 77, -1):
        normal = stats.multivariate_normal(cov=kernel(data["x"]) + sigma[draw] ** 2 * np.eye(20))
        assert fit.backend.joint_log_likelihood()[draw] == pytest.approx(normal.logpdf(z) - z.sum())


def test_inapplicable_checks_are_skipped():
    assert (
        "flat prior on x" in fit_regression(1, x=priors.Flat()).check().skipped["Prior predictive"]
    )
    at_mode = bk.GP("y ~ x").fit(simulate_data(1, row_count=50), inference="map").check()
    assert 'inference="bayes"' in at_mode.skipped["Prior sensitivity"]
    assert "skip  Prior sensitivity" in str(at_mode)
    assert "Residuals" in bk.Regression("y ~ 1").fit(simulate_data(1), seed=1).check().skipped


def test_unfitted_model_raises():
    with pytest.raises(ValueError, match=r"model\.fit\(data\)"):
        workflow.loo_pit(bk.Regression("y ~ x"))
    with pytest.raises(ValueError, match="together with its data"):
        workflow.prior_predictive(bk.Regression("y ~ x"))


def test_html_repr_escapes_names():
    data = simulate_data(1).rename(columns={"x": "<b>"})
    html = bk.Regression("y ~ `<b>`").fit(data, seed=1).check()._repr_html_()
    assert "along &lt;b&gt;" in html and "along <b>" not in html


@pytest.mark.slow
def test_check_memory_is_bounded():
    fit = bk.Regression("y ~ x").fit(simulate_data(1, row_count=20_000), draws=500, seed=1)
    fit_regression(1).check()  # the imports are not the check's memory
    tracemalloc.start()
    checks = fit.check()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 2000 * 8 / 3
    assert checks.ok and "2,000 of the 20,000 rows" in checks["Posterior predictive"].finding
