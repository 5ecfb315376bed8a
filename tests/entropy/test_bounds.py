"""An estimate that the sample cannot resolve is a named bound; any other is accurate."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayeskit import entropy, likelihoods
from bayeskit.predictive import Mixture

pytestmark = pytest.mark.filterwarnings("ignore::bayeskit.entropy.SparseDataWarning")


def assert_accurate_or_bound(estimate, exact, bound="lower"):
    error = (estimate - exact) * (1 if bound == "lower" else -1)
    assert error < 0.3
    assert error > -0.3 or (estimate.bound == bound and estimate.method.endswith(f"{bound} bound"))


def test_no_coincidences_give_lower_bound():
    with pytest.warns(entropy.SparseDataWarning, match="lower bound"):
        estimate = entropy.from_samples(np.arange(50))
    assert (estimate.method, estimate.interval()[1]) == ("collision lower bound", np.inf)
    assert str(estimate).startswith("≥")
    # The birthday problem: with exp(bound) equally likely values, no repeat has probability 5%.
    assert np.prod(1 - np.arange(50) / np.exp(estimate)) == pytest.approx(0.05, abs=0.01)
    assert entropy.from_samples(np.arange(50), outcomes=10**6).interval()[1] == np.log(10**6)


def test_disjoint_samples_give_lower_bound(rng):
    with pytest.warns(entropy.SparseDataWarning, match="lower bound of the KL"):
        estimate = entropy.kl_from_samples(rng.normal(10, 1, 2000), rng.normal(0, 1, 2000))
    assert estimate.method == "knn lower bound"
    assert 5 < estimate < 50


@pytest.mark.parametrize("dimension", [1, 3, 8])
@pytest.mark.parametrize(("shift", "scale"), [(1, 1), (2, 1), (3, 1), (0, 2), (0, 4), (0, 0.1)])
def test_kl_saturation(rng, dimension, shift, scale):
    p, q = rng.normal(size=(2, 1000, dimension))
    p[:, 0] = shift + scale * p[:, 0]
    exact = (scale**2 + shift**2 - 1) / 2 - np.log(scale)
    assert_accurate_or_bound(entropy.kl_from_samples(p, q), exact)


def test_disjoint_samples_with_equal_moments(rng):
    p = rng.choice([-1, 1], 1000) + rng.normal(0, 0.02, 1000)
    q = rng.choice([-2, 0, 2], 1000, p=[1 / 8, 3 / 4, 1 / 8]) + rng.normal(0, 0.02, 1000)
    assert entropy.kl_from_samples(p, q).bound == "lower"


def test_resolved_estimates_are_not_bounds(rng):
    x, noise = rng.normal(size=(2, 2000, 2))
    assert entropy.kl_from_samples(x + 0.5, noise).method == "knn"
    assert entropy.mutual_information(x, x + noise).method == "knn"
    assert entropy.from_samples(x).method == "knn"


@pytest.mark.parametrize("rate", [3, 4, 6, 9, 40])
def test_label_kl_saturation(rng, rate):
    estimate = entropy.kl_from_samples(rng.poisson(rate, 2000), rng.poisson(3, 2000))
    assert_accurate_or_bound(estimate, rate * np.log(rate / 3) - rate + 3)
    assert rate > 3 or estimate.method == "extrapolated"


@pytest.mark.parametrize("labels", [["a", "b", "c", "d"], [0, 1, 100, 200], [0.0, 1.0, 2.5, 9.0]])
def test_label_kl_matches_closed_form(rng, labels):
    p, q = [0.7, 0.1, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1]
    estimate = entropy.kl_from_samples(rng.choice(labels, 4000, p=p), rng.choice(labels, 4000, p=q))
    assert estimate == pytest.approx(stats.entropy(p, q), abs=0.1)


def test_rare_label_absent_from_q():
    assert entropy.kl_from_samples(["a"] * 990 + ["b"] * 10, ["a"] * 1000).bound == "lower"


@pytest.mark.parametrize("dimension", [1, 3])
@pytest.mark.parametrize("noise", [1, 0.1, 0.01, 1e-6])
def test_information_and_entropy_saturation(rng, dimension, noise):
    x, errors = rng.normal(size=(2, 1000, dimension))
    information = entropy.mutual_information(x, x + noise * errors)
    assert_accurate_or_bound(information, dimension / 2 * np.log1p(noise**-2))
    curve = np.column_stack([x, x[:, 0] ** 2 + noise * errors[:, 0]])
    exact = (dimension + 1) * stats.norm.entropy() + np.log(noise)
    assert_accurate_or_bound(entropy.from_samples(curve), exact, "upper")


@pytest.mark.parametrize("row_count", [200, 2000])
@pytest.mark.parametrize("agreement", [0, 0.5, 1])
def test_sparse_table_information(rng, row_count, agreement):
    joint = agreement * np.eye(100) / 100 + (1 - agreement) / 100**2
    x, y = np.divmod(rng.choice(100**2, row_count, p=joint.ravel()), 100)
    exact = 2 * np.log(100) - stats.entropy(joint.ravel())
    estimate = entropy.mutual_information(x, y)
    assert_accurate_or_bound(estimate, exact)
    assert agreement < 1 or estimate.method == "extrapolated"


@pytest.mark.parametrize("sigma", [1, 0.1, 0.01, 1e-3, 1e-5])
def test_lack_of_knowledge_saturation(rng, sigma):
    values = {"eta": rng.normal(size=(1, 2000)), "sigma": sigma}
    mixture = Mixture(likelihoods.Normal(), lambda _: values, pd.Index([0]), draws=2000)
    split = entropy.predictive_entropy(SimpleNamespace(predict=lambda _: mixture))
    exact = np.log1p(sigma**-2) / 2
    assert split.is_lower_bound[0] == (sigma < 0.01)
    if split.is_lower_bound[0]:
        assert split.lack_of_knowledge[0] < exact + 0.1
    else:
        assert split.lack_of_knowledge[0] == pytest.approx(exact, abs=0.2)


def test_gain_beyond_simulated_prior(rng):
    prior = SimpleNamespace(posterior={name: rng.normal(size=4000) for name in ("near", "far")})
    fit = SimpleNamespace(
        posterior={"near": rng.normal(1, 0.1, 4000), "far": rng.normal(10, 0.1, 4000)},
        priors={},
        model=SimpleNamespace(prior_draws=lambda *_, **__: prior),
        data=None,
        seed=0,
    )
    for gain, mean in zip(entropy.information_gain(fit).values(), (1, 10), strict=True):
        assert_accurate_or_bound(gain, np.log(10) + (0.01 + mean**2 - 1) / 2)
