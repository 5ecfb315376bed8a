"""Values that are known only as bounds, and rows that come under observation late."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayeskit import maths as m
from bayeskit.likelihoods import intervals
from bayeskit.likelihoods.base import Likelihood, Shape
from bayeskit.likelihoods.modified import Limited, pop_limits
from bayeskit.likelihoods.parameters import Setting, parameter
from bayeskit.likelihoods.supports import POSITIVE, UNIT, Bounds, Support
from bayeskit.maths import Value


class Points(NamedTuple):
    """Where `base` is evaluated. A row without such a point repeats one inside the support, since
    the gradient of an unused branch must be finite too."""

    start: Any
    end: Any = None
    entry: Any = None


class Censoring(Likelihood):
    """The density of `base` under censoring and delayed entry.

    A row is censored on the right, on the left, in the interval (y, until], or not at all. Its
    score is conditional on a value above `entry`.
    """

    base: Likelihood
    until: Setting
    entry: Setting

    def _pop_sides(self, y: Value, values: dict[str, Value]) -> tuple[Value, Value]:
        """Remove the parameters that mark left and right censoring, and return the two masks. A
        side that the likelihood does not have is None."""
        raise NotImplementedError

    def _log_tails_before(self, y: Value, values: dict[str, Value]) -> tuple[Value, Value]:
        return self.base.log_tails(y, **values)

    def _compute_log_survival(self, y: Value, values: dict[str, Value]) -> Value:
        return self.base.log_tails(y, **values)[1]

    @property
    def log_concave(self) -> bool:
        return self.base.log_concave

    @property
    def _minimum(self) -> float:
        return 0.0 if self.base.support in (POSITIVE, UNIT) else -math.inf

    def _extend_support(self, support: Support) -> Support:
        if self.until is None and self.entry is None:
            return support

        def contains(y: np.ndarray, **values: Value) -> np.ndarray:
            is_interval = self._pop_masks(y, dict(values))[2]
            starts_at_minimum = is_interval is not None and is_interval & (y == self._minimum)
            has_entered = y >= values.get("entry", -math.inf)
            return (support.contains(y, **values) | starts_at_minimum) & has_entered

        description = support.description
        description += ", or 0 at the start of an interval" * (self.until is not None)
        description += f", and no value below entry={self.entry!r}" * (self.entry is not None)
        return Support(description, contains, support.discrete)

    def _pop_masks(self, y: Value, values: dict[str, Value]) -> tuple[Value, Value, Value]:
        """Return the left, right and interval masks. `until` stays in `values`."""
        left, right = self._pop_sides(y, values)
        is_interval = values["until"] > y if "until" in values else None
        for side in (left, right):
            if side is not None and is_interval is not None:
                is_interval = is_interval & ~side
        return left, right, is_interval

    def _select_points(self, y: Value, is_interval: Value, until: Value, entry: Value) -> Points:
        start = y if until is None else m.where(y > self._minimum, y, until)
        return Points(
            start,
            None if until is None else m.where(is_interval, until, start),
            None if entry is None else m.where(entry > self._minimum, entry, start),
        )

    def find_invalid_rows(self, y: np.ndarray, **known: Value) -> dict[str, np.ndarray]:
        invalid = {}
        if "entry" in known and self._minimum == 0:
            fault = f"entry={self.entry!r} is 0 for a row observed from the start, but is negative"
            invalid[fault] = (known["entry"] < 0) & np.isfinite(known["entry"])
        if "until" in known:
            fault = (
                f"until={self.until!r} must be the end of the row's interval, or equal an exact "
                "response, but is below the response"
            )
            until = known["until"]
            invalid[fault] = (until < y) & np.isfinite(until) & ~self.is_probability(y, **known)
        return invalid

    def is_probability(self, y: np.ndarray, **known: Value) -> np.ndarray:
        masks = (mask for mask in self._pop_masks(y, known) if mask is not None)
        return np.any(np.broadcast_arrays(np.full(y.shape, self.discrete), *masks), axis=0)

    def get_upper_bound(self, y: np.ndarray, **known: Value) -> np.ndarray:
        _, right, is_interval = self._pop_masks(y, known)
        bound = y if is_interval is None else np.where(is_interval, known["until"], y)
        return bound if right is None else np.where(right, math.inf, bound)

    def compute_bounds(self, y: np.ndarray, **known: Value) -> Bounds:
        left = self._pop_sides(y, dict(known))[0]
        lower_limit, upper_limit = pop_limits(dict(known))
        return Bounds(
            np.broadcast_to(known.get("entry", -math.inf), y.shape),
            y if left is None else np.where(left, -math.inf, y),
            self.get_upper_bound(y, **known),
            (y <= lower_limit) | (y >= upper_limit),
        )

    def build_uncensored_columns(self, y: Value) -> dict[str, Value]:
        return {
            spec.column: y if name == "until" else spec.absent
            for name, spec in self.parameters.items()
            if spec.column and spec.absent is not None and name != "entry"
        }

    def log_density(self, y: Value, points: Points | None = None, **values: Value) -> Value:
        left, right, is_interval = self._pop_masks(y, values)
        until, entry = values.pop("until", None), values.pop("entry", None)
        points, base = points or self._select_points(y, is_interval, until, entry), self.base
        log_density = base.log_density(points.start, **values)
        if left is not None:
            log_density = m.where(left, base.log_tails(points.start, **values)[0], log_density)
        if right is not None:
            log_tail = self._log_tails_before(points.start, values)[1]
            log_density = m.where(right, log_tail, log_density)
        if until is not None:
            start_tails, end_tails = (base.log_tails(point, **values) for point in points[:2])
            log_mass = intervals.compute_log_mass(start_tails, end_tails)
            log_mass = m.where(y > self._minimum, log_mass, end_tails[0])
            log_density = m.where(is_interval, log_mass, log_density)
        return log_density - self._compute_log_entry_probability(entry, points.entry, values)

    def _compute_log_entry_probability(
        self, entry: Value, point: Any, values: dict[str, Value]
    ) -> Value:
        if entry is None:
            return 0.0
        return m.where(entry > self._minimum, self._compute_log_survival(point, values), 0.0)

    def _select_base_values(self, values: dict[str, Value]) -> dict[str, Value]:
        own_names = self.parameters.keys() - self.base.parameters.keys()
        return {name: value for name, value in values.items() if name not in own_names}

    @np.errstate(all="ignore")
    def compute_survival(self, y: Value, **values: Value) -> np.ndarray:
        entry, values = values.get("entry"), self._select_base_values(values)
        if self.discrete:
            return self.base.compute_survival(y, **values)
        log_survival = np.where(y > self._minimum, self._compute_log_survival(y, values), 0.0)
        log_survival = log_survival - self._compute_log_entry_probability(entry, entry, values)
        return np.where(y < math.inf, np.exp(np.minimum(log_survival, 0)), 0.0)


@dataclass(frozen=True)
class Censored(Censoring, Limited):
    """`base`, for data in which some values are known only as bounds.

    Parameters
    ----------
    base : Likelihood or str
        A likelihood that has `log_tails`.
    lower, upper : float or str, optional
        The limits, each a number or a column. A value beyond one is recorded as that limit.
    left, right : str, optional
        Columns of 0 and 1 that mark the rows whose true value is at most, or at least, the recorded
        one.
    until : str, optional
        A column for interval censoring: the true value is above the response and at most this. It
        equals the response in exact rows, and is ignored in rows that are otherwise censored.
    entry : float or str, optional
        A number or a column for delayed entry: a row is in the data only because its value is above
        this.
    """

    left: Setting = parameter("identity", absent=0.0)
    right: Setting = parameter("identity", absent=0.0)
    until: Setting = parameter("identity", absent=-math.inf)
    entry: Setting = parameter("identity", absent=-math.inf)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base.discrete and (self.until is not None or self.entry is not None):
            raise ValueError(f"until and entry need a continuous likelihood, not {self.base!r}.")
        if self.entry is not None and (self.left is not None or self.lower is not None):
            raise ValueError(
                "entry can't be combined with left or lower. State such a row as an interval: the "
                "response is its entry, and `until` its bound."
            )

    _log_tails_before = Limited._log_tails_before

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self._extend_support(super().support)

    def find_invalid_rows(self, y: np.ndarray, **known: Value) -> dict[str, np.ndarray]:
        indicators = {side: known[side] for side in ("left", "right") if side in known}
        invalid = {
            f"{side}={getattr(self, side)!r} must be 1 for a censored row and otherwise 0, but has "
            "another value": (indicator != 0) & (indicator != 1)
            for side, indicator in indicators.items()
        }
        invalid["left and right are both 1"] = sum(indicators.values(), np.zeros(())) == 2
        return invalid | super().find_invalid_rows(y, **known)

    def _pop_sides(self, y: Value, values: dict[str, Value]) -> tuple[Value, Value]:
        lower, upper = pop_limits(values)
        left, right = (values.pop(side, np.zeros(())) > 0 for side in ("left", "right"))
        return (
            None if self.lower is None and self.left is None else (y <= lower) | left,
            None if self.upper is None and self.right is None else (y >= upper) | right,
        )

    def sample(self, rng: np.random.Generator, size: Shape, **values: Value) -> np.ndarray:
        base_values = self._select_base_values(values)
        if "entry" in values:
            y = self._sample_between(rng, size, values["entry"], math.inf, base_values)
        else:
            y = self.base.sample(rng, size, **base_values)
        return np.clip(y, *pop_limits(values))

    def moments(self, **values: Value) -> tuple[Value, Value]:
        entry, (lower, upper) = values.get("entry", -math.inf), pop_limits(values)
        values = self._select_base_values(values)
        if self.lower is None and self.upper is None and np.all(entry <= self._minimum):
            return self.base.moments(**values)
        mass, mean, variance = self.base.part(np.maximum(lower, entry), upper, **values)
        base = self.base.distribution(**values)
        components = [
            (mass, mean, variance),
            (base.cdf(lower), lower, 0),
            (base.sf(upper), upper, 0),
        ]
        total = 1.0 if self.entry is None else base.sf(entry)
        # A component of probability 0 may have no finite mean.
        components = [
            (p / total, np.where(p > 0, mu, 0), np.where(p > 0, v, 0)) for p, mu, v in components
        ]
        mean = sum(p * mu for p, mu, _ in components)
        return mean, sum(p * (v + (mu - mean) ** 2) for p, mu, v in components)

    def cdf(self, y: Value, **values: Value) -> np.ndarray:
        lower, upper = pop_limits(values)
        if "entry" in values:
            probability = 1 - self.compute_survival(y, **values)
        else:
            probability = self.base.cdf(y, **self._select_base_values(values))
        return np.where(y >= upper, 1.0, (y >= lower) * probability)


def compute_midpoints(y: np.ndarray, known: Mapping[str, Value]) -> np.ndarray:
    """Return a typical value of each row: the middle of its interval, or else `y`."""
    return (y + np.maximum(y, known["until"])) / 2 if "until" in known else y
