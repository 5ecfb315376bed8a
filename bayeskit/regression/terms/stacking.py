"""Scalar priors as vectors, so that a compiled graph serves any number of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayeskit import priors
from bayeskit.maths import Value
from bayeskit.regression.terms.base import Arrays, FreeVariable, Values


def name_family(family: type | tuple | str) -> str:
    """Return a `Prior.family` as part of a variable's name."""
    if isinstance(family, tuple):
        return "_".join(map(name_family, family))
    return family if isinstance(family, str) else family.__name__


def stack_priors(family: Sequence[priors.Prior]) -> priors.Prior:
    """Return priors of one family as one whose fields are vectors."""
    first = family[0] if family else priors.Normal()
    return first.replace_values(
        {field: np.array([prior.values[field] for prior in family]) for field in first.values}
    )


class StackedScalars:
    """Scalar variables as one vector for each family of priors, and their assignment to columns.

    `scalar_indices` has the index into `scalars` of each column, or -1 for a column with none.
    """

    def __init__(
        self, name: str, scalars: Sequence[FreeVariable], scalar_indices: np.ndarray
    ) -> None:
        self.names = [scalar.name for scalar in scalars]
        families: dict[Any, list[int]] = {}
        for index, scalar in enumerate(scalars):
            families.setdefault(scalar.prior.family, []).append(index)
        self.variables = tuple(
            FreeVariable(
                name if len(families) == 1 else f"{name}_{name_family(family)}",
                stack_priors([scalars[index].prior for index in members]),
                [scalars[index].name for index in members],
                start=np.array([scalars[index].start for index in members]),
            )
            for family, members in families.items()
        )
        matches = (scalar_indices[:, None] == members for members in families.values())
        self.constants = tuple((match.argmax(axis=1), 1.0 * match.any(axis=1)) for match in matches)
        """For each vector: every column's index into it, and whether that index applies."""

    def gather_columns(self, values: Values, constants: tuple) -> Value:
        """Return the value of each column's scalar, or 0."""
        first, *others = (
            values[variable.name][indices.ravel()] * mask
            for variable, (indices, mask) in zip(self.variables, constants, strict=True)
        )
        return sum(others, first)

    def report_summary(self, values: Values) -> Arrays:
        """Return the draws of each scalar, in their original order."""
        rows = {
            label: values[variable.name][index]
            for variable in self.variables
            for index, label in enumerate(variable.labels or ())
        }
        return {name: rows[name] for name in self.names}
