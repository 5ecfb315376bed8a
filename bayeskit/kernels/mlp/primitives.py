"""The few operations that let one formula run on NumPy arrays and on tensors with gradients."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskit.kernels.tensors import to_numpy

type Array = Any  # a NumPy array or a tensor

# Rounding leaves the correlation of equal rows just off 1, which an arcsine magnifies to 1e-8.
# Shrinking the scale by this much pushes it past 1, where it is clipped exactly.
SCALE_FACTOR = 1 - 1e-14
TINY = 1e-200

# NumPy's arcsine is quicker than torch's with AVX-512. Without, it takes over twice as long.
NUMPY_ARCSINE = torch.backends.cpu.get_cpu_capability() == "AVX512"


def convert_like(values: np.ndarray, like: Array) -> Array:
    return like.new_tensor(values) if isinstance(like, Tensor) else values


def compute_correlation(cov: Array, var1: Array, var2: Array) -> tuple[Array, Array]:
    """cov / √(var1 var2), not yet clipped, and that root. A zero variance is uncorrelated."""
    scale = (SCALE_FACTOR * var1.clip(min=TINY) ** 0.5) * var2.clip(min=TINY) ** 0.5
    return cov / scale, scale


def compute_arcsine(sine: Array) -> Iterator[Array]:
    """The angle with this sine, clipped to [−1, 1], and then its cosine."""
    if isinstance(sine, Tensor):
        yield from _Arcsine.apply(sine)
        return
    sine = sine.clip(-1, 1)
    yield np.arcsin(sine) if NUMPY_ARCSINE else torch.from_numpy(sine).asin().numpy()
    sine *= sine
    yield np.sqrt(np.subtract(1, sine, out=sine), out=sine)


class _Arcsine(torch.autograd.Function):
    """Both derivatives are infinite at ±1, where a correlation is stationary, so 0 is used."""

    @staticmethod
    def forward(ctx: Any, sine: Tensor) -> tuple[Tensor, Tensor]:
        if sine.is_cpu:  # NumPy's root is several times quicker than torch's
            angle, cosine = map(torch.from_numpy, compute_arcsine(to_numpy(sine)))
        else:
            angle, cosine = sine.clip(-1, 1).asin(), (1 - sine * sine).clip(min=0).sqrt()
        ctx.save_for_backward(sine, cosine)
        return angle, cosine

    @staticmethod
    def backward(ctx: Any, by_angle: Tensor, by_cosine: Tensor) -> Tensor:
        sine, cosine = ctx.saved_tensors
        divisor = torch.threshold(cosine, 0.0, torch.inf)
        return torch.addcmul(by_angle, by_cosine, sine, value=-1) / divisor
