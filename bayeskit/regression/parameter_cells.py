"""Rows in which all nonlinear parameters are equal, such as those of one growth curve.

The sampled graph computes and recentres the parameters once for each such cell.
"""

from typing import Any

import numpy as np

from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.compression import find_distinct_rows
from bayeskit.regression.model_data import ModelData, list_arrays, map_arrays
from bayeskit.regression.pymc_graph import Recentring
from bayeskit.regression.terms.base import LatentTerm


def merge_cells(
    bound_model: BoundRegression, data: ModelData, recentrings: dict[LatentTerm, Recentring]
) -> tuple[ModelData, dict[LatentTerm, Recentring], np.ndarray | None]:
    """Return the parameters' features and quadratics by cell, and each row's cell index; or the
    arguments and None, if that saves little."""
    parameters = bound_model.nonlinear.parameters if bound_model.nonlinear else []
    features = {term: data.features[term] for parameter in parameters for term in parameter.terms}
    if features.keys().isdisjoint(recentrings):
        return data, recentrings, None
    first_indices, cell_indices = find_distinct_rows(list_arrays(features))
    if 2 * len(first_indices) > len(cell_indices):
        return data, recentrings, None

    def sum_cells(recentring: Recentring) -> Any:
        by_row = recentring._replace(information=None)
        by_cell = map_arrays(lambda array: np.bincount(cell_indices, array), by_row)
        return by_cell._replace(information=recentring.information)

    features = map_arrays(lambda array: array[first_indices], features)
    recentrings = {t: sum_cells(r) if t in features else r for t, r in recentrings.items()}
    return data._replace(features=data.features | features), recentrings, cell_indices
