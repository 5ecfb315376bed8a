"""Likelihoods that add point masses at 0, or at 0 and 1, to another."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayeskit import maths as m
from bayeskit import priors
from bayeskit.likelihoods.base import Likelihood, Shape
from bayeskit.likelihoods.modified import Modified
from bayeskit.likelihoods.parameters import Setting, parameter
from bayeskit.likelihoods.registry import NAMES, resolve
from bayeskit.likelihoods.supports import POSITIVE, UNIT, Support
from bayeskit.maths import Value

INTERIOR_VALUE = 0.5
"""Replaces a point mass in a continuous density, whose unused gradient would otherwise be NaN."""


@dataclass(frozen=True)
class ZeroInflated(Modified):
    """With probability `zero` the count is 0; otherwise it comes from `base`, which may be 0.

    Parameters
    ----------
    base : Likelihood or str
        A count likelihood, whose link is used.
    zero : float or str, optional
        The probability of a structural zero. A number, a column or "~ formula"; by default learned.
    """

    zero: Setting = parameter("logit", priors.Beta(1, 1))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_base()

    def _validate_base(self) -> None:
        if not self.base.discrete:
            raise ValueError(
                f"ZeroInflated needs a count likelihood, not {self.base!r}. For zeros among "
                "positive measurements use Hurdle."
            )

    def _compute_log_weight(self, zero: Value, values: dict[str, Value]) -> Value:
        """The log of the factor on the probabilities that `base` gives to positive counts."""
        return m.log1p(-zero)

    def log_density(self, y: Value, zero: Value, **values: Value) -> Value:
        log_p = self._compute_log_weight(zero, values) + self.base.log_density(y, **values)
        return m.where(y > 0, log_p, m.logaddexp(m.log(zero), log_p))

    def sample(self, rng: np.random.Generator, size: Shape, **values: Value) -> np.ndarray:
        return (rng.random(size) >= values.pop("zero")) * self.base.sample(rng, size, **values)

    def moments(self, zero: Value, **values: Value) -> tuple[np.ndarray, np.ndarray]:
        weight = np.exp(self._compute_log_weight(zero, values))
        mean, variance = self.base.moments(**values)
        return weight * mean, weight * (variance + (1 - weight) * mean**2)

    def cdf(self, y: Value, **values: Value) -> np.ndarray:
        weight = np.exp(self._compute_log_weight(values.pop("zero"), values))
        return (y >= 0) * (1 - weight * self.base.distribution(**values).sf(y))


@dataclass(frozen=True)
class Hurdle(ZeroInflated):
    """With probability `zero` the value is 0; otherwise it comes from `base`, above 0.

    Parameters
    ----------
    base : Likelihood or str
        A count likelihood, which is truncated at 1, or one for positive numbers or proportions.
        Its link is used.
    zero : float or str, optional
        The probability of a structural zero. A number, a column or "~ formula"; by default learned.
    """

    def _validate_base(self) -> None:
        if not (self.base.discrete or self.base.support in (POSITIVE, UNIT)):
            raise ValueError(
                f"Hurdle needs a likelihood for counts or for numbers above 0, not {self.base!r}."
            )

    @property
    def continuous_part(self) -> Likelihood | None:
        return None if self.discrete else self.base

    @property
    def log_concave(self) -> bool:
        return not self.discrete and self.base.log_concave

    @property
    def support(self) -> Support:  # type: ignore[override]
        base = self.base.support
        if base.discrete:
            return base
        return Support(f"0 or {base.description}", lambda y, **_: (y == 0) | base.contains(y))

    def is_probability(self, y: np.ndarray, **known: Value) -> np.ndarray:
        return (y == 0) | self.discrete

    def _compute_log_weight(self, zero: Value, values: dict[str, Value]) -> Value:
        if not self.discrete:
            return m.log1p(-zero)
        return m.log1p(-zero) - m.log1mexp(self.base.log_density(0.0, **values))

    def log_density(self, y: Value, zero: Value, **values: Value) -> Value:
        inside = y if self.discrete else m.where(y > 0, y, INTERIOR_VALUE)
        log_p = self._compute_log_weight(zero, values) + self.base.log_density(inside, **values)
        return m.where(y > 0, log_p, m.log(zero))

    def sample(self, rng: np.random.Generator, size: Shape, **values: Value) -> np.ndarray:
        is_positive = rng.random(size) >= values.pop("zero")
        return np.where(is_positive, self._sample_between(rng, size, 0, math.inf, values), 0.0)


@dataclass(frozen=True)
class ZeroOneInflated(Modified):
    """With probability `zoi` a proportion is exactly 0 or 1; otherwise it comes from `base`.

    Parameters
    ----------
    base : Likelihood or str
        A likelihood for numbers strictly between 0 and 1, such as "beta", whose link is used.
    zoi : float or str, optional
        P(y = 0 or y = 1). A number, a column or "~ formula"; by default learned.
    coi : float or str, optional
        P(y = 1 | y = 0 or y = 1). A number, a column or "~ formula"; by default learned.
    """

    zoi: Setting = parameter("logit", priors.Beta(1, 1))
    coi: Setting = parameter("logit", priors.Beta(1, 1))
    support = Support("numbers from 0 to 1", lambda y, **_: (y >= 0) & (y <= 1))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base.support is not UNIT:
            raise ValueError(
                f'ZeroOneInflated needs a likelihood for proportions, such as "beta", not '
                f"{self.base!r}."
            )

    @property
    def continuous_part(self) -> Likelihood:
        return self.base

    def is_probability(self, y: np.ndarray, **known: Value) -> np.ndarray:
        return (y == 0) | (y == 1)

    def log_density(self, y: Value, zoi: Value, coi: Value, **values: Value) -> Value:
        is_inside = (y > 0) & (y < 1)
        log_p = self.base.log_density(m.where(is_inside, y, INTERIOR_VALUE), **values)
        log_mass = m.log(zoi) + m.where(y > 0, m.log(coi), m.log1p(-coi))
        return m.where(is_inside, m.log1p(-zoi) + log_p, log_mass)

    def sample(self, rng: np.random.Generator, size: Shape, **values: Value) -> np.ndarray:
        uniform, zoi, coi = rng.random(size), values.pop("zoi"), values.pop("coi")
        # Rounding must not move a draw of `base` onto a point mass.
        inside = self.base.sample(rng, size, **values).clip(1e-300, np.nextafter(1, 0))
        return np.where(uniform < zoi, uniform < zoi * coi, inside)

    def moments(self, zoi: Value, coi: Value, **values: Value) -> tuple[np.ndarray, np.ndarray]:
        inside_mean, inside_variance = self.base.moments(**values)
        mean = zoi * coi + (1 - zoi) * inside_mean
        return mean, zoi * coi + (1 - zoi) * (inside_variance + inside_mean**2) - mean**2

    def cdf(self, y: Value, **values: Value) -> np.ndarray:
        zoi, coi = values.pop("zoi"), values.pop("coi")
        return zoi * ((1 - coi) * (y >= 0) + coi * (y >= 1)) + (1 - zoi) * self.base.cdf(
            y, **values
        )


for _base in ("poisson", "negative_binomial"):
    NAMES[f"zero_inflated_{_base}"] = partial(ZeroInflated, resolve(_base))
for _base in ("poisson", "negative_binomial", "lognormal", "gamma"):
    NAMES[f"hurdle_{_base}"] = partial(Hurdle, resolve(_base))
NAMES["zero_one_inflated_beta"] = partial(ZeroOneInflated, resolve("beta"))
