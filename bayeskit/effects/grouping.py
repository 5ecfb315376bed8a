"""Which effects each grouping factor contributes to an effect or a contrast."""

from collections.abc import Collection, Mapping
from itertools import chain

import pandas as pd

from bayeskit.effects.inputs import list_predictors
from bayeskit.posterior import Posterior

type GroupsOption = str | Mapping[str, str] | None

MODE_DESCRIPTIONS = {
    "fitted": "Averaged over the fitted groups of {}.",
    "population": "Averaged over the population of groups of {}.",
    "typical": "For a typical group, with zero effects, of {}.",
    "new": "For one new group of {}.",
}


def get_factors(posterior: Posterior) -> dict[str, tuple[str, ...]]:
    """Map each grouping factor of any formula, such as "a:b", to its columns."""
    groupings = (grouping for formula in posterior.formulas for grouping in formula.groupings)
    return {":".join(grouping.by): grouping.by for grouping in groupings}


def list_group_columns(posterior: Posterior) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(get_factors(posterior).values())))


def list_label_only_columns(posterior: Posterior) -> list[str]:
    """List the grouping columns that are not also predictors, offsets or known parameters."""
    offsets = (offset for formula in posterior.formulas for offset in formula.offsets)
    other_uses = {name for offset in offsets for name in offset.columns}
    other_uses |= set(list_predictors(posterior))
    other_uses |= {str(parameter.column) for parameter in posterior.likelihood.parameters.values()}
    return [name for name in list_group_columns(posterior) if name not in other_uses]


def choose_modes(
    posterior: Posterior, named_columns: Collection[str], groups: GroupsOption, default: str
) -> dict[str, str]:
    """Return each factor's mode: "fitted" if all its columns are named, else `groups` or `default`.

    If `groups` is a mapping, it overrides the mode of the factors that it lists.
    """
    factors = get_factors(posterior)
    overrides = groups if isinstance(groups, Mapping) else {}
    fallback = default if groups is None or isinstance(groups, Mapping) else groups
    for mode in (fallback, *overrides.values()):
        if mode not in list(MODE_DESCRIPTIONS):
            raise ValueError(f"groups must be one of {list(MODE_DESCRIPTIONS)}, not {mode!r}.")
    if unknown := [factor for factor in overrides if factor not in factors]:
        raise ValueError(f"groups names {unknown[0]!r}, but the factors are {list(factors)}.")
    return {
        factor: overrides.get(factor, "fitted" if set(columns) <= set(named_columns) else fallback)
        for factor, columns in factors.items()
    }


def describe_modes(
    posterior: Posterior, modes: Mapping[str, str], named_columns: Collection[str]
) -> list[str]:
    """Return a note for each mode in use. A named group with its own effects needs none."""
    factors_by_mode: dict[str, list[str]] = {}
    for factor, columns in get_factors(posterior).items():
        if modes[factor] != "fitted" or not set(columns) <= set(named_columns):
            factors_by_mode.setdefault(modes[factor], []).append(factor)
    return [
        MODE_DESCRIPTIONS[mode].format(" and ".join(factors))
        for mode, factors in factors_by_mode.items()
    ]


def list_fitted_columns(posterior: Posterior, modes: Mapping[str, str]) -> list[str]:
    """List the columns of the factors whose mode is "fitted"."""
    factors = get_factors(posterior)
    fitted = (factors[name] for name in factors if modes[name] == "fitted")
    return list(dict.fromkeys(chain.from_iterable(fitted)))


def drop_unused_labels(
    posterior: Posterior,
    rows: pd.DataFrame,
    modes: Mapping[str, str],
    named_columns: Collection[str],
) -> pd.DataFrame:
    """Drop the group labels that no effect depends on, which also merges all "new" groups."""
    required = {*named_columns, *list_fitted_columns(posterior, modes)}
    return rows.drop(columns=list(set(list_label_only_columns(posterior)) - required))


def find_parent_labels(posterior: Posterior, named: pd.DataFrame) -> dict[str, pd.Series]:
    """Look up the grouping columns that the `named` ones determine, such as a class's school."""
    group_columns = list_group_columns(posterior)
    keys = [name for name in group_columns if name in named]
    if not keys:
        return {}
    parents = {}
    for name in (name for name in group_columns if name not in keys):
        pairs = posterior.data[[*keys, name]].drop_duplicates()
        if not pairs.duplicated(keys).any():
            fitted_labels = pd.MultiIndex.from_frame(pairs[keys])
            indices = fitted_labels.get_indexer(pd.MultiIndex.from_frame(named[keys]))
            if (indices >= 0).all():
                parents[name] = pairs[name].iloc[indices].set_axis(named.index)
    return parents
