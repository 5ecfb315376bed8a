"""Likelihoods for a response with several levels, coded 0, 1, 2 and so on."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from bayeskit import maths as m
from bayeskit.likelihoods.base import Likelihood, Shape
from bayeskit.likelihoods.links import PROBABILITY_LINKS
from bayeskit.likelihoods.supports import COUNT
from bayeskit.maths import Value


@dataclass(frozen=True)
class LevelsLikelihood(Likelihood):
    """Derives draws and the CDF from `probabilities`."""

    support = COUNT
    max_levels = 200

    def sample(self, rng: np.random.Generator, size: Shape, **values: Value) -> np.ndarray:
        return (rng.random(size) > self.probabilities(**values)[:-1].cumsum(axis=0)).sum(axis=0)

    def cdf(self, y: Value, **values: Value) -> np.ndarray:
        return np.sum([p * (code <= y) for code, p in enumerate(self.probabilities(**values))], 0)


@dataclass(frozen=True)
class Ordered(LevelsLikelihood):
    """The cumulative model: P(y ≤ k) is the inverse link of cutpoint_k - eta.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog"}
    """

    links = log_concave_links = PROBABILITY_LINKS
    has_cutpoints = True

    def log_density(self, y: Value, eta: Value, cutpoints: Value) -> Value:
        link, last = self.transform, cutpoints.shape[0]
        below = m.take(cutpoints, m.maximum(y - 1, 0)) - eta
        above = m.take(cutpoints, m.minimum(y, last - 1)) - eta
        # P(y) = F(above) (1 - F(below) / F(above)), and the end levels lack one of the two.
        log_above = m.where(y < last, link.log_inverse(above), 0.0)
        log_below = m.where(y > 0, link.log_inverse(below), -1e100)
        return log_above + m.log1mexp(log_below - log_above)

    def probabilities(self, eta: Value, cutpoints: Value) -> np.ndarray:
        cumulative = self.transform.inverse(cutpoints[:, None] - eta)
        return np.diff(cumulative, axis=0, prepend=0, append=1)


@dataclass(frozen=True)
class Categorical(LevelsLikelihood):
    """The multinomial logit: P(y = k) ∝ exp(eta_k), with eta_0 = 0 for the first level.

    Parameters
    ----------
    link : {"logit"}
    """

    links = log_concave_links = ("logit",)
    max_levels = 30
    has_predictor_per_level = True

    def log_density(self, y: Value, eta: Value) -> Value:
        observed_eta = sum((abs(y - code) < 0.5) * value for code, value in enumerate(eta, start=1))
        return observed_eta - reduce(m.logaddexp, eta, 0.0)

    def probabilities(self, eta: Value) -> np.ndarray:
        return np.exp([self.log_density(code, eta) for code in range(len(eta) + 1)])
