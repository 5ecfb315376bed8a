"""Likelihoods for responses above 0. mu is the inverse link of eta."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy

from bayeskit import maths as m
from bayeskit.likelihoods import intervals
from bayeskit.likelihoods.base import Likelihood
from bayeskit.likelihoods.continuous import NOISE_PRIOR, Normal, make_precision_prior
from bayeskit.likelihoods.intervals import Moments
from bayeskit.likelihoods.parameters import Setting, parameter
from bayeskit.likelihoods.supports import POSITIVE
from bayeskit.maths import Value


@dataclass(frozen=True)
class LogNormal(Likelihood):
    """log y = eta + sigma z, so mu is the median of y.

    Parameters
    ----------
    sigma : float or str, optional
        The sd of log y. A number, a column or "~ formula"; by default learned.
    link : {"log"}
    """

    sigma: Setting = parameter("log", NOISE_PRIOR)
    links = log_concave_links = ("log",)
    support = POSITIVE

    @property
    def normal_scale(self) -> str | None:
        return "log" if type(self) is LogNormal else None  # a subclass may have another density

    def log_density(self, y: Value, eta: Value, sigma: Value) -> Value:
        return Normal().log_density(m.log(y), eta, sigma) - m.log(y)

    def log_tails(self, y: Value, eta: Value, sigma: Value) -> tuple[Value, Value]:
        return Normal().log_tails(m.log_positive(y), eta, sigma)

    def distribution(self, eta: Value, sigma: Value) -> Any:
        return scipy.stats.lognorm(sigma, scale=np.exp(eta))

    def part(self, lower: Value, upper: Value, eta: Value, sigma: Value) -> Moments:
        def tilt_density(k: int) -> tuple[Value, Any]:
            shift = k * sigma**2
            return np.exp(k * (eta + shift / 2)), self.distribution(eta + shift, sigma)

        return intervals.integrate_by_tilting(tilt_density, lower, upper)


@dataclass(frozen=True)
class Gamma(Likelihood):
    """A positive y with mean mu and standard deviation mu / sqrt(shape).

    Parameters
    ----------
    shape : float or str, optional
        The shape. A number, a column or "~ formula"; by default learned.
    link : {"log"}
    """

    shape: Setting = parameter("log", make_precision_prior)
    links = log_concave_links = ("log",)
    support = POSITIVE

    def log_density(self, y: Value, eta: Value, shape: Value) -> Value:
        constant = shape * m.log(shape) - m.gammaln(shape)
        return shape * (m.log(y) - eta - y * m.exp(-eta)) - m.log(y) + constant

    def log_tails(self, y: Value, eta: Value, shape: Value) -> tuple[Value, Value]:
        x = shape * m.maximum(y, 0.0) * m.exp(-eta)
        return m.log_positive(m.gammainc(shape, x)), m.log_positive(m.gammaincc(shape, x))

    def distribution(self, eta: Value, shape: Value) -> Any:
        return scipy.stats.gamma(shape, scale=np.exp(eta) / shape)

    def part(self, lower: Value, upper: Value, eta: Value, shape: Value) -> Moments:
        def tilt_density(k: int) -> tuple[Value, Any]:
            scale = np.exp(eta) / shape
            constant = scipy.special.poch(shape, k) * scale**k
            return constant, scipy.stats.gamma(shape + k, scale=scale)

        return intervals.integrate_by_tilting(tilt_density, lower, upper)


@dataclass(frozen=True)
class Weibull(Likelihood):
    """P(Y > y) = exp(-(y / mu) ^ shape): mu is the scale, as in accelerated failure time models.

    Parameters
    ----------
    shape : float or str, optional
        Above 1 the hazard increases. A number, a column or "~ formula"; by default learned.
    link : {"log"}
    """

    shape: Setting = parameter("log", partial(make_precision_prior, power=1.0))
    links = log_concave_links = ("log",)
    support = POSITIVE

    def log_density(self, y: Value, eta: Value, shape: Value) -> Value:
        log_hazard = shape * (m.log(y) - eta)
        return log_hazard - m.exp(log_hazard) + m.log(shape) - m.log(y)

    def log_tails(self, y: Value, eta: Value, shape: Value) -> tuple[Value, Value]:
        log_survival = -m.exp(shape * (m.log_positive(y) - eta))
        return m.log1mexp(log_survival), log_survival

    def distribution(self, eta: Value, shape: Value) -> Any:
        return scipy.stats.weibull_min(shape, scale=np.exp(eta))

    def part(self, lower: Value, upper: Value, eta: Value, shape: Value) -> Moments:
        def tilt_density(k: int) -> tuple[Value, Any]:
            order, scale = 1 + k / shape, np.exp(eta)
            constant = scipy.special.gamma(order) * scale**k
            return constant, scipy.stats.gengamma(order, shape, scale=scale)

        return intervals.integrate_by_tilting(tilt_density, lower, upper)


@dataclass(frozen=True)
class Exponential(Likelihood):
    """P(Y > y) = exp(-y / mu): a time with mean mu and the constant hazard 1 / mu.

    Parameters
    ----------
    link : {"log"}
    """

    links = log_concave_links = ("log",)
    support = POSITIVE

    def log_density(self, y: Value, eta: Value) -> Value:
        return -eta - y * m.exp(-eta)

    def log_tails(self, y: Value, eta: Value) -> tuple[Value, Value]:
        log_survival = -m.maximum(y, 0.0) * m.exp(-eta)
        return m.log1mexp(log_survival), log_survival

    def distribution(self, eta: Value) -> Any:
        return scipy.stats.expon(scale=np.exp(eta))

    def part(self, lower: Value, upper: Value, eta: Value) -> Moments:
        return Gamma().part(lower, upper, eta, 1.0)
