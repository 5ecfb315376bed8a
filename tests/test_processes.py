from collections import Counter

import numpy as np
import pytest
from scipy import stats

from bayeskit.processes import ChineseRestaurant, DirichletProcess, IndianBuffet


def assert_frequencies_match(frequencies, log_probability):
    """A chi-squared test on the outcomes expected 20 times or more, with the rest pooled."""
    total = frequencies.total()
    expected = {outcome: total * np.exp(log_probability(outcome)) for outcome in frequencies}
    common = [(frequencies[outcome], mean) for outcome, mean in expected.items() if mean >= 20]
    cells = np.vstack([common, total - np.sum(common, axis=0)])
    assert len(cells) > 10
    assert stats.chisquare(*cells[cells[:, 1] > 1e-6].T).pvalue > 0.001


def test_stick_fractions_match_beta(rng):
    process = DirichletProcess(3.0)
    first = np.array([process.sample_weights(seed=rng)[:3] for _ in range(3000)])
    assert stats.kstest(first[:, 1] / (1 - first[:, 0]), stats.beta(1, 3).cdf).pvalue > 0.001
    assert first.mean(0) == pytest.approx(process.expected_weights(3), abs=0.012)


def test_set_mass_matches_beta(rng):
    measures = [
        DirichletProcess(5.0).sample(lambda n, r: r.random(n), seed=rng) for _ in range(2000)
    ]
    mass = [measure.weights[measure.atoms < 0.3].sum() for measure in measures]
    assert stats.kstest(mass, stats.beta(1.5, 3.5).cdf).pvalue > 0.001
    distinct = np.mean([len(set(measure.sample(20, seed=rng))) for measure in measures])
    assert distinct == pytest.approx(ChineseRestaurant(5.0).expected_tables(20), abs=0.15)


def test_weight_density_matches_closed_form():
    weights, remainders = np.array([0.2, 0.4, 0.1]), np.array([1, 0.8, 0.4])
    expected = np.sum(stats.beta(1, 2.5).logpdf(weights / remainders) - np.log(remainders))
    assert DirichletProcess(2.5).log_density(weights) == pytest.approx(expected)


def test_partition_frequencies_match_probability(rng):
    process = ChineseRestaurant(1.5)
    frequencies = Counter(tuple(process.sample(4, seed=rng)) for _ in range(5000))
    assert len(frequencies) == 15  # the Bell number
    assert sum(np.exp(process.log_probability(tables)) for tables in frequencies) == pytest.approx(
        1
    )
    assert_frequencies_match(frequencies, process.log_probability)


def test_buffet_frequencies_match_probability(rng):
    process = IndianBuffet(0.8)
    draws = [process.sample(3, seed=rng) for _ in range(6000)]
    frequencies = Counter(tuple(sorted(map(tuple, dishes.T))) for dishes in draws)
    assert_frequencies_match(
        frequencies, lambda key: process.log_probability(np.reshape(key, (-1, 3)).T)
    )
    assert np.mean([d.shape[1] for d in draws]) == pytest.approx(
        process.expected_dishes(3), abs=0.05
    )


def test_seed_reproducibility():
    for process in ChineseRestaurant(2.0), IndianBuffet(2.0):
        np.testing.assert_array_equal(process.sample(50, seed=1), process.sample(50, seed=1))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ChineseRestaurant(0), "concentration"),
        (lambda: IndianBuffet(1.0).sample(2.5), "whole number"),
        (lambda: IndianBuffet(1e6).sample(10**6), "limit"),
        (lambda: DirichletProcess(1e12).sample_weights(), "limit"),
        (lambda: DirichletProcess(1.0).log_density([0.5, 0.5]), "less than 1"),
        (lambda: IndianBuffet(1.0).log_probability([[2]]), "0 and 1"),
    ],
)
def test_invalid_process_arguments_raise(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
