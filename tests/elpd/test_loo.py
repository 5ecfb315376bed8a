import json
import warnings

import arviz_stats as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeskit as bk
from bayeskit import elpd, priors
from bayeskit.elpd.refits import assign_refit_folds
from bayeskit.inference import psis
from bayeskit.inference.bridge import bridge


@pytest.fixture(scope="module")
def published(reference):
    return json.loads((reference / "loo/published.json").read_text())


def fit_published(case, reference, likelihood):
    model_priors = {
        name: priors.Normal(prior["mu"], prior["sigma"])
        for name, prior in case["priors"].items()
        if prior["dist"] == "normal"
    }
    data = pd.read_csv(reference / "loo" / case["data"])
    return bk.Regression(case["formula"], likelihood, model_priors).fit(data, seed=1)


def test_loo_matches_closed_form(line):
    np.testing.assert_allclose(
        line.fit.loo().elpd_i, line.build_loo_distribution().logpdf(line.y), atol=0.05
    )


def test_loo_matches_arviz(line):
    actual, expected = line.fit.loo(), az.loo(line.fit.idata, pointwise=True)
    ratios = np.exp(-line.fit.log_likelihood())
    is_smoothed = ratios.max(axis=1) >= psis.MAX_UNSMOOTHED_WEIGHT * ratios.sum(axis=1)
    assert 0 < is_smoothed.sum() < 40
    scores = np.where(is_smoothed, expected.elpd_i, -np.log(ratios.mean(axis=1)))
    np.testing.assert_allclose(actual.elpd_i, scores, rtol=1e-12)
    np.testing.assert_allclose(actual.pareto_k, expected.pareto_k, atol=1e-9)
    assert (actual.elpd, actual.se, actual.p) == pytest.approx(
        (expected.elpd, expected.se, expected.p), abs=0.01
    )


def test_arviz_accepts_result(line, with_outlier):
    import arviz_plots

    table = az.compare({"a": line.fit.loo(), "b": with_outlier.fit.loo()}, round_to="none")
    assert table.loc["a", "elpd"] == line.fit.loo().elpd
    assert "khat" in arviz_plots.plot_khat(line.fit.loo(), backend="none").viz


def test_result_metadata_and_cache(line):
    result = line.fit.loo()
    assert result is line.fit.loo()
    assert result.rows.equals(line.data.index)
    assert (result.response, set(result.method)) == ("y", {"psis"})
    assert f"{result.elpd:.1f}" in str(result)


def test_duplicate_rows_are_scored_once(line, monkeypatch):
    fit = line.fit.model.fit(pd.concat([line.data] * 3), seed=1)
    requested_rows, original = [], fit.backend.loo_log_likelihood
    monkeypatch.setattr(
        fit.backend,
        "loo_log_likelihood",
        lambda rows: requested_rows.extend(rows) or original(rows),
    )
    scores = fit.loo().elpd_i
    monkeypatch.undo()
    assert len(requested_rows) == 40
    values = fit.log_likelihood()
    expected = psis.estimate_loo(values.__getitem__, *values.shape, fit.loo().r_eff).elpd
    np.testing.assert_allclose(scores, expected, rtol=1e-12)


def test_unrepaired_result_is_unreliable(with_outlier):
    result = with_outlier.fit.loo(repair=False)
    assert result.warning
    assert "UNRELIABLE" in str(result)
    assert "row 39" in result.problems[0]
    assert not with_outlier.fit.loo().warning


@pytest.mark.parametrize("method", ["moment_match", "evidence"])
def test_repair_matches_closed_form(with_outlier, method, monkeypatch):
    case = type(with_outlier)(with_outlier.data.replace({"y": {4.0: 2.0}}))
    fit, exact = case.fit, case.build_loo_distribution().logpdf(case.y)
    if method == "evidence":
        monkeypatch.setattr(fit.backend, "unconstrained", lambda: None)
    result = fit.loo()
    assert abs(fit.loo(repair=False).elpd_i[39] - exact[39]) > 5
    assert result.method[39] == method
    assert result.influence_pareto_k[39] > 0.7 >= result.pareto_k.max()
    assert result.elpd_i[39] == pytest.approx(exact[39], abs=0.3)


