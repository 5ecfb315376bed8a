import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayeskit as bk
from bayeskit import likelihoods, priors
from bayeskit.elpd import held_out
from bayeskit.elpd.folds import create_folds
from bayeskit.maths import log_mean_exp


def test_kfold_matches_closed_form(line):
    result = line.fit.kfold(4)
    exact = [line.score([i], np.flatnonzero(result.folds != result.folds[i])) for i in range(40)]
    np.testing.assert_allclose(result.elpd_i, exact, atol=0.05)
    assert result.elpd + result.p == pytest.approx(line.fit.loo().elpd + line.fit.loo().p)
    assert (result.kind, result.n_folds, result.question) == ("loo_kfold", 4, "4-fold")


def test_kfold_reuses_compiled_model(line):
    from bayeskit.regression.target import _COMPILED

    before = set(_COMPILED)
    line.fit.kfold(3)
    assert before == set(_COMPILED) != set()


def test_kfold_is_deterministic(line):
    np.testing.assert_array_equal(line.fit.kfold(2).elpd_i, line.fit.kfold(2).elpd_i)


def test_stratified_folds_are_balanced(rng):
    data = pd.DataFrame({"kind": rng.choice(["rare", "usual"], 203, p=[0.1, 0.9])})
    folds = create_folds(data, 10, stratify="kind")
    counts = pd.crosstab(folds, data.kind)
    assert np.ptp(np.bincount(folds)) == 1
    assert (counts.max() - counts.min()).max() <= 1
    assert not np.array_equal(folds, create_folds(data, 10, stratify="kind", seed=1))


def test_grouped_folds_and_clustered_se(line):
    result = line.fit.kfold(2, group="g")
    assert (line.data.assign(fold=result.folds).groupby("g").fold.nunique() == 1).all()
    totals = np.bincount(line.data.g, result.elpd_i)
    assert result.se == pytest.approx(np.sqrt(5) * totals.std(ddof=1))


def test_logo_matches_closed_form(line):
    result, g = line.fit.logo("g"), line.data.g
    exact = [line.score(np.flatnonzero(g == code), np.flatnonzero(g != code)) for code in range(5)]
    np.testing.assert_allclose(result.elpd_i, exact, atol=0.1)
    assert result.rows.tolist() == [0, 1, 2, 3, 4]


def test_logo_fold_fallback(line):
    result, g = line.fit.logo("g", max_refits=2), line.data.g
    others = [np.flatnonzero(result.folds != result.folds[code]) for code in range(5)]
    exact = [line.score(np.flatnonzero(g == code), others[code]) for code in range(5)]
    np.testing.assert_allclose(result.elpd_i, exact, atol=0.15)
    assert "2 folds" in str(result)


@pytest.fixture(scope="module")
def outlier_case(line):
    """Row 32 is 200 sds off a line, on the log scale so that a missing Jacobian would show."""
    z = line.y + 100 * (line.data.index == 32)
    exact = type(line)(line.data.assign(y=z))
    exact.fit = bk.Regression("log(y) ~ x", line.fit.likelihood, line.fit.model.priors).fit(
        line.data.assign(y=np.exp(z)), seed=1
    )
    return lambda rows, others: exact.score(rows, others) - z[rows].sum(), exact.fit


def test_kfold_outlier_evidence(outlier_case):
    score, fit = outlier_case
    result = fit.kfold(folds=np.arange(40) == 32)
    assert result.method[32] == "evidence" and not result.problems
    assert result.elpd_i[32] == pytest.approx(score([32], np.delete(range(40), 32)), abs=0.15)
    result = fit.kfold(4)
    exact = [score([i], np.flatnonzero(result.folds != result.folds[i])) for i in range(40)]
    np.testing.assert_allclose(result.elpd_i, exact, atol=0.5)
    assert set(result.method[result.folds == result.folds[32]].drop(32)) == {"kfold"}


@pytest.mark.parametrize("max_refits", [5, 2])
def test_logo_outlier_evidence(outlier_case, max_refits):
    score, fit = outlier_case
    result, g = fit.logo("g", max_refits=max_refits), fit.data.g
    others = [np.flatnonzero(result.folds != result.folds[code]) for code in range(5)]
    exact = [score(np.flatnonzero(g == code), others[code]) for code in range(5)]
    np.testing.assert_allclose(result.elpd_i, exact, atol=0.5)
    assert result.method[2] == "evidence" and not result.problems


