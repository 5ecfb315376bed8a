"""Read an external log-likelihood or score array, with its row coordinates."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeskit.comparison.coordinates import UnmatchedCoordinatesError, match_coordinates
from bayeskit.design import name_rows

SAMPLE_DIM = re.compile(r"_*(chain|draw|sample|iteration)s?_*", re.IGNORECASE)
DEFAULT_DIM = re.compile(r"(?:.*_)?(dim_\d+)")
LAYOUT = "(chains, draws, rows) or (draws, rows)"


@dataclass(frozen=True, eq=False)
class Pointwise:
    """An external array, flattened to one axis of rows.

    Attributes
    ----------
    values : ndarray of shape (draws, n), or (n,) for scores
    rows : Index of length n
        The coordinates of each row, with a level for each observation dim.
    shape : tuple of int
        The sizes of the observation dims, whose product is n.
    """

    values: np.ndarray
    rows: pd.Index
    shape: tuple[int, ...]

    def align(self, array: Any, name: str) -> np.ndarray:
        """Flatten an array that has a value for each row into the order of `rows`.

        Parameters
        ----------
        array : DataArray or array_like
            A DataArray is aligned by its coordinates, and anything else by position.
        name : str
            The array's name, for messages.

        Returns
        -------
        ndarray of float, of shape (n,)
        """
        values = np.array(array, dtype=float).squeeze()
        if values.size != len(self.rows):
            raise ValueError(
                f"There are {values.size:,} {name} values for {len(self.rows):,} rows of scores."
            )
        if isinstance(array, xr.DataArray):
            try:
                return values.ravel()[match_coordinates(self.rows, _build_row_index(array))]
            except UnmatchedCoordinatesError as error:
                # Stan gives each variable dims of its own, of which one side may be unlabelled.
                if not any(
                    DEFAULT_DIM.fullmatch(str(dim)) for dim in [*array.dims, *self.rows.names]
                ):
                    raise ValueError(f"{name} does not match the scores: {error}.") from None
        if values.ndim > 1 and len(self.shape) > 1 and values.shape != self.shape:
            raise ValueError(f"{name} has shape {values.shape}, but the rows have {self.shape}.")
        return values.ravel()


def read_pointwise(
    source: Any, row_count: int | None = None, *, is_elpd: bool = False
) -> Pointwise:
    """Identify the draws and the rows of an array.

    Parameters
    ----------
    source : DataArray, Series or array_like
        A log-likelihood, or a score for each row. A DataArray is read by the names of its dims.
    row_count : int, optional
        The expected number of rows, which identifies the row axis of a plain array.
    is_elpd : bool
        Whether a DataArray is known to hold scores, so that all its dims index rows.

    Returns
    -------
    Pointwise
    """
    if isinstance(source, xr.DataArray) and (is_elpd or _has_named_dims(source)):
        pointwise = _read_labelled(source, [] if is_elpd else _find_sample_dims(source))
    else:
        values = _orient_axes(_as_numeric(source), row_count)
        rows = source.index if isinstance(source, pd.Series) else pd.RangeIndex(values.shape[-1])
        pointwise = Pointwise(values, rows, (len(rows),))
    is_invalid = ~(np.atleast_2d(pointwise.values).max(axis=0) < np.inf)
    if is_invalid.any():
        raise ValueError(
            f"The log-likelihood is NaN or +inf in {name_rows(pointwise.rows[is_invalid])}."
        )
    return pointwise


def _has_named_dims(array: xr.DataArray) -> bool:
    return array.ndim == 1 or not all(re.fullmatch(r"dim_\d+", str(dim)) for dim in array.dims)


def _find_sample_dims(array: xr.DataArray) -> list[Any]:
    declared = array.attrs.get("sample_dims", ())
    sample_dims = sorted(
        (dim for dim in array.dims if dim in np.atleast_1d(declared) or _is_sample_dim(array, dim)),
        key=str,
    )
    if len(sample_dims) == array.ndim or (array.ndim > 1 and not sample_dims):
        raise ValueError(
            f"The array has the dims {array.dims}. A log-likelihood needs 'chain' and 'draw', or "
            "'sample', and at least one other dim for its rows."
        )
    return sample_dims


def _read_labelled(array: xr.DataArray, sample_dims: list[Any]) -> Pointwise:
    array = array.transpose(*sample_dims, ...)
    template = array.isel(dict.fromkeys(sample_dims, 0), drop=True)
    rows = _build_row_index(template)
    values = _as_numeric(array).reshape((-1, len(rows)) if sample_dims else -1)
    return Pointwise(values, rows, tuple(size for size in template.shape if size > 1))


def _is_sample_dim(array: xr.DataArray, dim: Any) -> bool:
    """Whether `dim`, or each dim that was stacked into it, indexes posterior draws."""
    if dim == "sample" and "draw" in array.dims:
        return False  # the observations of a study are often called samples
    return all(SAMPLE_DIM.fullmatch(str(name)) for name in array.get_index(dim).names)


def _build_row_index(array: xr.DataArray) -> pd.Index:
    """Return the coordinates of the elements in C order, with generated dim names normalised."""
    dims = [dim for dim in array.dims if array.sizes[dim] > 1]
    if not dims:
        return pd.RangeIndex(1)
    positions = np.indices([array.sizes[dim] for dim in dims]).reshape(len(dims), -1)
    levels = []
    for dim, dim_positions in zip(dims, positions, strict=True):
        index = array.get_index(dim)
        for number, name in enumerate(index.names):
            level = index.get_level_values(number)[dim_positions]
            default = DEFAULT_DIM.fullmatch(str(name))
            levels.append(level.rename(default[1] if default else name))
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def _as_numeric(source: Any) -> np.ndarray:
    values = np.asarray(source)
    if values.dtype.kind not in "fiu" or not values.ndim or not values.size:
        raise ValueError(f"A log-likelihood must be an array of numbers, {LAYOUT}.")
    return values


def _orient_axes(values: np.ndarray, row_count: int | None) -> np.ndarray:
    """Return a plain array as (draws, rows), or unchanged if it has one axis."""
    if values.ndim == 1:
        return values
    if values.ndim > 3:
        raise ValueError(f"A plain array must be {LAYOUT}, not {values.shape}. Pass a DataArray.")
    row_axes = [axis for axis, size in enumerate(values.shape) if size == row_count]
    oriented = np.moveaxis(values, row_axes[0] if len(row_axes) == 1 else -1, -1)
    oriented = oriented.reshape(-1, oriented.shape[-1])
    if len(row_axes) != 1 and _appears_transposed(oriented):
        raise ValueError(
            f"The array of shape {values.shape} appears to have its draws on the last axis. "
            f"Pass it as {LAYOUT}, or as a DataArray with the dims 'chain' and 'draw'."
        )
    return oriented


def _appears_transposed(values: np.ndarray) -> bool:
    """Whether draws differ more than rows. Posterior draws agree on the mean log-likelihood."""
    block = values[:: 1 + len(values) // 500, :: 1 + values.shape[1] // 500]
    if not np.isfinite(block).all():
        block = np.where(np.isfinite(block), block, 0)
    row_variance, draw_variance = (block.mean(axis, dtype=float).var() for axis in (0, 1))
    noise_variance = 2 * block.var(dtype=float) / block.shape[1]  # of a mean of independent entries
    return bool(draw_variance - noise_variance > 3 * row_variance > 1e-20)
