"""Activations φ, with their Gaussian expectations.

For jointly normal u and v with variances var1 and var2 and covariance cov, a layer needs
E[φ(u) φ(v)], and its tangent kernel E[φ′(u) φ′(v)] too. Each formula runs on NumPy and torch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import isfinite, pi
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import special

from bayeskit.kernels.mlp import hermite
from bayeskit.kernels.mlp.primitives import (
    SCALE_FACTOR,
    Array,
    compute_arcsine,
    compute_correlation,
    convert_like,
)


class Activation:
    """A function of each unit, and its two Gaussian expectations."""

    cost: ClassVar[int] = 1  # the work and memory for one pair of rows, in units of ReLU's

    def __call__(self, u: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def compute_derivative(self, u: np.ndarray) -> np.ndarray:
        step = 1e-6 * (np.abs(u) + 1e-2)
        return (self(u + step) - self(u - step)) / (2 * step)

    def compute_moments(self, cov: Array, var1: Array, var2: Array) -> Iterator[Array]:
        """E[φ(u) φ(v)] and then, only if asked for, E[φ′(u) φ′(v)]."""
        raise NotImplementedError

    def compute_mean_squares(self, var: Array) -> Iterator[Array]:
        """E[φ(u)²] and then E[φ′(u)²]."""
        return self.compute_moments(var, var, var)


@dataclass(frozen=True)
class LeakyReLU(Activation):
    """u above zero and a·u below, with Cho and Saul's arc-cosine kernel. For a correlation sin t:

    E[φ′φ′] = (1 + a)² / 4 + (1 − a)² t / 2π
    E[φ φ]  = cov · E[φ′φ′] + (1 − a)² √(var1 var2) cos t / 2π

    Parameters
    ----------
    slope : float
        a, the slope below zero.
    """

    slope: float = 0.1

    def __post_init__(self) -> None:
        if not isfinite(self.slope):
            raise ValueError(f"slope must be a finite number, not {self.slope!r}.")

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return np.where(u > 0, u, self.slope * u)

    def compute_moments(self, cov: Array, var1: Array, var2: Array) -> Iterator[Array]:
        sine, scale = compute_correlation(cov, var1, var2)
        angle, cosine = compute_arcsine(sine)
        linear, curvature = (1 + self.slope) ** 2 / 4, (1 - self.slope) ** 2 / (2 * pi)
        derivative_moment = curvature * angle
        derivative_moment += linear
        value = scale * cosine
        value *= curvature
        value += cov * derivative_moment
        yield value
        yield derivative_moment


def _compute_smoothed_angle(
    cov: Array, var1: Array, var2: Array, smoothing1: Array, smoothing2: Array
) -> Iterator[Array]:
    """With smoothing added to each variance: the correlation's arcsine, then 1 / √determinant."""
    shrink1, shrink2 = (var1 + smoothing1) ** -0.5 / SCALE_FACTOR, (var2 + smoothing2) ** -0.5
    parts = compute_arcsine(cov * shrink1 * shrink2)
    yield next(parts)
    # The cosine is never below this, though rounding may say so when the variances are huge.
    lower1 = (smoothing1 * (2 * var1 + smoothing1)) ** 0.25 * shrink1
    lower2 = (smoothing2 * (2 * var2 + smoothing2)) ** 0.25 * shrink2
    yield shrink1 * shrink2 / next(parts).clip(min=lower1 * lower2)


@dataclass(frozen=True)
class Erf(Activation):
    """The error function, with Williams's arcsine kernel. For P = (var1 + ½)(var2 + ½):

    E[φ φ] = (2/π) arcsin(cov / √P),   E[φ′φ′] = (2/π) / √(P − cov²)
    """

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return special.erf(u)

    def compute_moments(self, cov: Array, var1: Array, var2: Array) -> Iterator[Array]:
        return (2 / pi * part for part in _compute_smoothed_angle(cov, var1, var2, 0.5, 0.5))


