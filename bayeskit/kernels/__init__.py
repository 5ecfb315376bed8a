"""Covariance functions for Gaussian processes: frozen values that combine with `+` and `*`."""

from bayeskit.kernels.base import Kernel, Product, Sum, Term
from bayeskit.kernels.elementary import Categorical, Constant, Linear
from bayeskit.kernels.external import GPyTorch
from bayeskit.kernels.mlp.term import MLP
from bayeskit.kernels.periodic import Periodic, SpectralMixture
from bayeskit.kernels.stationary import RBF, Matern, RationalQuadratic

__all__ = [
    "MLP",
    "RBF",
    "Categorical",
    "Constant",
    "GPyTorch",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "Product",
    "RationalQuadratic",
    "SpectralMixture",
    "Sum",
    "Term",
]
