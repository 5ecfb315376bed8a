"""A regression's rows as typed arrays, and generic operations on nested containers of arrays."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayeskit.maths import Value


class Regressor(NamedTuple):
    """A column or matrix in which a term's contribution is linear, given its other features.

    Compression may replace only these by synthetic rows; it copies any other array unchanged.
    """

    X: Value


class ModelData(NamedTuple):
    """Arrays whose first axis runs over rows, or the graph variables that stand for them."""

    y: Value
    """The response as the likelihood models it; None for rows to predict."""
    features: dict[Hashable, Any]
    """By term, the result of its `encode_features`."""
    counts: Value = None
    """The factor on each row's log density; None means 1."""

    def select_rows(self, selection: slice | np.ndarray) -> ModelData:
        """Index the first axis of every array."""
        return map_arrays(lambda array: array[selection], self)

    def add_draw_axis(self) -> ModelData:
        """Reshape the float vectors to columns, which broadcast against draws on a last axis."""
        return map_arrays(lambda a: a[:, None] if a.ndim == 1 and a.dtype.kind == "f" else a, self)

    def replace_features(self, term: Hashable, **fields: Value) -> ModelData:
        """Return a copy with new values for some fields of one term's features."""
        return self._replace(
            features=self.features | {term: self.features[term]._replace(**fields)}
        )


def map_arrays[T](function: Callable[[Any], Any], tree: T, leaf_type: type | tuple = ()) -> T:
    """Apply `function` to each leaf of nested tuples, named tuples and dicts, skipping None.

    A container of `leaf_type` is passed whole.
    """

    def visit(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: visit(child) for key, child in node.items()}
        if isinstance(node, tuple) and not isinstance(node, leaf_type):
            return getattr(node, "_make", tuple)(map(visit, node))
        return None if node is None else function(node)

    return visit(tree)


def list_arrays(tree: Any, leaf_type: type | tuple = ()) -> list[Any]:
    """Return the leaves in the order in which `map_arrays` visits them."""
    leaves: list[Any] = []
    map_arrays(leaves.append, tree, leaf_type)
    return leaves


def replace_arrays[T](tree: T, leaves: list[Any], leaf_type: type | tuple = ()) -> T:
    """Invert `list_arrays`: return the containers of `tree` with other leaves."""
    remaining = iter(leaves)
    return map_arrays(lambda _: next(remaining), tree, leaf_type)


def concatenate_rows[T](trees: Sequence[T]) -> T:
    """Join containers of the same structure along the first axis of their arrays."""
    leaves = zip(*map(list_arrays, trees), strict=True)
    return replace_arrays(trees[0], [np.concatenate(parts) for parts in leaves])
