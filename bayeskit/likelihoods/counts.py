"""Likelihoods for counts and binary outcomes. mu is the inverse link of eta."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from bayeskit import maths as m
from bayeskit.likelihoods import intervals
from bayeskit.likelihoods.base import Likelihood
from bayeskit.likelihoods.continuous import Beta, make_precision_prior
from bayeskit.likelihoods.links import BOUNDED_LOG, LOG_LINK_LIMIT, PROBABILITY_LINKS, Link
from bayeskit.likelihoods.parameters import Setting, parameter
from bayeskit.likelihoods.supports import BINARY, COUNT, SUCCESSES
from bayeskit.maths import Value


@dataclass(frozen=True)
class Successes(Likelihood):
    """A likelihood whose mu is a probability of success, which the log link keeps below 1."""

    links: ClassVar[tuple[str, ...]] = (*PROBABILITY_LINKS, "log")
    log_concave_links: ClassVar[tuple[str, ...]] = links

    @property
    def transform(self) -> Link:
        return BOUNDED_LOG if self.link == "log" else super().transform

    @property
    def notes(self) -> tuple[str, ...]:
        if self.link != "log":
            return ()
        return (
            f"The log link is exact for probabilities up to {LOG_LINK_LIMIT}, and above that bends "
            "to stay below 1.",
        )


@dataclass(frozen=True)
class Bernoulli(Successes):
    """P(y = 1) = mu.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog", "log"}
        Under "log" the coefficients are log risk ratios.
    """

    support = BINARY

    def log_density(self, y: Value, eta: Value) -> Value:
        link = self.transform
        if self.link in ("logit", "probit"):  # a symmetric link needs only one of the two logs
            return link.log_inverse((2 * y - 1) * eta)
        return y * link.log_inverse(eta) + (1 - y) * link.log_complement(eta)

    def distribution(self, eta: Value) -> Any:
        return scipy.stats.bernoulli(self.transform.inverse(eta))

    def moments(self, eta: Value) -> tuple[Value, Value]:
        mu = self.transform.inverse(eta)
        return mu, mu * (1 - mu)


@dataclass(frozen=True)
class Binomial(Successes):
    """y successes in a known number of trials, each with probability mu.

    Parameters
    ----------
    trials : int or str
        The number of trials, or its column.
    link : {"logit", "probit", "cloglog", "log"}
        Under "log" the coefficients are log risk ratios.
    """

    trials: Setting = parameter("identity")
    support = SUCCESSES

    def __post_init__(self) -> None:
        if self.trials is None:
            name = type(self).__name__
            raise ValueError(f'{name} needs a column or number of trials: {name}(trials="n").')
        super().__post_init__()

    def log_density(self, y: Value, eta: Value, trials: Value) -> Value:
        link = self.transform
        kernel = y * link.log_inverse(eta) + (trials - y) * link.log_complement(eta)
        return kernel + _log_choose(trials, y)

    def distribution(self, eta: Value, trials: Value) -> Any:
        return scipy.stats.binom(np.asarray(trials, dtype=int), self.transform.inverse(eta))


@dataclass(frozen=True)
class BetaBinomial(Binomial):
    """A binomial whose probability varies by row, as Beta with mean mu and precision phi.

    Parameters
    ----------
    trials : int or str
        The number of trials, or its column.
    phi : float or str, optional
        The precision. A number, a column or "~ formula"; by default learned.
    link : {"logit", "probit", "cloglog"}
    """

    phi: Setting = parameter("log", make_precision_prior)
    links, log_concave_links = PROBABILITY_LINKS, ()

    def rescale_noise(self, noise: float, eta: float) -> float:
        return Beta(link=self.link).rescale_noise(noise, eta)

    def log_density(self, y: Value, eta: Value, trials: Value, phi: Value) -> Value:  # type: ignore[override]
        a, b = Beta(link=self.link)._compute_shapes(eta, phi)
        kernel = m.gammaln(y + a) - m.gammaln(a) + m.gammaln(trials - y + b) - m.gammaln(b)
        return kernel + m.gammaln(phi) - m.gammaln(trials + phi) + _log_choose(trials, y)

    def distribution(self, eta: Value, trials: Value, phi: Value) -> Any:  # type: ignore[override]
        a, b = Beta(link=self.link)._compute_shapes(eta, phi)
        return scipy.stats.betabinom(np.asarray(trials, dtype=int), a, b)


@dataclass(frozen=True)
class Poisson(Likelihood):
    """A count with mean and variance mu.

    Parameters
    ----------
    link : {"log"}
    """

    links = log_concave_links = ("log",)
    support = COUNT

    def log_density(self, y: Value, eta: Value) -> Value:
        return y * eta - m.exp(eta) - m.gammaln(y + 1)

    def log_tails(self, y: Value, eta: Value) -> tuple[Value, Value]:
        mu = m.exp(eta)
        return m.log_positive(m.gammaincc(y + 1, mu)), m.log_positive(m.gammainc(y + 1, mu))

    def distribution(self, eta: Value) -> Any:
        # NumPy refuses larger rates, which wide priors can produce.
        return scipy.stats.poisson(np.exp(np.minimum(eta, 40)))

    def moments(self, eta: Value) -> tuple[Value, Value]:
        mu = np.exp(eta)
        return mu, mu

    def part(self, lower: Value, upper: Value, eta: Value) -> intervals.Moments:
        def tilt_density(k: int) -> tuple[Value, Any]:
            return np.exp(k * eta), scipy.stats.poisson(np.exp(eta), loc=k)

        return intervals.integrate_by_tilting(tilt_density, lower, upper, is_discrete=True)


@dataclass(frozen=True)
class NegativeBinomial(Likelihood):
    """A count with mean mu and variance mu + mu² / phi.

    Parameters
    ----------
    phi : float or str, optional
        The inverse overdispersion. A number, a column or "~ formula"; by default learned.
    link : {"log"}
    """

    phi: Setting = parameter("log", make_precision_prior)
    links = log_concave_links = ("log",)
    support = COUNT

    def log_density(self, y: Value, eta: Value, phi: Value) -> Value:
        log_odds = eta - m.log(phi)
        constant = m.gammaln(y + phi) - m.gammaln(phi) - m.gammaln(y + 1)
        return y * log_odds - (y + phi) * m.softplus(log_odds) + constant

    def log_tails(self, y: Value, eta: Value, phi: Value) -> tuple[Value, Value]:
        log_odds = eta - m.log(phi)
        below = m.betainc(phi, y + 1, m.sigmoid(-log_odds))
        return m.log_positive(below), m.log_positive(m.betainc(y + 1, phi, m.sigmoid(log_odds)))

    def distribution(self, eta: Value, phi: Value) -> Any:
        return scipy.stats.nbinom(phi, phi / (phi + np.exp(np.minimum(eta, 30))))

    def moments(self, eta: Value, phi: Value) -> tuple[Value, Value]:
        mu = np.exp(eta)
        return mu, mu + mu**2 / phi

    def part(self, lower: Value, upper: Value, eta: Value, phi: Value) -> intervals.Moments:
        odds = np.exp(eta) / phi

        def tilt_density(k: int) -> tuple[Value, Any]:
            constant = scipy.special.poch(phi, k) * odds**k
            return constant, scipy.stats.nbinom(phi + k, 1 / (1 + odds), loc=k)

        return intervals.integrate_by_tilting(tilt_density, lower, upper, is_discrete=True)


def _log_choose(n: Value, k: Value) -> Value:
    return m.gammaln(n + 1) - m.gammaln(k + 1) - m.gammaln(n - k + 1)
