"""Coordinates in which the posterior is close to a standard normal.

Newton's method finds the mode of the global variables, and the curvature there whitens them.
Between its steps the latent terms get a better quadratic. None of this changes the posterior.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayeskit.inference.optimization import backtrack, decompose_curvature
from bayeskit.regression.compression import are_latents_series_intercepts, find_distinct_rows
from bayeskit.regression.expansion import estimate_derivatives
from bayeskit.regression.linearisation import linearise_terms
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.predictors import Linear
from bayeskit.regression.target import Target
from bayeskit.regression.terms.base import FreeVariable, LatentTerm, Quadratic, Values
from bayeskit.regression.terms.fixed import Coefficients
from bayeskit.regression.terms.groups import GroupEffects

MAX_STEPS = 60


def whiten_target(target: Target) -> Target:
    """Whiten `target` about the mode that Newton's method reaches from the default start."""
    return whiten_from(initialise_coordinates(target), np.zeros(target.dim))[0]


def whiten_from(target: Target, point: np.ndarray) -> tuple[Target, bool]:
    """Whiten `target` about the mode that Newton's method reaches from `point`.

    Returns the same posterior with that mode at z = 0, and whether the search converged.
    """
    size, totals = len(target.centre), None
    target = replace(target, centre=target.centre + target.basis @ point[:size])
    point = np.concatenate([np.zeros(size), point[size:]])
    for _ in range(MAX_STEPS):
        _reject_exact_fit(target)
        displacement = 0.0
        if target.bound_model.has_latents:
            target, totals, displacement = _update_quadratics(target, point, totals)
            point = np.zeros(target.dim)
        target, has_converged = _take_newton_step(target)
        if has_converged and displacement < 0.3:
            return target, True
    return target, False


