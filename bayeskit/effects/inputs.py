"""The columns that a fit reads, and the rows at which effects and contrasts evaluate it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.design import frames
from bayeskit.posterior import Posterior


def list_inputs(posterior: Posterior) -> list[str]:
    """List the columns that a prediction reads. Censoring indicators belong to the response."""
    parameters = posterior.likelihood.parameters.values()
    indicators = [parameter.column for parameter in parameters if parameter.absent is not None]
    excluded = {posterior.observed.name, *indicators}
    if weights := posterior.observed.weights:
        excluded |= {weights.name}.difference(*(formula.columns for formula in posterior.formulas))
    return [name for name in posterior.model.columns if name not in excluded]


def list_predictors(posterior: Posterior) -> list[str]:
    """List the columns that any formula uses, other than as group labels or in an offset."""
    predictors = []
    for formula in posterior.formulas:
        factors = [*formula.term_factors, *formula.smooths]
        used_columns = {column for factor in factors for column in factor.columns}
        predictors += [column for column in formula.columns if column in used_columns]
    return [name for name in dict.fromkeys(predictors) if name not in posterior.series_columns]


def is_categorical(posterior: Posterior, column: str) -> bool:
    is_label = any(column in formula.labels for formula in posterior.formulas)
    return is_label or not frames.holds_quantities(posterior.data[column])


def has_discrete_grid(posterior: Posterior, column: str) -> bool:
    """Whether the grid along `column` is its distinct values rather than a range."""
    return is_categorical(posterior, column) or posterior.data[column].nunique() <= 2


def validate_input(posterior: Posterior, name: str) -> None:
    inputs = [key for key in list_inputs(posterior) if key not in posterior.series_columns]
    frames.check_name(name, inputs, f"The model has no predictor {name!r}.")


def validate_setting(posterior: Posterior, setting: Mapping[str, Any]) -> None:
    """Require one value for each column: an array would not align with the deduplicated rows."""
    for name, value in setting.items():
        validate_input(posterior, name)
        if pd.api.types.is_list_like(value):
            raise ValueError(
                f"Column {name!r} must be set to one value, not a {type(value).__name__}. For a "
                "value in each row, use predict_mean(rows).sample(...)."
            )


def build_grid(
    posterior: Posterior, column: str, at: Mapping[str, Any], point_count: int
) -> pd.DataFrame:
    """Return rows along `column`, with the others at their value in `at`, median or mode."""
    validate_input(posterior, column)
    validate_setting(posterior, at)
    values = posterior.data[column]
    if has_discrete_grid(posterior, column):
        points = values.drop_duplicates().sort_values()
    elif values.dtype.kind in "Mm":
        fractions = pd.Series(np.linspace(0, 1, point_count))
        points = values.min() + (values.max() - values.min()) * fractions
    else:
        points = pd.Series(np.linspace(values.min(), values.max(), point_count))
    typical_values = {name: _find_typical_value(posterior, name) for name in list_inputs(posterior)}
    return pd.DataFrame(typical_values | dict(at) | {column: points.reset_index(drop=True)})


def deduplicate_rows(
    data: pd.DataFrame, columns: Collection[str], counts: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return one row for each combination of `columns`, and its fraction of the `counts`."""
    keys = [data[name].reset_index(drop=True) for name in columns] or np.zeros(len(data))
    codes = pd.Series(range(len(data))).groupby(keys, observed=True).ngroup()
    first_indices = np.unique(codes, return_index=True)[1]
    return data.iloc[first_indices].reset_index(drop=True), np.bincount(
        codes, counts
    ) / counts.sum()


def _find_typical_value(posterior: Posterior, column: str) -> Any:
    values, counts = posterior.data[column], posterior.observed.counts
    if is_categorical(posterior, column):
        codes, labels = pd.factorize(values)
        totals = np.bincount(codes, counts)
        modes = labels[totals == totals.max()].tolist()
        # Ties are broken by value, so that the order of the levels has no effect.
        return min(modes, key=lambda label: (type(label).__name__, label))
    order = values.array.argsort()
    return values.iloc[order[counts[order].cumsum().searchsorted(counts.sum() / 2, side="right")]]