@pytest.mark.parametrize(("horizon", "exact"), [(1, False), (2, True)])
def test_lfo_outlier_evidence(outlier_case, horizon, exact):
    score, fit = outlier_case
    result = fit.lfo(start=28, horizon=horizon, exact=exact)
    expected = [score(np.arange(t, t + horizon), np.arange(t)) for t in range(28, 41 - horizon)]
    np.testing.assert_allclose(result.elpd_i, expected, atol=0.5)
    assert result.method[32] == "evidence" and not result.problems


def test_outlying_group_matches_quadrature(rng):
    g = np.arange(48) % 12
    y = rng.normal(0.3 * rng.normal(size=12)[g], 0.2) + 30 * (g == 3)
    model_priors = {"Intercept": priors.Normal(0, 2), "sd(1|g)": priors.HalfNormal(2)}
    model = bk.Regression("y ~ (1|g)", likelihoods.Normal(sigma=0.2), model_priors)
    fit = model.fit({"y": y, "g": g}, seed=1)

    def compute_log_evidence(rows):
        same, noise = g[rows] == g[rows, None], 0.04 * np.eye(len(rows))
        log_densities = [
            stats.multivariate_normal(cov=4 + sd**2 * same + noise).logpdf(y[rows])
            + (np.log(sd) - sd**2 / 8)
            for sd in np.geomspace(0.01, 20, 150)
        ]
        return special.logsumexp(log_densities)

    others, group_rows = np.flatnonzero(g != 3), np.flatnonzero(g == 3)
    exact = compute_log_evidence(np.arange(48)) - compute_log_evidence(others)
    assert fit.logo(g == 3).elpd_i[1] == pytest.approx(exact, abs=0.3)
    exact = [
        compute_log_evidence(np.append(others, row)) - compute_log_evidence(others)
        for row in group_rows
    ]
    np.testing.assert_allclose(fit.kfold(folds=g == 3).elpd_i[group_rows], exact, atol=0.3)


def test_ordinary_rows_skip_evidence(line, monkeypatch):
    monkeypatch.setattr(type(line.fit.backend), "_estimate_log_evidence", pytest.fail)
    results = line.fit.kfold(2), line.fit.logo("g"), line.fit.lfo(start=35)
    assert [result.methods for result in results] == ["kfold", "refit", "psis, 2 refit"]


def test_low_ess_is_reported(outlier_case, monkeypatch):
    _, fit = outlier_case
    monkeypatch.setattr(held_out, "MAX_EVIDENCE_FITS", 0)
    assert "unreliable for row" in fit.kfold(2).problems[0]
    assert "group" in fit.logo("g", max_refits=2).problems[0]
    assert "time 32" in fit.lfo(start=32, horizon=8).problems[0]


def test_new_group_slopes_match_closed_form(rng):
    g, x = np.arange(360) % 6, rng.normal(size=360)
    y = rng.normal(size=6)[g] + rng.normal(size=6)[g] * x + rng.normal(0, 0.05, 360)
    data = pd.DataFrame({"g": g, "x": x, "y": y})
    model = bk.Regression("y ~ x + (1 + x||g)", likelihoods.Normal(sigma=0.05))
    refit = model.fit(data, seed=1).refit(np.flatnonzero(g > 0), seed=1)
    design, draws = np.column_stack([np.ones(60), x[g == 0]]), refit.posterior
    names = ("Intercept", "x", "sd(1|g)", "sd(x|g)")
    exact = [
        stats.multivariate_normal(
            design @ draw[:2], design * draw[2:] ** 2 @ design.T + np.eye(60) / 400
        ).logpdf(y[g == 0])
        for draw in np.column_stack([draws[name].ravel()[::8] for name in names])
    ]
    expected = special.logsumexp(exact, b=1 / len(exact))
    assert log_mean_exp(refit.backend.held_out_log_likelihood(data[g == 0])) == pytest.approx(
        expected, abs=0.15
    )


