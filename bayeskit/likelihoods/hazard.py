"""Proportional hazards, with a log cumulative hazard that is a monotone spline in log time.

    log H(t) = eta + shape Σⱼ baselineⱼ Iⱼ(log t)

The Iⱼ integrate quadratic B-splines that sum to 1, and are 0 at the reference time. So the hazard
is continuously differentiable, and a `baseline` of ones gives the Weibull distribution. Before the
first knot the hazard is a power of t, and after the last it is constant.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayeskit import maths as m
from bayeskit import priors
from bayeskit.likelihoods.base import Likelihood
from bayeskit.likelihoods.parameters import Setting, parameter
from bayeskit.likelihoods.supports import POSITIVE
from bayeskit.maths import Value

INVERSION_STEPS = 64
"""The steps between two knots in the table that inverts the spline for random draws."""

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
_EARLY_EDGES = np.array([4.0, 2.0, 1.0, 0.5, 0.25, 0.1])
"""The edges of quadrature panels before the first knot, in multiples of the knots' log range."""


def make_shape_prior(noise: float) -> priors.Prior:
    """A Weibull's shape is about 1 / sd(log y)."""
    return priors.LogNormal(-float(np.log(noise)), 1.5)


class TimeBasis(NamedTuple):
    """All that the hazard needs of some times."""

    log_time: Value
    """At most the log of the last knot."""
    integrals: Value
    splines: Value
    overshoot: Value
    """t / last knot - 1, and at least 0; None if it is 0 in every row."""


