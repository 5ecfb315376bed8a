"""A GPyTorch kernel's tree as a function of one vector of values, and its gradients.

A module holds its parameters, whereas a node takes them as an argument. So threads can evaluate
one node at different values, and no lazy operator or global setting takes part.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Protocol

from bayeskit.kernels.links import Link

if TYPE_CHECKING:
    from torch import Tensor

type Values = Mapping[str, Tensor]
type RowGradients = Callable[[Tensor], Values]
type Accumulator = Callable[[Tensor, Tensor], None]
"""From weights w, add each row's Σₖ wᵢₖ ∂kᵢₖ / ∂values to that row of a (..., rows, values) total.

Unless its node `has_row_gradients`, only the sum over all rows is valid.
"""


class Node(Protocol):
    """A part of a covariance: its matrix between two sets of rows, or without `x2` its diagonal."""

    @property
    def label(self) -> str: ...

    @property
    def has_row_gradients(self) -> bool: ...

    def __call__(self, values: Tensor, x1: Tensor, x2: Tensor | None) -> Tensor: ...

    def with_slopes(self, values: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Accumulator]: ...


@dataclass(frozen=True, eq=False)
class AnalyticNode:
    """A module that has `with_slopes`, and the links of the parameters that this takes."""

    label: str
    evaluate: Callable[[Tensor, Tensor, Values], tuple[Tensor, RowGradients]]
    compute_variance: Callable[[Tensor, Values], Tensor]
    links: Mapping[str, Link]
    has_row_gradients = True

    def __call__(self, values: Tensor, x1: Tensor, x2: Tensor | None) -> Tensor:
        if x2 is None:
            return self.compute_variance(x1, self._compute_parameters(values))
        return self.evaluate(x1, x2, self._compute_parameters(values))[0]

    def with_slopes(self, values: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Accumulator]:
        matrix, compute_gradients = self.evaluate(x1, x2, self._compute_parameters(values))

        def accumulate(weights: Tensor, total: Tensor) -> None:
            for name, sums in compute_gradients(weights).items():
                self.links[name].accumulate(values, sums, total)

        return matrix, accumulate

    def _compute_parameters(self, values: Tensor) -> Values:
        return {name: link.compute(values) for name, link in self.links.items()}


@dataclass(frozen=True, eq=False)
class InputNode:
    """A kernel of transformed inputs."""

    label: str
    base: Node
    transform: Callable[[Tensor], Tensor]

    @property
    def has_row_gradients(self) -> bool:
        return self.base.has_row_gradients

    def __call__(self, values: Tensor, x1: Tensor, x2: Tensor | None) -> Tensor:
        if x2 is None:
            return self.base(values, self.transform(x1), None)
        return self.base(values, *self._transform_pair(x1, x2))

    def with_slopes(self, values: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Accumulator]:
        return self.base.with_slopes(values, *self._transform_pair(x1, x2))

    def _transform_pair(self, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
        transformed = self.transform(x1)
        return transformed, transformed if x2 is x1 else self.transform(x2)


@dataclass(frozen=True, eq=False)
class ConstantNode:
    """One parameter for all pairs of rows: a `ConstantKernel`, or the factor of a `ScaleKernel`."""

    label: str
    link: Link
    is_factor: bool = False
    """Whether a scalar will do, since a product broadcasts it."""
    has_row_gradients = True

    def __call__(self, values: Tensor, x1: Tensor, x2: Tensor | None) -> Tensor:
        shape = x1.shape[:-1] if x2 is None else (*x1.shape[:-1], x2.shape[-2])
        constant = self.link.compute(values)
        return constant if self.is_factor else constant.expand(shape).clone()

    def with_slopes(self, values: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Accumulator]:
        def accumulate(weights: Tensor, total: Tensor) -> None:
            self.link.accumulate(values, weights.sum(-1), total)

        return self(values, x1, x2), accumulate


@dataclass(frozen=True, eq=False)
class BoundCombination:
    """A sum or a product."""

    label: str
    combine: Callable[[Tensor, Tensor], Tensor]
    parts: tuple[Node, ...]
    is_distributive: bool = False
    """Whether a product has the summands of its first factor."""

    @property
    def has_row_gradients(self) -> bool:
        return all(part.has_row_gradients for part in self.parts)

    def __call__(self, values: Tensor, x1: Tensor, x2: Tensor | None) -> Tensor:
        return reduce(self.combine, (part(values, x1, x2) for part in self.parts))

    def with_slopes(self, values: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Accumulator]:
        results = [part.with_slopes(values, x1, x2) for part in self.parts]
        matrices = [matrix for matrix, _ in results]

        def accumulate(weights: Tensor, total: Tensor) -> None:
            for i, (_, accumulate_part) in enumerate(results):
                factors = [] if self.combine is operator.add else matrices[:i] + matrices[i + 1 :]
                accumulate_part(reduce(operator.mul, factors, weights), total)

        return reduce(self.combine, matrices), accumulate


def split_summands(node: Node) -> list[Node]:
    if not isinstance(node, BoundCombination):
        return [node]
    if node.is_distributive:
        first, *factors = node.parts
        return [
            replace(node, label=part.label, parts=(part, *factors), is_distributive=False)
            for part in split_summands(first)
        ]
    return list(node.parts) if node.combine is operator.add else [node]


def differentiate_by_autograd(
    compute: Callable[[Tensor], Tensor], values: Tensor
) -> tuple[Tensor, Accumulator]:
    """Any function of the values, with its whole gradient accumulated in the first row."""
    import torch

    if torch.is_inference_mode_enabled():  # the gradient would silently be 0
        raise ValueError(
            "This GP needs autograd, which torch.inference_mode() turns off. Call it outside that "
            "block, or use torch.no_grad()."
        )
    leaf = values.detach().requires_grad_()
    with torch.enable_grad():
        result = compute(leaf)

    def accumulate(weights: Tensor, total: Tensor) -> None:
        if result.requires_grad:
            total[(0,) * (total.ndim - 1)].add_(*torch.autograd.grad(result, leaf, weights))

    return result.detach(), accumulate
