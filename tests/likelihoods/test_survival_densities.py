"""Censoring, delayed entry and the spline hazard, without sampling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from bayeskit import likelihoods as lk

KNOTS = (0.2, 0.5, 1.0, 1.4, 3.0, 5.0)
COX = lk.Cox("event", "until", "entry", knots=KNOTS)


def draw_values(seed):
    rng = np.random.default_rng(seed)
    baseline = np.exp(rng.normal(0, 0.5, len(KNOTS) - 1))
    return {"eta": rng.normal(-0.5, 1), "shape": rng.uniform(0.8, 2), "baseline": baseline}


def integrate_density(function, values, lower=0.0, upper=np.inf):
    def evaluate(t):
        return function(t) * np.exp(COX.log_density(np.array(t), **values))

    edges = [lower, *(knot for knot in KNOTS if lower < knot < upper), upper]
    return sum(integrate.quad(evaluate, *edges[i : i + 2])[0] for i in range(len(edges) - 1))


@pytest.mark.parametrize("entry", [0.0, 0.1, 1.2, 6.0])
@pytest.mark.parametrize("seed", range(2))
def test_cox_moments_cdf_and_draws_match_quadrature(seed, entry, rng):
    values = draw_values(seed) | {"entry": np.array(entry)}
    mean, variance = COX.moments(**values)
    total, first, second = (integrate_density(lambda t, k=k: t**k, values, entry) for k in range(3))
    assert_allclose([1, mean, variance], [total, first, second - first**2], rtol=1e-4)
    expected = integrate_density(np.ones_like, values, entry, first)
    assert COX.cdf(np.array(first), **values) == pytest.approx(expected)
    draws = COX.sample(rng, (5000,), **values)
    assert stats.kstest(draws, lambda t: COX.cdf(t, **values)).statistic < 0.025


def test_inversion_recovers_times_for_each_draw(rng):
    values = {"eta": rng.normal(size=(40, 3)), "shape": np.array([0.7, 1.0, 2.0])}
    values["baseline"] = np.exp(rng.normal(size=(len(KNOTS) - 1, 3)))
    times = np.geomspace(0.01, 50, 40)[:, None]
    cumulative = COX.base.compute_cumulative_hazard(times, **values)
    inverted = COX.base.invert_cumulative_hazard(cumulative, **values)
    assert_allclose(inverted, np.broadcast_to(times, (40, 3)), rtol=2e-4)


def test_flat_baseline_is_weibull_up_to_last_knot():
    times = np.array([0.01, 0.7, 2.0, 5.0])
    log_density = COX.log_density(times, eta=0.0, shape=1.7, baseline=np.ones(len(KNOTS) - 1))
    assert_allclose(log_density, stats.weibull_min(1.7).logpdf(times))


def test_hazard_is_smooth_then_constant():
    values = draw_values(0)

    def compute_log_hazard(t):
        return COX.base.log_density(t, **values) - COX.base.log_tails(t, **values)[1]

    for knot in KNOTS[:-1]:
        left, right = np.diff(compute_log_hazard(knot + np.array([-1e-6, 0, 1e-6]))) / 1e-6
        assert left == pytest.approx(right, abs=1e-3)
    assert np.ptp(compute_log_hazard(np.array([5.0, 6.0, 20.0]))) < 1e-9


@pytest.mark.parametrize(
    ("likelihood", "values"),
    [
        (
            lk.Censored("weibull", right="right", until="until", entry="entry"),
            {"right": np.array([0, 1, 0, 0, 0, 1, 0])},
        ),
        (COX, {"event": np.array([1, 0, 1, 1, 1, 0, 1])}),
    ],
    ids=["weibull", "cox"],
)
def test_each_kind_of_row_matches_scipy(likelihood, values):
    y = np.array([1.0, 1.0, 1.0, 0.0, 2.0, 2.0, 2.0])
    until, entry = np.array([1.0, 0.0, 2.0, 2.0, 2.0, 9.0, 3.0]), np.array([0, 0, 0, 0, 1, 1, 2.0])
    weibull, known = stats.weibull_min(1.5), values | {"until": until, "entry": entry}
    pdf, sf = weibull.pdf, weibull.sf
    expected = [pdf(1), sf(1), sf(1) - sf(2), 1 - sf(2), pdf(2), sf(2), sf(2) - sf(3)] / sf(entry)
    assert_allclose(
        np.exp(likelihood.log_density_anywhere(y, eta=0.0, shape=1.5, **known)), expected
    )
    assert likelihood.is_probability(y, **known).tolist() == [0, 1, 1, 1, 0, 1, 1]
    assert likelihood.get_upper_bound(y, **known).tolist() == [1, np.inf, 2, 2, 2, np.inf, 3]


@pytest.mark.parametrize(
    "times", [[3.0] * 9, [1.0, 1.0, 2.0], np.geomspace(1e-9, 1e9, 50)], ids=len
)
def test_default_knots_increase_and_scale_with_time(times):
    knots, scaled = (lk.Cox().learn_settings(k * np.array(times))["knots"] for k in (1, 86400))
    assert len(knots) >= 3 and (np.diff(knots) > 0).all() and knots[-1] == max(times)
    assert_allclose(scaled, 86400 * np.array(knots))


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: lk.Cox(knots=[1, 2]), "3 to 50 increasing times"),
        (lambda: lk.Cox(knots=[0, 1, 2]), "increasing times above 0"),
        (lambda: lk.Cox(knots=5), "increasing times"),
        (lambda: lk.Censored(lk.Cox(), upper=3), "needs a plain likelihood"),
        (lambda: lk.Censored("poisson", until="end"), "need a continuous likelihood"),
        (lambda: lk.Censored("weibull", left="c", entry="e"), "as an interval"),
    ],
)
def test_invalid_arguments_raise(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()
