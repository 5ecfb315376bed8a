"""The rows of a GP's summary: the mean's coefficients, then the hyperparameters."""

import numpy as np
import pandas as pd
import torch

from bayeskit.gp.bound_model import BoundGP
from bayeskit.gp.mean import Trend
from bayeskit.gp.solvers.base import Solution
from bayeskit.inference.optimization import Mode
from bayeskit.kernels.tensors import to_numpy
from bayeskit.posterior import describe

LAPLACE_DRAWS = 20_000


@torch.no_grad()
def compute_coefficient_posterior(
    trend: Trend, solution: Solution
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean of the standardised coefficients, and a root of their covariance."""
    if not trend.names:
        return np.zeros(0), np.zeros((0, 0))
    mean, covariance = map(to_numpy, solution.compute_coefficients(trend))
    variances, axes = np.linalg.eigh(covariance)
    return mean, axes * np.sqrt(variances.clip(0))


def name_draws(bound_model: BoundGP, z: np.ndarray, values: np.ndarray) -> dict[str, np.ndarray]:
    """Draws by name. Fixed hyperparameters are shown only if there are no others."""
    trend, space = bound_model.trend, bound_model.space
    draws = dict(zip(trend.names, np.moveaxis(trend.to_coefficients(z), -1, 0), strict=True))
    return draws | {
        name: values[..., space.names.index(name)] for name in space.priors or space.names
    }


def summarise_laplace(
    bound_model: BoundGP, mode: Mode, solution: Solution, prob: float
) -> pd.DataFrame:
    """The summary of a normal about the mode, with the coefficients given the mode."""
    rng = np.random.default_rng(0)
    mean, root = compute_coefficient_posterior(bound_model.trend, solution)
    z = mean + rng.standard_normal((LAPLACE_DRAWS, len(mean))) @ root.T
    steps = rng.standard_normal((LAPLACE_DRAWS, len(mode.point)))
    points = mode.point + steps @ np.linalg.cholesky(mode.covariance).T
    draws = name_draws(bound_model, z, bound_model.space.to_values(points))
    return describe(np.stack(list(draws.values())), pd.Index(list(draws)), prob)
