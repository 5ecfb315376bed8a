import pickle

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from bayeskit import entropy

NORMAL = stats.norm.entropy()


def test_samples_match_counts():
    plugin = entropy.from_samples([0, 0, 1, 1, 1, 1], method="plugin")
    assert plugin == pytest.approx(0.6365, abs=5e-5)
    assert entropy.from_counts([2, 0, 4], "miller_madow") == pytest.approx(plugin + 1 / 12)
    assert entropy.from_samples(list("aabbbb")) == entropy.from_counts([2, 4])
    assert entropy.from_samples([[0, 1], [0, 1], [1, 0], [1, 1]], "plugin", base=2) == 1.5


def test_nsb_matches_importance_sampling(rng):
    counts, size = np.array([5, 2, 1, 0]), 200_000
    grid = np.logspace(-4, 5, 2000)
    xi = special.digamma(4 * grid + 1) - special.digamma(grid + 1)
    beta = np.interp(rng.uniform(xi[0], xi[-1], size), xi, grid)
    gammas = rng.standard_gamma(beta[:, None], (size, 4)) + 1e-300
    p = gammas / gammas.sum(1, keepdims=True)
    h, weights = stats.entropy(p, axis=1), np.prod(p**counts, axis=1)

    estimate = entropy.from_counts(counts, "nsb", outcomes=4)
    assert estimate == pytest.approx(np.average(h, weights=weights), abs=0.005)
    assert estimate.sd == pytest.approx(np.sqrt(np.cov(h, aweights=weights)), abs=0.005)
    exact = np.quantile(h, [0.05, 0.95], weights=weights, method="inverted_cdf")
    assert estimate.interval(0.9) == pytest.approx(exact, abs=0.03)


def test_nsb_coverage_known_outcomes(rng):
    covered, shortfall = [], []
    for _ in range(60):
        p = rng.dirichlet(np.full(1000, 0.3))
        counts, truth = rng.multinomial(200, p), stats.entropy(p)
        lower, upper = entropy.from_counts(counts, "nsb", outcomes=1000).interval(0.9)
        covered.append(lower < truth < upper)
        shortfall.append(truth - entropy.from_counts(counts, "plugin"))
    assert np.mean(covered) > 0.78
    assert min(shortfall) > 0.7


@pytest.mark.parametrize("concentration", [0.1, 1])
def test_nsb_coverage_unknown_outcomes(rng, concentration):
    covered = []
    for p in rng.dirichlet(np.full(1000, concentration), 50):
        lower, upper = entropy.from_samples(rng.choice(1000, 300, p=p), "nsb").interval(0.9)
        covered.append(lower < stats.entropy(p) < upper)
    assert np.mean(covered) > 0.77  # three standard errors below 0.9


@pytest.mark.parametrize("counts", [[10**9, 10**9], [10**9, 1], [3 * 10**6, 10**6], [10**5] * 500])
@pytest.mark.parametrize("method", ["extrapolated", "nsb"])
def test_large_counts_converge_to_plugin(counts, method):
    estimate = entropy.from_counts(counts, method)
    lower, upper = estimate.interval()
    assert estimate == pytest.approx(stats.entropy(counts), abs=1e-5)
    assert lower <= estimate <= upper < lower + 1e-3


@pytest.mark.parametrize("method", ["extrapolated", "nsb"])
def test_estimate_pickle_round_trip(method):
    estimate = entropy.from_samples([True] * 3 + [False] * 4, method, base=2)
    copy = pickle.loads(pickle.dumps(estimate))
    assert (copy, copy.method, copy.interval()) == (estimate, method, estimate.interval())
    assert estimate.interval()[1] <= 1


def test_differential_entropy_matches_closed_form(rng):
    mixing = np.array([[1e3, 0, 0], [999, 10, 0], [0, 1e-3, 1e-3]])
    exact = 3 * NORMAL + np.linalg.slogdet(mixing)[1]
    points = rng.normal(size=(5000, 3)) @ mixing.T
    assert entropy.from_samples(points) == pytest.approx(exact, abs=0.08)
    assert entropy.from_samples(rng.exponential(size=5000)) == pytest.approx(1, abs=0.05)


