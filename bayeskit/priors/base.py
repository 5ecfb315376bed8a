"""The base class of the priors on one parameter, and their truncation."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bayeskit import maths as m
from bayeskit._internal.frozen_mapping import FrozenMapping
from bayeskit.maths import Value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_RETAINED_MASS = 0.01
"""A prior with less of its mass in its parameter's range is taken for a mistake."""


@dataclass(frozen=True)
class NumericRecord:
    """A record of finite numbers, all positive except those named in `signed_fields`."""

    signed_fields: ClassVar[tuple[str, ...]] = ("mu", "loc", "lower", "upper")

    def __post_init__(self) -> None:
        for name, value in self.values.items():
            kind = "finite" if name in self.signed_fields else "positive"
            is_finite = isinstance(value, Real) and math.isfinite(value)
            if not is_finite or (kind == "positive" and value <= 0):
                raise ValueError(
                    f"{type(self).__name__} needs a {kind} number for {name}, not {value!r}."
                )
            object.__setattr__(self, name, float(value))

    @property
    def values(self) -> dict[str, Any]:
        """The fields by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def family(self) -> Any:
        """A key that is equal for priors which differ only in their `values`."""
        return type(self)

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value:.4g}" for name, value in self.values.items())
        return f"{type(self).__name__}({values})"


@dataclass(frozen=True)
class Prior(NumericRecord):
    """A distribution for one parameter.

    A subclass is a frozen dataclass of numbers. It defines `formula`, `distribution` and, unless it
    covers the real line, `support`.
    """

    def formula(self, x: Value) -> Value:
        """Evaluate the log density inside the support, with the functions of `bayeskit.maths`.

        Parameters
        ----------
        x : float, ndarray or tensor

        Returns
        -------
        float, ndarray or tensor
            Of the shape of `x`.
        """
        raise NotImplementedError

    def distribution(self) -> Any:
        """Return the equivalent frozen SciPy distribution, for draws and quantiles."""
        raise NotImplementedError(f"{type(self).__name__} has no `distribution` to draw from.")

    @property
    def support(self) -> tuple[Value, Value]:
        """The lower and upper limits of the support."""
        return -math.inf, math.inf

    @property
    def bounded(self) -> bool:
        """Whether the support has a finite limit."""
        return any(map(_is_finite_limit, self.support))

    def log_density(self, x: Value) -> Value:
        """Evaluate log p(x), which is -inf outside the support.

        Parameters
        ----------
        x : array_like or tensor

        Returns
        -------
        float, ndarray or tensor
            Of the shape of `x`.
        """
        x = x if hasattr(x, "shape") else np.asarray(x, dtype=float)
        lower, upper = self.support
        with np.errstate(divide="ignore", invalid="ignore"):
            return m.where((x < lower) | (x > upper), -math.inf, self.formula(x))[()]

    def sample(self, n: int = 1, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """Draw independent values.

        Parameters
        ----------
        n : int
            The number of draws.
        seed : int or numpy.random.Generator, optional

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.distribution().rvs(n, random_state=np.random.default_rng(seed))

    def quantile(self, p: ArrayLike) -> np.ndarray:
        """Evaluate the inverse of the CDF.

        Parameters
        ----------
        p : array_like
            Probabilities.

        Returns
        -------
        ndarray
            Of the shape of `p`.
        """
        return self.distribution().ppf(p)

    def within(self, name: str, lower: float, upper: float) -> Prior:
        """Restrict this prior to the range of a parameter.

        Parameters
        ----------
        name : str
            The parameter's name, for messages.
        lower, upper : float
            The parameter's range.

        Returns
        -------
        Prior
            This prior, `Truncated` if it has mass outside; for `Flat`, the flat prior on the range.

        Raises
        ------
        ValueError
            If nearly all of the prior's mass is outside the range.
        """
        if lower <= self.support[0] and self.support[1] <= upper:
            return self
        minimum, maximum = self.quantile([MIN_RETAINED_MASS, 1 - MIN_RETAINED_MASS])
        if maximum <= lower or minimum >= upper:
            raise ValueError(
                f"{name} lies between {lower:g} and {upper:g}, but its prior {self} has over "
                f"{1 - MIN_RETAINED_MASS:.0%} of its mass outside that range. Check its location."
            )
        return Truncated(self, lower, upper)

    def replace_values(self, values: dict[str, Value]) -> Self:
        """Copy this prior with other field values, without validation.

        Parameters
        ----------
        values : dict of str to ndarray or tensor
            The new values by field name.

        Returns
        -------
        Prior
        """
        clone = copy.copy(self)
        vars(clone).update(values)
        return clone

    def constrain(self, z: Value) -> tuple[Value, Value]:
        """Map the real line onto the support.

        Parameters
        ----------
        z : float, ndarray or tensor

        Returns
        -------
        x, log_jacobian
            The value in the support, and the log of its derivative, each of the input's shape.
        """
        lower, upper = self.support
        if _is_finite_limit(lower) and _is_finite_limit(upper):
            log_jacobian = m.log(upper - lower) - m.softplus(z) - m.softplus(-z)
            return lower + (upper - lower) * m.sigmoid(z), log_jacobian
        if _is_finite_limit(upper):
            return upper - m.exp(-z), -z
        return (lower + m.exp(z), z) if _is_finite_limit(lower) else (z, 0 * z)

    def unconstrain(self, x: Value) -> Value:
        """Invert `constrain`.

        Parameters
        ----------
        x : float, ndarray or tensor
            Values in the support.

        Returns
        -------
        float, ndarray or tensor
            Of the shape of `x`.
        """
        lower, upper = self.support
        if _is_finite_limit(upper):
            return (m.log(x - lower) if _is_finite_limit(lower) else 0) - m.log(upper - x)
        return m.log(x - lower) if _is_finite_limit(lower) else x

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the density, with its central 90% shaded. A heavy tail is cut.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        from bayeskit._internal.canvas import add_legend, escape_label, get_axes

        levels = [0.001, 0.05, 0.25, 0.75, 0.95, 0.999]
        minimum, lower, first_quartile, third_quartile, upper, maximum = self.quantile(levels)
        margin = 2 * (third_quartile - first_quartile)
        x = np.linspace(max(minimum, lower - margin), min(maximum, upper + margin), 400)
        ax, density = get_axes(ax), np.exp(self.log_density(x))
        (line,) = ax.plot(x, density, label=escape_label(self))
        is_central = ((lower <= x) & (x <= upper)).tolist()
        ax.fill_between(x, density, where=is_central, color=line.get_color(), alpha=0.15, lw=0)
        ax.set(xlabel="Value", ylabel="Density", ylim=(0, 1.05 * ax.dataLim.y1))
        add_legend(ax)
        return ax


