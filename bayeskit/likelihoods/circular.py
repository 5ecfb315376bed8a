"""The likelihood of angles and other periodic responses."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import scipy

from bayeskit import maths as m
from bayeskit.likelihoods.base import Likelihood, Shape
from bayeskit.likelihoods.continuous import make_precision_prior
from bayeskit.likelihoods.parameters import Setting, parameter
from bayeskit.likelihoods.supports import Circle, Support
from bayeskit.maths import Value

RANGE_TOLERANCE = 1e-3
"""The fraction of a period by which a rounded angle, such as -3.142, may exceed its range."""


@dataclass(frozen=True)
class VonMises(Likelihood):
    """An angle y whose mean direction is mu, modulo the period.

    p(y) = exp(kappa cos(2π (y - mu) / period)) / (period I₀(kappa))

    Parameters
    ----------
    kappa : float or str, optional
        The concentration. A number, a column or "~ formula"; by default learned.
    period : float
        One turn in the units of y: by default 2π, 360 for degrees, or 24 for the hour of the day.
    start : float, optional
        Results lie between `start` and `start + period`. By default 0, or -period / 2 if a
        response is negative.
    link : {"identity"}
    """

    kappa: Setting = parameter("log", make_precision_prior)
    period: float = field(default=math.tau, kw_only=True)
    start: float | None = field(default=None, kw_only=True)
    links = ("identity",)
    learned_settings = ("start",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.period, Real) and 0 < self.period < math.inf):
            raise ValueError(f"period of VonMises must be a number above 0, not {self.period!r}.")
        if not (self.start is None or (isinstance(self.start, Real) and math.isfinite(self.start))):
            raise ValueError(f"start of VonMises must be a finite number, not {self.start!r}.")

    @property
    def circle(self) -> Circle:
        return Circle(-self.period / 2 if self.start is None else self.start, self.period)

    @property
    def support(self) -> Support:  # type: ignore[override]
        start, margin = self.circle.start, RANGE_TOLERANCE * self.period
        lower, upper = min(-self.period / 2, start), max(self.period, start + self.period)
        return Support(
            f"angles from {lower:.4g} to {upper:.4g} (for degrees, set period=360)",
            lambda y, **_: (y >= lower - margin) & (y <= upper + margin),
        )

    @property
    def notes(self) -> tuple[str, ...]:
        start = self.circle.start
        return (
            f"Means are circular, and lie between {start:.4g} and {start + self.period:.4g}. An "
            "interval is the arc about its mean, so a bound can lie outside that range.",
        )

    def learn_settings(
        self, y: np.ndarray, weights: np.ndarray | None = None, **known: Value
    ) -> dict[str, Any]:
        default = -self.period / 2 if (y < 0).any() else 0.0
        return {"start": float(default if self.start is None else self.start)}

    def log_density(self, y: Value, eta: Value, kappa: Value) -> Value:
        cosine = m.cos((y - eta) * (math.tau / self.period))
        return kappa * (cosine - 1) - m.log(self.period * m.i0e(kappa))

    def sample(self, rng: np.random.Generator, size: Shape, **values: Value) -> np.ndarray:
        noise = rng.vonmises(0.0, values["kappa"], size) * (self.period / math.tau)
        return self.circle.wrap(values["eta"] + noise)

    def moments(self, eta: Value, kappa: Value) -> tuple[Value, Value]:
        """The mean direction, not wrapped, and the square of the circular sd."""
        resultant_length = scipy.special.i1e(kappa) / scipy.special.i0e(kappa)
        return eta, -2 * np.log(resultant_length) * (self.period / math.tau) ** 2

    def cdf(self, y: Value, **values: Value) -> np.ndarray:
        """The probability of the arc from `start` to `y`."""
        circle, radian = self.circle, self.period / math.tau
        end = np.where(y == circle.start + circle.period, y, circle.wrap(y))
        # SciPy's CDF continues past ±π, and gains 1 with each turn.
        lower, upper = (
            scipy.stats.vonmises.cdf((angle - values["eta"]) / radian, values["kappa"])
            for angle in (circle.start, end)
        )
        return np.clip(upper - lower, 0, 1)

    def compute_survival(self, y: Value, **values: Value) -> np.ndarray:
        raise ValueError("An angle has no survival function: a circle has no upper tail.")
