"""Fewer rows with the same likelihood. Each gets a count that multiplies its log density."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from bayeskit.likelihoods import Likelihood
from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.model_data import (
    ModelData,
    Regressor,
    concatenate_rows,
    list_arrays,
    replace_arrays,
)
from bayeskit.regression.series.windows import SeriesRows
from bayeskit.regression.terms.ar import Autocorrelation
from bayeskit.regression.terms.groups import GroupEffects


class _Response(Regressor):
    """The only array in which the residual of a nonlinear predictor is linear."""


def compress_rows(bound_model: BoundRegression, data: ModelData) -> ModelData:
    """Match moments under a normal likelihood with one sigma, and else merge identical rows."""
    likelihood = bound_model.likelihood
    has_one_sigma = not (bound_model.further_linear or bound_model.list_known_columns(data))
    match_moments = partial(
        _match_moments, leaf_type=_Response if bound_model.nonlinear else Regressor
    )
    if term := bound_model.autocorrelation:
        is_linear = has_one_sigma and not bound_model.nonlinear
        # Other latent terms are recentred by each row's precision, which needs the series whole.
        if not (is_linear and are_latents_series_intercepts(bound_model, data)):
            return data._replace(counts=np.ones(len(data.y)))
        match_moments = partial(_match_window_moments, term)

    def compress(likelihood: Likelihood, data: ModelData) -> ModelData:
        if has_one_sigma and likelihood.normal_scale == likelihood.link == "identity":
            return match_moments(data)
        if has_one_sigma and likelihood.normal_scale == "log":
            compressed = match_moments(data._replace(y=np.log(data.y)))
            return compressed._replace(y=np.exp(compressed.y))
        return _merge_rows(data, list_arrays((data.y, data.features)))

    if has_one_sigma and (part := likelihood.continuous_part):
        is_mass = likelihood.is_probability(data.y)
        parts = [] if is_mass.all() else [compress(part, data.select_rows(~is_mass))]
        if is_mass.any():  # these rows' densities depend on y alone
            parts.append(_merge_rows(data.select_rows(is_mass), [data.y[is_mass]]))
        return concatenate_rows(parts)
    return compress(likelihood, data)


def are_latents_series_intercepts(bound_model: BoundRegression, data: ModelData) -> bool:
    """Whether every latent term is a group intercept that is constant in each series of ar()."""
    series_codes = data.features[bound_model.autocorrelation].codes
    first_indices, inverse_indices = find_distinct_rows([series_codes])
    return all(
        isinstance(term, GroupEffects)
        and term.grouping.names == ("1",)
        and (term.get_codes(data)[first_indices][inverse_indices] == term.get_codes(data)).all()
        for term in bound_model.latent_terms
    )


def _merge_rows(data: ModelData, keys: list[np.ndarray]) -> ModelData:
    first_indices, inverse_indices = find_distinct_rows(keys)
    counts = np.bincount(inverse_indices, data.counts).astype(float)
    return data.select_rows(first_indices)._replace(counts=counts)


def find_distinct_rows(arrays: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the first of each distinct row, and the inverse indices."""
    inverse = None
    for column in (column for array in arrays for column in np.atleast_2d(array.T)):
        codes, levels = pd.factorize(column)
        inverse = codes if inverse is None else pd.factorize(inverse * len(levels) + codes)[0]
        if inverse[-1] == len(inverse) - 1:
            break
    assert inverse is not None
    return np.unique(inverse, return_index=True)[1], inverse


