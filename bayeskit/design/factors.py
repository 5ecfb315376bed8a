"""The factors of a term, each of which encodes rows as one or more columns."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayeskit.design import frames
from bayeskit.design.bases import Basis, BasisParameters
from bayeskit.design.evaluation import Evaluator
from bayeskit.design.expression import Expression
from bayeskit.design.levels import factorise, match_levels, refuse_unseen_levels

type ColumnGetter = Callable[[int], np.ndarray]  # computes a factor's columns one at a time


@dataclass(frozen=True, eq=False)
class NumericFactor:
    """A number for each row, or a basis of polynomials or splines in it."""

    label: str
    source: Expression
    basis: Basis | None = None
    basis_parameters: BasisParameters = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        if self.basis is None:
            return [self.label]
        return [f"{self.label}[{k + 1}]" for k in range(self.basis.width)]

    def encode(self, frame: pd.DataFrame, evaluator: Evaluator) -> ColumnGetter:
        x = evaluator.evaluate(self.source, frame)
        if self.basis is None:
            return lambda _: x
        columns = self.basis.evaluate(x, self.basis_parameters)
        for name, values in zip(self.names, columns, strict=True):
            frames.refuse_rows(~np.isfinite(values), frame.index, f"{name} is not finite")
        return columns.__getitem__


@dataclass(frozen=True, eq=False)
class CategoricalFactor:
    """A level for each row: an indicator column per level, or one column of integer codes."""

    label: str
    source: Expression
    levels: pd.Index
    as_codes: bool

    @property
    def names(self) -> list[str]:
        return [self.label] if self.as_codes else [f"{self.label}[{v}]" for v in self.levels]

    @property
    def contrast_names(self) -> list[str]:
        """The names of the columns that compare each later level with the first."""
        return [f"{self.label}[T.{level}]" for level in self.levels[1:]]

    def encode(self, frame: pd.DataFrame, evaluator: Evaluator) -> ColumnGetter:
        codes = self.encode_codes(frame, evaluator)
        return (lambda _: codes) if self.as_codes else (lambda level: codes == level)

    def encode_codes(self, frame: pd.DataFrame, evaluator: Evaluator) -> np.ndarray:
        values = evaluator.evaluate_labels(self.source, frame)
        label_codes, labels = factorise(values)
        codes = match_levels(labels, self.levels)[label_codes]
        refuse_unseen_levels(values, codes, self.levels)
        return codes


type Factor = NumericFactor | CategoricalFactor