def test_new_count_group_matches_quadrature(rng):
    g = np.arange(160) % 8
    data = pd.DataFrame({"g": g, "y": rng.poisson(np.exp(2 + rng.normal(size=8))[g])})
    fit = bk.Regression("y ~ 1 + (1|g)", "poisson", {"sd(1|g)": priors.HalfNormal(1)}).fit(
        data, seed=1
    )
    new = pd.DataFrame({"g": 99, "y": rng.poisson(60, 30)})
    eta = np.linspace(3.5, 4.7, 400)[:, None]
    population = stats.norm(fit.posterior["Intercept"].ravel(), fit.posterior["sd(1|g)"].ravel())
    log_densities = stats.poisson.logpmf(new.y, np.exp(eta)).sum(1) + np.log(
        population.pdf(eta).mean(1)
    )
    assert log_mean_exp(fit.backend.held_out_log_likelihood(new)) == pytest.approx(
        special.logsumexp(log_densities, b=1.2 / 399), abs=0.03
    )


@pytest.mark.parametrize(
    ("horizon", "start", "exact"), [(1, 10, False), (3, 20, False), (2, 36, True)]
)
def test_lfo_matches_closed_form(line, horizon, start, exact):
    result = line.fit.lfo(start=start, horizon=horizon, exact=exact)
    origins = range(start, 41 - horizon)
    expected = [line.score(np.arange(t, t + horizon), np.arange(t)) for t in origins]
    np.testing.assert_allclose(result.elpd_i, expected, atol=0.15)
    assert result.rows.tolist() == list(origins)
    assert set(result.method) == ({"refit"} if exact else {"refit", "psis"})


def test_change_point_triggers_refit(line):
    data = line.data.assign(y=line.y + 4 * (line.data.index >= 11))
    broken = type(line)(data)
    result = broken.fit.lfo(start=10)
    assert result.n_refits > line.fit.lfo(start=10).n_refits
    expected = [broken.score([t], np.arange(t)) for t in range(10, 40)]
    assert set(result.method) == {"psis", "refit", "evidence"}
    np.testing.assert_allclose(result.elpd_i, expected, atol=0.15)


def test_tied_times_are_forecast_jointly(line):
    g = line.data.g
    result = line.fit.lfo(pd.Timestamp("2020-01-31") - pd.to_timedelta(g, "D"), start=3)
    expected = [line.score(np.flatnonzero(g == code), np.flatnonzero(g > code)) for code in (1, 0)]
    np.testing.assert_allclose(result.elpd_i, expected, atol=0.1)


def test_gp_lfo_matches_closed_form(line):
    kernel = bk.kernels.RBF(lengthscale=1.0, amplitude=1.0)
    fit = bk.GP("y ~ x", kernel, likelihoods.Normal(sigma=0.5), mean="zero").fit(line.data)
    root = np.linalg.cholesky(kernel(line.data[["x"]].to_numpy()) + np.eye(40) / 4)
    one_step = stats.norm.logpdf(np.linalg.solve(root, line.y)) - np.log(root.diagonal())
    result = fit.lfo(start=5)
    np.testing.assert_allclose(result.elpd_i, one_step[5:], atol=1e-6)
    assert "conditioned" in set(result.method)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.kfold(1), "k must be a whole number from 2 to 40"),
        (lambda fit: fit.kfold(group="g"), "from 2 to 5"),
        (lambda fit: fit.kfold(2, group="g", stratify="g"), "not both"),
        (lambda fit: fit.kfold(folds=[0, 1]), "each of the 40 rows"),
        (lambda fit: fit.kfold(folds=np.arange(40) % 2, group="g"), "split a group"),
        (lambda fit: fit.logo("gg"), "no column 'gg'"),
        (lambda fit: fit.logo(np.zeros(40)), "only one value"),
        (lambda fit: fit.lfo(np.zeros(40)), "same time"),
        (lambda fit: fit.lfo(start=40), "start must be"),
        (lambda fit: fit.lfo(np.repeat(["May", "June"], 20)), "numbers or dates"),
        (lambda fit: fit.loo(max_refits=0), "max_refits"),
        (lambda fit: fit.measures(prob=90), "between 0 and 1"),
    ],
)
def test_invalid_arguments(line, call, message):
    with pytest.raises(ValueError, match=message):
        call(line.fit)
