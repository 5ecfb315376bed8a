"""The quadratics that recentre the latent terms of a nonlinear predictor (Gauss-Newton).

eta is linearised as Σₖ Jₖ tₖ in the parameters' totals t. Each term is recentred given those before
it, and marginally over the group intercepts after it, which block elimination gives.
"""

from typing import TypeGuard

import numpy as np

from bayeskit.regression.compression import find_distinct_rows
from bayeskit.regression.expansion import estimate_derivatives
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.target import Target
from bayeskit.regression.terms.base import LatentTerm, Quadratic, Values
from bayeskit.regression.terms.groups import GroupEffects

DRAW_PAIRS = 8


def linearise_terms(
    target: Target, totals: list, values: Values, averages: bool
) -> dict[LatentTerm, Quadratic]:
    """Expand about `totals`, for one draw of `values`. If it `averages`, the derivatives are means
    over the latent terms' current normal approximation."""
    bound_model, data = target.bound_model, target.data.add_draw_axis()
    if not (nonlinear := bound_model.nonlinear):
        return {}
    parameters, gain = nonlinear.parameters, nonlinear.compute_gain(values)
    owners = {t: index for index, p in enumerate(parameters) for t in p.select_terms(LatentTerm)}
    gradient, curvature = _compute_derivatives(target, totals, averages)
    for row, parameter in zip(curvature, parameters, strict=True):
        gradient += row * totals[bound_model.predictors.index(parameter)][..., 0]
    quadratics: dict[LatentTerm, Quadratic] = {}
    later: dict[LatentTerm, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
    for term, index in reversed(owners.items()):
        # The totals move along `direction`; `held` has the later terms that are not eliminated.
        direction, held = np.zeros((2, *gradient.shape))
        direction[index] = 1
        for other, (other_direction, other_weights, contribution) in later.items():
            eliminated: np.ndarray | float = 0.0
            if _is_group_intercept(term) and _is_group_intercept(other):
                regression, eliminated = _regress_in_cells(
                    term, other, other_weights[index], other_weights[owners[other]], values, data
                )
                direction -= regression * other_direction
            held[owners[other]] += (1 - eliminated) * contribution
        weights = np.einsum("jr,jkr->kr", direction, curvature)
        if _is_group_intercept(term):  # for crossed factors the elimination is only approximate
            codes = term.get_codes(data)
            is_concave = (np.bincount(codes, weights[index]) > 0)[codes]
            direction, weights = direction * is_concave, weights * is_concave
        quadratics[term] = Quadratic(
            (direction * gradient - weights * held).sum(axis=0) / gain,
            weights[index] / gain,
            gain,
            values,
            tuple(np.delete(weights, index, axis=0) / gain),
        )
        total = term.compute_contribution(values, data.features[term], term.constants)
        later[term] = direction, weights, total[..., 0]
    return {term: quadratics[term] for term in owners}


def _compute_derivatives(
    target: Target, totals: list, averages: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient in the parameters as (parameters, rows), and the curvature between each pair.

    Derivatives at the joint mode ignore the volume of the effects. In a product such as
    exp(slope) * ability, that mode drifts to large slopes and an sd of zero.
    """
    bound_model, data = target.bound_model, target.data.add_draw_axis()
    nonlinear = bound_model.nonlinear
    assert nonlinear
    if averages:
        z = np.random.default_rng(0).standard_normal((DRAW_PAIRS, target.dim))
        z *= (np.arange(target.dim) >= len(target.centre)) / np.sqrt(np.mean(z**2, axis=0))
        drawn = bound_model.compute_totals(target.compute_values(np.vstack([z, -z])), data)
        totals = [
            total + draws - draws.mean(axis=-1, keepdims=True)
            if p in nonlinear.parameters
            else total
            for p, total, draws in zip(bound_model.predictors, totals, drawn, strict=True)
        ]
    by_predictor = dict(zip(bound_model.predictors, totals, strict=True))
    jacobians = np.array(
        [nonlinear.compute_gradient(by_predictor, p) for p in nonlinear.parameters]
    )
    derivatives = estimate_derivatives(bound_model, totals, nonlinear, data.y)
    gradient, curvature = data.counts * derivatives / jacobians.shape[-1]
    weighted = curvature * jacobians
    return (gradient * jacobians).sum(axis=-1), np.einsum("jrs,krs->jkr", weighted, jacobians)


def _is_group_intercept(term: LatentTerm) -> TypeGuard[GroupEffects]:
    return isinstance(term, GroupEffects) and term.grouping.names == ("1",)


def _regress_in_cells(
    term: GroupEffects,
    other: GroupEffects,
    cross_information: np.ndarray,
    information: np.ndarray,
    values: Values,
    data: ModelData,
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, how far the effect of `other` falls for a unit of the effect of `term`, and the
    fraction of its information that lies in the row's group of `term`."""
    group = other.get_codes(data)
    cell = find_distinct_rows([term.get_codes(data), group])[1]
    total = np.bincount(group, information)[group].clip(1e-300)
    precision = total + 1 / other.compute_variance(values, data)[:, 0]
    cross, own = (np.bincount(cell, array)[cell] for array in (cross_information, information))
    return cross / precision, (own / total).clip(0, 1)
