"""Centring of a group term's columns, so that its priors don't depend on their origin."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayeskit.design import GroupRows, GroupTerm
from bayeskit.design.scales import Weights, compute_column_scales

MAX_ORIGIN_DISTANCE = 5.0
"""Independent effects keep zero as their origin up to this many ranges from a column's values."""

SUFFIX = "_centered"


class Centring:
    """The centring of `term`, whose training rows have the design `columns`."""

    def __init__(self, term: GroupTerm, columns: np.ndarray, weights: Weights) -> None:
        self.term, self.columns, self.weights = term, columns, weights
        self._weighted = columns if weights is None else columns * np.sqrt(weights)[:, None]

    def find_transform(self, movable: Sequence[bool]) -> np.ndarray | None:
        """The unit upper triangular T for which `columns` T is centred, or None for no change.

        Row i of T is that of the identity unless `movable[i]`, so that effect i keeps its meaning.
        """
        moves_intercept = self.term.names[0] == "1" and movable[0]
        transform = np.eye(len(movable))
        if self.term.correlated:
            is_full = all(movable)
            transform = self._full_transform if is_full else _orthogonalise(self._weighted, movable)
            if moves_intercept:
                return transform
        elif moves_intercept:
            transform[0] -= _find_origins(self.columns)
        return None if (transform == np.eye(len(movable))).all() else transform

    def compute_unit_effects(self, transform: np.ndarray | None) -> np.ndarray:
        """The sd of each effect when each fully centred column moves the predictor by 1."""
        if not self.term.correlated:
            return 1 / compute_column_scales(self.columns, self.weights)
        scales = compute_column_scales(self.columns @ self._full_transform, self.weights)
        factor = self._full_transform / scales
        factor = factor if transform is None else np.linalg.solve(transform, factor)
        return np.linalg.norm(factor, axis=1)

    @cached_property
    def _full_transform(self) -> np.ndarray:
        """The transform of a correlated term whose effects are all movable."""
        return _orthogonalise(self._weighted, [True] * len(self.term.names))


def get_suffixes(transform: np.ndarray | None, size: int) -> list[str]:
    """For each effect, the suffix of its name if `transform` changes its meaning."""
    if transform is None:
        return [""] * size
    moved = np.triu(transform, 1).any(axis=1)
    moved[0] |= not moved.any()  # columns that are centred already don't change the names
    return [SUFFIX * is_moved for is_moved in moved.tolist()]


def describe_origin(name: str, term: GroupTerm, transform: np.ndarray) -> str:
    """The note for independent effects whose origin is not zero."""
    moved = [
        column for column, shift in zip(term.names[1:], transform[0, 1:], strict=True) if shift
    ]
    return (
        f"Zero is far outside the range of {', '.join(moved)}, so the effects of {name} are "
        "independent at the end of that range nearest to zero."
    )


def refuse_remote_slopes(terms: Sequence[GroupTerm], rows: Sequence[GroupRows]) -> None:
    """Refuse (1|g) + (0 + x|g) for a remote x: separate terms can't share an origin."""
    factors = {term.factor for term in terms if term.names[0] == "1"}
    for term, term_rows in zip(terms, rows, strict=True):
        if term.names[0] != "1" and term.factor in factors:
            for name in np.array(term.names)[_find_origins(term_rows.Z) != 0]:
                raise ValueError(
                    f"Zero is far outside the range of {name}, so (0 + {name}|{term.factor}) would "
                    f"act as a second intercept. Write ({name}||{term.factor}) in place of both "
                    "terms, or centre the column."
                )


def _find_origins(columns: np.ndarray) -> np.ndarray:
    """Zero, or a remote column's value nearest to it, where slopes and intercepts can be
    independent without forcing the sd of the slopes to 0."""
    lower, upper = columns.min(axis=0), columns.max(axis=0)
    nearest = np.clip(0, lower, upper)
    return nearest * ((np.abs(nearest) > MAX_ORIGIN_DISTANCE * (upper - lower)) & (upper > lower))


def _orthogonalise(columns: np.ndarray, movable: Sequence[bool]) -> np.ndarray:
    """Modified Gram-Schmidt against the movable columns. A dependent column stays as it is."""
    residuals, transform = columns.T.copy(), np.eye(columns.shape[1])
    basis_indices: list[int] = []
    for j, residual in enumerate(residuals):
        for i in basis_indices:
            coefficient = (residuals[i] @ residual) / (residuals[i] @ residuals[i])
            residual -= coefficient * residuals[i]
            transform[:, j] -= coefficient * transform[:, i]
        if np.linalg.norm(residual) <= 1e-12 * np.linalg.norm(columns[:, j]):
            transform[:j, j] = 0
        elif movable[j]:
            basis_indices.append(j)
    return transform
