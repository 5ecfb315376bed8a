"""Integration over group effects, for each posterior draw, about the mode of the integrand."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayeskit import maths as m
from bayeskit.inference.optimization import backtrack
from bayeskit.regression.expansion import differentiate
from bayeskit.regression.integrand import Integrand

NODE_COUNT = 25
PARTICLE_COUNT = 8
PRIOR_FRACTION = 0.1
"""The prior's weight in the proposal. It bounds the importance ratios of a skewed integrand."""

MAX_CELLS = 2**19
"""The size of the loadings that callers build at once."""


class Integral(NamedTuple):
    log_value: np.ndarray
    """(batch, draws)"""
    sample: np.ndarray
    """A value of v from the normalised integrand, when weighted by the integral."""


@np.errstate(all="ignore")
def integrate_by_quadrature(integrand: Integrand) -> np.ndarray:
    """log ∫ f(v) dv for a scalar v, by the trapezoidal rule in t, where v = mode + scale sinh(t).

    The nodes resolve the mode and still span the prior, which a one-sided or heavy-tailed
    likelihood needs and Gauss-Hermite nodes do not.
    """
    mode, precision = _find_mode(integrand)
    scale = 2 / np.sqrt(precision[:, None, :, 0, 0])
    spacing = np.arcsinh((np.abs(mode) + 6) / scale) / (NODE_COUNT // 2)
    log_center = integrand.evaluate(mode)
    log_peak = np.nan_to_num(log_center, neginf=-1e300)
    total, growth, ratio = np.exp(log_center - log_peak), np.ones_like(mode), np.exp(spacing)
    for _ in range(NODE_COUNT // 2):
        growth *= ratio
        cosh = (growth + 1 / growth) / 2
        offset = scale * (growth - cosh)
        for v in (mode - offset, mode + offset):
            total += np.exp((integrand.evaluate(v) - log_peak).clip(-100, 700)) * cosh[:, 0]
    return log_peak + np.log(total * (scale * spacing)[:, 0]) - m.HALF_LOG_2PI


@np.errstate(all="ignore")
def integrate_by_sampling(
    integrand: Integrand, rng: np.random.Generator, posterior_v: np.ndarray | None = None
) -> Integral:
    """An unbiased importance sampling estimate of ∫ f(v) dv, exact for a Gaussian integrand.

    `posterior_v` holds the posterior's own draws of v for the first batch entries. It replaces one
    particle, which makes the reciprocal of their estimates unbiased instead, as leave-one-out
    weights require.
    """
    mode, precision = _find_mode(integrand)
    is_scalar = precision.shape[-1] == 1
    root = np.sqrt(precision) if is_scalar else np.linalg.cholesky(precision)
    log_determinant = np.log(np.linalg.diagonal(root)).sum(axis=-1)
    particle_count = 1 if integrand.is_gaussian else PARTICLE_COUNT
    noise = rng.standard_normal((particle_count, *integrand.shape))
    particles = mode + _solve(root.mT, noise)
    if integrand.is_gaussian:
        log_proposal = log_determinant - (noise[0] ** 2).sum(axis=1) / 2
        return Integral(integrand.evaluate(particles[0]) - log_proposal, particles[0])

    particles = np.where(rng.random(noise[:, :, :1].shape) < PRIOR_FRACTION, noise, particles)
    if posterior_v is not None:
        particles[0, : len(posterior_v)] = posterior_v
    log_total, sample = np.full(log_determinant.shape, -np.inf), particles[0]
    for v in particles:
        whitened = np.einsum("bsij,bis->bjs", root, v - mode)
        log_proposal = m.logaddexp(
            np.log(PRIOR_FRACTION) - (v**2).sum(axis=1) / 2,
            np.log1p(-PRIOR_FRACTION) + log_determinant - (whitened**2).sum(axis=1) / 2,
        )
        log_weight = integrand.evaluate(v) - log_proposal
        log_total = np.logaddexp(log_total, log_weight)
        is_selected = rng.random(log_total.shape) < np.exp(log_weight - log_total)
        sample = np.where(is_selected[:, None], v, sample)
    return Integral(log_total - np.log(particle_count), sample)


def _find_mode(integrand: Integrand) -> tuple[np.ndarray, np.ndarray]:
    """The mode by Newton's method, and the precision there as (batch, draws, effects, effects)."""
    predictors = integrand.bound_model.predictors
    spreads = np.array([predictors[i].scale.spread for i in integrand.predictor_indices])  # type: ignore[attr-defined]
    spreads = spreads[:, None, None, None]
    variance = np.maximum(integrand.prior_variance, (1e-5 * spreads) ** 2)
    step_size = np.minimum(np.sqrt(variance), spreads) / 10
    if integrand.is_gaussian:
        v = np.zeros(integrand.shape)
        return _compute_newton_step(integrand, v, step_size)[:2]

    v, previous_diagonal = _initialize(integrand, spreads), np.array(np.inf)
    log_f = integrand.evaluate(v)
    for _ in range(30):
        step, precision, curvature = _compute_newton_step(integrand, v, step_size)
        step, proposed_log_f = _search_line(integrand, v, log_f, step)
        gain, diagonal = np.nan_to_num(proposed_log_f - log_f), np.linalg.diagonal(precision)
        v, log_f = v + step, np.fmax(log_f, proposed_log_f)
        change = np.abs(np.log(diagonal / previous_diagonal)).mean(axis=(1, 2))
        if gain.clip(0).mean(axis=1).max() < 0.05 and change.max() < 0.3:
            break
        # Differences that scale with the mode's width also give a kink a finite curvature.
        step_size = np.minimum(0.3 / np.sqrt(curvature + 1 / variance), 3 * step_size)
        step_size, previous_diagonal = np.minimum(step_size, spreads), diagonal
    return v, precision


def _search_line(
    integrand: Integrand, v: np.ndarray, log_f: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return backtrack(
        lambda s: integrand.evaluate(v + s), step, lambda f: f < log_f - 0.01, 0.25, 10
    )


def _initialize(integrand: Integrand, spreads: np.ndarray) -> np.ndarray:
    """Fit eta to link(y) by ridge regression: a heavy tail has a minor mode near v = 0."""
    likelihood = integrand.bound_model.likelihood
    if likelihood.link not in ("identity", "log") or integrand.predictor_indices[0]:
        return np.zeros(integrand.shape)
    target = likelihood.transform.forward(integrand.y).reshape(integrand.counts.shape)
    weights = integrand.counts * np.isfinite(target) * (100 / spreads[:1]) ** 2
    residuals = np.nan_to_num(target, posinf=0, neginf=0) - integrand.base[:1]
    loadings = integrand.loadings[:1]
    gradient = np.einsum("pbrds,pbrs->bds", loadings, weights * residuals)
    precision = np.eye(integrand.shape[1]) + _compute_gram(loadings, weights)
    return _solve(precision, gradient[None])[0]


def _compute_newton_step(
    integrand: Integrand, v: np.ndarray, step_size: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The step, the precision of v, and each row's curvature in each predictor."""
    predictors, loadings = integrand.compute_predictors(v), integrand.loadings
    center, gradients, curvatures = integrand.evaluate_rows(predictors), [], []
    jacobians, eta_gradient, eta_curvature = _linearise_predictor(
        integrand, predictors, center, step_size
    )
    for index, direction in enumerate(np.eye(len(predictors))[..., None, None, None]):
        if index in jacobians:
            gradients.append(eta_gradient * jacobians[index])
            curvatures.append(eta_curvature * jacobians[index] ** 2)
            continue
        shift = direction * step_size
        above, below = (integrand.evaluate_rows(predictors + s) for s in (shift, -shift))
        gradient, curvature = differentiate(below, center, above, step_size[index])
        gradients.append(gradient)
        curvatures.append(curvature)
    curvature = np.minimum(curvatures, 1e12 / integrand.prior_variance)  # keeps it invertible
    if (likelihood := integrand.bound_model.likelihood).has_predictor_per_level:
        # Its predictors are strongly coupled: the negative Hessian is diag(p) - p pᵀ.
        levels = likelihood.probabilities(**integrand.compute_arguments(predictors))
        p = levels[1:][integrand.predictor_indices].reshape(predictors.shape)
        mean_loadings = np.einsum("pbrds,pbrs->brds", loadings, p)[None]
        counts = np.broadcast_to(integrand.counts, p[:1].shape)
        information = _compute_gram(loadings, p * counts) - _compute_gram(mean_loadings, counts)
    elif jacobians:  # the operands of a nonlinear formula act only through eta
        products = (loadings[[i]] * j[None, :, :, None] for i, j in jacobians.items())
        eta_loadings = sum(products, np.zeros(()))
        limit = 1e12 / np.einsum("pbrds,pbrds->pbrs", eta_loadings, eta_loadings)
        information = _compute_gram(eta_loadings, np.minimum(eta_curvature, limit))
        if further := [index for index in range(len(predictors)) if index not in jacobians]:
            information += _compute_gram(loadings[further], curvature[further])
    else:
        information = _compute_gram(loadings, curvature)
    precision = np.eye(v.shape[1]) + information
    gradient = np.einsum("pbrds,pbrs->bds", loadings, np.array(gradients)) - v
    return _solve(precision, gradient[None])[0], precision, curvature


def _linearise_predictor(
    integrand: Integrand, predictors: np.ndarray, center: np.ndarray, step_size: np.ndarray
) -> tuple[dict[int, np.ndarray], Any, Any]:
    """d eta / d predictor for each nonlinear parameter, by its index in `predictors`, and each
    row's gradient and curvature in eta."""
    bound_model, jacobians = integrand.bound_model, {}
    if nonlinear := bound_model.nonlinear:
        totals = dict(
            zip(bound_model.predictors, integrand.replace_totals(predictors), strict=True)
        )
        for index, predictor_index in enumerate(integrand.predictor_indices):
            if (parameter := bound_model.predictors[predictor_index]) in nonlinear.parameters:
                jacobians[index] = nonlinear.compute_gradient(totals, parameter).reshape(
                    center.shape
                )
    if not (nonlinear and jacobians):
        return {}, None, None
    step = np.sqrt(sum((jacobian * step_size[i]) ** 2 for i, jacobian in jacobians.items()))
    step = step.clip(1e-5 * nonlinear.scale.spread, nonlinear.scale.spread)

    def evaluate(shift: np.ndarray) -> np.ndarray:
        offset, *others = integrand.totals
        shifted = [offset + shift.reshape(len(integrand.y), -1), *others]
        return replace(integrand, totals=shifted).evaluate_rows(predictors)

    return jacobians, *differentiate(evaluate(-step), center, evaluate(step), step)


def _compute_gram(loadings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Aᵀ diag(weights) A, as (batch, draws, effects, effects)."""
    weighted = loadings * weights[:, :, :, None]
    uses_blas = loadings.shape[3] > 4
    return np.einsum(
        "pbris,pbrjs->bsij", weighted, np.broadcast_to(loadings, weighted.shape), optimize=uses_blas
    )


def _solve(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Solve for `vectors` of shape (count, batch, effects, draws)."""
    if matrix.shape[-1] == 1:  # LAPACK's overhead for each matrix would dominate
        return vectors / matrix[:, None, :, 0, 0]
    return np.linalg.solve(matrix, vectors.transpose(1, 3, 2, 0)).transpose(3, 0, 2, 1)
