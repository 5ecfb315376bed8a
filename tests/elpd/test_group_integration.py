"""Scores that integrate group effects out, against closed forms and dense grids."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayeskit as bk
from bayeskit import likelihoods, priors
from bayeskit.elpd import LooPredictions


def get_draws(fit, *names, stride=1):
    return [fit.posterior[name].ravel()[::stride] for name in names]


def compute_normal_loo(y, means, covariances):
    """Each row's LOO score, mean and PIT, with all group effects integrated out in closed form."""
    precisions = np.linalg.inv(covariances)
    variances = 1 / np.linalg.diagonal(precisions)
    conditional = stats.norm(y - variances * np.matvec(precisions, y - means), np.sqrt(variances))
    weights = 1 / conditional.pdf(y)
    summaries = conditional.mean(), conditional.cdf(y)
    return -np.log(weights.mean(0)), *(np.average(summary, 0, weights) for summary in summaries)


def match_groups(codes):
    return np.equal.outer(np.asarray(codes), np.asarray(codes))


def simulate_groups(rng, group_count, group_size, sd):
    g = np.arange(group_count).repeat(group_size)
    return g, rng.normal(0, sd, group_count)[g]


@pytest.mark.parametrize("group_size", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_small_group_loo_matches_closed_form(rng, group_size):
    g, effects = simulate_groups(rng, 120 // group_size, group_size, 3)
    x = rng.normal(size=120)
    y = rng.normal(x + effects, 0.5)
    fit = bk.Regression("y ~ x + (1|g)").fit({"y": y, "x": x, "g": g}, seed=1)
    intercept, slope, sd, noise = get_draws(fit, "Intercept", "x", "sd(1|g)", "sigma", stride=4)
    covariances = sd[:, None, None] ** 2 * match_groups(g) + noise[:, None, None] ** 2 * np.eye(120)
    scores, mean, pit = compute_normal_loo(y, intercept[:, None] + np.outer(slope, x), covariances)
    result, predictions = fit.loo(), LooPredictions.of(fit)
    assert result.elpd == pytest.approx(scores.sum(), abs=0.5)
    assert_allclose(result.elpd_i, scores, atol=0.15)
    assert set(result.method) <= {"psis", "integrated"} and not result.problems
    assert_allclose(predictions.mean, mean, atol=0.1)
    assert_allclose(predictions.pit, pit, atol=0.04)
    assert result.p == pytest.approx(fit.predict().log_density(y).sum() - result.elpd)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["nested", "nested_singletons", "crossed"])
def test_two_factor_loo_matches_closed_form(rng, design):
    a, effects = simulate_groups(rng, 30, 2 if design == "nested_singletons" else 4, 3)
    b = np.arange(len(a)) // (1 if design == "nested_singletons" else 2)
    b = rng.permutation(b) if design == "crossed" else b
    y = rng.normal(effects + rng.normal(size=len(a))[b], 0.3)
    fit = bk.Regression("y ~ (1|a) + (1|b)", likelihoods.Normal(sigma=0.3)).fit(
        {"y": y, "a": a, "b": b}, seed=1
    )
    intercept, sd_a, sd_b = get_draws(fit, "Intercept", "sd(1|a)", "sd(1|b)", stride=4)
    covariances = np.multiply.outer(sd_a**2, match_groups(a)) + 0.09 * np.eye(len(a))
    covariances += np.multiply.outer(sd_b**2, match_groups(b))
    scores = compute_normal_loo(y, intercept[:, None], covariances)[0]
    assert fit.loo().elpd == pytest.approx(scores.sum(), abs=1)


@pytest.mark.slow
def test_varying_slope_loo_matches_closed_form(rng):
    g, effects = simulate_groups(rng, 40, 3, 3)
    x = rng.normal(size=120)
    z = rng.normal(effects + (rng.normal(size=40)[g] + effects / 3) * x, 0.5)
    fit = bk.Regression("log(y) ~ x + (x|g)").fit({"y": np.exp(z), "x": x, "g": g}, seed=1)
    names = "Intercept", "x", "sd(1|g)", "sd(x|g)", "cor(1,x|g)", "sigma"
    intercept, slope, sd_1, sd_x, rho, sigma = (
        draws[:, None, None] for draws in get_draws(fit, *names, stride=4)
    )
    covariances = sd_1**2 + rho * sd_1 * sd_x * np.add.outer(x, x) + sd_x**2 * np.outer(x, x)
    covariances = covariances * match_groups(g) + sigma**2 * np.eye(120)
    scores = compute_normal_loo(z, (intercept + slope * x)[:, 0], covariances)[0] - z
    assert fit.loo().elpd == pytest.approx(scores.sum(), abs=0.5)


def build_case(name, rng, g, effects):
    """A response, its likelihood, and log p(y | draw, standardised effects v) for a grid of v."""
    line = np.linspace(-6, 6, 241)
    plane = np.stack(np.meshgrid(*[np.linspace(-5, 5, 41)] * 2)).reshape(2, -1)

    def compute_eta(draw, v, prefix=""):
        return draw[f"{prefix}Intercept"] + draw[f"{prefix}sd(1|g)"] * v

    if name == "poisson":
        y = rng.poisson(np.exp(1 + effects / 2))
        return y, name, line, lambda y, d: stats.poisson.logpmf(y, np.exp(compute_eta(d, line)))
    if name == "bernoulli":
        y = (rng.logistic(2 * effects) > 0).astype(int)
        return y, name, line, lambda y, d: special.log_expit((2 * y - 1) * compute_eta(d, line))
    if name == "student_t":
        y = effects + 0.5 * rng.standard_t(3, len(g))
        likelihood = likelihoods.StudentT(nu=3)
        return (
            y,
            likelihood,
            line,
            lambda y, d: stats.t.logpdf(y, 3, compute_eta(d, line), d["sigma"]),
        )
    if name == "ordered":

        def evaluate_ordered(y, draw):
            cutpoints = np.array([-np.inf, *draw.filter(like="cut"), np.inf])
            cdfs = special.expit(cutpoints[[y, y + 1]] - draw["sd(1|g)"] * line)
            return np.log(np.maximum(cdfs[1] - cdfs[0], 1e-300))

        return np.digitize(rng.logistic(2 * effects), [-6, -2, 2, 6]), name, line, evaluate_ordered
    if name == "categorical":

        def evaluate_categorical(y, draw):
            etas = [0 * plane[0], *(compute_eta(draw, plane[k - 1], f"{k}_") for k in (1, 2))]
            return special.log_softmax(etas, axis=0)[y[:, 0]]

        utilities = [0 * effects, 2 * effects, rng.normal(0, 5, len(g))[g]]
        return rng.gumbel(utilities).argmax(axis=0), name, plane, evaluate_categorical

    def evaluate_scale(y, draw):
        sigma = np.exp(compute_eta(draw, plane[1], "sigma_"))
        return stats.norm.logpdf(y, compute_eta(draw, plane[0]), sigma)

    y = rng.normal(effects / 3, np.exp(rng.normal(0, 0.4, len(g))[g]))
    return y, likelihoods.Normal(sigma="~ (1|g)"), plane, evaluate_scale


@pytest.mark.parametrize(
    "name",
    [
        "poisson",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("bernoulli", "student_t", "ordered", "categorical", "modelled_sigma")
        ),
    ],
)
def test_non_gaussian_scores_match_grid(rng, name):
    g, effects = simulate_groups(rng, 30, 2, 3)
    g[-1] = 30  # two groups of one
    y, likelihood, grid, evaluate = build_case(name, rng, g, effects)
    # Pairs hardly identify the spread of sigma, so that it needs an informative prior.
    model_priors = (
        {"sigma_sd(1|g)": priors.HalfStudentT(30, 0.3)} if name == "modelled_sigma" else {}
    )
    fit = bk.Regression("y ~ (1|g)", likelihood, model_priors).fit({"y": y, "g": g}, seed=1)
    log_prior = special.log_softmax(-(np.atleast_2d(grid) ** 2).sum(axis=0) / 2)
    draws = pd.DataFrame({key: values.ravel()[::4] for key, values in fit.posterior.items()})
    conditionals, marginals, joints = [], [], []
    for _, draw in draws.iterrows():
        log_p = evaluate(y[:, None], draw)
        group_log_p = match_groups(g) @ log_p + log_prior
        joints.append(np.logaddexp.reduce(group_log_p[0]))
        conditionals.append(special.logsumexp([group_log_p, group_log_p - log_p], axis=2))
        marginals.append(special.logsumexp(log_p + log_prior, axis=1))
    expected = -special.logsumexp(np.diff(conditionals, axis=1)[:, 0], axis=0, b=1 / len(draws))
    result = fit.loo()
    marginal = special.logsumexp(marginals, axis=0, b=1 / len(draws))
    new = fit.predict(groups="new").log_density(y)
    joint = fit.backend.held_out_log_likelihood(pd.DataFrame({"y": y[:2], "g": 99}))
    assert result.elpd == pytest.approx(expected.sum(), abs=0.5)
    assert_allclose(new, marginal, atol=0.05)
    assert np.log(np.exp(joint).mean()) == pytest.approx(np.log(np.exp(joints).mean()), abs=0.05)
    if fit.observed.labels:
        probabilities = LooPredictions.of(fit).probabilities.to_numpy()[np.arange(60), y]
        assert_allclose(probabilities, np.exp(expected), atol=0.04)


