"""Group effects that are drawn from their population distribution, or set to zero."""

import zlib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.terms.base import Values
from bayeskit.regression.terms.groups import GroupEffects

type GroupModes = str | Mapping[str, str]
"""One mode for all grouping factors, or one for each factor, such as "g" or "a:b"."""

MODES = ("fitted", "new", "typical")


def resolve_modes(bound_model: BoundRegression, groups: GroupModes) -> dict[GroupEffects, str]:
    """Validate `groups` and return the mode of each group term. An omitted factor is "fitted"."""
    terms = bound_model.group_terms
    factors = list(dict.fromkeys(term.grouping.factor for term in terms))
    for mode in groups.values() if isinstance(groups, Mapping) else [groups]:
        if mode not in MODES:
            raise ValueError(f'groups must be "fitted", "new" or "typical", not {mode!r}.')
    if not isinstance(groups, Mapping):
        return dict.fromkeys(terms, groups)
    if invalid := [factor for factor in groups if factor not in factors]:
        raise ValueError(f"groups names {invalid[0]!r}, but the grouping factors are {factors}.")
    return {term: groups.get(term.grouping.factor, "fitted") for term in terms}


def encode_with_effects(
    bound_model: BoundRegression,
    frame: pd.DataFrame,
    values: Values,
    groups: GroupModes,
    rng: np.random.Generator,
) -> tuple[ModelData, Values]:
    """Return the features of `frame`, and draws that hold an effect for each of its groups.

    A new group's effects depend only on `rng` and the group's label, so that separate predictions
    share them exactly when they share the label.
    """
    modes = resolve_modes(bound_model, groups)
    required = {name for term in modes if modes[term] == "fitted" for name in term.grouping.columns}
    optional = {name for term in modes for name in term.grouping.columns} - {*required, *frame}
    frame = frame.assign(**dict.fromkeys(optional, "any"))
    data = bound_model.encode_features(frame)
    term_seeds = rng.integers(2**63, size=len(modes))
    for (term, mode), term_seed in zip(modes.items(), term_seeds, strict=True):
        codes = term.get_codes(data)
        if mode == "typical":
            data = data.replace_features(term, codes=np.zeros_like(codes))
            values = {**values, **dict.fromkeys(term.effects, np.zeros((1, 1)))}
        elif (is_new := (codes >= term.level_count) | (mode == "new")).any():
            labels = [*term.grouping.levels, *term.grouping.find_new_labels(frame)]
            shape = term.size, values[term.effects[0]].shape[1]
            seeds = ([term_seed, *str(labels[code]).encode()] for code in np.unique(codes[is_new]))
            normals = [np.random.default_rng(seed).standard_normal(shape) for seed in seeds]
            data, values = _replace_effects(term, is_new, data, values, np.stack(normals, axis=1))
    return data, values


def redraw_effects(
    term: GroupEffects, mask: np.ndarray, data: ModelData, values: Values, rng: np.random.Generator
) -> tuple[ModelData, Values]:
    """Redraw the effects of the rows in `mask` from the population, once for each group."""
    if not mask.any():
        return data, values
    group_count = len(np.unique(term.get_codes(data)[mask]))
    shape = term.size, group_count, values[term.effects[0]].shape[1]
    return _replace_effects(term, mask, data, values, rng.standard_normal(shape))


def derive_pairing_seed(values: Values) -> int:
    """Hash the last posterior draw: fits that share a sampler seed must not be paired."""
    return sum(zlib.crc32(draws[..., -1].tobytes()) for draws in values.values())


def _replace_effects(
    term: GroupEffects, mask: np.ndarray, data: ModelData, values: Values, normals: np.ndarray
) -> tuple[ModelData, Values]:
    """Recode the groups from 0. `normals` is (effects, masked groups in code order, draws)."""
    used_codes, codes = np.unique(term.get_codes(data), return_inverse=True)
    is_redrawn = np.isin(np.arange(len(used_codes)), codes[mask])
    latents = dict(zip((latent.name for latent in term.latents), normals, strict=True))
    effects = {}
    for name, redrawn in term.compute_weights({**values, **latents}).items():
        effects[name] = values[name][np.where(is_redrawn, 0, used_codes)]
        effects[name][is_redrawn] = redrawn
    return data.replace_features(term, codes=codes), {**values, **effects}
