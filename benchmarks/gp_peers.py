"""Other libraries' GPs with a Matérn 5/2 kernel and a lengthscale per input.

Each takes standardised inputs, responses and new inputs, and gives the mean and sd of new rows.
They keep their own defaults; GPyTorch has none, so it follows the recipes of its tutorials.
"""

import sys
from collections.abc import Callable, Iterable
from itertools import cycle, islice
from typing import Any

import gpytorch
import numpy as np
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from gpytorch import variational
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

type Moments = tuple[np.ndarray, np.ndarray]
type Peer = Callable[[np.ndarray, np.ndarray, np.ndarray], Moments]


def predict_scikit_learn(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> Moments:
    kernel = ConstantKernel() * Matern(np.ones(x.shape[1]), nu=2.5) + WhiteKernel(0.1)
    return GaussianProcessRegressor(kernel).fit(x, y).predict(new, return_std=True)


def predict_botorch(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> Moments:
    d, targets = x.shape[1], torch.tensor(y[:, None])
    model = SingleTaskGP(
        torch.tensor(x), targets, covar_module=_build_kernel(d), input_transform=Normalize(d)
    )
    fit_gpytorch_mll(gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model))
    with torch.no_grad():
        prediction = model.posterior(torch.tensor(new), observation_noise=True)
        return prediction.mean.numpy().ravel(), prediction.variance.sqrt().numpy().ravel()


def predict_gpytorch(
    x: np.ndarray,
    y: np.ndarray,
    new: np.ndarray,
    inducing: int = 0,
    device: str = "cpu",
    cholesky: bool = False,
) -> Moments:
    """100 steps on all rows: the exact GP, or with `inducing` points the bound that ours uses."""
    inputs, targets = torch.tensor(x, device=device), torch.tensor(y, device=device)
    likelihood, kernel = gpytorch.likelihoods.GaussianLikelihood(), _build_kernel(x.shape[1])
    if inducing:
        kernel = gpytorch.kernels.InducingPointKernel(kernel, inputs[:inducing].clone(), likelihood)
    model = _Exact(inputs, targets, likelihood)
    model.mean, model.kernel = gpytorch.means.ConstantMean(), kernel
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model)
    return _train_and_predict(objective.to(device), [(inputs, targets)] * 100, 0.1, new, cholesky)


def predict_svgp(x: np.ndarray, y: np.ndarray, new: np.ndarray, inducing: int) -> Moments:
    """The stochastic variational GP: 1,000 steps, each on 1,024 rows."""
    inputs, targets = torch.tensor(x), torch.tensor(y)
    model = _Variational(inputs[:inducing].clone())
    model.mean, model.kernel = gpytorch.means.ConstantMean(), _build_kernel(x.shape[1])
    likelihood = gpytorch.likelihoods.GaussianLikelihood()
    objective = gpytorch.mlls.VariationalELBO(likelihood, model, len(y))
    batches = list(zip(inputs.split(1024), targets.split(1024), strict=True))
    return _train_and_predict(objective, islice(cycle(batches), 1000), 0.01, new)


def _build_kernel(inputs: int) -> gpytorch.kernels.Kernel:
    return gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(2.5, ard_num_dims=inputs))


def _build_prior(model: Any, x: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
    return gpytorch.distributions.MultivariateNormal(model.mean(x), model.kernel(x))


class _Exact(gpytorch.models.ExactGP):
    forward = _build_prior


class _Variational(gpytorch.models.ApproximateGP):
    forward = _build_prior

    def __init__(self, points: torch.Tensor) -> None:
        values = variational.CholeskyVariationalDistribution(len(points))
        super().__init__(variational.VariationalStrategy(self, points, values))


def _train_and_predict(
    objective: Any, batches: Iterable, rate: float, new: np.ndarray, cholesky: bool = False
) -> Moments:
    optimiser = torch.optim.Adam(objective.double().parameters(), lr=rate)
    # Importing BoTorch turns these off for the whole process; they are GPyTorch's defaults.
    max_size = sys.maxsize if cholesky else 800
    with gpytorch.settings.fast_computations(), gpytorch.settings.max_cholesky_size(max_size):
        for inputs, targets in batches:
            optimiser.zero_grad()
            (-objective(objective.model(inputs), targets)).backward()
            optimiser.step()
    with torch.no_grad():
        prediction = objective.eval().likelihood(objective.model(inputs.new_tensor(new)))
        return prediction.mean.cpu().numpy(), prediction.stddev.cpu().numpy()
