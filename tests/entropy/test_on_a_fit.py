from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayeskit as bk
from bayeskit import entropy, kernels, likelihoods, priors
from bayeskit.predictive import Labels, Mixture

X = np.linspace(-1, 1, 12)
DATA = pd.DataFrame({"x": X, "y": 2 * X + 0.5 * np.cos(9 * X)})
NEW = pd.DataFrame({"x": [0.1, 4.0, -1.5]}, index=["near", "far", "edge"])


def compute_normal_divergence(mean, sd, prior_sd):
    return np.log(prior_sd / sd) + (sd**2 + mean**2) / (2 * prior_sd**2) - 0.5


def test_conjugate_regression_matches_closed_form():
    model = bk.Regression("y ~ 0 + x", likelihoods.Normal(sigma=0.5), {"x": priors.Normal(0, 3)})
    fit = model.fit(DATA, seed=1)
    variance = 1 / (X @ X / 0.25 + 1 / 9)

    split = entropy.predictive_entropy(fit, NEW)
    assert split.noise == pytest.approx(stats.norm(0, 0.5).entropy(), abs=0.01)
    exact = np.log1p(variance * NEW["x"].to_numpy() ** 2 / 0.25) / 2
    assert split.lack_of_knowledge == pytest.approx(exact, rel=0.1)
    assert split.ranking.tolist() == ["far", "edge", "near"]

    gain = compute_normal_divergence(variance * X @ DATA["y"] / 0.25, variance**0.5, 3)
    assert entropy.information_gain(fit) == pytest.approx({"x": gain}, abs=0.05)


def test_intercept_gain_uses_implied_prior():
    explicit_priors = {"Intercept_centered": priors.Normal(0, 2), "x": priors.Normal(0, 3)}
    fit = bk.Regression("y ~ x", likelihoods.Normal(sigma=0.5), explicit_priors).fit(
        DATA.assign(x=X + 1), seed=1
    )
    draws, gain = fit.posterior["Intercept"], entropy.information_gain(fit)["Intercept"]
    assert gain == pytest.approx(
        compute_normal_divergence(draws.mean(), draws.std(), 13**0.5), abs=0.2
    )
    assert gain.method == "simulated prior"


def test_gp_split_matches_closed_form():
    kernel, noise = kernels.RBF(lengthscale=0.7, amplitude=2), likelihoods.Normal(sigma=0.3)
    fit = bk.GP("y ~ x", kernel, noise, mean="zero").fit(DATA, seed=1)
    cross = kernel(NEW["x"], X)
    variance = 4 - np.sum(cross @ np.linalg.inv(kernel(X) + 0.09 * np.eye(12)) * cross, axis=1)

    split = entropy.predictive_entropy(fit, NEW, base=2)
    assert split.lack_of_knowledge == pytest.approx(np.log2(1 + variance / 0.09) / 2)
    assert split.noise == pytest.approx(stats.norm(0, 0.3).entropy() / np.log(2), abs=1e-3)


def test_response_transform_shifts_only_noise():
    plain = bk.GP("y ~ x").fit(DATA, seed=1)
    logged = bk.GP("log(y) ~ x").fit(DATA.assign(y=np.exp(DATA["y"])), seed=1)
    first, second = (entropy.predictive_entropy(fit) for fit in (plain, logged))
    assert second.lack_of_knowledge == pytest.approx(first.lack_of_knowledge, abs=0.01)
    assert second.total == pytest.approx(first.total + plain.predict().mean, abs=0.01)


def build_fake_fit(likelihood, eta, labels=None, **parameters):
    values = {"eta": eta[None], **parameters}
    mixture = Mixture(likelihood, lambda _: values, pd.Index([0]), draws=len(eta), labels=labels)
    return SimpleNamespace(predict=lambda _: mixture)


def assert_split(fit, probabilities, log_width=0.0, tolerance=0.01):
    """Compare with sums over a table of outcomes by draws."""
    split = entropy.predictive_entropy(fit)
    total = special.entr(probabilities.mean(1)).sum()
    information = total - special.entr(probabilities).sum(0).mean()
    assert split.total == pytest.approx(total + log_width, abs=tolerance)
    assert split.lack_of_knowledge == pytest.approx(information, rel=3 * tolerance)


@pytest.mark.parametrize("centre", [0, -12])
def test_binary_split_matches_exact_sum(rng, centre):
    eta = rng.normal(centre, 1, 500)
    fit = build_fake_fit(likelihoods.Bernoulli(), eta, Labels(pd.Index(["no", "yes"])))
    assert_split(fit, special.expit([-eta, eta]), tolerance=1e-8)


@pytest.mark.parametrize("rate", [0.5, 20, 1000])
def test_count_split_matches_exact_sum(rng, rate):
    eta = rng.normal(np.log(rate), 0.1, 500)
    table = stats.poisson.pmf(np.arange(2000)[:, None], np.exp(eta))
    assert_split(build_fake_fit(likelihoods.Poisson(), eta), table)


def test_zero_inflated_split_matches_exact_sum(rng):
    eta = rng.normal(np.log(300), 0.05, 500)
    table = 0.7 * stats.poisson.pmf(np.arange(600)[:, None], np.exp(eta))
    table[0] += 0.3
    fit = build_fake_fit(likelihoods.ZeroInflated(likelihoods.Poisson()), eta, zero=0.3)
    assert_split(fit, table, tolerance=0.03)


def test_censored_split_matches_closed_form():
    floored = likelihoods.Censored(likelihoods.Normal(), lower=0)
    fit = build_fake_fit(floored, np.zeros(4000), lower=0.0, sigma=0.1)
    exact = np.log(2) + 0.5 * stats.halfnorm(scale=0.1).entropy()
    split = entropy.predictive_entropy(fit)
    assert split.noise == pytest.approx(exact, abs=0.03)
    assert split.lack_of_knowledge == pytest.approx(0, abs=1e-12)


def test_student_t_split_matches_fine_grid(rng):
    eta = rng.normal(0, 0.5, 200)
    table = stats.t.pdf(np.arange(-200, 200, 0.1)[:, None] - eta, 3) * 0.1
    fit = build_fake_fit(likelihoods.StudentT(), eta, sigma=1.0, nu=3.0)
    assert_split(fit, table, np.log(0.1), tolerance=0.02)


def test_information_gain_matches_closed_form(rng):
    narrow = rng.normal(0.5, 0.01, 4000)
    posterior = {
        "untouched": rng.exponential(size=4000),
        "scale": np.exp(narrow),
        "resampled": rng.choice(narrow[:800], 4000),
        "flat": narrow,
    }
    explicit_priors = {
        "untouched": priors.Exponential(1),
        "scale": priors.LogNormal(0, 2),
        "resampled": priors.Normal(0, 2),
        "flat": priors.Flat(),
    }
    gain = compute_normal_divergence(0.5, 0.01, 2)
    expected = {"untouched": 0, "scale": gain, "resampled": gain, "flat": np.inf}
    gains = entropy.information_gain(SimpleNamespace(posterior=posterior, priors=explicit_priors))
    assert gains == pytest.approx(expected, abs=0.08)


def test_map_fit_information_gain_raises():
    with pytest.raises(ValueError, match='inference="bayes"'):
        entropy.information_gain(bk.GP("y ~ x").fit(DATA, inference="map", seed=1))
