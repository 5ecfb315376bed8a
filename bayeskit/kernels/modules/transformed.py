"""The prior of a parameter, when GPyTorch's prior is that of a function of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from bayeskit.maths import Value
from bayeskit.priors import Prior


@dataclass(frozen=True)
class TransformedPrior(Prior):
    """The distribution of x from `lower` to `upper` when the monotone `transform`(x) has `base`."""

    base: Prior
    transform: Callable[[Tensor], Tensor]
    lower: float
    upper: float

    @classmethod
    def build(cls, name: str, base: Prior, transform: Callable, lower: float, upper: float) -> Self:
        """Truncate `base` to the range of `transform` over the constraint of `name`."""
        limits = [transform(torch.tensor(x, dtype=float)).item() for x in (lower, upper)]
        if np.isnan(limits).any() or limits[0] == limits[1]:
            raise ValueError(
                f"The prior of {name} must be on a monotone function of it, defined from "
                f"{lower:g} to {upper:g}. At those limits the function is {limits}."
            )
        return cls(
            base.within(f"The transform of {name}", *sorted(limits)), transform, lower, upper
        )

    @property
    def family(self) -> Any:
        return self

    @property
    def values(self) -> dict[str, Any]:
        return {}

    def __str__(self) -> str:
        return f"{self.base} on a transform"

    @cached_property
    def support(self) -> tuple[Value, Value]:
        lower, upper = (
            limit
            if (clipped := np.clip(y, *self.base.support)) == y
            else self._invert_transform(clipped)
            for limit, y in ((x, self._apply_transform(x)) for x in (self.lower, self.upper))
        )
        return lower, upper

    @torch.inference_mode(False)
    @torch.enable_grad()
    def formula(self, x: Value) -> Value:
        if 0 in x.shape:
            return x
        is_tracked = isinstance(x, Tensor) and x.requires_grad
        leaf = x if is_tracked else torch.tensor(x.tolist(), dtype=float, requires_grad=True)
        y = torch.stack([self.transform(element) for element in leaf.ravel()]).view_as(leaf)
        (derivative,) = torch.autograd.grad(y.sum(), leaf, create_graph=is_tracked)
        y, log_derivative = y if is_tracked else y.detach(), derivative.abs().log()
        if isinstance(x, Tensor):
            return self.base.formula(y) + log_derivative
        return self.base.formula(y.numpy()) + log_derivative.numpy()

    def distribution(self) -> Any:
        def compute_quantile(p: Any) -> np.ndarray:
            is_increasing = self._apply_transform(self.lower) < self._apply_transform(self.upper)
            y = self.base.quantile(p if is_increasing else 1 - np.asarray(p))
            return np.vectorize(self._invert_transform, otypes=[float])(y)

        return SimpleNamespace(
            ppf=compute_quantile,
            rvs=lambda size, random_state: compute_quantile(random_state.uniform(size=size)),
        )

    def _apply_transform(self, x: float) -> float:
        return self.transform(torch.tensor(x, dtype=float)).item()

    def _invert_transform(self, y: float) -> float:
        def to_value(t: float) -> float:
            return float(np.clip(np.sinh(t) * 1e-30, self.lower, self.upper))

        def compute_error(t: float) -> float:
            return np.arcsinh(np.nan_to_num(self._apply_transform(to_value(t)) - y))

        return to_value(brentq(compute_error, -140, 140, maxiter=500))  # from −1e30 to 1e30