def test_bridged_refit_matches_closed_form(line, monkeypatch):
    data = line.data.copy()
    data.loc[39, ["x", "y"]] = 9.0, 7.5
    near = type(line)(data)
    monkeypatch.setattr(near.fit.backend, "unconstrained", lambda: None)
    result = near.fit.loo()
    assert result.method[39] == "refit"
    assert result.elpd_i[39] == pytest.approx(
        near.build_loo_distribution().logpdf(near.y)[39], abs=0.15
    )


@pytest.mark.filterwarnings("error")
def test_failed_repair_emits_no_warning(line, monkeypatch):
    """Threads share their filters, so another could take one away at any moment."""
    fit = bk.Regression("y ~ x").fit(
        line.data.assign(y=line.y + 100 * (line.data.index == 7)), seed=1
    )
    for name in ("filterwarnings", "simplefilter"):
        monkeypatch.setattr(warnings, name, lambda *_, **__: None)
    assert "evidence" in fit.loo().methods


def test_bridge_matches_closed_form(rng):
    # theta ~ N(0, 1) and y ~ N(theta, 0.5²), seen at y = 6.
    likelihood, exact = stats.norm(6, 0.5).logpdf, stats.norm(0, 1.25**0.5).logpdf(6)
    without, with_row = rng.normal(size=4000), rng.normal(4.8, 0.2**0.5, 4000)
    plain = np.log(np.exp(likelihood(without)).mean())
    actual, overlap = bridge(likelihood(with_row), likelihood(without))
    assert abs(actual - exact) < abs(plain - exact) and overlap < 25
    near = stats.norm(2, 0.5).logpdf
    actual, overlap = bridge(near(rng.normal(1.6, 0.2**0.5, 1000)), near(without))
    assert overlap > 100
    assert actual == pytest.approx(stats.norm(0, 1.25**0.5).logpdf(2), abs=0.1)


@pytest.mark.parametrize("terms", ["1", pytest.param("(1|g)", marks=pytest.mark.slow)])
def test_outlier_evidence_matches_quadrature(rng, terms):
    g = np.arange(30) % 5
    z = rng.normal(0.3 * rng.normal(size=5)[g], 0.2) + 30 * (np.arange(30) == 7)
    model_priors = {"Intercept": priors.Normal(0, 2), "sigma": priors.HalfNormal(2)}
    model_priors |= {"sd(1|g)": priors.HalfNormal(1)} if "g" in terms else {}
    fit = bk.Regression(f"log(y) ~ {terms}", priors=model_priors).fit(
        {"y": np.exp(z), "g": g}, seed=1
    )

    def compute_log_evidence(rows):
        sigma, log_densities = np.geomspace(0.02, 20, 400), []
        for sd in np.linspace(0.005, 4, 400) if "g" in terms else [0]:
            sizes, axes = np.linalg.eigh(4 + sd**2 * (g[rows] == g[rows, None]))
            spread = np.sqrt(sizes.clip(0) + sigma[:, None] ** 2)
            log_prior = np.log(sigma) - sigma**2 / 8 - sd**2 / 2
            log_densities.append(
                stats.norm.logpdf(z[rows] @ axes, 0, spread).sum(axis=1) + log_prior
            )
        return np.logaddexp.reduce(np.ravel(log_densities))

    result, all_rows = fit.loo(), np.arange(30)
    assert result.method[7] == "evidence" and not result.problems
    exact = compute_log_evidence(all_rows) - compute_log_evidence(all_rows[all_rows != 7]) - z[7]
    assert result.elpd_i[7] == pytest.approx(exact, abs=0.3)


@pytest.mark.slow
def test_kfold_fallback(rng, monkeypatch):
    # Twelve rows have a coefficient each, which a wide prior leaves to them alone.
    data = pd.DataFrame({"g": [*"abcdefghijkl", *"z" * 30], "y": rng.normal(size=42)})
    model = bk.Regression(
        "y ~ 0 + g", bk.likelihoods.Normal(sigma=0.5), {"coefficients": priors.Normal(0, 5)}
    )
    fit = model.fit(data, seed=1)
    monkeypatch.setattr(fit.backend, "unconstrained", lambda: None)
    result = fit.loo(max_refits=3)
    folded = (result.method == "kfold").to_numpy()
    assert 3 < folded.sum() <= 12
    assert "K-fold" in str(result)
    exact = stats.norm(0, np.hypot(5, 0.5)).logpdf(data.y)
    np.testing.assert_allclose(result.elpd_i[folded], exact[folded], atol=0.2)


