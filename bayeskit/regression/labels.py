"""The levels of a response that consists of labels."""

import pandas as pd

from bayeskit.design import frames
from bayeskit.design.levels import factorise
from bayeskit.likelihoods import BINARY, Likelihood
from bayeskit.predictive import Labels


def learn_labels(likelihood: Likelihood, column: pd.Series) -> Labels | None:
    """The levels that the likelihood codes as 0, 1, 2, ..., or None for a numeric response."""
    subject = f"The response {column.name!r}"
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if likelihood.support is BINARY:
        if frames.holds_quantities(column):
            return Labels(pd.Index([0, 1]))
        is_boolean = pd.api.types.infer_dtype(column) == "boolean"
        levels = pd.Index([False, True]) if is_boolean else factorise(column)[1]
        if len(levels) == 1 and is_categorical:
            levels = _get_categories(column)
        if len(levels) != 2:
            raise ValueError(
                f"{subject} needs two labels, but has {len(levels)}: {list(levels[:5])}."
            )
        return Labels(levels)
    if not likelihood.has_levels:
        return None
    if likelihood.has_cutpoints:
        _check_order_is_stated(column)
    keeps_unused = is_categorical and (column.cat.ordered or likelihood.has_cutpoints)
    levels = _get_categories(column) if keeps_unused else factorise(column)[1]
    if not 2 <= len(levels) <= (limit := likelihood.max_levels):
        raise ValueError(f"{subject} has {len(levels)} levels; {likelihood!r} takes 2 to {limit}.")
    return Labels(levels)


def _get_categories(column: pd.Series) -> pd.Index:
    """Every declared level, including those that no row has."""
    return factorise(pd.Series(pd.Categorical(column.cat.categories, dtype=column.dtype)))[1]


def _check_order_is_stated(column: pd.Series) -> None:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        # astype("category") sorts text, so that order is not evidence of a choice.
        is_sorted_text = categories.inferred_type == "string" and categories.is_monotonic_increasing
        if column.cat.ordered or not is_sorted_text:
            return
    elif frames.holds_quantities(column) or column.dtype.kind == "b":
        return
    raise ValueError(
        f"The response {column.name!r} is text with no stated order. Give it as numbers or as "
        "pandas.Categorical(values, categories=[lowest, ..., highest], ordered=True); in the "
        f'command, add --levels "{column.name}=lowest,...,highest".'
    )
