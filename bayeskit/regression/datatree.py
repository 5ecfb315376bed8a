"""The groups of a regression's DataTree."""

from typing import Any

import numpy as np
import pandas as pd

from bayeskit.datatree import build_datatree
from bayeskit.posterior import Posterior
from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.model_data import map_arrays
from bayeskit.regression.posterior_sample import Sample
from bayeskit.regression.terms.base import Arrays, LatentTerm


def build_regression_datatree(fit: Posterior, bound_model: BoundRegression, sample: Sample) -> Any:
    """The posterior group has the summary's rows, then the group effects, then the remaining free
    variables of `to_pymc`'s model, which PyMC would otherwise draw from their priors."""
    values = dict(sample.values)
    for term in bound_model.latent_terms:
        values |= recover_latents(term, values)
    draws = bound_model.report_effects(values) | {
        v.name: values[v.name] for v in bound_model.variables if v.size
    }
    groups = {
        "posterior": {**fit.draws, **sample.split_chains(draws)},
        "log_prior": fit.log_prior(),
        "sample_stats": {"diverging": sample.diverging},
    }
    return build_datatree(fit, groups, collect_indices(bound_model))


def collect_indices(bound_model: BoundRegression) -> dict[str, pd.Index]:
    """Return the named index of each vector that the DataTree and the PyMC model share."""
    indices = {
        v.name: pd.Index(list(v.labels), name=f"{v.name}_dim")
        for term in bound_model.terms
        for v in term.variables
        if v.labels is not None and v.size
    }
    for term in bound_model.group_terms:
        names = [*term.reported_effects, *term.effects, *(latent.name for latent in term.latents)]
        indices |= dict.fromkeys(
            names, term.grouping.levels.rename(f"{term.grouping.factor}_level")
        )
    return indices


def recover_latents(term: LatentTerm, values: Arrays) -> Arrays:
    """Invert the affine, lower triangular `compute_weights` by forward substitution."""
    constants = map_arrays(lambda array: array[..., None], term.constants)
    zeros = {variable.name: np.zeros(1) for variable in term.variables if variable.kind == "latent"}
    latents = dict(zeros)

    def compute_weight(name: str, latents: Arrays) -> np.ndarray:
        return term.compute_weights(values | latents, constants)[name]

    for latent, name in zip(zeros, term.weight_shapes, strict=True):
        scale = compute_weight(name, zeros | {latent: np.ones(1)}) - compute_weight(name, zeros)
        residual = values[name] - compute_weight(name, latents)
        latents[latent] = residual / np.where(scale == 0, np.inf, scale)
    return latents
