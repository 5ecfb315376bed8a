"""Starting points for a nonlinear predictor: local optima reached from draws of its priors.

The search holds the latent terms at zero, since their recentring is valid only near a mode.
"""

from dataclasses import replace

import numpy as np
import scipy

from bayeskit.inference.optimization import Density, Mode, deduplicate_modes, maximise
from bayeskit.regression.preconditioning import build_objective, initialise_coordinates
from bayeskit.regression.target import Target
from bayeskit.regression.terms.base import FreeVariable
from bayeskit.regression.terms.fixed import Coefficients

CANDIDATE_COUNT = 512
MIN_SEARCHES, SEARCHES_PER_OPTIMUM, MAX_SEARCHES = 4, 6, 64
MAX_DEFICIT = 30.0
"""An optimum this many nats below the highest is not a competitor."""


def find_starts(target: Target) -> list[Target]:
    """Return `target`, which has no change of variables, centred on each competitive optimum."""
    scaled, candidates = _draw_candidates(target)
    objective, size = build_objective(scaled), len(target.centre)

    def evaluate(point: np.ndarray) -> Density:
        [value], [gradient] = objective(np.pad(point, (0, target.dim - size))[None])
        return Density(value, gradient[:size])

    values = objective(np.pad(candidates, [(0, 0), (0, target.dim - size)]))[0]
    if not len(finite := np.flatnonzero(np.isfinite(values))):
        raise ValueError(
            f"The formula gives the data no probability at any of {CANDIDATE_COUNT} draws from the "
            "priors. Check their scale, and that each log, root and power is defined in every row."
        )
    # The best candidates can all lie in one basin, so they alternate with arbitrary ones.
    order = np.column_stack([finite[np.argsort(-values[finite])], finite]).ravel()
    covariance = np.eye(size) / target.data.counts.sum()
    optima: list[Mode] = []
    for count, index in enumerate(list(dict.fromkeys(order))[:MAX_SEARCHES], 1):
        with np.errstate(all="ignore"):
            optimum = maximise(evaluate, candidates[index], covariance, known_modes=optima)
        optima = deduplicate_modes([*optima, optimum])
        competitors = [mode for mode in optima if mode.value > optima[0].value - MAX_DEFICIT]
        if count >= MIN_SEARCHES + SEARCHES_PER_OPTIMUM * len(competitors):
            break
    return [_centre_on(scaled, mode) for mode in competitors]


def _draw_candidates(target: Target) -> tuple[Target, np.ndarray]:
    """Return `target` in units of the priors' widths, and quasi-random points of it."""
    initial, slices = initialise_coordinates(target), target.bound_model.space.slices
    units = np.diag(initial.basis) * np.sqrt(target.data.counts.sum())
    variables = _list_located_variables(target)
    dimension = sum(variable.size for variable in variables)
    levels = scipy.stats.qmc.Sobol(dimension, rng=0).random(CANDIDATE_COUNT)
    levels[0], start = 0.5, 0
    points = np.tile(initial.centre, (CANDIDATE_COUNT, 1))
    for variable in variables:
        prior, columns = variable.prior, slices[variable.name]
        with np.errstate(all="ignore"):
            quantiles = prior.quantile(levels[:, start : start + variable.size])
            points[:, columns] = prior.unconstrain(quantiles)
        units[columns] = np.diff(np.quantile(points[:, columns], [0.16, 0.84], axis=0), axis=0) / 2
        start += variable.size
    scaled = replace(initial, basis=np.diag(units))
    return scaled, (points - initial.centre) / units


def _list_located_variables(target: Target) -> list[FreeVariable]:
    """Each parameter's intercept, or else its coefficients. Other slopes start at zero."""
    assert target.bound_model.nonlinear
    return [
        variable
        for parameter in target.bound_model.nonlinear.parameters
        for term in (
            [parameter.intercept] if parameter.intercept else parameter.select_terms(Coefficients)
        )
        for variable in term.variables
    ]


def _centre_on(target: Target, mode: Mode) -> Target:
    variances, directions = np.linalg.eigh(mode.covariance)
    root = (directions * np.sqrt(variances.clip(1e-14 * variances.max(), 1))) @ directions.T
    centre = target.centre + target.basis @ mode.point
    return replace(target, centre=centre, basis=target.basis @ root)
