"""A kernel bound to a set of inputs: named hyperparameters, and matrices from their values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeskit.kernels.links import ParameterLink
from bayeskit.kernels.nodes import Node, split_summands
from bayeskit.priors import Flat, Prior

if TYPE_CHECKING:
    import gpytorch
    from torch import Tensor

TILE_SIZE = 256  # rows and columns of a tile that stays in cache with its intermediate results
GPU_TILE_SIZE = 4096  # large enough that kernel launches take a negligible share of the time


@dataclass(frozen=True)
class Hyperparameter:
    """One number of a model, either fixed or with a prior.

    `validate` returns the prior to use for one that the user gives by name, and
    `starts` are initial values to try.
    """

    name: str
    setting: float | Prior
    validate: Callable[[Prior], Any]
    starts: tuple[float, ...] = ()
    is_default: bool = False


def validate_prior(name: str, prior: Prior, lower: float = 0, upper: float = np.inf) -> Prior:
    """A hyperparameter's prior, which must be proper, truncated to `lower` and `upper`."""
    if isinstance(prior, Flat):
        raise ValueError(f"{name} needs a proper prior: under Flat() it has no posterior.")
    return prior.within(name, lower, upper)


@dataclass(frozen=True, eq=False)
class Covariance:
    """A GPyTorch kernel as a function of one vector of values, ordered like `hyperparameters`.

    `root` evaluates `module`, or a part of it, with the parameters that `links` compute.
    """

    hyperparameters: tuple[Hyperparameter, ...]
    root: Node
    module: gpytorch.kernels.Kernel
    links: tuple[ParameterLink, ...]

    def __call__(self, values: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
        return self.root(values, x1, x2)

    def compute_variance(self, values: Tensor, x: Tensor) -> Tensor:
        return self.root(values, x, None)

    def compute_matrix(self, values: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
        """The same as a call, tile by tile, which saves time and memory without autograd."""
        area = get_tile_size(x1) ** 2
        if len(x1) * len(x2) <= area or self._is_tiled:
            return self(values, x1, x2)
        result = x1.new_empty(len(x1), len(x2))
        for rows in split_evenly(len(x1), get_tile_size(x1)):
            for columns in split_evenly(len(x2), area // (rows.stop - rows.start)):
                result[rows, columns] = self(values, x1[rows], x2[columns])
        return result

    @cached_property
    def _is_tiled(self) -> bool:
        """Whether the kernel is a single one that splits a large matrix into tiles itself."""
        module = self.module
        while hasattr(module, "base_kernel"):
            module = module.base_kernel
        return getattr(module, "is_tiled", False)

    def compute_prior_medians(self) -> np.ndarray:
        """The vector of values with each free hyperparameter at its prior's median."""
        settings = (hyperparameter.setting for hyperparameter in self.hyperparameters)
        return np.array([s.quantile(0.5) if isinstance(s, Prior) else s for s in settings], float)

    def compute_prior_matrix(self, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
        """The matrix with each free hyperparameter at its prior's median."""
        import torch

        values = self.compute_prior_medians()
        with torch.no_grad():
            return self.compute_matrix(*map(torch.from_numpy, (values, x1, x2))).numpy()

    @property
    def summands(self) -> list[Covariance]:
        """The parts of a sum, each a function of the same vector of values."""
        return [replace(self, root=part) for part in split_summands(self.root)]


def get_tile_size(like: Tensor) -> int:
    """The rows and columns of a tile on the device of `like`."""
    return TILE_SIZE if like.is_cpu else GPU_TILE_SIZE


def split_evenly(count: int, max_size: int = TILE_SIZE) -> list[slice]:
    """Nearly equal slices, none longer than `max_size`, that cover range(count)."""
    slice_count = max(1, -(-count // max_size))
    return [
        slice(count * i // slice_count, count * (i + 1) // slice_count) for i in range(slice_count)
    ]