def test_correlated_rows_get_different_folds(rng):
    g = rng.permutation(np.arange(60) // 2)
    y = 3 * rng.normal(size=30)[g] + np.where(pd.Series(g).duplicated(), 0.9, -0.9)
    model = bk.Regression("y ~ (1|g)", bk.likelihoods.Normal(sigma=0.5))
    fit = model.fit({"g": g, "y": y}, seed=1)
    assert all(
        len(set(g[fold])) == len(fold) for fold in assign_refit_folds(fit.backend, np.arange(60), 4)
    )


def test_repair_keeps_jacobian(with_outlier):
    data = with_outlier.data.assign(y=np.exp(with_outlier.y))
    result = type(with_outlier)(data, "log(y) ~ x").fit.loo()
    exact = with_outlier.build_loo_distribution().logpdf(with_outlier.y) - with_outlier.y
    assert result.method[39] != "psis"
    np.testing.assert_allclose(result.elpd_i, exact, atol=0.3)


def test_outlier_with_unknown_sigma(line):
    data = line.data.assign(y=np.exp(line.y + 5 * (line.data.index == 7)))
    model_priors = {**line.fit.model.priors, "sigma": priors.HalfNormal(1)}
    result = bk.Regression("log(y) ~ x", priors=model_priors).fit(data, seed=1).loo()

    def compute_log_evidence(rows):
        z, shared = np.log(data.y[rows]), 4 + 4 * np.outer(data.x[rows], data.x[rows])
        terms = [
            stats.multivariate_normal(cov=shared + s**2 * np.eye(len(z))).logpdf(z) - s**2 / 2
            for s in np.linspace(0.2, 2, 200)
        ]
        return np.logaddexp.reduce(terms) - z.sum()

    assert result.method[7] != "psis"
    exact = compute_log_evidence(data.index) - compute_log_evidence(data.index.drop(7))
    assert result.elpd_i[7] == pytest.approx(exact, abs=0.5)


def test_constant_likelihood_row(rng):
    data = pd.DataFrame({"x": np.append(0, rng.normal(size=59)), "y": rng.integers(2, size=60)})
    result = bk.Regression("y ~ 0 + x", "bernoulli").fit(data, seed=1).loo()
    assert result.elpd_i[0] == pytest.approx(np.log(0.5), abs=1e-15)
    assert (result.method[0], result.pareto_k[0], result.warning) == ("psis", 0, False)


@pytest.mark.parametrize("name", ["roaches_poisson", "roaches_poisson_sqrt"])
def test_roaches_matches_exact_loo(published, reference, name):
    result = fit_published(published[name], reference, "poisson").loo()
    assert result.elpd == pytest.approx(published[name]["exact_loo"]["elpd_loo"], abs=5)
    assert (result.method == "moment_match").sum() >= 8
    assert not result.warning


@pytest.mark.parametrize("name", ["wells", "wells_log_arsenic"])
def test_wells_matches_published(published, reference, name):
    result, expected = fit_published(published[name], reference, "bernoulli").loo(), published[name]
    assert result.elpd == pytest.approx(expected["psis"]["elpd_loo"], abs=0.5)
    assert result.se == pytest.approx(expected["psis"]["se_elpd_loo"], abs=0.1)


def test_roaches_negative_binomial_matches_published(published, reference):
    fit = fit_published(published["roaches_negbinomial"], reference, "negative_binomial")
    assert fit.loo().elpd == pytest.approx(-895.6, abs=1.5)


def test_roaches_row_effects_are_integrated(reference):
    data = pd.read_csv(reference / "loo/roaches.csv").assign(row=range(262))
    formula = "y ~ sqrt(roach1) + treatment + senior + offset(log(exposure2))"
    models = {
        "row": bk.Regression(f"{formula} + (1|row)", "poisson"),
        "negative binomial": bk.Regression(formula, "negative_binomial"),
    }
    comparison = bk.compare(models, data, seed=1)
    assert comparison.table.elpd["row"] == pytest.approx(-878, abs=5)
    assert comparison.table.method["row"].startswith("integrated")
    assert "can't tell" in comparison.verdict


@pytest.mark.parametrize("inference", ["map", pytest.param("bayes", marks=pytest.mark.slow)])
def test_gp_loo_matches_refits(rng, inference):
    data = pd.DataFrame(rng.normal(size=(50, 6))).add_prefix("x")
    formula = f"y ~ {' + '.join(data.columns)}"
    data["y"] = np.sin(2 * data.x0) + rng.normal(0, 0.3, 50)
    fit = bk.GP(formula).fit(data, seed=1, inference=inference)
    assert fit.loo().elpd == pytest.approx(fit.kfold(50).elpd, abs=2)


def test_gp_high_k_row_is_refitted(line, monkeypatch):
    kernel = bk.kernels.RBF(lengthscale=1.0, amplitude=1.0)
    fit = bk.GP("y ~ x", kernel, bk.likelihoods.Normal(sigma=0.5)).fit(line.data)
    exact, methods = fit.backend.direct_loo()
    high = np.arange(40) == 3
    monkeypatch.setattr(fit.backend, "direct_loo", lambda: (exact + 9 * high, methods))
    monkeypatch.setattr(type(fit.backend), "direct_pareto_k", np.where(high, 0.9, np.nan))
    assert fit.loo().method[3] == "refit"
    np.testing.assert_allclose(fit.loo().elpd_i, exact, atol=1e-6)


def test_loo_predictions_match_closed_form(with_outlier):
    actual, exact = elpd.LooPredictions.of(with_outlier.fit), with_outlier.build_loo_distribution()
    y, (mean, sd) = with_outlier.y, exact.args
    z = (y - mean) / sd
    crps = sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    np.testing.assert_allclose(actual.mean, mean, atol=0.05)
    np.testing.assert_allclose(actual.sd, sd, rtol=0.05)
    np.testing.assert_allclose(actual.pit, exact.cdf(y), atol=0.02)
    np.testing.assert_allclose(actual.crps, crps, atol=0.06)


def test_count_pit_is_uniform(rng):
    x = rng.integers(3, size=2000)
    data = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(x / 2 - 1))})
    pit = elpd.LooPredictions.of(bk.Regression("y ~ x", "poisson").fit(data, seed=1)).pit
    assert stats.kstest(pit, "uniform").pvalue > 0.01


