"""The sandwich adjustment of a survey-weighted pseudo-posterior (Williams and Savitsky, 2021).

The pseudo-posterior has the covariance H⁻¹, where H is its curvature. Over repeated samples its
centre has H⁻¹ (J + P) H⁻¹, where J sums the outer products of the rows' weighted scores and P is
the prior's curvature. The draws are mapped linearly about their mean to have the latter.
"""

from dataclasses import replace

import numpy as np

from bayeskit._internal.chunking import split_rows
from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.datatree import recover_latents
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.posterior_sample import Sample
from bayeskit.regression.target import Target
from bayeskit.regression.terms.base import Arrays

PAIR_COUNT = 4
"""H and J are averaged over antithetic pairs of draws. At the mean alone, J would be too small for
parameters that few rows inform, whose residuals the fit shrinks."""

STEP = 0.3
"""Of the finite differences, in posterior sds: wide enough to give a kink a finite curvature."""

MIN_EIGENVALUE = 1e-6


def adjust_sample(bound_model: BoundRegression, data: ModelData, sample: Sample) -> Sample:
    """Adjust every variable but the scales of latent terms, which keep their draws."""
    space, values = bound_model.space, dict(sample.values)
    scales = [v for term in bound_model.latent_terms for v in term.variables if v.prior.bounded]
    is_adjusted = np.ones(sum(variable.size for variable in space.variables), dtype=bool)
    for variable in scales:  # given these, the latent weights are linear in the latents
        draws = values[variable.name]
        values[variable.name] = np.broadcast_to(np.median(draws, -1, keepdims=True), draws.shape)
        is_adjusted[space.slices[variable.name]] = False
    for term in bound_model.latent_terms:
        values |= recover_latents(term, values)
    points = space.pack(values)
    mean = points.mean(axis=0)
    deviations = (points - mean)[:, is_adjusted]
    global_count = is_adjusted[: sum(v.size for v in bound_model.global_variables)].sum()
    root = _compute_whitening_root(deviations, global_count)
    basis = np.zeros((len(root), len(mean)))
    basis[:, is_adjusted] = root

    pairs = points[np.linspace(0, len(points) - 1, PAIR_COUNT).astype(int)]
    centres = np.vstack([pairs, 2 * mean - pairs])
    target = Target.from_data(bound_model, data)
    prior = replace(target, data=target.data._replace(counts=0 * target.data.counts))
    inverse_root = _raise_matrix(_estimate_curvature(target, centres, basis), -0.5)
    variance = _sum_score_products(bound_model, data, centres, basis)
    variance += _estimate_curvature(prior, centres, basis)
    stretch = _raise_matrix(inverse_root @ variance @ inverse_root, 0.5)
    axes = inverse_root @ root
    points[:, is_adjusted] = mean[is_adjusted] + deviations @ np.linalg.solve(axes, stretch @ axes)

    adjusted = _unpack_values(bound_model, points) | {v.name: sample.values[v.name] for v in scales}
    note = (
        "Sampling weights: this is a pseudo-posterior with a sandwich adjustment of its draws, for "
        "rows that were sampled independently."
    ) + " The scales of group terms, smooths and shrinkage priors are unadjusted." * bool(scales)
    return replace(
        sample,
        values={name: adjusted[name] for name in sample.values},
        unadjusted=sample.values,
        diagnostics=replace(sample.diagnostics, notes=(*sample.diagnostics.notes, note)),
    )


def _compute_whitening_root(deviations: np.ndarray, global_count: int) -> np.ndarray:
    """Return steps of about one posterior sd, as rows. Only global variables are decorrelated."""
    sds = deviations.std(axis=0)
    standardized, root = deviations[:, :global_count] / sds[:global_count], np.eye(len(sds))
    correlation = standardized.T @ standardized / len(standardized)
    root[:global_count, :global_count] = np.linalg.cholesky(
        correlation + 1e-12 * np.eye(global_count), upper=True
    )
    return root * sds


def _unpack_values(bound_model: BoundRegression, points: np.ndarray) -> Arrays:
    return bound_model.add_latent_weights(bound_model.space.unpack(points)[0])


def _estimate_curvature(target: Target, centres: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the negative Hessian of the log density along `basis`, averaged over `centres`."""
    total = np.zeros((len(basis), len(basis)))
    for centre in centres:
        above, below = (target.density.gradients(centre + s * basis)[1] for s in (STEP, -STEP))
        total += (below - above) @ basis.T / (2 * STEP)
    return (total + total.T) / (2 * len(centres))


def _sum_score_products(
    bound_model: BoundRegression, data: ModelData, centres: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Return J along `basis`, averaged over `centres`."""
    total = np.zeros((len(basis), len(basis)))
    for centre in centres:
        values = _unpack_values(bound_model, centre + STEP * np.vstack([basis, -basis]))
        for rows in split_rows(len(data.y), min(2 * len(basis), 128)):
            block = data.select_rows(rows).add_draw_axis()
            above, below = np.hsplit(bound_model.compute_log_densities(block, values), 2)
            scores = block.counts * (above - below) / (2 * STEP)
            total += scores.T @ scores
    return total / len(centres)


def _raise_matrix(matrix: np.ndarray, power: float) -> np.ndarray:
    """A power of a symmetric matrix whose eigenvalues should be of order 1."""
    eigenvalues, directions = np.linalg.eigh(matrix)
    return (directions * eigenvalues.clip(MIN_EIGENVALUE) ** power) @ directions.T
