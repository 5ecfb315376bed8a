"""The base classes of likelihoods that are made from another, and truncation."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from bayeskit import maths as m
from bayeskit.likelihoods import intervals
from bayeskit.likelihoods.base import Likelihood, Shape
from bayeskit.likelihoods.links import Link
from bayeskit.likelihoods.parameters import Parameter, Setting, parameter
from bayeskit.likelihoods.registry import resolve
from bayeskit.likelihoods.supports import Support
from bayeskit.maths import Value


@dataclass(frozen=True)
class Modified(Likelihood):
    """Takes its link, support and default priors from `base`, and adds parameters to its own."""

    base: Likelihood

    def __post_init__(self) -> None:
        base = resolve(self.base)
        if type(base).distribution is Likelihood.distribution:
            raise ValueError(f"{type(self).__name__} needs a plain likelihood, not {base!r}.")
        object.__setattr__(self, "base", replace(base, link=self.link or base.link))
        super().__post_init__()

    @property
    def links(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.base.link,)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self.base.support

    @property
    def transform(self) -> Link:
        return self.base.transform

    @property
    def notes(self) -> tuple[str, ...]:
        return self.base.notes

    @property
    def parameters(self) -> dict[str, Parameter]:
        return self.base.parameters | super().parameters

    def _sample_between(
        self,
        rng: np.random.Generator,
        size: Shape,
        lower: Value,
        upper: Value,
        values: dict[str, Value],
    ) -> np.ndarray:
        """Sample `base` in (lower, upper] by rejection, then by the slower inverse CDF."""
        y, rejected = np.empty(math.prod(size)), np.arange(math.prod(size))
        flattened = {name: np.broadcast_to(value, size).ravel() for name, value in values.items()}
        lower, upper = (np.broadcast_to(limit, size).ravel() for limit in (lower, upper))
        for _ in range(10):
            y[rejected] = draws = self.base.sample(rng, rejected.shape, **flattened)
            is_outside = (draws <= lower) | (draws > upper)
            rejected, lower, upper = rejected[is_outside], lower[is_outside], upper[is_outside]
            flattened = {name: value[is_outside] for name, value in flattened.items()}
        base = self.base.distribution(**flattened)
        redrawn = intervals.compute_quantile(base, lower, upper, rng.random(len(rejected)))
        y[rejected] = np.clip(redrawn, lower + self.discrete, upper)
        return y.reshape(size)


@dataclass(frozen=True)
class Limited(Modified):
    """A likelihood with limits, each a number or a column, on the scale that `base` models."""

    lower: Setting = parameter("identity")
    upper: Setting = parameter("identity")
    has_limits = True

    def __post_init__(self) -> None:
        super().__post_init__()
        name = type(self).__name__
        if type(self.base).log_tails is Likelihood.log_tails:
            raise ValueError(f"{name} does not support {self.base!r}, which has no `log_tails`.")
        if self.parameters == self.base.parameters:
            raise ValueError(f"{name} needs a limit, such as {name}({self.base!r}, lower=0).")
        lower, upper = self.lower, self.upper
        if isinstance(lower, Real) and isinstance(upper, Real) and upper <= lower:
            raise ValueError(f"{name} needs lower below upper.")

    @property
    def support(self) -> Support:  # type: ignore[override]
        base = self.base.support

        def contains(y: np.ndarray, **values: Value) -> np.ndarray:
            lower, upper = pop_limits(values)
            are_integers = (lower == np.floor(lower)) & (upper == np.floor(upper))
            are_valid = not base.discrete or are_integers
            return base.contains(y, **values) & (lower <= y) & (y <= upper) & are_valid

        limits = "limits that are whole numbers" if base.discrete else "its limits"
        return Support(f"{base.description}, within {limits}", contains, base.discrete)

    def _log_tails_before(self, y: Value, values: dict[str, Value]) -> tuple[Value, Value]:
        """log P(Y < y) and log P(Y ≥ y) under `base`."""
        if not self.discrete:
            return self.base.log_tails(y, **values)
        below, above = self.base.log_tails(m.maximum(y - 1, 0), **values)
        return m.where(y > 0, below, -1e100), m.where(y > 0, above, 0.0)


@dataclass(frozen=True)
class Truncated(Limited):
    """`base`, for data in which rows outside [lower, upper] could not have appeared.

    Parameters
    ----------
    base : Likelihood or str
        A likelihood that has `log_tails`.
    lower, upper : float or str, optional
        The limits, each a number or a column. They are integers for counts.
    """

    def log_density(self, y: Value, **values: Value) -> Value:
        lower, upper = pop_limits(values)
        if self.lower is None:
            log_mass = self.base.log_tails(upper, **values)[0]
        elif self.upper is None:
            log_mass = self._log_tails_before(lower, values)[1]
        else:
            tails = self._log_tails_before(lower, values), self.base.log_tails(upper, **values)
            log_mass = intervals.compute_log_mass(*tails)
        return self.base.log_density(y, **values) - log_mass

    def sample(self, rng: np.random.Generator, size: Shape, **values: Value) -> np.ndarray:
        lower, upper = pop_limits(values)
        return self._sample_between(rng, size, lower - self.discrete, upper, values)

    def moments(self, **values: Value) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = pop_limits(values)
        return self.base.part(lower - self.discrete, upper, **values)[1:]

    def cdf(self, y: Value, **values: Value) -> np.ndarray:
        lower, upper = pop_limits(values)
        base, lower = self.base.distribution(**values), lower - self.discrete
        total = intervals.compute_mass(base, lower, upper)
        return np.clip(intervals.compute_mass(base, lower, y) / total, 0, 1)


def pop_limits(values: dict[str, Value]) -> tuple[Value, Value]:
    return values.pop("lower", -math.inf), values.pop("upper", math.inf)
