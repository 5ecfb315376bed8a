"""Held-out scores by Laplace's method, for the rows on which a score at the mode is too low."""

import numpy as np
from scipy.special import logsumexp
from torch import Tensor

from bayeskit.gp.curvature import compute_expansion
from bayeskit.gp.mode_search import find_modes
from bayeskit.gp.predictive import LatentFunction
from bayeskit.gp.target import Target
from bayeskit.kernels.tensors import limit_threads, to_numpy
from bayeskit.maths import HALF_LOG_2PI

MAX_PLUG_IN_ERROR = 0.4  # in nats


def find_plug_in_bias(latent: LatentFunction, z: Tensor, is_joint: bool) -> np.ndarray:
    """Whether the responses `z`, each or together, would move the mode enough to bias their score.

    The log density's gradient in the log of the overall scale is the squared Mahalanobis distance
    less its expectation, and the information about that scale is twice the row count.
    """
    mean, variance, noise = latent.get_marginals(slice(None))[..., 0]
    if is_joint and len(z) > 1:
        peak, value = map(latent.compute_joint_log_densities, (z.new_tensor(mean), z))
        gradient = 2 * (peak - value) - len(z)
    else:
        gradient = (to_numpy(z) - mean) ** 2 / (variance + noise) - 1
    information = 2 * (len(latent.solver.y) + (len(z) if is_joint else 1))
    return gradient**2 / (2 * information) > MAX_PLUG_IN_ERROR


def estimate_laplace_evidence(target: Target, seed: int) -> float:
    """log p(y), from a normal approximation at each mode of the hyperparameters."""
    with limit_threads(target.row_count):
        modes = find_modes(target, np.random.default_rng(seed))
        log_masses = [
            mode.value + compute_expansion(target, mode).log_volume
            for mode in modes
            if mode.value > modes[0].value - 5
        ]
    return float(logsumexp(log_masses)) + target.space.size * HALF_LOG_2PI
