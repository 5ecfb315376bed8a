"""The marginal likelihood of some rows, by bridge sampling in each mode of their posterior."""

import numpy as np
import scipy

from bayeskit.inference.bridge import MIN_OVERLAP_ESS
from bayeskit.maths import HALF_LOG_2PI
from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.mode_weights import estimate_regions
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.sampling import find_significant_modes, run_pilot_chains

DRAW_COUNT = 2000


def estimate_log_evidence(bound_model: BoundRegression, data: ModelData, seed: int) -> float:
    """Estimate the normalised log marginal likelihood; a `Flat` prior has density 1.

    Returns NaN if the posterior is too far from normal for the bridge.
    """
    modes = find_significant_modes(bound_model, data, progress=False)
    runs = [run_pilot_chains(mode.target, DRAW_COUNT, seed) for mode in modes]
    regions = estimate_regions(modes, runs, np.random.default_rng(seed))
    total = float(scipy.special.logsumexp([region.log_mass for region in regions]))
    if any(region.overlap < MIN_OVERLAP_ESS and region.log_mass > total - 5 for region in regions):
        return np.nan
    # The sampled density omits the normalising constant of each standard normal latent.
    latent_count = sum(
        variable.size for variable in bound_model.variables if variable.kind == "latent"
    )
    return total - latent_count * HALF_LOG_2PI