def build_objective(target: Target) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Build the function whose maxima are taken as modes; it returns values and gradients.

    Under heavy tails the density is unbounded where p coefficients fit p rows exactly and sigma
    tends to 0, although those points have no mass. Adding p log(sigma), the log volume of the
    coefficients' posterior, removes them.
    """
    bound_model, density = target.bound_model, target.density
    if bound_model.likelihood.log_concave or bound_model.linear[0].scale.noise != "sigma":
        return density.gradients
    indices = bound_model.space.slices
    linear = (p for p in bound_model.linear if p not in bound_model.further_linear)
    terms = (term for p in linear for term in p.terms if term not in bound_model.latent_terms)
    coefficient_count = sum(variable.size for term in terms for variable in term.variables)
    correction = np.zeros(target.dim)
    power = min(coefficient_count, target.data.counts.sum() / 2)
    correction[: len(target.centre)] = power * target.basis[indices["sigma"].start]

    def evaluate_objective(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = density.gradients(points)
        return values + points @ correction, gradients + correction

    return evaluate_objective


def _reject_exact_fit(target: Target) -> None:
    if (main := target.bound_model.linear[0]).scale.noise == "sigma":
        sigma = target.compute_values(np.zeros((1, target.dim)))["sigma"]
        if sigma < 1e-9 * main.scale.spread:
            raise ValueError(
                f"The predictors give {target.bound_model.response.text} exactly, so sigma has no "
                "posterior. Drop any column computed from the response, or fix sigma, as in "
                "likelihoods.Normal(sigma=0.01)."
            )


def initialise_coordinates(target: Target) -> Target:
    """Centre `target` on the default start, with units of about one standard error."""
    bound_model, row_count = target.bound_model, target.data.counts.sum()
    starts, units = zip(*map(_compute_start_and_unit, bound_model.global_variables), strict=True)
    basis = np.diag(np.concatenate(units)) / np.sqrt(row_count)
    indices = bound_model.space.slices
    # An intercept at zero moves with the slopes, by far more than differences could resolve.
    for linear in bound_model.linear:
        intercept = linear.intercept and indices.get(linear.intercept.name)
        for term in linear.select_terms(Coefficients):
            if intercept:
                shift = term.origin - linear.means[term.columns]
                basis[intercept] += shift @ basis[indices[term.name]]
    return replace(target, centre=np.concatenate(starts), basis=basis)


def _compute_start_and_unit(variable: FreeVariable) -> tuple[np.ndarray, np.ndarray]:
    prior = variable.prior
    with np.errstate(all="ignore"):
        start = prior.unconstrain(np.broadcast_to(variable.start, variable.size).astype(float))
    if not np.isfinite(start).all():
        start = np.where(np.isfinite(start), start, prior.unconstrain(prior.quantile(0.5)))
    return start, np.broadcast_to(1.0 if prior.bounded else variable.unit, variable.size)


def _take_newton_step(target: Target) -> tuple[Target, bool]:
    """The curvature is taken over half an sd, not at a point, so that kinks don't mislead it."""
    k, objective = len(target.centre), build_objective(target)

    def evaluate(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals, gradients = objective(np.pad(points, [(0, 0), (0, target.dim - k)]))
        return totals, gradients[:, :k]

    totals, gradients = evaluate(np.vstack([np.zeros(k), np.eye(k) / 2, -np.eye(k) / 2]))
    if not np.isfinite(totals[0]):
        raise ValueError(
            "The model gives the data no probability at its starting values. Check the scale of "
            "the response, of any offset and of the priors."
        )
    if not np.isfinite(totals).all():
        return replace(target, basis=target.basis / 4), False
    hessian = gradients[k + 1 :] - gradients[1 : k + 1]
    curvatures, directions = decompose_curvature((hessian + hessian.T) / 2, 1 / 16)
    step = directions @ (gradients[0] @ directions / curvatures)
    [step], [total] = backtrack(
        lambda s: evaluate(s)[0], step[None], lambda t: ~(t >= totals[0]), 0.5, 20
    )
    gain = total - totals[0]
    centre = target.centre + target.basis @ step * (gain > 0)
    # The symmetric root keeps each coordinate close to one variable, which adaptation can rescale.
    basis = target.basis @ (directions / np.sqrt(curvatures)) @ directions.T
    has_converged = gain < 0.1 and bool(np.all(np.abs(np.log(curvatures)) < 1))
    return replace(target, centre=centre, basis=basis), has_converged


def _update_quadratics(
    target: Target, point: np.ndarray, previous_totals: list | None
) -> tuple[Target, list, float]:
    """Expand the log likelihood about the predictors at `point`, which move by a bounded step."""
    bound_model = target.bound_model
    values, data = target.compute_values(point[None]), target.data.add_draw_axis()
    totals = bound_model.compute_totals(values, data)
    displacement = 0.0 if previous_totals else np.inf
    for i, predictor in enumerate(bound_model.predictors):
        if previous_totals and isinstance(predictor, Linear):
            limit = predictor.scale.spread
            displacement = max(displacement, np.abs(totals[i] - previous_totals[i]).max() / limit)
            totals[i] = previous_totals[i] + np.clip(totals[i] - previous_totals[i], -limit, limit)
    quadratics = linearise_terms(target, totals, values, averages=bool(previous_totals))
    for linear in bound_model.linear:
        if not (
            latent_terms := [t for t in linear.select_terms(LatentTerm) if t not in quadratics]
        ):
            continue
        total, gain = totals[bound_model.predictors.index(linear)], linear.compute_gain(values)
        gradient, curvature = estimate_derivatives(bound_model, totals, linear, data.y)
        counts = target.data.counts
        if (process := bound_model.autocorrelation) and process in linear.terms:
            counts = process.compute_precision_sums(values, target.data)
            # Only their sums over whole series are sure to be positive.
            if not are_latents_series_intercepts(bound_model, target.data):
                counts = counts.clip(0)
        gradient, curvature = counts * np.array([gradient + curvature * total, curvature])[..., 0]
        for j, term in enumerate(latent_terms):
            fraction = 1.0
            for finer in latent_terms[j + 1 :]:
                if isinstance(term, GroupEffects) and isinstance(finer, GroupEffects):
                    fraction *= _compute_residual_fraction(
                        term, finer, curvature * fraction, values, data
                    )
            quadratics[term] = Quadratic(
                gradient * fraction / gain, curvature * fraction / gain, gain, values
            )
    return target.replace_quadratics(quadratics), totals, displacement


def _compute_residual_fraction(
    term: GroupEffects, finer: GroupEffects, curvature: np.ndarray, values: Values, data: ModelData
) -> np.ndarray:
    """The fraction of each row's information on `term` that a finer factor can't absorb: nearly
    all of it when the two are crossed, and less when one is nested in the other."""
    group = finer.get_codes(data)
    cell = find_distinct_rows([term.get_codes(data), group])[1]
    signal = curvature * finer.compute_variance(values, data)[:, 0]
    return 1 - np.bincount(cell, signal)[cell] / (1 + np.bincount(group, signal)[group])
