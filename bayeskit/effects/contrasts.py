"""The average difference in a fit's estimand between two settings of its predictors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.effects import grouping
from bayeskit.effects.estimates import build_estimate, get_estimand_name
from bayeskit.effects.grouping import GroupsOption
from bayeskit.effects.inputs import deduplicate_rows, list_inputs, validate_setting
from bayeskit.effects.table import SUMMARY_COLUMNS, EffectTable, build_table, summarize_draws
from bayeskit.posterior import Posterior


def contrast(
    posterior: Posterior,
    first: Mapping[str, Any],
    second: Mapping[str, Any],
    prob: float = 0.9,
    *,
    groups: GroupsOption = None,
) -> EffectTable:
    """Summarise E[y | first] - E[y | second], averaged over the fitted rows.

    A quantile regression gives the difference of its quantiles.

    Parameters
    ----------
    posterior
        That of a regression or a GP.
    first, second
        One value for each of some columns. The other columns keep their fitted values.
    prob
        The probability of the central interval.
    groups
        The mode of the grouping factors that the settings do not name: "population", "fitted",
        "typical" or "new". A mapping sets it for each factor. The default is "population" if a
        column that is set has varying slopes or is part of such a factor, and otherwise "fitted".

    Returns
    -------
    EffectTable
        `mean`, `sd`, `lower`, `upper`, the probability `p_positive` of a difference above 0, and
        the number of `rows` averaged. A categorical response has a row for each level.

    Raises
    ------
    ValueError
        If the data does not identify the contrast. The message names the empty cells.
    """
    validate_setting(posterior, first)
    validate_setting(posterior, second)
    settings = [_add_parent_labels(posterior, setting) for setting in (first, second)]
    named_columns = {*settings[0], *settings[1]}
    default_mode = "population" if _varies_by_group(posterior, named_columns) else "fitted"
    modes = grouping.choose_modes(posterior, named_columns, groups, default_mode)
    data = posterior.data[list_inputs(posterior)]
    data = grouping.drop_unused_labels(posterior, data, modes, named_columns)
    free_columns = [name for name in data.columns if any(name not in keys for keys in settings)]
    free_columns = [name for name in free_columns if name not in posterior.series_columns]
    data, fractions = deduplicate_rows(data, free_columns, posterior.observed.counts)
    rows = pd.concat([data.assign(**setting) for setting in settings], ignore_index=True)
    weights = np.concatenate([fractions, -fractions])

    by_level = posterior.likelihood.has_predictor_per_level
    estimate = build_estimate(posterior, rows, modes, by_level)
    description = f"The contrast of {dict(first)} and {dict(second)}"
    if empty_cells := estimate.find_unidentified(weights)[1]:
        raise ValueError(
            f"{description} is not identified by the data: no fitted row has {empty_cells}. Set "
            "those columns to combinations that occur, drop a term, or state its prior."
        )
    with np.errstate(invalid="ignore"):
        differences = estimate.combine(weights)
    if nonfinite_count := np.count_nonzero(~np.isfinite(differences).all(axis=0)):
        raise ValueError(
            f"{description} is not finite in {nonfinite_count:,} posterior draws, where the "
            "expected response overflows or is undefined. Choose settings closer to the data."
        )
    if circle := posterior.likelihood.circle:  # the shorter rotation, with its sign
        differences = replace(circle, start=-circle.period / 2).align(differences)
    labels = posterior.observed.labels
    index = labels.levels if by_level and labels else pd.Index([posterior.observed.name])
    summary = pd.DataFrame(summarize_draws(differences, prob), index, SUMMARY_COLUMNS)
    summary = summary.assign(
        p_positive=np.mean(differences > 0, axis=1), rows=round(posterior.observed.counts.sum())
    )
    notes = [*grouping.describe_modes(posterior, modes, named_columns), *estimate.notes]
    notes += [] if by_level else [_describe_heavy_tail(differences[0])]
    return build_table(summary, get_estimand_name(posterior, by_level), modes, notes)


def _add_parent_labels(posterior: Posterior, setting: Mapping[str, Any]) -> dict[str, Any]:
    parents = grouping.find_parent_labels(posterior, pd.DataFrame([dict(setting)]))
    return {**setting, **{name: labels.iloc[0] for name, labels in parents.items()}}


def _varies_by_group(posterior: Posterior, named_columns: set[str]) -> bool:
    """Whether the effect of `named_columns` differs between the groups of an unnamed factor."""
    for group in (group for formula in posterior.formulas for group in formula.groupings):
        slopes = (name for term in group.terms for factor in term for name in factor.columns)
        if not named_columns.issuperset(group.by) and named_columns & {*group.by, *slopes}:
            return True
    return False


def _describe_heavy_tail(draws: np.ndarray) -> str:
    """Under a log link with few groups, the population mean can have no posterior mean."""
    lower, median, upper = np.quantile(draws, [0.05, 0.5, 0.95])
    if draws.std() <= upper - lower:
        return ""
    return (
        f"A few extreme draws dominate mean and sd. Use the median, {median:.4g}, the interval "
        "and p_positive."
    )
