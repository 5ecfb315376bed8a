"""The infinite-width network as a kernel for GPyTorch's own models."""

from collections.abc import Callable
from typing import Any

import gpytorch
import torch
from gpytorch.constraints import Interval, Positive
from gpytorch.priors import Prior
from torch import Tensor

from bayeskit.kernels.mlp.activations import resolve_activation
from bayeskit.kernels.mlp.infinite import InfiniteNetwork


class _Scale:
    """A constrained view of the parameter `raw_<name>`, as GPyTorch's kernels have."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.raw = name, f"raw_{name}"

    def __get__(self, kernel: Any, owner: type | None = None) -> Any:
        return self if kernel is None else self.read(kernel)

    def read(self, kernel: Any) -> Tensor:
        return getattr(kernel, f"{self.raw}_constraint").transform(getattr(kernel, self.raw))

    def write(self, kernel: Any, value: float | Tensor) -> None:
        raw = getattr(kernel, self.raw)
        value = torch.as_tensor(value, dtype=raw.dtype, device=raw.device)
        bounds = getattr(kernel, f"{self.raw}_constraint")
        if not torch.all((bounds.lower_bound <= value) & (value < bounds.upper_bound)):
            raise ValueError(f"{self.name} must satisfy {bounds}, but it is {value.tolist()}.")
        if value.numel() == raw.numel():
            value = value.reshape(raw.shape)
        # A zero would put the raw value at −∞, where an optimiser's arithmetic gives NaN.
        kernel.initialize(**{self.raw: bounds.inverse_transform(value).clip(min=-1e3)})

    __set__ = write


class MLPKernel(gpytorch.kernels.Kernel):
    """The covariance of an infinitely wide network, or with `tangent` its neural tangent kernel.

    Parameters
    ----------
    depth, activation, tangent
        As in `kernels.MLP`.
    weight_sd, bias_sd : float or Tensor of shape `batch_shape`
        The initial values of the two trainable scales, which are held in float64.
    weight_sd_prior, bias_sd_prior : gpytorch.priors.Prior, optional
    weight_sd_constraint, bias_sd_constraint : gpytorch.constraints.Interval, optional
        By default `Positive`.
    batch_shape, active_dims : tuple of int, optional
        As for any GPyTorch kernel.

    Examples
    --------
    >>> x = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    >>> MLPKernel(depth=1, weight_sd=2**0.5, bias_sd=0)(x, diag=True).tolist()
    [2.0, 2.0]
    """

    weight_sd = _Scale()
    bias_sd = _Scale()
    is_tiled = True  # `forward` splits a large matrix into tiles itself

    def __init__(
        self,
        depth: int,
        activation: str | Callable = "relu",
        weight_sd: float | Tensor = 1.4,
        bias_sd: float | Tensor = 0.5,
        tangent: bool = False,
        *,
        weight_sd_prior: Prior | None = None,
        bias_sd_prior: Prior | None = None,
        weight_sd_constraint: Interval | None = None,
        bias_sd_constraint: Interval | None = None,
        batch_shape: tuple[int, ...] = (),
        active_dims: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__(batch_shape=torch.Size(batch_shape), active_dims=active_dims)
        self.network = InfiniteNetwork(depth, resolve_activation(activation), tangent)
        for scale, value, prior, constraint in (
            (MLPKernel.weight_sd, weight_sd, weight_sd_prior, weight_sd_constraint),
            (MLPKernel.bias_sd, bias_sd, bias_sd_prior, bias_sd_constraint),
        ):
            raw = torch.zeros(*batch_shape, 1, 1, dtype=torch.float64)
            self.register_parameter(scale.raw, torch.nn.Parameter(raw))
            self.register_constraint(scale.raw, Positive() if constraint is None else constraint)
            if prior is not None:
                self.register_prior(f"{scale.name}_prior", prior, scale.read, scale.write)
            scale.write(self, value)

    def forward(
        self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **_: Any
    ) -> Tensor:
        if last_dim_is_batch:
            raise ValueError("GPyTorch has deprecated last_dim_is_batch. Pass x.mT[..., None].")
        evaluate = self.network.compute_pairs if diag else self.network.compute_matrix
        return evaluate(x1, x2, self.weight_sd, self.bias_sd, x1.new_ones(()))
