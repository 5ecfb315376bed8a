"""Links between a parameter and the linear predictor eta that models it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from bayeskit import maths as m
from bayeskit.maths import Value

type ElementwiseFunction = Callable[[Value], Value]


@dataclass(frozen=True)
class Link:
    """eta = forward(mu). The logs are functions of eta, for accuracy in the tails."""

    forward: ElementwiseFunction
    inverse: ElementwiseFunction
    log_inverse: ElementwiseFunction
    log_complement: ElementwiseFunction
    """log(1 - mu)"""


LINKS = {
    "identity": Link(lambda mu: mu, lambda eta: eta, m.log, lambda eta: m.log1p(-eta)),
    "log": Link(m.log, m.exp, lambda eta: eta, m.log1mexp),
    "logit": Link(
        lambda mu: m.log(mu) - m.log1p(-mu),
        m.sigmoid,
        lambda eta: -m.softplus(-eta),
        lambda eta: -m.softplus(eta),
    ),
    "probit": Link(
        m.ndtri, lambda eta: m.exp(m.log_ndtr(eta)), m.log_ndtr, lambda eta: m.log_ndtr(-eta)
    ),
    "cloglog": Link(
        lambda mu: m.log(-m.log1p(-mu)),
        lambda eta: -m.expm1(-m.exp(eta)),
        lambda eta: m.log1mexp(-m.exp(eta)),
        lambda eta: -m.exp(eta),
    ),
}
PROBABILITY_LINKS = ("logit", "probit", "cloglog")

LOG_LINK_LIMIT = 0.95
"""A probability is exp(eta) up to here. Above, 1 - mu decays exponentially, with the same slope.
A limit closer to 1 makes that decay so steep that NUTS diverges on it."""

_ETA_LIMIT, _DECAY_RATE = math.log(LOG_LINK_LIMIT), LOG_LINK_LIMIT / (1 - LOG_LINK_LIMIT)


def _compute_log_complement(eta: Value) -> Value:
    below = m.log1p(-LOG_LINK_LIMIT * m.exp(m.minimum(eta - _ETA_LIMIT, 0.0)))
    return below - _DECAY_RATE * m.maximum(eta - _ETA_LIMIT, 0.0)


def _compute_log_probability(eta: Value) -> Value:
    # The lower bound keeps mu below 1 in floating point too.
    exponent = m.maximum(_DECAY_RATE * m.minimum(_ETA_LIMIT - eta, 0.0), -25.0)
    above = m.log1p((LOG_LINK_LIMIT - 1) * m.exp(exponent))
    return above + m.minimum(eta - _ETA_LIMIT, 0.0)


def _compute_bounded_log(mu: Value) -> Value:
    excess = m.log((1 - LOG_LINK_LIMIT) / m.minimum(1 - mu, 1 - LOG_LINK_LIMIT)) / _DECAY_RATE
    return m.log(m.minimum(mu, LOG_LINK_LIMIT)) + excess


BOUNDED_LOG = Link(
    _compute_bounded_log,
    lambda eta: m.exp(_compute_log_probability(eta)),
    _compute_log_probability,
    _compute_log_complement,
)
"""The log link of a probability. Both of its logs are concave and continuously differentiable."""
