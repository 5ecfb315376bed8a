"""A fit as ArviZ's DataTree."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayeskit._internal.chunking import split_rows
from bayeskit.likelihoods import Likelihood
from bayeskit.posterior import Posterior
from bayeskit.predictive import Labels

MAX_POINTWISE_CELLS = 20_000_000
"""Groups of shape (draws, rows) are included only up to this size."""

MAX_COUNT = 2.0**62
"""Draws from a wide prior can exceed the range of int64."""

type Groups = Mapping[str, Mapping[str, np.ndarray]]


def build_datatree(posterior: Posterior, groups: Groups, indices: Mapping[str, pd.Index]) -> Any:
    """Add the observed and pointwise groups to an engine's `groups`.

    Parameters
    ----------
    posterior
        With a single draw it gets no log_likelihood group, so that ArviZ refuses to reweight it.
        Nor does one with weights, whose rows ArviZ would count equally.
    groups
        The variables of each group, as (chains, draws, ...).
    indices
        The named index of each vector in the posterior.

    Returns
    -------
    xarray.DataTree
    """
    name, row_count = posterior.observed.name, len(posterior.data)
    shape = *next(iter(posterior.draws.values())).shape, row_count
    support = posterior.likelihood, posterior.observed.labels
    others = {"observed_data": {name: cast_response(posterior.observed.values, *support)}, **groups}
    if weights := posterior.observed.weights:
        others["constant_data"] = {weights.name: weights.values}
    if row_count * posterior.n_draws <= MAX_POINTWISE_CELLS:
        replicates = cast_response(posterior.replicates(), *support)
        others["posterior_predictive"] = {name: replicates.reshape(shape)}
        if posterior.n_draws > 1 and not weights:
            scores = [
                posterior.log_likelihood(rows) for rows in split_rows(row_count, posterior.n_draws)
            ]
            others["log_likelihood"] = {name: np.concatenate(scores).T.reshape(shape)}
    # A vector in the posterior has a scalar of the same name in log_prior.
    tree = _convert_groups({"posterior": others.pop("posterior")}, indices)
    row_variables = [name, *others.get("constant_data", ())]
    tree.update(
        _convert_groups(
            others, dict.fromkeys(row_variables, pd.RangeIndex(row_count, name="row"))
        ).children
    )
    return tree


def cast_response(values: np.ndarray, likelihood: Likelihood, labels: Labels | None) -> np.ndarray:
    """Give counts and codes an integer dtype, by which ArviZ and PyMC recognise discrete data.

    Parameters
    ----------
    values
        Observed or simulated responses.
    likelihood, labels
        Those of the model.

    Returns
    -------
    ndarray
    """
    if likelihood.discrete and not (labels and (labels.scores % 1).any()):
        return np.minimum(values, MAX_COUNT).astype(np.int64)
    return values


def escape_name(name: str) -> str:
    """A name that a DataTree or a PyMC model accepts: with ÷ for /."""
    return name.replace("/", "÷")


def _convert_groups(groups: Groups, indices: Mapping[str, pd.Index]) -> Any:
    from arviz_base import from_dict

    escaped = {
        group: {escape_name(name): value for name, value in variables.items()}
        for group, variables in groups.items()
        if variables
    }
    dims = {escape_name(name): [escape_name(str(index.name))] for name, index in indices.items()}
    coords = {escape_name(str(index.name)): index.to_numpy() for index in indices.values()}
    return from_dict(escaped, dims=dims, coords=coords)
