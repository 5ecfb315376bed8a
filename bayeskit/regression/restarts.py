"""Points from which optimisation may reach a mode other than the target's centre."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy

from bayeskit import priors
from bayeskit.inference.parameter_space import ParameterSpace
from bayeskit.regression.preconditioning import build_objective, initialise_coordinates
from bayeskit.regression.robust_fits import generate_inlier_masks
from bayeskit.regression.rotations import generate_rotation_points
from bayeskit.regression.target import Target

DISPERSED_PAIRS = 3
MAX_ITERATIONS = 200
LIKELIHOOD_WEIGHT = 1e4
"""A power of the likelihood at which the priors no longer affect the mode."""


def generate_restart_points(target: Target, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield points in the coordinates of a whitened `target`; none if it must be unimodal."""
    bound_model, likelihood = target.bound_model, target.bound_model.likelihood
    origin = np.zeros(target.dim)
    has_further_formula = bool(bound_model.further_linear)
    if has_further_formula or not likelihood.log_concave:
        for mask in generate_inlier_masks(target, rng):
            yield maximise_density(_weight_rows(target, mask), origin)[0]
        # The modes of a heavy-tailed location family differ only in their outliers.
        if has_further_formula or not (likelihood.heavy_tailed and likelihood.link == "identity"):
            yield from _generate_dispersed_points(target, rng)
    if circle := likelihood.circle:
        yield from (_pad_latents(target, p) for p in generate_rotation_points(target, circle))
    yield from _generate_term_points(target)
    yield from _generate_prior_conflict_points(target)


def maximise_density(
    target: Target,
    start: np.ndarray,
    known_optima: Sequence[np.ndarray] = (),
    fixed_direction: np.ndarray | None = None,
) -> tuple[np.ndarray, bool]:
    """Run L-BFGS from `start`, orthogonally to the unit vector `fixed_direction` if it is given.

    Returns the final point, and whether it is new: finite, and not near one of `known_optima`.
    """
    objective = build_objective(target)
    [initial_value], _ = objective(start[None])
    if not np.isfinite(initial_value):
        return start, False

    def evaluate_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        [value], [gradient] = objective(point[None])
        if not np.isfinite(value):  # the line search backtracks only from a finite loss
            return 1e3, np.zeros_like(point)
        if fixed_direction is not None:
            gradient -= (gradient @ fixed_direction) * fixed_direction
        return initial_value - value, -gradient

    def is_known(point: np.ndarray) -> bool:
        return any(np.abs(point - optimum).max() < 0.5 for optimum in known_optima)

    def stop_if_known(point: np.ndarray) -> None:
        if is_known(point):
            raise StopIteration

    options = {"maxiter": MAX_ITERATIONS, "gtol": 1e-3}
    point = scipy.optimize.minimize(
        evaluate_loss, start, jac=True, method="L-BFGS-B", callback=stop_if_known, options=options
    ).x
    return point, not is_known(point)


def _weight_rows(target: Target, weights: np.ndarray | float) -> Target:
    return replace(target, data=target.data._replace(counts=target.data.counts * weights))


def _pad_latents(target: Target, point: np.ndarray) -> np.ndarray:
    return np.pad(point, (0, target.dim - len(point)))


def _generate_dispersed_points(target: Target, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield antithetic pairs of points about the default start, on the scale of the priors."""
    initial, size = initialise_coordinates(target), len(target.centre)
    basis = initial.basis * np.sqrt(target.data.counts.sum() / size)
    for step in rng.choice([-1.5, 1.5], (DISPERSED_PAIRS, size)) @ basis.T:
        for point in (initial.centre + step, initial.centre - step):
            yield _pad_latents(target, np.linalg.solve(target.basis, point - target.centre))


def _generate_term_points(target: Target) -> Iterator[np.ndarray]:
    """Yield the mode with the replacements that each term proposes for its own variables."""
    bound_model = target.bound_model
    space = ParameterSpace.from_variables(bound_model.global_variables)
    values = space.unpack(target.centre[None])[0]
    for term in bound_model.terms:
        for replaced in term.generate_restart_values(values, target.data):
            [point] = space.pack(
                values | {k: v.reshape(values[k].shape) for k, v in replaced.items()}
            )
            yield _pad_latents(target, np.linalg.solve(target.basis, point - target.centre))


def _generate_prior_conflict_points(target: Target) -> Iterator[np.ndarray]:
    """Yield the fit that obeys each prior in conflict, and the fit that ignores all priors.

    Where a prior and the data disagree, either can yield: the prior if it has heavy tails, and the
    data if the likelihood has heavy tails or a learned scale.
    """
    medians, scales = compute_prior_locations(target)
    posterior_sds = np.linalg.norm(target.basis, axis=1)
    distances = np.abs(medians - target.centre) / scales
    for index in np.flatnonzero(distances > 2):
        direction = _pad_latents(target, target.basis[index] / posterior_sds[index])
        start = direction * (medians - target.centre)[index] / posterior_sds[index]
        yield maximise_density(target, start, fixed_direction=direction)[0]
    if (distances > 2).any() or (posterior_sds > scales / 2).any():
        yield maximise_density(_weight_rows(target, LIKELIHOOD_WEIGHT), np.zeros(target.dim))[0]


def compute_prior_locations(target: Target) -> np.ndarray:
    """Return the prior median and scale of each global coordinate; NaN if bounded or flat."""
    locations = []
    for variable in target.bound_model.global_variables:
        prior, location = variable.prior, np.full((2, variable.size), np.nan)
        if type(prior) is priors.Normal:  # the default, for which SciPy's quantiles are too slow
            location[0], location[1] = prior.mu, prior.sigma
        elif not (prior.bounded or isinstance(prior, priors.Flat)):
            lower, median, upper = prior.quantile([[0.16], [0.5], [0.84]])
            location[0], location[1] = median, (upper - lower) / 2
        locations.append(location)
    return np.hstack(locations)
