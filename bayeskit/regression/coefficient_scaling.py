"""Coordinates that remove the funnel between coefficients and autocorrelated residuals.

As rho nears 1, the posterior sd of an intercept or a trend grows several times over. So the sampler
moves in each coefficient's deviation from the mode, divided by an approximation of that sd.
"""

from dataclasses import replace

import numpy as np

from bayeskit.regression.pymc_graph import Scaling
from bayeskit.regression.restarts import compute_prior_locations
from bayeskit.regression.target import Target


def scale_coefficients(target: Target) -> Target:
    """Fit the `Scaling` of a whitened target, by differences over one posterior sd."""
    variables = target.bound_model.global_variables
    is_bounded = np.repeat([v.prior.bounded for v in variables], [v.size for v in variables])
    if target.scaling is None or is_bounded.all():
        return target
    sds = np.linalg.norm(target.basis, axis=1)
    steps = np.linalg.solve(target.basis, np.diag(sds)).T
    steps = np.pad(steps, [(0, 0), (0, target.dim - len(sds))])
    coefficient_steps = steps[~is_bounded]

    def compute_precisions(point: np.ndarray) -> np.ndarray:
        """Each coefficient's conditional precision, times its marginal variance at the mode."""
        below, above = (target.density.gradients(point + s * coefficient_steps)[1] for s in (-1, 1))
        return np.vecdot(below - above, coefficient_steps) / 2

    prior_precisions = np.nan_to_num(sds / compute_prior_locations(target)[1])[~is_bounded] ** 2
    precisions = compute_precisions(np.zeros(target.dim))
    shares, slopes = np.zeros(len(sds)), np.zeros((len(sds), len(sds)))
    with np.errstate(all="ignore"):
        shares[~is_bounded] = np.clip(1 - prior_precisions / precisions, 0, 1)
        for index in np.flatnonzero(is_bounded):
            below, above = (
                compute_precisions(s * steps[index]) - prior_precisions for s in (-1, 1)
            )
            # Collinear coefficients would leave their ridge, so divide by the variance inflation.
            slope = np.clip(np.log(above / below) / 2, -2, 2) / precisions.clip(1)
            slopes[~is_bounded, index] = slope / sds[index]
    return replace(target, scaling=Scaling(np.nan_to_num(shares), np.nan_to_num(slopes)))
