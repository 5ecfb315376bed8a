"""The option by=: a curve for each level of a category, or a curve that multiplies a number."""

import numpy as np

from bayeskit.design import Encoded
from bayeskit.design.scales import compute_column_scales
from bayeskit.priors import Prior
from bayeskit.regression.terms.base import FormulaTerm, FreeVariable, TermContext

MAX_COLUMNS = 2_000
"""The most basis functions that one call may have, over all of its levels."""


class ByOption:
    """What multiplies the basis of `term`: 1, the number in by=, or each level's indicator."""

    def __init__(self, term: FormulaTerm, context: TermContext) -> None:
        self.term, self.levels = term, term.call.levels.get("by")
        self.curve_count = 1 if self.levels is None else len(self.levels)
        self.scale = 1.0
        """The sd of a numeric by=. The curve's default priors are divided by it."""
        values = term.get_column_option(context.encoded, "by")
        if values is not None and self.levels is None:
            scales = context.statistics.setdefault("by_scales", {})
            [scale] = compute_column_scales(values[:, None], context.encoded.weights)
            self.scale = scales.setdefault(term.call.label, float(scale))

    @property
    def max_basis_size(self) -> int:
        return MAX_COLUMNS // self.curve_count

    def check_basis_size(self, size: int) -> None:
        if size > self.max_basis_size:
            raise ValueError(
                f"{self.term.name} needs {size} basis functions for each of {self.curve_count:,} "
                f"levels, past the limit of {MAX_COLUMNS:,} in all. Merge levels, or use one "
                "curve and a group term such as (x | g)."
            )

    def create_scalars(self, name: str, default: Prior, context: TermContext) -> list[FreeVariable]:
        """Create each curve's positive parameter. A prior for `name` applies to all of them."""
        labels = [name] if self.levels is None else [f"{name}[{level}]" for level in self.levels]
        return [context.create_bounded(label, default, aliases=[name]) for label in labels]

    def expand_basis(self, basis: np.ndarray, encoded: Encoded) -> np.ndarray:
        """Return the columns of the first curve, then those of the second, and so on."""
        values = self.term.get_column_option(encoded, "by")
        if self.levels is None:
            return basis if values is None else basis * values[:, None]
        expanded = np.zeros((len(basis), self.curve_count, basis.shape[1]))
        expanded[np.arange(len(basis)), values] = basis
        return expanded.reshape(len(basis), self.curve_count * basis.shape[1])
