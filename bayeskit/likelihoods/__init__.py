"""Likelihoods as frozen values. Each is defined once, for fitting, scoring and simulation."""

from bayeskit.likelihoods.base import Likelihood
from bayeskit.likelihoods.censoring import Censored
from bayeskit.likelihoods.circular import VonMises
from bayeskit.likelihoods.continuous import Beta, Normal, Quantile, SkewNormal, StudentT
from bayeskit.likelihoods.counts import Bernoulli, BetaBinomial, Binomial, NegativeBinomial, Poisson
from bayeskit.likelihoods.cox import Cox
from bayeskit.likelihoods.inflated import Hurdle, ZeroInflated, ZeroOneInflated
from bayeskit.likelihoods.levels import Categorical, Ordered
from bayeskit.likelihoods.modified import Truncated
from bayeskit.likelihoods.parameters import Setting, parameter
from bayeskit.likelihoods.positive import Exponential, Gamma, LogNormal, Weibull
from bayeskit.likelihoods.registry import NAMES, resolve
from bayeskit.likelihoods.supports import BINARY, COUNT, POSITIVE, REAL, UNIT, Support

__all__ = [
    "BINARY",
    "COUNT",
    "NAMES",
    "POSITIVE",
    "REAL",
    "UNIT",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Censored",
    "Cox",
    "Exponential",
    "Gamma",
    "Hurdle",
    "Likelihood",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "Poisson",
    "Quantile",
    "Setting",
    "SkewNormal",
    "StudentT",
    "Support",
    "Truncated",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "ZeroOneInflated",
    "parameter",
    "resolve",
]
