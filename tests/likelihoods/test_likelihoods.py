import numpy as np
import pytest
from scipy import integrate, stats

from bayeskit import likelihoods as lk

CASES = [
    (lk.Normal(), {"sigma": 1.5}),
    (lk.Normal(link="log"), {"sigma": 1.5}),
    (lk.StudentT(), {"sigma": 1.5, "nu": 7.0}),
    (lk.LogNormal(), {"sigma": 0.4}),
    (lk.Gamma(), {"shape": 3.0}),
    (lk.Weibull(), {"shape": 1.7}),
    (lk.Exponential(), {}),
    (lk.SkewNormal(), {"sigma": 1.5, "alpha": -4.0}),
    (lk.Beta(), {"phi": 8.0}),
    (lk.Hurdle("lognormal"), {"zero": 0.3, "sigma": 0.4}),
    (lk.Hurdle("gamma"), {"zero": 0.3, "shape": 3.0}),
    (lk.ZeroOneInflated("beta"), {"zoi": 0.3, "coi": 0.2, "phi": 8.0}),
    (lk.Censored("weibull", entry=0.6), {"entry": 0.6, "shape": 1.7}),
    (lk.Censored("normal", upper=3, entry=0.0), {"entry": 0.0, "upper": 3.0, "sigma": 1.5}),
    (lk.Quantile(0.8), {"q": 0.8, "sigma": 0.5}),
    (lk.Bernoulli(), {}),
    (lk.Bernoulli(link="probit"), {}),
    (lk.Bernoulli(link="cloglog"), {}),
    (lk.Binomial(9), {"trials": 9.0}),
    (lk.BetaBinomial(9), {"trials": 9.0, "phi": 4.0}),
    (lk.Poisson(), {}),
    (lk.NegativeBinomial(), {"phi": 1.5}),
    (lk.ZeroInflated("poisson"), {"zero": 0.3}),
    (lk.Hurdle("negative_binomial"), {"zero": 0.3, "phi": 1.5}),
    (lk.Truncated("poisson", 2, 6), {"lower": 2.0, "upper": 6.0}),
    (lk.Truncated("negative_binomial", 1), {"lower": 1.0, "phi": 2.0}),
    (lk.Truncated("normal", 1), {"lower": 1.0, "sigma": 1.5}),
    (lk.Truncated("gamma", upper=2), {"upper": 2.0, "shape": 3.0}),
    (lk.Censored("poisson", 1, 3), {"lower": 1.0, "upper": 3.0}),
    (lk.Censored("student_t", 0, 2), {"lower": 0.0, "upper": 2.0, "sigma": 1.0, "nu": 5.0}),
]
each_case = pytest.mark.parametrize(("likelihood", "further"), CASES, ids=repr)
ETA = np.array(0.6)


