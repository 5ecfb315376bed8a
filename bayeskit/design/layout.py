"""Which columns a sum of terms expands to, so that none repeats what the others span."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import prod

import numpy as np
import pandas as pd

from bayeskit.design.expression import Expression
from bayeskit.design.factors import CategoricalFactor, ColumnGetter, Factor
from bayeskit.design.formula import Term, check_width
from bayeskit.design.frames import refuse_rows

MAX_CELLS = 500_000_000
MAX_NAME_CHARACTERS = 50_000_000


@dataclass(frozen=True)
class Layout:
    """Named columns, each the product of one numbered column from each of some factors."""

    names: tuple[str, ...]
    products: tuple[tuple[tuple[Factor, int], ...], ...]

    @classmethod
    def from_terms(
        cls, terms: Sequence[Term], intercept: bool, factors: Mapping[Expression, Factor]
    ) -> Layout:
        names: list[str] = []
        products, character_count = [], 0
        advice = _format_width_advice(factors)
        spanned: set[frozenset[Factor]] = {frozenset()} if intercept else set()
        for term in terms:
            members = [factors[expression] for expression in term]
            if len(term) > 1 and any(
                isinstance(f, CategoricalFactor) and f.as_codes for f in members
            ):
                raise ValueError(
                    f"List the inputs of {':'.join(f.label for f in members)} with +. "
                    "A kernel finds the interactions of a category by itself."
                )
            for block in _expand_term(members, spanned):
                check_width(len(names) + prod(map(len, block)), advice)
                # The first factor varies fastest, as in R.
                for parts in product(*reversed(block)):
                    names.append(":".join(name for name, _ in reversed(parts)))
                    if (character_count := character_count + len(names[-1])) > MAX_NAME_CHARACTERS:
                        raise ValueError(
                            f"The design's column names exceed {MAX_NAME_CHARACTERS:,} characters."
                        )
                    products.append(tuple(source for _, source in parts))
        counts = Counter([*names, "Intercept"] if intercept else names)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise ValueError(f"Two design columns would be named {repeated[0]!r}. Rename one.")
        return cls(tuple(names), tuple(products))

    def prepend_constant(self, name: str) -> Layout:
        return Layout((name, *self.names), ((), *self.products))

    def build_matrix(self, columns: Mapping[Factor, ColumnGetter], index: pd.Index) -> np.ndarray:
        row_count = len(index)
        if row_count * len(self.names) > MAX_CELLS:
            raise ValueError(
                f"{row_count:,} rows by {len(self.names):,} design columns is past the limit of "
                f"{MAX_CELLS:,} cells. A category with many levels can be a group term, (1 | g)."
            )
        matrix = np.empty((row_count, len(self.names)), order="F")
        for out, name, operands in zip(matrix.T, self.names, self.products, strict=True):
            first, *others = [columns[factor](k) for factor, k in operands] or [np.ones(())]
            out[:] = first
            for other in others:
                out *= other
            if others:  # each factor is finite, but a product can overflow
                refuse_rows(~np.isfinite(out), index, f"{name} is not finite")
        return matrix


type _Block = list[list[tuple[str, tuple[Factor, int]]]]  # for each factor, its named columns


def _expand_term(members: Sequence[Factor], spanned: set[frozenset[Factor]]) -> Iterator[_Block]:
    """What a term adds to the span of those before it.

    A category spans the constant and its contrasts, so a:b spans 1, a, b and a:b in contrasts.
    Subspaces already spanned are omitted, and where subspaces P and P:a both remain they merge
    into P times the indicators of all of a's levels.
    """
    categories = [f for f in members if isinstance(f, CategoricalFactor) and not f.as_codes]
    quantities = frozenset(members).difference(categories)
    subsets = (c for size in range(len(categories) + 1) for c in combinations(categories, size))
    new = [subspace for subset in subsets if (subspace := quantities.union(subset)) not in spanned]
    spanned.update(new)
    # Each subspace, with those of its categories that keep all their levels.
    subspaces: dict[frozenset[Factor], frozenset[Factor]] = dict.fromkeys(new, frozenset())
    for category in reversed(categories):
        for subspace in [subspace for subspace in subspaces if category in subspace]:
            if subspaces.get(subspace - {category}) == subspaces[subspace]:
                subspaces[subspace] = subspaces.pop(subspace - {category}) | {category}
    for subspace, full in subspaces.items():
        yield [
            _list_columns(f, f in categories and f not in full) for f in members if f in subspace
        ]


def _list_columns(factor: Factor, contrasts: bool) -> list[tuple[str, tuple[Factor, int]]]:
    names = (
        factor.contrast_names
        if contrasts and isinstance(factor, CategoricalFactor)
        else factor.names
    )
    return [(name, (factor, k)) for k, name in enumerate(names, start=int(contrasts))]


def _format_width_advice(factors: Mapping[Expression, Factor]) -> str:
    categories = [f for f in factors.values() if isinstance(f, CategoricalFactor)]
    if not categories:
        return ""
    widest = max(categories, key=lambda category: len(category.levels))
    return (
        f"{widest.label} has {len(widest.levels):,} levels: use fewer interactions, "
        f"or make it a group term, (1 | {widest.source.text})."
    )