@pytest.fixture(scope="module")
def precise_fit():
    """Groups whose sd is 100 times the noise."""
    rng = np.random.default_rng(0)
    g, effects = simulate_groups(rng, 20, 6, 10)
    return bk.Regression("y ~ (1|g)").fit({"y": rng.normal(effects, 0.1), "g": g}, seed=1)


def build_marginal(fit):
    intercept, sd, sigma = get_draws(fit, "Intercept", "sd(1|g)", "sigma")
    return stats.norm(intercept, np.hypot(sd, sigma))


def test_new_group_matches_closed_form(precise_fit):
    y, marginal = np.array([-70, 0, 30]), build_marginal(precise_fit)
    new = precise_fit.predict({"g": [99, 99, 98]})
    assert_allclose(new.log_density(y), np.log(marginal.pdf(y[:, None]).mean(axis=1)))
    assert_allclose(new.cdf(y), marginal.cdf(y[:, None]).mean(axis=1))
    bounds = np.array(new.interval(0.9))[:, :1]
    assert_allclose(marginal.cdf(bounds).mean(axis=1), [0.05, 0.95], atol=0.012)


def test_grouped_kfold_matches_closed_form(precise_fit):
    result, data = precise_fit.kfold(2, group="g"), precise_fit.data
    refit = precise_fit.refit(np.flatnonzero(result.folds), seed=2)
    y = data.y[result.folds == 0].to_numpy()
    expected = np.log(build_marginal(refit).pdf(y[:, None]).mean(axis=1))
    assert_allclose(result.elpd_i[result.folds == 0], expected, atol=0.1)


