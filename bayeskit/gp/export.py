"""A fit as a GPyTorch model."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch import settings
from gpytorch.distributions import MultivariateNormal
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood, Likelihood
from torch import Tensor

from bayeskit.gp.bound_model import BoundGP
from bayeskit.gp.mean import Trend
from bayeskit.gp.solvers.base import GPSolver
from bayeskit.kernels import Constant, Kernel, Linear
from bayeskit.kernels.covariance import Hyperparameter
from bayeskit.kernels.inputs import Inputs
from bayeskit.kernels.links import ParameterLink
from bayeskit.kernels.modules.registration import (
    LinkedSettings,
    LogJacobian,
    export_module,
    export_prior_module,
    register_parameter,
)

RELATIVE_JITTER = 1e-10
MAX_JITTER_TRIES = 8  # each with ten times the last one's jitter


@contextmanager
def _use_cholesky(variance: float) -> Iterator[None]:
    """Replace GPyTorch's iterative solvers, and its absolute jitter by a fraction of `variance`."""
    with (
        settings.fast_computations(False, False, False),
        settings.cholesky_jitter(double_value=RELATIVE_JITTER * variance),
        settings.cholesky_max_tries(MAX_JITTER_TRIES),
    ):
        yield


class ExactNormal(MultivariateNormal):
    """A normal distribution in any units: without GPyTorch's floor of 1e-10 on a variance."""

    @property
    def variance(self) -> Tensor:
        diagonal = self.lazy_covariance_matrix.diagonal(dim1=-1, dim2=-2)
        return diagonal.expand_as(self.loc).clamp_min(torch.finfo(diagonal.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        with _use_cholesky(self.variance.mean().item()):
            return super().log_prob(value)

    def rsample(self, *arguments: Any, **options: Any) -> Tensor:
        with _use_cholesky(self.variance.mean().item()):
            return super().rsample(*arguments, **options)


class ExportedGP(gpytorch.models.ExactGP):
    """Inputs are the formula's columns in order; targets are its left side, less any offset.

    The mean's coefficients are integrated out: `mean_module` has their prior means, and
    `mean_covar_module` their prior covariance. With inducing points `covar_module` includes that.
    """

    def __init__(self, bound_model: BoundGP, solver: GPSolver, values: np.ndarray) -> None:
        trend, hyperparameters = bound_model.trend, bound_model.space.hyperparameters
        likelihood, noise_settings = _build_likelihood(bound_model, solver, values)
        targets = solver.y + trend.compute_prior_mean(solver.x)
        super().__init__(solver.x.clone(), targets, likelihood)
        kernel, kernel_settings = export_module(
            bound_model.covariance, hyperparameters, values, solver.x.device
        )
        self.mean_module = _build_mean(trend, solver.x.shape[1])
        mean_kernel = _build_mean_kernel(trend, solver.x.shape[1])
        total = kernel if mean_kernel is None else kernel + mean_kernel
        wrapped = solver.wrap_gpytorch_kernel(total, likelihood)
        self.covar_module = kernel if wrapped is total else wrapped
        self.mean_covar_module = mean_kernel if wrapped is total else None
        self.response_variance = bound_model.response_scale**2
        self.register_added_loss_term("log_jacobian")
        self.update_added_loss_term("log_jacobian", LogJacobian(kernel_settings + noise_settings))
        self.to(solver.x).eval()

    def forward(self, x: Tensor) -> MultivariateNormal:
        covariance = self.covar_module(x)
        if self.mean_covar_module is not None:
            covariance = covariance + self.mean_covar_module(x)
        return ExactNormal(self.mean_module(x), covariance)

    def __call__(self, x: Tensor, **options: Any) -> MultivariateNormal:
        kernel = self.covar_module
        with _use_cholesky(self.response_variance), settings.sgpr_diagonal_correction(False):
            prediction = super().__call__(x, **options)
            if self.training or not isinstance(kernel, gpytorch.kernels.InducingPointKernel):
                return prediction
            # GPyTorch leaves out the covariance that the inducing points miss at the new rows.
            residual = kernel.base_kernel(x).to_dense() - kernel(x).to_dense()
            return ExactNormal(prediction.mean, prediction.lazy_covariance_matrix + residual)

    def named_priors(self) -> Iterator[tuple[Any, ...]]:
        """Each prior once. GPyTorch repeats the likelihood's under an `InducingPointKernel`."""
        entries = super().named_priors()
        return (entry for entry in entries if not entry[0].startswith("covar_module.likelihood."))


def _build_likelihood(
    bound_model: BoundGP, solver: GPSolver, values: np.ndarray
) -> tuple[Likelihood, list[LinkedSettings]]:
    noise = solver.compute_noise_variance(solver.x.new_tensor(values), solver.x, solver.known_sd)
    if bound_model.sigma.column:
        with settings.min_fixed_noise(double_value=0.0):
            return FixedNoiseGaussianLikelihood(noise), []
    likelihood, sd = GaussianLikelihood().to(noise), noise.mean().sqrt().item()
    sigma: Sequence[Hyperparameter] = bound_model.space.hyperparameters[-1:]
    if bound_model.sigma.setting is not None:
        sigma = [Hyperparameter("sigma", sd, lambda prior: prior)]
    link = ParameterLink("sigma", likelihood.noise_covar, "raw_noise", power=2)
    return likelihood, [register_parameter(link, sigma, np.array([sd]))]


def _build_mean(trend: Trend, column_count: int) -> gpytorch.means.Mean:
    if not trend.priors:
        return gpytorch.means.ZeroMean()
    coefficients = torch.from_numpy(trend.to_coefficients(np.zeros(len(trend.priors))))
    if not trend.columns:
        mean = gpytorch.means.ConstantMean().double()
        return mean.initialize(constant=coefficients[0]).requires_grad_(False)
    with torch.random.fork_rng(devices=[]):  # the constructor draws from torch's global generator
        mean = gpytorch.means.LinearMean(column_count, bias=trend.intercept).double()
    mean.requires_grad_(False)
    mean.weights.zero_()[trend.columns, 0] = coefficients[int(trend.intercept) :]
    return mean.initialize(bias=coefficients[0]) if trend.intercept else mean


def _build_mean_kernel(trend: Trend, column_count: int) -> gpytorch.kernels.Kernel | None:
    parts: list[Kernel] = [Constant(amplitude=trend.sigma[0])] if trend.intercept else []
    if trend.columns:
        slope_sds = trend.sigma[int(trend.intercept) :].tolist()
        parts.append(Linear(trend.centre.tolist(), amplitude=slope_sds, columns=trend.columns))
    if not parts:
        return None
    inputs = Inputs.from_array(np.ones((1, column_count)))
    return export_prior_module(reduce(operator.add, parts).bind(inputs, has_data=False))