def test_rounded_floats_match_closed_form(rng):
    x, noise = rng.normal(size=(2, 5000))
    assert entropy.from_samples(x.round(1)) == pytest.approx(NORMAL, abs=0.05)
    with_an_imputed_value = np.append(x.round(1), 0.0001)
    assert entropy.from_samples(with_an_imputed_value) == pytest.approx(NORMAL, abs=0.05)
    information = entropy.mutual_information(x.round(1), (x + noise).round(1))
    assert information == pytest.approx(np.log(2) / 2, abs=0.04)
    assert entropy.kl_from_samples(x.round(1), noise.round(1)) < 0.04


@pytest.mark.parametrize(
    ("shift", "scale", "d"), [(0, 1, 1), (1, 1, 1), (0, 0.2, 1), (0.5, 0.7, 2)]
)
def test_kl_matches_closed_form(rng, shift, scale, d):
    exact = d * ((scale**2 + shift**2 - 1) / 2 - np.log(scale))
    p, q = rng.normal(shift, scale, (5000, d)), rng.normal(size=(7000, d))
    assert entropy.kl_from_samples(p, q) == pytest.approx(exact, abs=0.07)


@pytest.mark.parametrize("correlation", [0, 0.6, 0.99])
def test_information_monotone_invariance(rng, correlation):
    x, y = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 4000).T
    information = entropy.mutual_information(x, y)
    assert information == pytest.approx(-np.log(1 - correlation**2) / 2, abs=0.05)
    assert entropy.mutual_information(np.exp(9 * x), y**3) == information


def test_information_of_vectors_and_labels(rng):
    x = rng.normal(size=(4000, 2))
    y = x.sum(1) + rng.normal(size=4000)
    assert entropy.mutual_information(x, y) == pytest.approx(np.log(3) / 2, abs=0.05)
    sign = np.where(y > 0, "up", "down")
    assert entropy.mutual_information(sign, y, base=2) == pytest.approx(1, abs=0.02)
    assert entropy.mutual_information(sign, rng.normal(size=4000)) < 0.02


def test_table_information_matches_sklearn(rng):
    x = rng.integers(4, size=3000)
    y = (x + rng.poisson(1, 3000)) % 6
    assert entropy.mutual_information(x, y) == pytest.approx(metrics.mutual_info_score(x, y))
    assert entropy.mutual_information(x / 2, y / 2) == entropy.mutual_information(x, y)
    # Its adjusted score is (I − chance) / (mean entropy − chance).
    adjusted = entropy.mutual_information(x, y, "adjusted")
    chance = metrics.mutual_info_score(x, y) - adjusted
    ceiling = np.mean([stats.entropy(np.bincount(v)) for v in (x, y)])
    expected = metrics.adjusted_mutual_info_score(x, y)
    assert adjusted / (ceiling - chance) == pytest.approx(expected, rel=1e-9)


def test_distinct_values_have_zero_information(rng):
    assert entropy.mutual_information(rng.random(100), rng.random(100)) < 0.15
    for y in rng.permutation(100), rng.random(100):
        with pytest.warns(entropy.SparseDataWarning, match="Too few samples per cell"):
            assert entropy.mutual_information(np.arange(100), y) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: entropy.from_counts([0.5, 0.5]), "whole numbers"),
        (lambda: entropy.from_counts([1, 2, 3], outcomes=2), "at least 3"),
        (lambda: entropy.from_counts([1, 2], "plugin").interval(), "nsb"),
        (lambda: entropy.from_samples([1, 2], "best"), "'plugin'"),
        (lambda: entropy.from_samples([0.5, 0.5]), "more than k"),
        (lambda: entropy.from_samples(np.ones(9)), "constant"),
        (lambda: entropy.from_samples(np.outer(np.arange(9.0), [1, 2])), "linear function"),
        (lambda: entropy.from_samples(["a", None]), "missing"),
        (lambda: entropy.mutual_information([0, 1], [0, 1, 1]), "must match"),
    ],
)
def test_invalid_samples_raise(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