@pytest.mark.parametrize(
    ("likelihood", "largest_y"),
    [
        (likelihoods.StudentT(sigma=0.1, nu=3), 55),
        (likelihoods.Quantile(q=0.9, sigma=0.05), 55),
        (likelihoods.Censored(likelihoods.Normal(sigma=0.1), lower=-20, upper=30), 30),
    ],
    ids=["heavy_tail", "kink", "one_sided"],
)
def test_narrow_likelihood_matches_grid(likelihood, largest_y):
    pinned = {"Intercept": priors.Normal(0, 1e-6), "sd(1|g)": priors.LogNormal(np.log(10), 1e-6)}
    model = bk.Regression("y ~ (1|g)", likelihood, pinned)
    prior = model.prior_draws({"y": [0.0, 1.0], "g": [0, 1]}, draws=100, seed=1)
    y, eta = np.array([-20, 2, largest_y]), np.arange(-99, 99, 0.005)
    expected = np.log(likelihood.density(y[:, None], eta) @ stats.norm.pdf(eta, 0, 10) * 0.005)
    assert_allclose(prior.predict({"g": [7, 8, 9]}).log_density(y), expected, atol=0.05)


def test_prediction_names_new_groups():
    data = bk.datasets.load("grunfeld")
    fit = bk.Regression("invest ~ (1|firm)").prior_draws(data, draws=10, seed=1)
    new = {"firm": ["us steel", "IBM", "Acme"]}
    for predictive in (fit.predict(new), fit.predict_mean(new)):
        assert predictive.new_groups == {"firm": ["Acme", "us steel"]}
        assert "'Acme', 'us steel' (did you mean 'US Steel'?)" in predictive.note
    for predictive in (fit.predict(), fit.predict(data), fit.predict(new, groups="new")):
        assert (predictive.new_groups, predictive.note) == ({}, "")


def test_new_group_crossed_with_known_groups_matches_closed_form(rng):
    a, b = np.divmod(np.arange(48), 6)
    y = rng.normal(size=8)[a] + rng.normal(size=6)[b] + 0.5 * rng.normal(size=48)
    data = pd.DataFrame({"y": y, "a": a, "b": b})
    fit = bk.Regression("y ~ (1|a) + (1|b)").fit(data[a > 0], seed=1)
    means = fit.idata["posterior"]["(1|b)"].to_numpy().reshape(-1, 6)
    means = means + fit.posterior["Intercept"].reshape(-1, 1)
    sigma, sd = (fit.posterior[name].ravel() for name in ("sigma", "sd(1|a)"))
    expected = [
        stats.multivariate_normal(means[i], sigma[i] ** 2 * np.eye(6) + sd[i] ** 2).logpdf(y[:6])
        for i in range(20)
    ]
    np.testing.assert_allclose(fit.backend.held_out_log_likelihood(data[:6])[:20], expected)
