"""Likelihoods for continuous responses. mu is the inverse link of eta."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy

from bayeskit import maths as m
from bayeskit import priors
from bayeskit.likelihoods import intervals
from bayeskit.likelihoods.base import Likelihood
from bayeskit.likelihoods.intervals import Moments
from bayeskit.likelihoods.links import PROBABILITY_LINKS
from bayeskit.likelihoods.parameters import Setting, parameter
from bayeskit.likelihoods.supports import UNIT
from bayeskit.maths import Value

NOISE_PRIOR = partial(priors.HalfStudentT, 3)


def make_precision_prior(noise: float, power: float = 2.0) -> priors.Prior:
    """Return the default prior of a parameter proportional to 1 / noise ** power."""
    return priors.LogNormal(1 - power * math.log(min(noise, 1.0)), 2)


@dataclass(frozen=True)
class Normal(Likelihood):
    """y = mu + sigma z, with z standard normal.

    Parameters
    ----------
    sigma : float or str, optional
        The noise sd. A number, a column or "~ formula"; by default learned.
    link : {"identity", "log"}
    """

    sigma: Setting = parameter("log", NOISE_PRIOR)
    log_concave_links = ("identity",)
    has_additive_noise = True

    @property
    def normal_scale(self) -> str | None:
        return "identity" if type(self) is Normal else None  # a subclass may have another density

    def log_density(self, y: Value, eta: Value, sigma: Value) -> Value:
        return m.normal_log_density(y, self.transform.inverse(eta), sigma)

    def log_tails(self, y: Value, eta: Value, sigma: Value) -> tuple[Value, Value]:
        z = (y - self.transform.inverse(eta)) / sigma
        return m.log_ndtr(z), m.log_ndtr(-z)

    def distribution(self, eta: Value, sigma: Value) -> Any:
        return scipy.stats.norm(self.transform.inverse(eta), sigma)

    def moments(self, eta: Value, sigma: Value) -> tuple[Value, Value]:
        return self.transform.inverse(eta), sigma**2

    def part(self, lower: Value, upper: Value, eta: Value, sigma: Value) -> Moments:
        mu = self.transform.inverse(eta)
        a, b = (np.clip((limit - mu) / sigma, -40, 40) for limit in (lower, upper))
        density_a, density_b = (np.exp(m.normal_log_density(z, 0.0, 1.0)) for z in (a, b))
        sign = np.where(a > 0, -1, 1)  # the smaller tail avoids cancellation
        mass = np.abs(scipy.special.ndtr(sign * b) - scipy.special.ndtr(sign * a))
        sums = density_a - density_b, mass + a * density_a - b * density_b
        return intervals.normalize_moments(mass, *sums, mu, sigma)


@dataclass(frozen=True)
class StudentT(Likelihood):
    """y = mu + sigma t, where t has nu degrees of freedom. It is robust to outliers.

    Parameters
    ----------
    sigma : float or str, optional
        The noise scale. A number, a column or "~ formula"; by default learned.
    nu : float or str, optional
        The degrees of freedom. A number, a column or "~ formula"; by default learned.
    link : {"identity", "log"}
    """

    sigma: Setting = parameter("log", NOISE_PRIOR)
    nu: Setting = parameter("log", priors.Gamma(2, 0.1))
    heavy_tailed = has_additive_noise = True

    def log_density(self, y: Value, eta: Value, sigma: Value, nu: Value) -> Value:
        return m.student_t_log_density(y, nu, self.transform.inverse(eta), sigma)

    def log_tails(self, y: Value, eta: Value, sigma: Value, nu: Value) -> tuple[Value, Value]:
        t = (y - self.transform.inverse(eta)) / sigma
        tail = m.betainc(nu / 2, 0.5, nu / (nu + t**2 + 1e-12)) / 2
        log_smaller, log_larger = m.log_positive(tail), m.log1p(-tail)
        return m.where(t < 0, log_smaller, log_larger), m.where(t < 0, log_larger, log_smaller)

    def distribution(self, eta: Value, sigma: Value, nu: Value) -> Any:
        return scipy.stats.t(nu, self.transform.inverse(eta), sigma)

    def moments(self, eta: Value, sigma: Value, nu: Value) -> tuple[Value, Value]:
        # mu replaces the mean even where nu ≤ 1 leaves it undefined.
        return self.transform.inverse(eta), m.where(nu > 2, sigma**2 * nu / (nu - 2), math.inf)

    def part(self, lower: Value, upper: Value, eta: Value, sigma: Value, nu: Value) -> Moments:
        """By parts, since t p(t) is the derivative of (nu + t²) p(t) / (1 - nu)."""
        mu, is_unbounded = self.transform.inverse(eta), np.isinf(upper - lower)
        safe_nu = nu + 2e-6 * ((abs(nu - 1) < 1e-6) | (abs(nu - 2) < 1e-6))  # avoids the poles
        a, b = (lower - mu) / sigma, (upper - mu) / sigma
        total, first, second = intervals.compute_mass(scipy.stats.t(safe_nu), a, b), 0.0, 0.0
        for sign, limit, t in ((1, lower, a), (-1, upper, b)):
            if np.isfinite(limit).all():
                boundary = (
                    sign * (safe_nu + t**2) * np.exp(m.student_t_log_density(t, safe_nu, 0.0, 1.0))
                )
                first, second = first + boundary, second + t * boundary
        sums = first / (safe_nu - 1), (safe_nu * total + second) / (safe_nu - 2)
        _, mean, variance = intervals.normalize_moments(total, *sums, mu, sigma)
        if np.any(is_undefined := is_unbounded & (nu <= 1)):  # a finite substitute, as in `moments`
            mean = np.where(is_undefined, super().part(lower, upper, eta, sigma, nu)[1], mean)
        return total, mean, np.where(is_unbounded & (nu <= 2), math.inf, variance)


@dataclass(frozen=True)
class SkewNormal(Likelihood):
    """A skewed y with mean mu and standard deviation sigma. It is normal at alpha = 0.

    p(y) = 2 / scale φ(z) Φ(alpha z),  z = (y - location) / scale

    Parameters
    ----------
    sigma : float or str, optional
        The noise sd. A number, a column or "~ formula"; by default learned.
    alpha : float or str, optional
        Above 0 the right tail is the longer. A number, a column or "~ formula"; by default learned.
    link : {"identity", "log"}
    """

    sigma: Setting = parameter("log", NOISE_PRIOR)
    alpha: Setting = parameter("identity", priors.StudentT(3, 0, 4))
    log_concave_links = ("identity",)
    has_additive_noise = True

    def _compute_location_and_scale(
        self, eta: Value, sigma: Value, alpha: Value
    ) -> tuple[Value, Value]:
        standard_mean = math.sqrt(2 / math.pi) * alpha / m.sqrt(1 + alpha**2)
        scale = sigma / m.sqrt(1 - standard_mean**2)
        return self.transform.inverse(eta) - scale * standard_mean, scale

    def log_density(self, y: Value, eta: Value, sigma: Value, alpha: Value) -> Value:
        location, scale = self._compute_location_and_scale(eta, sigma, alpha)
        log_skew = math.log(2) + m.log_ndtr(alpha * (y - location) / scale)
        return m.normal_log_density(y, location, scale) + log_skew

    def distribution(self, eta: Value, sigma: Value, alpha: Value) -> Any:
        return scipy.stats.skewnorm(alpha, *self._compute_location_and_scale(eta, sigma, alpha))

    def moments(self, eta: Value, sigma: Value, alpha: Value) -> tuple[Value, Value]:
        return self.transform.inverse(eta), sigma**2

    def cdf(self, y: Value, **values: Value) -> np.ndarray:
        """By Owen's T function. SciPy's own integrates each entry of the short tail in Python."""
        location, scale = self._compute_location_and_scale(**values)
        z = (y - location) / scale
        return (scipy.special.ndtr(z) - 2 * scipy.special.owens_t(z, values["alpha"])).clip(0, 1)


@dataclass(frozen=True)
class Beta(Likelihood):
    """A proportion y with mean mu and variance mu (1 - mu) / (1 + phi).

    Parameters
    ----------
    phi : float or str, optional
        The precision. A number, a column or "~ formula"; by default learned.
    link : {"logit", "probit", "cloglog"}
    """

    phi: Setting = parameter("log", make_precision_prior)
    links = PROBABILITY_LINKS
    support = UNIT

    def rescale_noise(self, noise: float, eta: float) -> float:
        """The variance of logit y is about 1 / (phi mu (1 - mu))."""
        link = self.transform
        return noise * math.exp((link.log_inverse(eta) + link.log_complement(eta)) / 2)

    def _compute_shapes(self, eta: Value, phi: Value) -> tuple[Value, Value]:
        link = self.transform
        return phi * m.exp(link.log_inverse(eta)), phi * m.exp(link.log_complement(eta))

    def log_density(self, y: Value, eta: Value, phi: Value) -> Value:
        a, b = self._compute_shapes(eta, phi)
        constant = m.gammaln(phi) - m.gammaln(a) - m.gammaln(b)
        return (a - 1) * m.log(y) + (b - 1) * m.log1p(-y) + constant

    def log_tails(self, y: Value, eta: Value, phi: Value) -> tuple[Value, Value]:
        a, b = self._compute_shapes(eta, phi)
        in_support, is_above = (y > 0) & (y < 1), 1.0 * (y >= 1)
        y = m.where(in_support, y, 0.5)  # at 0 and 1 the derivative in a and b would be NaN
        below, above = m.betainc(a, b, y), m.betainc(b, a, 1 - y)
        below, above = (
            m.where(in_support, below, is_above),
            m.where(in_support, above, 1 - is_above),
        )
        return m.log_positive(below), m.log_positive(above)

    def distribution(self, eta: Value, phi: Value) -> Any:
        return scipy.stats.beta(*self._compute_shapes(eta, phi))

    def part(self, lower: Value, upper: Value, eta: Value, phi: Value) -> Moments:
        a, b = self._compute_shapes(eta, phi)

        def tilt_density(k: int) -> tuple[Value, Any]:
            return scipy.special.poch(a, k) / scipy.special.poch(phi, k), scipy.stats.beta(a + k, b)

        return intervals.integrate_by_tilting(tilt_density, lower, upper)


@dataclass(frozen=True)
class Quantile(Likelihood):
    """Quantile regression by the asymmetric Laplace density, under which mu is the q-quantile of y.

    p(y) = q (1 - q) / sigma exp(-r (q - [r < 0])),  r = (y - mu) / sigma

    Parameters
    ----------
    q : float or str, optional
        The quantile, between 0 and 1, as a number or a column; by default 0.5.
    sigma : float or str, optional
        The noise scale. A number, a column or "~ formula"; by default learned.
    link : {"identity", "log"}
    """

    q: Setting = parameter("logit")
    sigma: Setting = parameter("log", NOISE_PRIOR)
    estimand = "quantile"
    log_concave_links = ("identity",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "q", 0.5 if self.q is None else self.q)
        super().__post_init__()

    def log_density(self, y: Value, eta: Value, q: Value, sigma: Value) -> Value:
        r = (y - self.transform.inverse(eta)) / sigma
        return m.log(q * (1 - q)) - m.log(sigma) - (abs(r) + (2 * q - 1) * r) / 2

    def distribution(self, eta: Value, q: Value, sigma: Value) -> Any:
        kappa, scale = np.sqrt(q / (1 - q)), sigma / np.sqrt(q * (1 - q))
        return scipy.stats.laplace_asymmetric(kappa, self.transform.inverse(eta), scale)
