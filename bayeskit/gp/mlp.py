"""The multilayer perceptron with Gaussian weights: its infinite-width kernels and finite draws."""

from bayeskit.kernels.mlp.activations import LeakyReLU
from bayeskit.kernels.mlp.criticality import critical_weight_sd
from bayeskit.kernels.mlp.finite import FiniteMLP
from bayeskit.kernels.mlp.module import MLPKernel

__all__ = ["FiniteMLP", "LeakyReLU", "MLPKernel", "critical_weight_sd"]