def _match_moments(
    data: ModelData, leaf_type: type[Regressor] = Regressor, strata: np.ndarray | None = None
) -> ModelData:
    """A sum of squared residuals depends only on the mean and covariance of y and the regressors,
    within each cell of rows that agree in all other arrays. The 2k points mean ± the rows of a QR
    factor have the same moments, for k columns. The regressors are the arrays in a `leaf_type`.

    `strata` are codes for unions of cells whose residuals differ only by a constant.
    """
    row_count, tree = len(data.y), ModelData(leaf_type(data.y), data.features)
    weights = np.ones(row_count) if data.counts is None else data.counts
    leaves = list_arrays(tree, leaf_type)
    regressors = [leaf.X for leaf in leaves if isinstance(leaf, leaf_type)]
    keys = [leaf for leaf in leaves if not isinstance(leaf, leaf_type)]
    table = np.column_stack(regressors)
    cells = find_distinct_rows(keys)[1] if keys else np.zeros(row_count, dtype=int)
    strata = cells if strata is None else strata
    sizes, cell_counts = np.bincount(strata), np.bincount(strata[find_distinct_rows([cells])[0]])
    is_large = sizes > 2 * np.count_nonzero(np.ptp(table, axis=0)) + cell_counts
    kept = np.flatnonzero(~is_large[strata])
    tables, sources, counts = [table[kept]], [kept], [weights[kept]]
    order, ends = np.argsort(strata, kind="stable"), sizes.cumsum()
    for size, end in zip(sizes[is_large], ends[is_large], strict=True):
        members = order[end - size : end]
        points, point_counts, indices = _pool_cells(
            table if size == row_count else table[members], weights[members], cells[members]
        )
        tables.append(points)
        sources.append(members[indices])
        counts.append(point_counts)
    table, source_indices = np.concatenate(tables), np.concatenate(sources)
    blocks = iter(np.split(table, np.cumsum([array[:1].size for array in regressors]), axis=1))
    leaves = [
        leaf_type(next(blocks).reshape(len(table), *leaf.X.shape[1:]))
        if isinstance(leaf, leaf_type)
        else leaf[source_indices]
        for leaf in leaves
    ]
    y, features, _ = replace_arrays(tree, leaves, leaf_type)
    return ModelData(y.X, features, np.concatenate(counts))


def _match_window_moments(term: Autocorrelation, data: ModelData) -> ModelData:
    """An innovation is linear in a row and its earlier neighbours, so match their joint moments.

    Each synthetic window becomes a series of its own, in which only the last row counts. Any group
    terms must be intercepts.
    """
    row_count, windows = len(data.y), term.build_timeline(data.features[term]).find_windows((-1,))
    uncompressed = data._replace(counts=np.ones(row_count))
    if len(windows.offsets) * windows.offsets.shape[1] > row_count / 10:
        return uncompressed
    rows = ModelData(Regressor(data.y), data.features | {term: None})
    indices = [np.arange(row_count), *windows.neighbours.T.clip(0)]
    features = {"copies": tuple(map(rows.select_rows, indices)), "patterns": windows.patterns}
    ungrouped = {k: v for k, v in rows.features.items() if not isinstance(k, GroupEffects)}
    keys = [leaf for leaf in list_arrays(ungrouped, Regressor) if not isinstance(leaf, Regressor)]
    strata = find_distinct_rows([windows.patterns, *(key[i] for key in keys for i in indices)])[1]
    windowed = ModelData(data.y, features)  # type: ignore[arg-type]
    _, matched, counts = _match_moments(windowed, strata=strata)
    times, parts = np.pad(windows.offsets, [(0, 0), (1, 0)])[matched["patterns"]], []
    for index, (y, copy, _) in enumerate(matched["copies"]):
        series = SeriesRows(np.arange(len(counts)), times[:, index])
        part = ModelData(y.X, copy | {term: series}, counts * (index == 0))
        parts.append(part.select_rows((times[:, index] != 0) | (index == 0)))
    return min(uncompressed, concatenate_rows(parts), key=lambda option: len(option.y))


def _pool_cells(
    table: np.ndarray, weights: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points with each cell's mean and the pooled covariance, their counts, and for each
    the index of a row in its cell."""
    first_indices, codes = find_distinct_rows([cells])
    if len(first_indices) == 1:
        points = _compute_sigma_points(table, weights)
        counts = np.full(len(points), weights.sum() / len(points))
        return points, counts, np.zeros(len(points), dtype=int)
    counts = np.bincount(codes, weights)
    means = np.column_stack([np.bincount(codes, weights * column) / counts for column in table.T])
    # The deviations go about the first cell's mean, whose count turns negative to offset theirs.
    points = means[0] + _compute_sigma_points(table - means[codes], weights)
    counts[0] -= weights.sum()
    return (
        np.vstack([means, points]),
        np.append(counts, np.full(len(points), weights.sum() / len(points))),
        np.pad(first_indices, (0, len(points))),
    )


def _compute_sigma_points(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    mean, is_varying = weights @ table / weights.sum(), np.ptp(table, axis=0) > 0
    if not is_varying.any():
        return table[:1]
    factor = np.empty((0, is_varying.sum()))
    for start in range(0, len(table), 4096):  # blocks are faster, and avoid a copy of the table
        rows = slice(start, start + 4096)
        block = (table[rows] - mean)[:, is_varying] * np.sqrt(weights[rows, None])
        factor = np.linalg.qr(np.vstack([factor, block]), mode="r")
    steps = np.zeros((len(factor), table.shape[1]))
    steps[:, is_varying] = factor * np.sqrt(len(factor) / weights.sum())
    return np.vstack([mean + steps, mean - steps])