@pytest.mark.slow
def test_censored_pit_is_uniform(rng):
    x = rng.normal(size=600)
    data = {"x": x, "y": (x + rng.normal(size=600)).clip(-1, 1)}
    censored = bk.likelihoods.Censored("normal", lower=-1, upper=1)
    pit = elpd.LooPredictions.of(bk.Regression("y ~ x", censored).fit(data, seed=1)).pit
    assert stats.kstest(pit, "uniform").pvalue > 0.01


def test_numeric_measures_match_closed_form(line, rng):
    table, exact = line.fit.measures(prob=0.8), line.build_loo_distribution()
    errors = (line.y - exact.mean()) ** 2
    inside = np.abs(exact.cdf(line.y) - 0.5) < 0.4
    assert table.estimate["rmse"] == pytest.approx(errors.mean() ** 0.5, abs=0.005)
    assert table.estimate["r2"] == pytest.approx(1 - errors.mean() / line.y.var(), abs=0.005)
    assert table.estimate["coverage"] == pytest.approx(inside.mean(), abs=0.026)
    resamples = rng.integers(40, size=(4000, 40))
    assert table.se["rmse"] == pytest.approx((errors[resamples].mean(1) ** 0.5).std(), rel=0.15)
    r2 = 1 - errors[resamples].mean(1) / line.y[resamples].var(1)
    assert table.se["r2"] == pytest.approx(r2.std(), rel=0.25)


def test_classifier_measures_match_sklearn(rng):
    from sklearn import metrics

    x = rng.normal(size=300)
    is_positive = x + rng.logistic(size=300) > 0
    data = pd.DataFrame({"x": x, "y": np.where(is_positive, "yes", "no")})
    fit = bk.Regression("y ~ x", "bernoulli").fit(data, seed=1)
    p, table = elpd.LooPredictions.of(fit).probabilities["yes"], fit.measures()
    np.testing.assert_allclose(np.log(np.where(is_positive, p, 1 - p)), fit.loo().elpd_i, atol=1e-9)
    expected = [
        *metrics.precision_recall_fscore_support(is_positive, p > 0.5, average="binary")[:3],
        metrics.roc_auc_score(is_positive, p),
        metrics.brier_score_loss(is_positive, p),
    ]
    np.testing.assert_allclose(table.estimate, expected)
    binomial = np.sqrt(expected[1] * (1 - expected[1]) / is_positive.sum())
    assert table.se["recall"] == pytest.approx(binomial, rel=0.2)
