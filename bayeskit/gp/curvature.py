"""The curvature of the hyperparameters' log posterior at a mode, by finite differences."""

from dataclasses import dataclass, replace

import numpy as np

from bayeskit.gp.solvers.base import LooRows
from bayeskit.gp.target import Target
from bayeskit.inference.optimization import Mode, decompose_curvature

STEP_SIZE = 0.03  # in posterior sds


@dataclass(frozen=True, eq=False)
class Expansion:
    """The quadratic expansion about a mode, along the columns of `axes`.

    Along them `precision` is the curvature. `loo_gradients` are the derivatives of each row's
    leave-one-out mean, log variance and log-likelihood, as (rows, axes).
    """

    axes: np.ndarray
    precision: np.ndarray
    loo: LooRows | None = None
    loo_gradients: LooRows | None = None

    @property
    def covariance(self) -> np.ndarray:
        return self.axes @ np.linalg.solve(self.precision, self.axes.T)

    @property
    def log_volume(self) -> float:
        """Half the log determinant of `covariance`."""
        return float(np.linalg.slogdet(self.axes)[1] - np.linalg.slogdet(self.precision)[1] / 2)


def compute_expansion(target: Target, mode: Mode, loo: bool = False) -> Expansion:
    prior_sd = target.space.prior_sd
    variances, vectors = np.linalg.eigh(mode.covariance / np.outer(prior_sd, prior_sd))
    axes = prior_sd[:, None] * (vectors * np.sqrt(np.clip(variances, 1e-16, 4.0)))
    centre = target(mode.point, loo=loo)
    shifted = [target(mode.point + STEP_SIZE * axis, loo=loo) for axis in axes.T]
    changes = np.reshape([centre.gradient - density.gradient for density in shifted], axes.shape)
    curvature = changes @ axes / STEP_SIZE
    # In no direction may the sd exceed twice the prior's.
    to_prior = np.linalg.inv(axes) * prior_sd
    symmetric = to_prior.T @ (curvature + curvature.T) @ to_prior / 2
    curvatures, vectors = decompose_curvature(symmetric, 0.25)
    from_prior = vectors.T @ (axes / prior_sd[:, None])
    precision = from_prior.T @ (curvatures[:, None] * from_prior)
    if centre.loo is None:
        return Expansion(axes, precision)
    gradients = np.empty((3, target.row_count, len(shifted)))
    for j, density in enumerate(shifted):
        gradients[..., j] = (_stack_loo(density.loo) - _stack_loo(centre.loo)) / STEP_SIZE
    return Expansion(axes, precision, centre.loo, LooRows(*gradients))


def refine_covariance(target: Target, mode: Mode) -> Mode:
    """The mode with its Laplace covariance instead of the optimiser's estimate."""
    return replace(mode, covariance=compute_expansion(target, mode).covariance)


def _stack_loo(loo: LooRows | None) -> np.ndarray:
    assert loo is not None
    return np.stack([loo.mean, np.log(loo.variance), loo.log_likelihood])
