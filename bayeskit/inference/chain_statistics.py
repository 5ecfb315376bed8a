"""ArviZ's ESS and R-hat. Importing this module loads ArviZ, which is slow."""

import math
from collections.abc import Iterable
from itertools import islice

import numpy as np
from arviz_stats.base import array_stats

from bayeskit._internal.validation import warning_filter_lock

R_EFF_PARAMETERS = 32


def compute_chain_statistics(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The ESS and R-hat of each parameter, for draws of shape (parameters, chains, draws)."""
    half = draws.shape[2] // 2
    # R-hat needs two chains, so a single one is compared with itself.
    chains = draws if draws.shape[1] > 1 else draws[..., : 2 * half].reshape(-1, 2, half)
    with np.errstate(all="ignore"):
        return {
            "ess_bulk": _compute_ess(draws, "bulk"),
            "ess_tail": _compute_ess(draws, "tail", (0.05, 0.95)),
            "r_hat": np.nan_to_num(array_stats.rhat(chains), nan=math.inf),
        }


def estimate_relative_efficiency(parameters: Iterable[np.ndarray]) -> float:
    """ESS per draw, averaged over the first `parameters`, each (chains, draws).

    It only sets the length of the tail that PSIS fits, so a few parameters are enough.
    """
    draws = np.array(list(islice(parameters, R_EFF_PARAMETERS)))
    if not len(draws) or draws.shape[1] == 1 or draws.shape[2] < 4:
        return 1.0
    return float(np.nan_to_num(_compute_ess(draws, "mean").mean() / draws[0].size, nan=1))


def _compute_ess(draws: np.ndarray, method: str, prob: tuple | None = None) -> np.ndarray:
    with warning_filter_lock:  # ArviZ ignores all warnings while it computes an autocovariance
        return array_stats.ess(draws, method=method, prob=prob)
