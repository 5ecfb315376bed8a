import json
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arviz_stats.base import array_stats

from bayeskit.inference import psis
from bayeskit.inference.chain_statistics import estimate_relative_efficiency


def estimate_loo(log_likelihood, r_eff=1.0, screen=True):
    get_block = log_likelihood.__getitem__
    return psis.estimate_loo(get_block, *log_likelihood.shape, r_eff, screen=screen)


def simulate_log_likelihood(rng, draw_count):
    scale = np.geomspace(0.001, 3, 40)[:, None]
    return -0.5 * (rng.normal(size=(40, 1)) + scale * rng.normal(size=(40, draw_count))) ** 2 - 300


@pytest.mark.parametrize(("draws", "r_eff"), [(100, 1.0), (1000, 0.1), (4000, 1.0), (4000, 1.7)])
def test_unscreened_psis_matches_arviz(rng, draws, r_eff):
    values = simulate_log_likelihood(rng, draws)
    original = values.copy()
    elpd, k, p = array_stats.loo(values[:, None], r_eff=r_eff)
    estimate = estimate_loo(values, r_eff, screen=False)
    smoothed = psis.smooth_log_weights(-values, r_eff)

    assert k.min() < 0.3 < 1 < k.max()
    np.testing.assert_allclose(estimate.elpd, elpd, rtol=1e-12)
    np.testing.assert_allclose(estimate.in_sample - estimate.elpd, p, atol=1e-9)
    np.testing.assert_allclose([estimate.pareto_k, smoothed.pareto_k], [k, k], atol=1e-8)
    np.testing.assert_allclose(smoothed.log_weights, array_stats.psislw(values, r_eff)[0])
    np.testing.assert_array_equal(values, original)


def test_screening_skips_only_reliable_rows(rng):
    values = simulate_log_likelihood(rng, 4000)
    elpd, k, _ = array_stats.loo(values[:, None])
    estimate = estimate_loo(values)
    is_skipped = estimate.pareto_k == 0
    assert is_skipped.sum() > 20 and k[is_skipped].max() < 0.5
    np.testing.assert_allclose(estimate.elpd, elpd, atol=1e-3)
    np.testing.assert_allclose(estimate.pareto_k[~is_skipped], k[~is_skipped], atol=1e-8)


def test_concurrent_ess_keeps_warning_filters(rng):
    draws = rng.normal(size=(8, 4, 1000))
    expected, filters = array_stats.ess(draws, method="mean").mean() / 4000, list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(estimate_relative_efficiency, [draws] * 40))
    assert results == pytest.approx([expected] * 40, rel=1e-12)
    assert warnings.filters == filters


def test_r_loo_example_matches_published(reference):
    published = json.loads((reference / "loo/published.json").read_text())["example_loglik"]
    elpd = estimate_loo(np.load(reference / "loo/example_loglik.npy").reshape(1000, 32).T).elpd
    assert elpd.sum() == pytest.approx(published["elpd_loo"], abs=0.005)
    np.testing.assert_allclose(elpd, published["pointwise"]["elpd_loo"], atol=0.005)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("screen", [False, True])
def test_constant_tied_and_impossible_rows(rng, screen):
    values = np.full((6, 1000), np.log(0.5))
    values[1] = -np.inf
    values[2, 0] = -np.inf
    values[3] = np.log(rng.choice([0.4, 0.6], 1000))
    values[4, 0] = -5000
    values[5, 1] = np.nan
    elpd, k, _ = estimate_loo(values, screen=screen)
    assert elpd[:3] == pytest.approx([np.log(0.5), -np.inf, -np.inf], abs=1e-15)
    assert elpd[3] == pytest.approx(-np.log(np.exp(-values[3]).mean()))
    assert np.isnan(elpd[5])
    assert k[:5].tolist() == [0, 0, np.inf, 0, np.inf]
    log_weights = psis.smooth_log_weights(-values, screen=screen).log_weights
    np.testing.assert_allclose(np.exp(log_weights).sum(axis=1), 1)


def test_nearly_uniform_weights_are_not_flagged(rng):
    values = -1e-6 * np.exp(3 * rng.normal(size=(1, 4000)))
    assert array_stats.psislw(values)[1][0] > 0.7
    assert estimate_loo(values, screen=False).pareto_k[0] == 0


@pytest.mark.parametrize("draw_count", [1, 4, 24])
def test_few_draws_are_not_smoothed(rng, draw_count):
    values = rng.normal(0, 0.1, (3, draw_count))
    elpd, k, _ = estimate_loo(values)
    np.testing.assert_allclose(elpd, -np.log(np.exp(-values).mean(axis=1)))
    assert not k.any()


def test_memory_is_bounded(rng, monkeypatch):
    monkeypatch.setattr(psis.parallel, "cores", lambda: 2)
    y, mu = rng.normal(size=(5000, 1)), rng.normal(0, 0.1, 4000)
    tracemalloc.start()
    estimate = psis.estimate_loo(lambda rows: -0.5 * (y[rows] - mu) ** 2, 5000, 4000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(estimate.elpd) == 5000
    assert peak < 5000 * 4000 * 8 / 10
