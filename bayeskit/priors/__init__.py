"""Priors as frozen values. One object means the same distribution in every model."""

from bayeskit.priors.base import Prior, Truncated, freeze_priors
from bayeskit.priors.joint import LKJ, R2D2, Dirichlet, Horseshoe, JointPrior
from bayeskit.priors.scalar import (
    Beta,
    Cauchy,
    Exponential,
    Flat,
    Gamma,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    Laplace,
    LogNormal,
    Normal,
    SignedBeta,
    StudentT,
    Uniform,
)

__all__ = [
    "LKJ",
    "R2D2",
    "Beta",
    "Cauchy",
    "Dirichlet",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "Horseshoe",
    "InverseGamma",
    "JointPrior",
    "Laplace",
    "LogNormal",
    "Normal",
    "Prior",
    "SignedBeta",
    "StudentT",
    "Truncated",
    "Uniform",
    "freeze_priors",
]
