"""The proportional hazards model."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from bayeskit.design.scales import compute_quantiles
from bayeskit.likelihoods.base import Shape
from bayeskit.likelihoods.censoring import Censoring, Points, compute_midpoints
from bayeskit.likelihoods.hazard import SplineHazard, make_shape_prior
from bayeskit.likelihoods.parameters import Setting, parameter
from bayeskit.likelihoods.supports import POSITIVE, Support
from bayeskit.maths import Value

KNOT_LEVELS = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
"""The quantiles of the event times that are knots, beside the last time of any row."""

MIN_KNOT_GAP = 0.01
"""The smallest distance between default knots, as a fraction of their range in log time."""

MAX_KNOTS = 50


@dataclass(frozen=True)
class Cox(Censoring):
    """Proportional hazards, h(t) = h₀(t) exp(eta), with a smooth baseline hazard h₀.

    A coefficient is a log hazard ratio. The log cumulative hazard is a monotone cubic spline in log
    time, and equals eta at the middle knot. After the last knot the hazard is constant.

    Parameters
    ----------
    event : str, optional
        A column that is 1 where the event was observed, and 0 where the row was censored at its
        time. By default every row has its event.
    until : str, optional
        A column for interval censoring: the event was after the response, and at this time or
        before. It equals the response where that is exact, and is ignored where `event` is 0.
    entry : float or str, optional
        A number or a column for delayed entry: the time at which a row came under observation.
    shape : float or str, optional
        The typical slope of log H against log t, as a Weibull's shape. A number, a column or
        "~ formula", under which hazards are not proportional; by default learned.
    knots : sequence of float, optional
        From 3 to 50 increasing times above 0. By default seven quantiles of the event times, and
        the last time of any row.
    link : {"cloglog"}
        mu is the probability of an event by the middle knot.
    """

    event: Setting = parameter("identity", absent=1.0)
    until: Setting = parameter("identity", absent=-math.inf)
    entry: Setting = parameter("identity", absent=-math.inf)
    shape: Setting = parameter("log", make_shape_prior)
    knots: tuple[float, ...] | None = field(default=None, kw_only=True)
    links = ("cloglog",)
    has_limits = True
    learned_settings = ("knots",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.knots is None:
            return
        knots = list(self.knots) if np.ndim(self.knots) == 1 else []
        are_numbers = 3 <= len(knots) <= MAX_KNOTS and all(isinstance(k, Real) for k in knots)
        if not (are_numbers and all(a < b for a, b in pairwise([0, *knots, math.inf]))):
            raise ValueError(
                f"knots of Cox must be 3 to {MAX_KNOTS} increasing times above 0, not {self.knots}."
            )
        object.__setattr__(self, "knots", tuple(map(float, knots)))

    @cached_property
    def base(self) -> SplineHazard:  # type: ignore[override]
        """The distribution of a time that is neither censored nor conditional on an entry."""
        return SplineHazard(self.knots or (0.5, 1.0, 2.0))

    @property
    def baseline_size(self) -> int:
        return len(self.base.knots) - 1

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self._extend_support(POSITIVE)

    @property
    def notes(self) -> tuple[str, ...]:
        return (
            f"The hazard is taken as constant after time {self.base.knots[-1]:.4g}, the last knot. "
            "Later times, and so means and sds, rest on that assumption.",
        )

    def learn_settings(
        self, y: np.ndarray, weights: np.ndarray | None = None, **known: Value
    ) -> dict[str, Any]:
        if self.knots:
            return {"knots": list(self.knots)}
        is_event = np.broadcast_to(known.get("event", 1.0), y.shape) > 0
        if not is_event.any():
            raise ValueError(f"event={self.event!r} is 0 in every row, so no hazard is observed.")
        last_time = np.where(is_event, np.maximum(y, known.get("until", 0.0)), y).max()
        counts = None if weights is None else weights[is_event]
        candidates = compute_quantiles(compute_midpoints(y, known)[is_event], KNOT_LEVELS, counts)
        knots, min_gap = [last_time], MIN_KNOT_GAP * np.log(last_time / candidates[0])
        for candidate in candidates[::-1]:
            if np.log(knots[0] / candidate) > min_gap + 1e-9:
                knots.insert(0, candidate)
        while len(knots) < 3:  # the events are tied
            knots.insert(0, knots[0] / 2)
        return {"knots": [float(knot) for knot in knots]}

    def find_invalid_rows(self, y: np.ndarray, **known: Value) -> dict[str, np.ndarray]:
        event = known.get("event", np.ones(()))
        codes, column = np.unique(event), f"data[{self.event!r}]"
        fault = (
            f"event={self.event!r} must be 1 for an observed event and 0 for a censored row. If "
            f"{codes[-1]:g} marks the event, recode it with {column} = {column} == {codes[-1]:g}. "
            "It has another value"
        )
        return {fault: (event != 0) & (event != 1)} | super().find_invalid_rows(y, **known)

    def _pop_sides(self, y: Value, values: dict[str, Value]) -> tuple[Value, Value]:
        return None, (values.pop("event") < np.float64(1) if "event" in values else None)

    def _compute_log_survival(self, y: Value, values: dict[str, Value]) -> Value:
        return -self.base.evaluate_hazard(y, **values)[0]

    def _select_points(self, y: Value, is_interval: Value, until: Value, entry: Value) -> Points:
        points = super()._select_points(y, is_interval, until, entry)
        return Points(*(None if p is None else self.base.encode_times(p) for p in points))

    def precompute(self, y: np.ndarray, **known: Value) -> dict[str, Any]:
        is_interval = self._pop_masks(y, known)[2]
        return {"points": self._select_points(y, is_interval, *map(known.get, ("until", "entry")))}

    @np.errstate(all="ignore")
    def sample(self, rng: np.random.Generator, size: Shape, **values: Value) -> np.ndarray:
        entry, values = values.get("entry", 0.0), self._select_base_values(values)
        entry_hazard = self.base.compute_cumulative_hazard(entry, **values)
        cumulative = entry_hazard + rng.standard_exponential(size)
        return np.maximum(self.base.invert_cumulative_hazard(cumulative, **values), entry)

    def moments(self, **values: Value) -> tuple[Value, Value]:
        entry = values.get("entry", 0.0)
        return self.base.compute_moments_after(entry, **self._select_base_values(values))

    def cdf(self, y: Value, **values: Value) -> np.ndarray:
        return 1 - self.compute_survival(y, **values)
