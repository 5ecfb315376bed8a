"""The bijection between parameters within their priors' supports and one unconstrained vector."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from bayeskit.priors import Prior


class Variable(Protocol):
    """A named array of parameters under one prior."""

    @property
    def name(self) -> str: ...

    @property
    def prior(self) -> Prior: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def size(self) -> int: ...


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """Transforms (..., size) arrays. Each block is a prior and the coordinates that it covers."""

    blocks: Sequence[tuple[Prior, slice | np.ndarray]]
    variables: Sequence[Variable] = ()
    slices: Mapping[str, slice] = field(default_factory=dict)
    """The coordinates of each of `variables`, by name."""

    @classmethod
    def from_variables(cls, variables: Iterable[Variable]) -> Self:
        """Concatenate named variables, for `pack` and `unpack`."""
        variables = tuple(variables)
        ends = np.cumsum([variable.size for variable in variables])
        slices = {v.name: slice(end - v.size, end) for v, end in zip(variables, ends, strict=True)}
        return cls([(v.prior, slices[v.name]) for v in variables], variables, slices)

    @classmethod
    def from_scalar_priors(cls, priors: Sequence[Prior]) -> Self:
        """Give each prior a coordinate. Those of one family and support are vectorised."""
        families = [(prior.family, prior.support) for prior in priors]
        blocks = []
        for family in dict.fromkeys(families):
            indices = [j for j, other in enumerate(families) if other == family]
            prior = priors[indices[0]]
            if any(priors[j] != prior for j in indices):
                prior = prior.replace_values(
                    {k: np.array([priors[j].values[k] for j in indices]) for k in prior.values}
                )
            blocks.append((prior, np.array(indices)))
        return cls(blocks)

    def constrain(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at `points`, and each coordinate's log Jacobian."""
        values, log_jacobians = np.empty_like(points), np.empty_like(points)
        for prior, j in self.blocks:
            values[..., j], log_jacobians[..., j] = prior.constrain(points[..., j])
        return values, log_jacobians

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `constrain`."""
        # One memory layout gives one order of summation, so a loaded fit scores identically.
        points = np.empty(values.shape)
        for prior, j in self.blocks:
            points[..., j] = prior.unconstrain(values[..., j])
        return points

    def compute_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """The priors' quantiles, as unconstrained points."""
        values = np.empty_like(probabilities)
        for prior, j in self.blocks:
            values[..., j] = prior.quantile(probabilities[..., j])
        return self.unconstrain(values)

    def pack(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Convert each variable's (*shape, draws) values to (draws, size) unconstrained points."""
        return self.unconstrain(np.column_stack([values[v.name].T for v in self.variables]))

    def unpack(self, points: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The inverse of `pack`, and its log Jacobian for each draw."""
        values, log_jacobians = self.constrain(points)
        return {
            v.name: values[:, self.slices[v.name]].T.reshape(*v.shape, len(points))
            for v in self.variables
        }, log_jacobians.sum(axis=1)
