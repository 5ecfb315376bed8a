"""A fit's estimand along one predictor."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.effects import grouping
from bayeskit.effects.estimates import build_estimate, get_estimand_name
from bayeskit.effects.grouping import GroupsOption
from bayeskit.effects.inputs import build_grid, deduplicate_rows
from bayeskit.effects.table import SUMMARY_COLUMNS, EffectTable, build_table, summarize_draws
from bayeskit.posterior import Posterior

GRID_POINTS = 100


@dataclass(frozen=True, eq=False)
class Curves:
    """A summary table for each output, with NaN in the rows that are in `empty_cells`."""

    tables: list[pd.DataFrame]
    modes: dict[str, str]
    notes: list[str]
    empty_cells: str


def effect(
    posterior: Posterior,
    column: str,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.9,
    *,
    groups: GroupsOption = None,
) -> EffectTable:
    """Summarise the expected response, or a quantile regression's quantile, along one predictor.

    Parameters
    ----------
    posterior
        That of a regression or a GP.
    column
        The predictor. It takes each of its levels, or 100 values over its range.
    at
        Values for other columns, which otherwise take their median or mode.
    prob
        The probability of the central interval.
    groups
        The mode of the grouping factors that `column` and `at` do not name: "typical" (the
        default), "population", "fitted" or "new". A mapping sets it for each factor.

    Returns
    -------
    EffectTable
        `mean`, `sd`, `lower` and `upper`, indexed by `column`; for a categorical response, of each
        level's probability. Rows that the data does not identify are NaN, and `note` names them.
    """
    at, by_level = dict(at or {}), posterior.likelihood.has_predictor_per_level
    grid = build_grid(posterior, column, at, GRID_POINTS)
    curves = estimate_curves(posterior, grid, [column, *at], groups, prob, by_level)
    tables = [table.set_index(grid[column]) for table in curves.tables]
    summary = tables[0]
    if by_level and (labels := posterior.observed.labels):
        summary = pd.concat(tables, keys=labels.levels, names=[posterior.observed.name])
    if curves.empty_cells:
        curves.notes.append(
            f"The NaN rows are not identified by the data: no fitted row has {curves.empty_cells}."
        )
    return build_table(summary, get_estimand_name(posterior, by_level), curves.modes, curves.notes)


def estimate_curves(
    posterior: Posterior,
    grid: pd.DataFrame,
    named_columns: Collection[str],
    groups: GroupsOption,
    prob: float,
    by_level: bool,
) -> Curves:
    """Summarise the estimand at each row of `grid`, of which the user set `named_columns`."""
    parents = grouping.find_parent_labels(posterior, grid[list(dict.fromkeys(named_columns))])
    named_columns = [*named_columns, *parents]
    modes = grouping.choose_modes(posterior, named_columns, groups, "typical")
    rows = grouping.drop_unused_labels(posterior, grid.assign(**parents), modes, named_columns)
    fitted_columns = grouping.list_fitted_columns(posterior, modes)
    notes = grouping.describe_modes(posterior, modes, named_columns)
    if averaged_columns := [name for name in fitted_columns if name not in named_columns]:
        labels, weights = deduplicate_rows(
            posterior.data[averaged_columns], averaged_columns, posterior.observed.counts
        )
        points = []
        for index in range(len(rows)):
            copies = rows.iloc[[index] * len(labels)].reset_index(drop=True).assign(**labels)
            estimate = build_estimate(posterior, copies, modes, by_level)
            mask, cells = estimate.find_unidentified(weights)
            summary = summarize_draws(estimate.combine(weights), prob, posterior.likelihood.circle)
            points.append((summary, mask.any(), cells))
            notes += estimate.notes
        point_summaries, flags, point_cells = zip(*points, strict=True)
        summaries, is_unidentified = np.stack(point_summaries, axis=1), np.array(flags)
        empty_cells = next(filter(None, point_cells), "")
    else:
        estimate = build_estimate(posterior, rows, modes, by_level)
        summaries = estimate.summarize(prob)
        is_unidentified, empty_cells = estimate.find_unidentified()
        notes += estimate.notes
    summaries = np.where(is_unidentified[:, None], np.nan, summaries)
    tables = [pd.DataFrame(summary, grid.index, SUMMARY_COLUMNS) for summary in summaries]
    return Curves(tables, modes, notes, empty_cells)
