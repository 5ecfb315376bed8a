"""Densities agree on both sides of each value at which a likelihood changes its formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayeskit import likelihoods as lk
from bayeskit.likelihoods.cox import MIN_KNOT_GAP
from bayeskit.likelihoods.links import LOG_LINK_LIMIT

SIDES = np.array([1 - 1e-9, 1 + 1e-9])
COX = lk.Cox(until="until", entry="entry", knots=(0.5, 1, 2, 4))
COX_VALUES = {"eta": -0.5, "shape": 1.3, "baseline": np.array([0.5, 2.0, 1.0])}
SURVIVAL_CASES = pytest.mark.parametrize(
    ("likelihood", "values"),
    [
        (COX, COX_VALUES),
        (lk.Censored("gamma", until="until", entry="entry"), {"eta": 0.5, "shape": 1.3}),
    ],
    ids=["cox", "gamma"],
)


@pytest.mark.parametrize("knot", COX.knots)
def test_cox_at_knots(knot):
    times = knot * SIDES
    assert_allclose(*COX.log_density(times, **COX_VALUES), rtol=1e-6)
    assert_allclose(*np.transpose(COX.moments(entry=times, **COX_VALUES)), rtol=1e-6)


@SURVIVAL_CASES
def test_entry_at_zero(likelihood, values):
    entry = np.array([0, 1e-12])
    assert_allclose(*likelihood.log_density(np.ones(2), entry=entry, **values), rtol=1e-6)
    moments = [likelihood.moments(entry=value, **values) for value in entry]
    assert_allclose(*moments, rtol=1e-6)


@SURVIVAL_CASES
def test_interval_at_zero_start_and_zero_width(likelihood, values):
    y, until = np.array([0, 1e-12, 1, 1]), np.array([1, 1, 1, 1 + 1e-6])
    log_densities = likelihood.log_density(y, until=until, **values)
    assert_allclose(log_densities[[0, 2]], log_densities[[1, 3]] - np.log([1, 1e-6]), atol=1e-5)


def test_knots_at_minimum_gap():
    """A knot next to the last is dropped, and the others do not move."""
    times = np.append(np.ones(20), np.geomspace(1, 100, 80))
    gap = MIN_KNOT_GAP * np.log(100) / (1 - MIN_KNOT_GAP)
    y, event = np.append(times, np.full(5, 100)), np.append(np.ones(105), 0)
    dropped, kept = (
        lk.Cox().learn_settings(np.append(y, 100 * np.exp(k * gap)), event=event)["knots"]
        for k in (0.99, 1.01)
    )
    assert_allclose(dropped, np.delete(kept, -2), rtol=1e-2)


@pytest.mark.parametrize("y", [0.0, 1.0])
def test_log_link_at_limit(y):
    eta = np.log(LOG_LINK_LIMIT) + np.array([-1e-7, 0, 1e-7])
    assert_allclose(*np.diff(lk.Bernoulli(link="log").log_density(y, eta)), rtol=1e-3)


def test_point_masses_at_zero_probability():
    y = np.array([0.1, 0.7])
    for likelihood, values in [
        (lk.Hurdle("lognormal"), {"zero": 1e-12, "sigma": 1.0}),
        (lk.Hurdle("gamma"), {"zero": 1e-12, "shape": 2.0}),
        (lk.ZeroOneInflated("beta"), {"zoi": 1e-12, "coi": 0.5, "phi": 3.0}),
    ]:
        further = {name: values[name] for name in likelihood.base.parameters}
        expected = likelihood.base.density(y, 0.4, **further)
        assert_allclose(likelihood.density(y, 0.4, **values), expected)


def test_skew_normal_and_von_mises_at_special_values():
    skewed = lk.SkewNormal().density(0.7, 0.4, sigma=2, alpha=[-1e-4, 0, 1e-4])
    assert_allclose(skewed, lk.Normal().density(0.7, 0.4, sigma=2))
    assert_allclose(*lk.VonMises().density([-np.pi, np.pi], 3.0, kappa=2))