@dataclass(frozen=True)
class SplineHazard(Likelihood):
    """The distribution of an uncensored time. `baseline` is (splines,) or (splines, draws), and
    where it is omitted, ones. A time may be given as its `TimeBasis`."""

    knots: tuple[float, ...] = ()
    shape: Setting = parameter("log", make_shape_prior)
    links = log_concave_links = ("cloglog",)
    support = POSITIVE

    @cached_property
    def reference_time(self) -> float:
        return self.knots[(len(self.knots) - 1) // 2]

    @cached_property
    def _log_knots(self) -> np.ndarray:
        return np.log(self.knots)

    @cached_property
    def _reference_integrals(self) -> np.ndarray:
        return self._evaluate_splines(np.log([self.reference_time]))[0]

    def _evaluate_splines(self, x: Value) -> tuple[Value, Value]:
        """Return the integrals and the values of the splines at log times of shape (..., 1).

        Each step from one spline's weight to the next is the CDF of a triangle on three knots.
        """
        knots = self._log_knots
        a, b = np.diff(knots)[:-1], np.diff(knots)[1:]
        u = m.minimum(m.maximum((x - knots[:-2]) / a, 0.0), 1.0)
        v = m.minimum(m.maximum((x - knots[1:-1]) / b, 0.0), 1.0)
        steps = (a * u * u + b * v * (2 - v)) / (a + b)
        areas = (a * a * u * u * u / 3 + a * b * v + b * b * v * v * (1 - v / 3)) / (a + b)
        areas = areas + m.maximum(x - knots[2:], 0.0)
        identity = np.eye(len(knots) - 1)
        first, differences = identity[0], np.diff(identity, axis=0)
        return (x - knots[0]) * first + areas @ differences, first + steps @ differences

    def encode_times(self, times: Value) -> TimeBasis:
        """`times` is a scalar, (rows,) or (rows, 1)."""
        if isinstance(times, TimeBasis):
            return times
        log_time = m.minimum(m.log_positive(times), self._log_knots[-1])
        integrals, splines = self._evaluate_splines(
            log_time if log_time.ndim == 2 else log_time[..., None]
        )
        overshoot = m.maximum(times / self.knots[-1] - 1, 0.0)
        is_zero = isinstance(overshoot, np.ndarray) and not overshoot.any()
        integrals = integrals - self._reference_integrals
        return TimeBasis(log_time, integrals, splines, None if is_zero else overshoot)

    def evaluate_hazard(
        self, times: Value, eta: Value, shape: Value, baseline: Value = None
    ) -> tuple[Value, Value, Value]:
        """Return H(t), then log a and b, where the hazard is a b."""
        basis = self.encode_times(times)
        if baseline is None:
            spline, slope = basis.log_time - np.log(self.reference_time), shape
        else:
            spline, slope = basis.integrals @ baseline, shape * (basis.splines @ baseline)
        log_cumulative = eta + shape * spline
        cumulative = m.exp(log_cumulative)
        if basis.overshoot is not None:
            cumulative = cumulative * (1 + slope * basis.overshoot)
        return cumulative, log_cumulative - basis.log_time, slope

    def log_density(self, y: Value, eta: Value, shape: Value, baseline: Value = None) -> Value:
        cumulative, log_rate, slope = self.evaluate_hazard(y, eta, shape, baseline)
        return log_rate + m.log(slope) - cumulative

    def log_tails(
        self, y: Value, eta: Value, shape: Value, baseline: Value = None
    ) -> tuple[Value, Value]:
        log_survival = -self.evaluate_hazard(y, eta, shape, baseline)[0]
        return m.log1mexp(log_survival), log_survival

    def compute_cumulative_hazard(
        self, times: Value, eta: Value, shape: Value, baseline: Value = None
    ) -> np.ndarray:
        return np.where(times > 0, self.evaluate_hazard(times, eta, shape, baseline)[0], 0.0)

    def invert_cumulative_hazard(
        self, cumulative: np.ndarray, eta: Value, shape: Value, baseline: Value = None
    ) -> np.ndarray:
        """Between the knots, by binary search in a table for each draw, and interpolation."""
        baseline = np.ones(len(self.knots) - 1) if baseline is None else baseline
        knot_indices = np.arange(len(self.knots))
        positions = np.linspace(0, knot_indices[-1], INVERSION_STEPS * knot_indices[-1] + 1)
        grid = np.interp(positions, knot_indices, self._log_knots)
        table = (self._evaluate_splines(grid[:, None])[0] - self._reference_integrals) @ baseline
        draw_indices = (np.arange(table.shape[1]),) if table.ndim == 2 else ()
        target = (np.log(cumulative) - eta) / shape
        index = np.zeros(target.shape, dtype=int)
        for power in reversed(range(len(grid).bit_length())):
            candidate = np.minimum(index + 2**power, len(grid) - 2)
            index = np.where(table[candidate, *draw_indices] <= target, candidate, index)
        lower, upper = table[index, *draw_indices], table[index + 1, *draw_indices]
        inside = grid[index] + np.diff(grid)[index] * (target - lower) / (upper - lower)
        early = grid[0] + (target - table[0]) / baseline[0]
        times = np.exp(np.minimum(np.where(target < table[0], early, inside), grid[-1]))
        overshoot = np.expm1(shape * np.maximum(target - table[-1], 0)) / (shape * baseline[-1])
        return times * (1 + overshoot)

    def compute_moments_after(self, entry: Value, **values: Value) -> tuple[Value, Value]:
        """The mean and variance given a time above `entry`. The survival function is integrated
        by Gauss-Legendre panels in log time up to the last knot, and in closed form after it."""
        entry, knots = np.maximum(entry, 0.0), self._log_knots
        entry_hazard = self.compute_cumulative_hazard(entry, **values)
        if np.ptp(entry) == 0:  # the splines at the nodes then serve every row
            entry = np.ravel(entry)[0]
        edges = [*(knots[0] - _EARLY_EDGES * np.ptp(knots)), *knots]
        edges = [np.maximum(edge, m.log_positive(entry)) for edge in edges]
        first = np.exp(edges[0]) - entry  # survival is taken as 1 before the first edge
        second = first**2
        for lower, upper in pairwise(edges):
            for node, weight in zip(_NODES, _WEIGHTS, strict=True) if np.any(upper > lower) else ():
                time = np.exp(lower + (upper - lower) * (1 + node) / 2)
                survival = np.exp(entry_hazard - self.evaluate_hazard(time, **values)[0])
                area = (weight * (upper - lower) / 2 * time) * survival
                first, second = first + area, second + 2 * (time - entry) * area
        last = np.maximum(entry, self.knots[-1])
        cumulative, log_rate, slope = self.evaluate_hazard(last, **values)
        wait = np.exp(-log_rate) / slope
        area = np.exp(entry_hazard - cumulative) * wait
        first, second = first + area, second + 2 * (last - entry + wait) * area
        return entry + first, np.maximum(second - first**2, 0)