@dataclass(frozen=True)
class GELU(Activation):
    """u Φ(u). With a = 1 / (1 + var1), b = 1 / (1 + var2), D² = 1 / ab − cov², sin t = cov √(ab):

    E[φ φ]  = cov (¼ + t / 2π) + (sin² t / D + (1 − a)(1 − b) D) / 2π
    E[φ′φ′] = ¼ + t / 2π + cov (a + b + 1 / D²) / 2πD
    """

    cost = 2

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return u * special.ndtr(u)

    def compute_moments(self, cov: Array, var1: Array, var2: Array) -> Iterator[Array]:
        angle, inverse = _compute_smoothed_angle(cov, var1, var2, 1, 1)
        a, b, ratio = 1 / (1 + var1), 1 / (1 + var2), cov * inverse
        angle = angle + pi / 2
        yield (cov * (angle + ratio * a * b) + (var1 * a) * (var2 * b) / inverse) / (2 * pi)
        yield (angle + ratio * (a + b + inverse * inverse)) / (2 * pi)


@dataclass(frozen=True)
class Tanh(Activation):
    """The hyperbolic tangent, by quadrature over its form as a mixture of error functions.

        tanh u = Σ weight · erf(u / √(2 smoothing))

    Six nodes, fitted by least squares, give tanh to a relative 3e-7 on the whole line. So the
    accuracy holds at any variance, which a grid over u and v cannot promise.
    """

    cost = 36
    nodes: ClassVar[np.ndarray] = np.array(
        [  # weight, smoothing
            [0.0149920958118, 0.164400710346],
            [0.160012153003, 0.300097291006],
            [0.371847127609, 0.543181581484],
            [0.327468933736, 0.993103446369],
            [0.115730423083, 1.82341083988],
            [0.00994926669427, 3.39356272013],
        ]
    )

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return np.tanh(u)

    def compute_moments(self, cov: Array, var1: Array, var2: Array) -> Iterator[Array]:
        weight, smoothing = convert_like(self.nodes.T, cov)
        weights = 2 / pi * (weight[:, None] * weight).ravel()
        smoothing = smoothing.reshape(-1, *[1] * cov.ndim)
        for part in _compute_smoothed_angle(cov, var1, var2, smoothing[:, None], smoothing):
            yield (weights @ part.reshape(len(weights), -1)).reshape(cov.shape)


@dataclass(frozen=True)
class Custom(Activation):
    """Any elementwise function of NumPy arrays or of tensors, by its Hermite series."""

    function: Callable[[Any], Any]

    def __call__(self, u: np.ndarray) -> np.ndarray:
        try:
            values = self.function(u.copy())
        except TypeError, AttributeError:
            values = self.function(torch.tensor(u)).detach().numpy()
        if np.shape(values) != u.shape or not np.isfinite(values).all():
            raise ValueError(
                f"The activation {self.function!r} must give a finite number for each entry of "
                f"an array, here from {u.min():.3g} to {u.max():.3g}."
            )
        return np.asarray(values, dtype=float)

    def compute_moments(self, cov: Array, var1: Array, var2: Array) -> Iterator[Array]:
        rho, _ = compute_correlation(cov, var1, var2)
        return (
            hermite.compute_product_moment(f, rho, var1, var2)
            for f in (self, self.compute_derivative)
        )

    def compute_mean_squares(self, var: Array) -> Iterator[Array]:
        return (hermite.compute_mean_square(f, var) for f in (self, self.compute_derivative))


NAMED_ACTIVATIONS = {
    "relu": LeakyReLU(0.0),
    "leaky_relu": LeakyReLU(0.1),
    "erf": Erf(),
    "gelu": GELU(),
    "tanh": Tanh(),
}


def resolve_activation(activation: str | Callable) -> Activation:
    if isinstance(activation, Activation):
        return activation
    if callable(activation):
        return Custom(activation)
    if activation not in NAMED_ACTIVATIONS:
        raise ValueError(
            f"activation must be a function or one of {', '.join(NAMED_ACTIVATIONS)}, "
            f"not {activation!r}."
        )
    return NAMED_ACTIVATIONS[activation]
