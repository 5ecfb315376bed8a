"""The joint density of rows that a fit has not seen, with new groups' effects integrated out."""

import numpy as np
import scipy

from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.integrand import GroupCodes, Integrand, count_effects, recode_groups
from bayeskit.regression.integration import MAX_CELLS, integrate_by_sampling
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.terms.base import Values

MAX_EFFECTS = 1000
MAX_OPERATIONS = 2e8
"""Rows × effects² × draws. Above it the draws are thinned, to no fewer than `MIN_DRAWS`."""

MIN_DRAWS = 100


def replace_new_codes(data: ModelData, codes: GroupCodes) -> ModelData:
    """Give the rows of new groups any valid code, since its effect is subtracted again."""
    for term, new_codes in codes.items():
        data = data.replace_features(term, codes=np.where(new_codes >= 0, 0, term.get_codes(data)))
    return data


def find_components(codes: GroupCodes, counts: np.ndarray) -> list[np.ndarray]:
    """The sets of rows whose densities share a new group's effects. Other rows are independent."""
    row_count = len(counts)
    rows, linked_rows = [np.arange(0)], [np.arange(0)]
    for term_codes in codes.values():
        rows.append(members := np.flatnonzero(term_codes >= 0))
        _, first, inverse = np.unique(term_codes[members], return_index=True, return_inverse=True)
        linked_rows.append(members[first][inverse])
    edges = np.concatenate(rows), np.concatenate(linked_rows)
    graph = scipy.sparse.coo_array((np.ones(len(edges[0])), edges), shape=(row_count, row_count))
    labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    ends = sizes.cumsum()
    is_joint = sizes > 1
    is_joint[labels[edges[0][counts[edges[0]] != 1]]] = True
    return [order[ends[label] - sizes[label] : ends[label]] for label in np.flatnonzero(is_joint)]


def integrate_components(
    bound_model: BoundRegression,
    model_data: ModelData,
    values: Values,
    codes: GroupCodes,
    components: list[np.ndarray],
    draw_count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, slice]:
    """The components' joint log density on the modelled scale, and the draws that it is for."""
    component_codes = [
        {term: recode_groups(c[members], c[members] >= 0) for term, c in codes.items()}
        for members in components
    ]
    sizes = np.array([count_effects(member_codes) for member_codes in component_codes], dtype=float)
    if sizes.max(initial=0) > MAX_EFFECTS:
        raise ValueError(
            f"At most {MAX_EFFECTS:,} new group effects can be scored jointly, "
            f"not {sizes.max():,.0f}."
        )
    operations = np.array([len(members) for members in components]) @ (sizes * sizes.clip(10))
    stride = int(max(1, min(draw_count // MIN_DRAWS, draw_count * operations / MAX_OPERATIONS + 1)))
    draws = slice(None, None, stride)
    values = {name: array[..., draws] for name, array in values.items()}
    log_density = np.zeros(len(range(draw_count)[draws]))
    for members, member_codes in zip(components, component_codes, strict=True):
        data = model_data.select_rows(members).add_draw_axis()
        counts = np.ones((1, len(members))) if data.counts is None else data.counts.T
        for chunk, chunk_values in split_draws(values, len(log_density), member_codes):
            integrand = Integrand.build_joint(bound_model, chunk_values, data, member_codes, counts)
            log_density[chunk] += integrate_by_sampling(integrand, rng).log_value[0]
    return log_density, draws


def split_draws(values: Values, draw_count: int, codes: GroupCodes) -> list[tuple[slice, Values]]:
    """Chunks of the draws for which the loadings of `codes` fit in `MAX_CELLS`."""
    cells_per_draw = sum(map(len, codes.values())) * count_effects(codes)
    size = max(1, MAX_CELLS // cells_per_draw)
    chunks = (slice(start, start + size) for start in range(0, draw_count, size))
    return [
        (chunk, {name: array[..., chunk] for name, array in values.items()}) for chunk in chunks
    ]
