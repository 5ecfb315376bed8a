"""NUTS over the hyperparameters, for posteriors that no importance proposal fits."""

import numpy as np
import torch

from bayeskit.gp.target import Target

TUNE = 150
MAX_DEPTH = 5  # the target is whitened, so longer paths are rare, and each step is O(n³)


def sample_hyperparameters(
    target: Target, starts: np.ndarray, covariance: np.ndarray, draws: int, seed: int
) -> tuple[np.ndarray, int]:
    """Run a chain from each start, in coordinates whitened by `covariance`.

    Returns the draws, as (chains, draws, size), and the number of divergences.
    """
    from bayeskit.inference.nuts import SamplerConfig, sample_python_density  # a slow import

    centre, root = starts.mean(axis=0), np.linalg.cholesky(covariance)

    def evaluate_log_density(z: np.ndarray) -> tuple[float, np.ndarray]:
        if torch.get_num_threads() > 1:  # the thread count is thread-local
            torch.set_num_threads(1)
        density = target(centre + root @ z)
        return density.value, density.gradient @ root

    whitened_starts = np.linalg.solve(root, (starts - centre).T).T
    config = SamplerConfig(TUNE, max_depth=MAX_DEPTH)
    z, diverging = sample_python_density(evaluate_log_density, whitened_starts, config, draws, seed)
    return centre + z @ root.T, int(diverging.sum())
