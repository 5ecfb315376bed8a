"""Priors on one parameter."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bayeskit import maths as m
from bayeskit.maths import Value
from bayeskit.priors.base import Prior

POSITIVE = (0.0, math.inf)


@dataclass(frozen=True)
class Normal(Prior):
    """p(x) ∝ exp(-(x - mu)² / 2 sigma²).

    Parameters
    ----------
    mu : float
        The mean.
    sigma : float
        The standard deviation.

    Examples
    --------
    >>> Normal(0, 1).quantile(0.975).round(2)
    np.float64(1.96)
    """

    mu: float = 0.0
    sigma: float = 1.0

    def formula(self, x: Value) -> Value:
        return m.normal_log_density(x, self.mu, self.sigma)

    def distribution(self) -> Any:
        return scipy.stats.norm(self.mu, self.sigma)


@dataclass(frozen=True)
class HalfNormal(Prior):
    """The absolute value of a Normal(0, sigma) variable.

    Parameters
    ----------
    sigma : float
        The scale.
    """

    sigma: float = 1.0
    support = POSITIVE

    def formula(self, x: Value) -> Value:
        return math.log(2) + m.normal_log_density(x, 0.0, self.sigma)

    def distribution(self) -> Any:
        return scipy.stats.halfnorm(scale=self.sigma)


@dataclass(frozen=True)
class StudentT(Prior):
    """p(x) ∝ (1 + (x - mu)² / nu sigma²) ^ -(nu + 1) / 2.

    Parameters
    ----------
    nu : float
        The degrees of freedom.
    mu : float
        The location.
    sigma : float
        The scale.
    """

    nu: float
    mu: float = 0.0
    sigma: float = 1.0

    def formula(self, x: Value) -> Value:
        return m.student_t_log_density(x, self.nu, self.mu, self.sigma)

    def distribution(self) -> Any:
        return scipy.stats.t(self.nu, self.mu, self.sigma)


@dataclass(frozen=True)
class HalfStudentT(Prior):
    """The absolute value of a StudentT(nu, 0, sigma) variable.

    Parameters
    ----------
    nu : float
        The degrees of freedom.
    sigma : float
        The scale.
    """

    nu: float
    sigma: float = 1.0
    support = POSITIVE

    def formula(self, x: Value) -> Value:
        return math.log(2) + m.student_t_log_density(x, self.nu, 0.0, self.sigma)

    def distribution(self) -> Any:
        return _HalfT(self.nu, self.sigma)


@dataclass(frozen=True)
class _HalfT:
    """The part of a SciPy distribution that a prior needs, since SciPy has no half-t."""

    nu: float
    sigma: float

    def rvs(self, size: Any, random_state: np.random.Generator) -> np.ndarray:
        return self.sigma * np.abs(random_state.standard_t(self.nu, size))

    def ppf(self, p: ArrayLike) -> np.ndarray:
        return self.sigma * scipy.special.stdtrit(self.nu, (1 + np.asarray(p)) / 2)

    def isf(self, p: ArrayLike) -> np.ndarray:
        return -self.sigma * scipy.special.stdtrit(self.nu, np.asarray(p) / 2)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return 1 - self.sf(x)

    def sf(self, x: ArrayLike) -> np.ndarray:
        return 2 * scipy.special.stdtr(self.nu, -np.maximum(x, 0) / self.sigma)


@dataclass(frozen=True)
class Cauchy(Prior):
    """p(x) ∝ 1 / (1 + (x - loc)² / scale²).

    Parameters
    ----------
    loc : float
        The location.
    scale : float
        The scale.
    """

    loc: float = 0.0
    scale: float = 1.0

    def formula(self, x: Value) -> Value:
        return m.student_t_log_density(x, 1.0, self.loc, self.scale)

    def distribution(self) -> Any:
        return scipy.stats.cauchy(self.loc, self.scale)


@dataclass(frozen=True)
class HalfCauchy(Prior):
    """The absolute value of a Cauchy(0, scale) variable.

    Parameters
    ----------
    scale : float
        The scale, which is the median.
    """

    scale: float = 1.0
    support = POSITIVE

    def formula(self, x: Value) -> Value:
        return math.log(2) + m.student_t_log_density(x, 1.0, 0.0, self.scale)

    def distribution(self) -> Any:
        return scipy.stats.halfcauchy(scale=self.scale)


@dataclass(frozen=True)
class Laplace(Prior):
    """p(x) ∝ exp(-|x - loc| / scale).

    Parameters
    ----------
    loc : float
        The location.
    scale : float
        The mean absolute deviation.
    """

    loc: float = 0.0
    scale: float = 1.0

    def formula(self, x: Value) -> Value:
        return -abs(x - self.loc) / self.scale - m.log(2 * self.scale)

    def distribution(self) -> Any:
        return scipy.stats.laplace(self.loc, self.scale)


@dataclass(frozen=True)
class Exponential(Prior):
    """p(x) = rate exp(-rate x).

    Parameters
    ----------
    rate : float
        The reciprocal of the mean.
    """

    rate: float = 1.0
    support = POSITIVE

    def formula(self, x: Value) -> Value:
        return m.log(self.rate) - self.rate * x

    def distribution(self) -> Any:
        return scipy.stats.expon(scale=1 / self.rate)


@dataclass(frozen=True)
class Gamma(Prior):
    """p(x) ∝ x ^ (shape - 1) exp(-rate x).

    Parameters
    ----------
    shape : float
        The shape parameter.
    rate : float
        The reciprocal of the scale.
    """

    shape: float
    rate: float = 1.0
    support = POSITIVE

    def formula(self, x: Value) -> Value:
        constant = self.shape * m.log(self.rate) - m.gammaln(self.shape)
        return (self.shape - 1) * m.log_positive(x) - self.rate * x + constant

    def distribution(self) -> Any:
        return scipy.stats.gamma(self.shape, scale=1 / self.rate)


@dataclass(frozen=True)
class InverseGamma(Prior):
    """p(x) ∝ x ^ -(shape + 1) exp(-scale / x).

    Parameters
    ----------
    shape : float
        The shape parameter.
    scale : float
        The scale.
    """

    shape: float
    scale: float = 1.0
    support = POSITIVE

    def formula(self, x: Value) -> Value:
        constant = self.shape * m.log(self.scale) - m.gammaln(self.shape)
        return -(self.shape + 1) * m.log_positive(x) - self.scale / x + constant

    def distribution(self) -> Any:
        return scipy.stats.invgamma(self.shape, scale=self.scale)


@dataclass(frozen=True)
class LogNormal(Prior):
    """log x is Normal(mu, sigma).

    Parameters
    ----------
    mu, sigma : float
        The mean and standard deviation of log x.
    """

    mu: float = 0.0
    sigma: float = 1.0
    support = POSITIVE

    def formula(self, x: Value) -> Value:
        log_x = m.log_positive(x)
        return m.normal_log_density(log_x, self.mu, self.sigma) - log_x

    def distribution(self) -> Any:
        return scipy.stats.lognorm(self.sigma, scale=m.exp(self.mu))


@dataclass(frozen=True)
class Beta(Prior):
    """p(x) ∝ x ^ (alpha - 1) (1 - x) ^ (beta - 1).

    Parameters
    ----------
    alpha, beta : float
        The shape parameters. The mean is alpha / (alpha + beta).
    """

    alpha: float
    beta: float
    support = (0.0, 1.0)

    def formula(self, x: Value) -> Value:
        kernel = (self.alpha - 1) * m.log_positive(x) + (self.beta - 1) * m.log_positive(1 - x)
        return kernel - m.betaln(self.alpha, self.beta)

    def distribution(self) -> Any:
        return scipy.stats.beta(self.alpha, self.beta)


@dataclass(frozen=True)
class SignedBeta(Prior):
    """p(x) ∝ (1 + x) ^ (alpha - 1) (1 - x) ^ (beta - 1), for a correlation between -1 and 1.

    Parameters
    ----------
    alpha, beta : float
        The shape parameters of the beta distribution of (1 + x) / 2.
    """

    alpha: float
    beta: float
    support = (-1.0, 1.0)

    def formula(self, x: Value) -> Value:
        kernel = (self.alpha - 1) * m.log((1 + x) / 2) + (self.beta - 1) * m.log((1 - x) / 2)
        return kernel - m.betaln(self.alpha, self.beta) - math.log(2)

    def distribution(self) -> Any:
        return scipy.stats.beta(self.alpha, self.beta, -1, 2)


@dataclass(frozen=True)
class Uniform(Prior):
    """p(x) = 1 / (upper - lower) between the bounds.

    Parameters
    ----------
    lower, upper : float
        The finite limits of the support.
    """

    lower: float = 0.0
    upper: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower >= self.upper:
            raise ValueError(f"{self} needs lower below upper.")

    @property
    def support(self) -> tuple[Value, Value]:
        return self.lower, self.upper

    def formula(self, x: Value) -> Value:
        return 0 * x - m.log(self.upper - self.lower)

    def distribution(self) -> Any:
        return scipy.stats.uniform(self.lower, self.upper - self.lower)


@dataclass(frozen=True)
class Flat(Prior):
    """p(x) ∝ 1 over the parameter's range. It is improper, so it has no draws."""

    def formula(self, x: Value) -> Value:
        return 0 * x

    def distribution(self) -> Any:
        raise ValueError(
            f"{self} is improper, so it has no draws or quantiles. Use a proper prior."
        )

    def within(self, name: str, lower: float, upper: float) -> Prior:
        if upper < math.inf:
            return Uniform(lower, upper)
        return HalfFlat() if lower == 0 else self


@dataclass(frozen=True)
class HalfFlat(Flat):
    """p(x) ∝ 1 above zero: the form of `Flat` for a scale."""

    support = POSITIVE
