"""Which predictions a design matrix identifies: those whose design row is in its row space."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayeskit.design import Design

RANK_TOLERANCE = 1e-8
"""A singular value below this fraction of the largest is rounding error."""

RESIDUAL_TOLERANCE = 1e-5
MAX_LISTED_CELLS = 5


@dataclass(frozen=True, eq=False)
class RowSpace:
    """The row space of the design matrix of one linear predictor, computed on first use.

    Parameters
    ----------
    parameter
        The likelihood's parameter that the design models: "eta", or a further one.
    design, data
        The learned design and the fitted rows.
    excluded
        The names of design columns to ignore, since a prior identifies their coefficients.
    """

    parameter: str
    design: Design
    data: pd.DataFrame
    excluded: frozenset[str] = frozenset()

    @property
    def has_full_rank(self) -> bool:
        basis = self._decomposition[2]
        return basis.shape[0] == basis.shape[1]

    def compute_residuals(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the components of the design rows outside the row space, as (rows, columns)."""
        origin, scales, basis = self._decomposition
        rows = (self._encode_rows(frame) - origin) / scales
        residuals = rows - rows @ basis.T @ basis
        threshold = RESIDUAL_TOLERANCE * (1 + np.linalg.norm(rows, axis=1, keepdims=True) / 100)
        return np.where(
            np.abs(residuals).max(1, keepdims=True, initial=0) > threshold, residuals, 0
        )

    def describe_empty_cells(self, frame: pd.DataFrame, residuals: np.ndarray) -> str:
        """Name the combinations of values in `frame` that cause the nonzero `residuals`."""
        sizes = np.abs(residuals).max(axis=0)
        names = np.array(self._names)[sizes > RESIDUAL_TOLERANCE * sizes.max()]
        columns = [
            column
            for term in self.design.formula.terms
            for factor in term
            if any(re.search(rf"(^|:){re.escape(factor.text)}($|[:\[])", name) for name in names)
            for column in factor.columns
        ]
        return format_cells(frame.loc[residuals.any(axis=1), list(dict.fromkeys(columns))])

    @property
    def _names(self) -> list[str]:
        return [name for name in self.design.names if name not in self.excluded]

    def _encode_rows(self, frame: pd.DataFrame) -> np.ndarray:
        return self.design.encode(frame).X[:, [n not in self.excluded for n in self.design.names]]

    @cached_property
    def _decomposition(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The origin and scales that standardise the columns, and an orthonormal basis as rows."""
        matrix = self._encode_rows(self.data)
        means, sds = matrix.mean(axis=0), matrix.std(axis=0)
        scales = np.where(sds > 1e-10 * np.abs(means), sds, np.where(means, np.abs(means), 1.0))
        origin = means * self.design.intercept
        matrix -= origin
        matrix /= scales * np.sqrt(len(matrix))
        _, singular_values, basis = np.linalg.svd(np.linalg.qr(matrix, "r"), full_matrices=False)
        # Centring a column that is far from 0 magnifies its rounding error.
        rounding = 10 * np.finfo(float).eps * np.abs(origin / scales).max(initial=0)
        threshold = max(RANK_TOLERANCE * singular_values.max(initial=1), rounding)
        return origin, scales, basis[singular_values > threshold]


def describe_unidentified_rows(row_spaces: Iterable[RowSpace], frame: pd.DataFrame) -> list[str]:
    """Return a note for each design that does not identify some rows of `frame`.

    Parameters
    ----------
    row_spaces
        Those of a fit's linear predictors.
    frame
        The rows to predict.

    Returns
    -------
    list of str
        Each names the empty cells.
    """
    return [
        f"The predictions for {residuals.any(axis=1).sum():,} of {len(frame):,} rows are not "
        "identified by the data, and depend on the prior: no fitted row has "
        f"{space.describe_empty_cells(frame, residuals)}."
        for space in row_spaces
        if not space.has_full_rank and (residuals := space.compute_residuals(frame)).any()
    ]


def format_cells(cells: pd.DataFrame) -> str:
    """List the distinct rows of `cells`, as in "(arm=control, dose=2) or (arm=control, dose=4)"."""
    cells = cells.drop_duplicates()
    texts = [
        _format_setting(cells.columns.tolist(), values)
        for values in cells.head(MAX_LISTED_CELLS).itertuples(index=False)
    ]
    omitted_count = len(cells) - len(texts)
    return " or ".join(texts + [f"{omitted_count:,} more"] * bool(omitted_count))


def _format_setting(names: Sequence[str], values: Sequence[object]) -> str:
    texts = (f"{value:g}" if isinstance(value, float) else value for value in values)
    return f"({', '.join(f'{name}={text}' for name, text in zip(names, texts, strict=True))})"
