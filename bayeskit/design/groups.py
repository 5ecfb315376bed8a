"""Group terms, and the group that each row belongs to."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayeskit.design import frames
from bayeskit.design.column_types import ColumnType
from bayeskit.design.levels import (
    Factorization,
    combine_factorizations,
    factorise,
    match_levels,
    refuse_rounded_labels,
)


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """Effects `names` that vary over the `levels` of `factor`, such as "g" or "a:b"."""

    factor: str
    names: tuple[str, ...]
    correlated: bool
    levels: pd.Index
    columns: tuple[str, ...]  # those that `factor` joins
    column_types: tuple[ColumnType, ...] = field(repr=False)
    column_levels: tuple[pd.Index, ...] = field(repr=False)

    def codes(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's group. Labels not seen in training get new codes, one for each label."""
        codes, labels = self._factorize_rows(frame)
        indices = match_levels(labels, self.levels)
        is_new = indices < 0
        indices[is_new] = len(self.levels) + np.arange(is_new.sum())
        return indices[codes]

    def find_new_labels(self, frame: pd.DataFrame) -> list[str]:
        """Find the labels that are treated as new groups.

        Parameters
        ----------
        frame : pandas.DataFrame
            Rows with the grouping columns.

        Returns
        -------
        list of str
            The labels that the training rows lack, in the order of their codes.
        """
        _, labels = self._factorize_rows(frame)
        return [str(label) for label in labels[match_levels(labels, self.levels) < 0]]

    def _factorize_rows(self, frame: pd.DataFrame) -> Factorization:
        parts = []
        for name, column_type, levels in zip(
            self.columns, self.column_types, self.column_levels, strict=True
        ):
            values = column_type.convert(frames.get_complete_column(frame, name))
            codes, labels = factorise(values)
            if levels.dtype.kind != "f" and labels.dtype.kind == "f":
                refuse_rounded_labels(values)
            if len(self.columns) > 1:  # combinations match by text, so use the fitted spellings
                indices, fitted_labels = match_levels(labels, levels), levels.tolist()
                pairs = zip(labels.tolist(), indices, strict=True)
                spellings = [str(label if i < 0 else fitted_labels[i]) for label, i in pairs]
                merged_codes, labels = pd.factorize(pd.Index(spellings))
                codes = merged_codes[codes]
            parts.append((codes, labels))
        return combine_factorizations(parts, self.factor)