@dataclass(frozen=True)
class Truncated(Prior):
    """The density of `base` between two limits, divided by its mass there.

    Parameters
    ----------
    base : Prior
        A proper prior.
    lower, upper : float
        The limits. Either may be infinite.

    Examples
    --------
    >>> from bayeskit.priors import Normal
    >>> Truncated(Normal(0, 1), lower=0).quantile(0.95).round(2)
    np.float64(1.96)
    """

    base: Prior
    lower: float = -math.inf
    upper: float = math.inf
    log_mass: float = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        base, limits = self.base, (self.lower, self.upper)
        if not isinstance(base, Prior):
            raise ValueError(f"Truncated needs a prior such as Normal(0, 1), not {base!r}.")
        if not all(isinstance(limit, Real) for limit in limits) or not self.lower < self.upper:
            raise ValueError(f"Truncated needs numbers with lower below upper, not {limits}.")
        lower, upper = max(self.lower, base.support[0]), min(self.upper, base.support[1])
        base = base.base if isinstance(base, Truncated) else base
        vars(self).update(base=base, lower=float(lower), upper=float(upper))
        if not (mass := self.distribution().mass) > 0:
            raise ValueError(f"{base} has no mass between {limits[0]:g} and {limits[1]:g}.")
        vars(self).update(log_mass=math.log(mass))

    @property
    def family(self) -> Any:
        return Truncated, self.base.family, *self._finite_limits

    @property
    def values(self) -> dict[str, Any]:
        """The fields of `base`, the finite limits and the normaliser."""
        fields = {f"base_{name}": value for name, value in self.base.values.items()}
        return fields | self._finite_limits | {"log_mass": self.log_mass}

    def replace_values(self, values: dict[str, Value]) -> Self:
        base = self.base.replace_values({name: values[f"base_{name}"] for name in self.base.values})
        return super().replace_values(values | {"base": base})

    @property
    def support(self) -> tuple[Value, Value]:
        return self.lower, self.upper

    def formula(self, x: Value) -> Value:
        return self.base.formula(x) - self.log_mass

    def distribution(self) -> Any:
        return _TruncatedDistribution(self.base.distribution(), self.lower, self.upper)

    def __str__(self) -> str:
        limits = (f"{name}={limit:.4g}" for name, limit in self._finite_limits.items())
        return f"Truncated({', '.join([str(self.base), *limits])})"

    @property
    def _finite_limits(self) -> dict[str, Value]:
        limits = {"lower": self.lower, "upper": self.upper}
        return {name: limit for name, limit in limits.items() if _is_finite_limit(limit)}


class _TruncatedDistribution:
    """Inverts the CDF, or in the upper tail the survival function, which keeps its precision."""

    def __init__(self, base: Any, lower: Value, upper: Value) -> None:
        self.base, self.is_upper_tail = base, base.cdf(lower) > 0.5
        self.start, self.end = (
            np.where(self.is_upper_tail, base.sf(limit), base.cdf(limit))
            for limit in (lower, upper)
        )
        self.mass = (self.end - self.start) * np.where(self.is_upper_tail, -1, 1)

    def rvs(self, size: Any, random_state: np.random.Generator) -> np.ndarray:
        return self.ppf(random_state.random(size))

    def ppf(self, p: ArrayLike) -> np.ndarray:
        level = self.start + np.asarray(p) * (self.end - self.start)
        return np.where(self.is_upper_tail, self.base.isf(level), self.base.ppf(level))[()]


def freeze_priors(priors: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """Validate a model's `priors` argument, and copy it into an immutable mapping.

    Parameters
    ----------
    priors : mapping of str to Prior or JointPrior, optional

    Returns
    -------
    mapping of str to Prior or JointPrior
    """
    priors = {} if priors is None else priors
    if not isinstance(priors, Mapping) or not all(
        isinstance(name, str) and isinstance(prior, NumericRecord) for name, prior in priors.items()
    ):
        example = '{"x": priors.Normal(0, 1)}'
        raise ValueError(f"priors must map names to priors, as in {example}, not be {priors!r}.")
    return FrozenMapping(priors)


def _is_finite_limit(limit: Value) -> bool:
    return not (isinstance(limit, float) and math.isinf(limit))