def compute_expectation(likelihood, further, function, limit=np.inf):
    """E[function(y); y ≤ upto], from the density alone."""

    def weighted(y):
        y = np.asarray(y, dtype=float)
        return function(y) * np.exp(likelihood.log_density_anywhere(y, eta=ETA, **further))

    if likelihood.discrete:
        return weighted(np.arange(min(limit, 300) // 1 + 1)).sum()
    lower, upper = further.get("lower", -80), min(further.get("upper", 80), limit)
    total = integrate.quad(weighted, lower, upper, points=[0, 0.6, 1], limit=200)[0]
    points = np.unique([lower, 0.0, 1.0, further.get("upper", 80)])
    is_mass = likelihood.is_probability(points, **further) & (points <= limit)
    return total + weighted(points[is_mass]).sum()


@each_case
def test_moments_and_cdf_match_quadrature(likelihood, further):
    mean, variance = likelihood.moments(eta=ETA, **further)
    assert compute_expectation(likelihood, further, np.ones_like) == pytest.approx(1, abs=1e-7)
    assert compute_expectation(likelihood, further, lambda y: y) == pytest.approx(mean, rel=1e-4)
    spread = compute_expectation(likelihood, further, lambda y: (y - mean) ** 2)
    assert spread == pytest.approx(variance, rel=1e-3)
    below = compute_expectation(likelihood, further, np.ones_like, limit=float(mean))
    assert likelihood.cdf(mean, eta=ETA, **further) == pytest.approx(below, abs=1e-7)


@each_case
def test_samples_match_cdf(likelihood, further, rng):
    draws = likelihood.sample(rng, (20_000,), eta=ETA, **further)
    quantiles = np.quantile(draws, np.linspace(0.05, 0.95, 10), method="lower")
    fractions = (draws[:, None] <= quantiles).mean(axis=0)
    np.testing.assert_allclose(fractions, likelihood.cdf(quantiles, eta=ETA, **further), atol=0.015)


@pytest.mark.parametrize(
    ("likelihood", "further"),
    [case for case in CASES if type(case[0]).log_tails is not lk.Likelihood.log_tails],
    ids=repr,
)
def test_log_tails_match_scipy(likelihood, further):
    reference = likelihood.distribution(ETA, **further)
    y = reference.ppf([0.001, 0.3, 0.9999])
    tails = likelihood.log_tails(y, ETA, **further)
    np.testing.assert_allclose(tails, [reference.logcdf(y), reference.logsf(y)], rtol=1e-8)


def test_truncated_poisson_normaliser():
    ratio = lk.Poisson().density(4, 3.0) / lk.Truncated(lk.Poisson(), 2, 6).density(4, 3.0)
    assert ratio == pytest.approx(0.7673432, abs=1e-7)


def test_censored_rows_use_tail():
    censored, indicators = lk.Censored("weibull", right="c"), {"right": np.array([0, 1])}
    scores = censored.log_density(np.array([2.0, 2.0]), eta=0.0, shape=1.5, **indicators)
    reference = stats.weibull_min(1.5)
    np.testing.assert_allclose(scores, [reference.logpdf(2), reference.logsf(2)])
    assert censored.is_probability(np.array([2.0, 2.0]), **indicators).tolist() == [False, True]


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_ordered_matches_cdf_differences(link):
    likelihood = lk.Ordered(link=link)
    values = {"eta": np.full((4, 1), 0.3), "cutpoints": np.array([[-1.0], [0.2], [1.1]])}
    cdf = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[link].cdf
    expected = np.diff(cdf(np.array([-50, -1, 0.2, 1.1, 50]) - 0.3))
    scores = likelihood.log_density(np.arange(4.0)[:, None], **values)
    np.testing.assert_allclose(np.exp(scores[:, 0]), expected)
    np.testing.assert_allclose(likelihood.probabilities(**values)[:, 0, 0], expected)


def test_categorical_matches_softmax(rng):
    eta = np.array([1.0, -0.5]).reshape(2, 1, 1)
    expected = np.exp([0, 1, -0.5]) / np.exp([0, 1, -0.5]).sum()
    draws = lk.Categorical().sample(rng, (1, 20_000), eta=eta)
    np.testing.assert_allclose(lk.Categorical().probabilities(eta).ravel(), expected)
    np.testing.assert_allclose(np.bincount(draws[0]) / 20_000, expected, atol=0.015)


def test_extreme_logit_is_finite():
    scores = lk.Bernoulli().log_density(np.array([0.0, 1.0]), 800.0)
    assert scores.tolist() == [-800, 0]


def test_log_likelihood_broadcasts():
    y, mu, sigma = [1.0, 2.0, 6.0], np.linspace(0, 6, 61), np.linspace(1, 4, 301)
    surface = lk.Normal().log_likelihood(y, mu[:, None], sigma=sigma)
    i, j = np.unravel_index(surface.argmax(), surface.shape)
    assert (mu[i], sigma[j]) == pytest.approx((np.mean(y), np.std(y)), abs=0.01)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: lk.resolve("gaussian"), "one of the names normal"),
        (lambda: lk.resolve("binomial"), 'trials="n"'),
        (lambda: lk.Normal(sigma=-1), "between 0 and inf"),
        (lambda: lk.Poisson(link="logit"), "takes the links log"),
        (lambda: lk.Binomial("~ x"), "not a formula"),
        (lambda: lk.ZeroInflated("normal"), "count likelihood"),
        (lambda: lk.Truncated("normal"), "needs a limit"),
        (lambda: lk.Truncated("normal", 3, 1), "lower below upper"),
        (lambda: lk.Truncated("normal", np.int64(3), np.int64(1)), "lower below upper"),
        (lambda: lk.Censored("bernoulli", 0), "log_tails"),
        (lambda: lk.Normal().density(0, 0), "mu, sigma"),
    ],
)
def test_invalid_arguments_raise(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()


CLOSED_FORM_CASES = [case for case in CASES if type(case[0]).part is not lk.Likelihood.part]
HEAVY_TAIL_CASES = [(lk.StudentT(), {"sigma": 1.5, "nu": nu}) for nu in (0.7, 1.0, 1.5, 2.0)]


def compute_scipy_moments(reference, lower, upper):
    start, end = reference.support()
    limits = {"lb": max(lower + hasattr(reference, "pmf"), start), "ub": min(upper, end)}
    precise = {"tolerance": 1e-30} if hasattr(reference, "pmf") else {"epsabs": 0}
    mass, first = (reference.expect(lambda y, k=k: y**k, **limits, **precise) for k in (0, 1))
    variance = reference.expect(lambda y: (y - first / mass) ** 2, **limits, **precise) / mass
    return mass, first / mass, variance


@pytest.mark.parametrize(("likelihood", "further"), CLOSED_FORM_CASES, ids=repr)
def test_interval_moments_match_scipy(likelihood, further):
    reference = likelihood.distribution(ETA, **further)
    lower, upper = reference.ppf([0.3, 0.9])
    for limits in [(lower, upper), (lower, np.inf), (-np.inf, upper)]:
        expected = compute_scipy_moments(reference, *limits)
        np.testing.assert_allclose(likelihood.part(*limits, ETA, **further), expected, rtol=1e-7)
        general = lk.Likelihood.part(likelihood, *limits, ETA, **further)
        np.testing.assert_allclose(general, expected, rtol=5e-3)


@pytest.mark.parametrize(("likelihood", "further"), HEAVY_TAIL_CASES, ids=repr)
def test_heavy_tail_interval_moments(likelihood, further):
    expected = compute_scipy_moments(likelihood.distribution(ETA, **further), -1, 9)
    np.testing.assert_allclose(likelihood.part(-1.0, 9.0, ETA, **further), expected, rtol=1e-5)
    _, mean, variance = likelihood.part(-1.0, np.inf, ETA, **further)
    assert expected[1] < mean < np.inf and variance == np.inf


@pytest.mark.parametrize("limits", [{"lower": 12.0}, {"upper": -12.0}], ids=repr)
def test_truncated_moments_in_far_tail(limits):
    reference = stats.truncnorm(limits.get("lower", -np.inf), limits.get("upper", np.inf))
    limits = {side: 1e9 + limit for side, limit in limits.items()}
    mean, variance = lk.Truncated("normal", **limits).moments(eta=1e9, sigma=1.0, **limits)
    np.testing.assert_allclose([mean - 1e9, variance], reference.stats(), rtol=1e-7)


@pytest.mark.parametrize("limits", [{"lower": 12.0}, {"upper": -12.0}], ids=repr)
def test_truncated_samples_in_far_tail(limits, rng):
    reference = stats.truncnorm(limits.get("lower", -np.inf), limits.get("upper", np.inf))
    likelihood, values = lk.Truncated("normal", **limits), {"eta": 0.0, "sigma": 1.0, **limits}
    draws = likelihood.sample(rng, (2000,), **values)
    assert stats.kstest(draws, reference.cdf).statistic < 0.05
    np.testing.assert_allclose(likelihood.cdf(draws, **values), reference.cdf(draws), atol=1e-9)


@pytest.mark.parametrize("mu", [1e-6, 3.0, 80.0])
@pytest.mark.parametrize("lower", [0, 2])
def test_truncated_count_sums_to_one(lower, mu):
    assert lk.Truncated("poisson", lower, 6).density(range(9), mu).sum() == pytest.approx(1)


@pytest.mark.parametrize("likelihood", [lk.Poisson(), lk.Gamma(2)], ids=repr)
def test_infinite_value_has_zero_density(likelihood):
    assert likelihood.density(np.inf, 3.0) == 0


def test_count_moments_far_above_limit():
    y = np.arange(6)
    p = stats.poisson(80).pmf(y) / stats.poisson(80).cdf(5)
    mean, variance = lk.Truncated("poisson", upper=5).moments(eta=np.log(80), upper=5.0)
    np.testing.assert_allclose([mean, variance], [p @ y, p @ (y - p @ y) ** 2])
    assert lk.Censored("poisson", upper=5).moments(eta=9.0, upper=5.0) == (5, 0)
