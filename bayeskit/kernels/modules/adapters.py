"""GPyTorch kernels that adapt something else: a formula, or another kernel's inputs."""

from collections.abc import Mapping
from typing import Any, Protocol

import gpytorch
import numpy as np
import torch
from torch import Tensor

from bayeskit.kernels.links import read_parameter
from bayeskit.kernels.nodes import RowGradients, Values


class KernelFormula(Protocol):
    """The members of `kernels.Term` that evaluate it."""

    def covariance(self, x1: Tensor, x2: Tensor, values: Values) -> Tensor: ...

    def with_slopes(
        self, x1: Tensor, x2: Tensor, values: Values
    ) -> tuple[Tensor, RowGradients]: ...

    def variance(self, x: Tensor, values: Values) -> Tensor: ...


class TermKernel(gpytorch.kernels.Kernel):
    """A `kernels.Term` that has its own formula, with a parameter for each of `shapes`."""

    def __init__(
        self, term: KernelFormula, shapes: Mapping[str, tuple[int, ...]], is_analytic: bool
    ) -> None:
        super().__init__()
        self.term, self.keys, self.is_analytic = term, tuple(shapes), is_analytic
        for key, shape in shapes.items():
            self.register_parameter(f"raw_{key}", torch.nn.Parameter(torch.zeros(shape)))

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        values = {key: read_parameter(self, f"raw_{key}").to(x1) for key in self.keys}
        if not diag:
            return self.term.covariance(x1, x2, values)
        if x1 is x2:
            return self.term.variance(x1, values)
        return self.term.covariance(x1[..., None, :], x2[..., None, :], values)[..., 0, 0]

    def with_slopes(self, x1: Tensor, x2: Tensor, values: Values) -> tuple[Tensor, RowGradients]:
        matrix, compute_gradients = self.term.with_slopes(x1, x2, values)
        if matrix.ndim == 2:
            return matrix, compute_gradients

        def compute_one(a: Tensor, b: Tensor, weights: Tensor) -> Values:
            return self.term.with_slopes(a, b, values)[1](weights)

        # A term's gradients are written for one matrix, not for a batch.
        return matrix, lambda w: torch.vmap(compute_one)(*(t.flatten(0, -3) for t in (x1, x2, w)))


class StandardisedKernel(gpytorch.kernels.Kernel):
    """`base_kernel` of (x − shift) / scale."""

    def __init__(
        self, base_kernel: gpytorch.kernels.Kernel, shift: np.ndarray, scale: np.ndarray
    ) -> None:
        super().__init__()
        self.base_kernel = base_kernel
        self.register_buffer("shift", torch.tensor(shift, dtype=torch.float64))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))

    def standardise(self, x: Tensor) -> Tensor:
        return (x - self.shift.to(x)) / self.scale.to(x)

    def forward(self, x1: Tensor, x2: Tensor, **params: Any) -> Tensor:
        return self.base_kernel.forward(self.standardise(x1), self.standardise(x2), **params)


def wrap_module(
    module: gpytorch.kernels.Kernel,
    columns: list[int] | None,
    standardisation: tuple[np.ndarray, np.ndarray] | None,
    is_scaled: bool,
) -> gpytorch.kernels.Kernel:
    """`module` on the standardised `columns`, inside a `ScaleKernel` if `is_scaled`."""
    if standardisation and (standardisation[0].any() or (standardisation[1] != 1).any()):
        module = StandardisedKernel(module, *standardisation)
    if columns is not None:
        indices = torch.tensor(columns, dtype=torch.long)
        module.active_dims = indices if module.active_dims is None else indices[module.active_dims]
    return gpytorch.kernels.ScaleKernel(module) if is_scaled else module
