"""Gaussian expectations of any function f, from its series in orthonormal Hermite polynomials hₖ.

    E[f(u) f(v)] = Σ aₖ(var1) aₖ(var2) ρᵏ,   aₖ(var) = E[f(√var z) hₖ(z)]

This is Mehler's formula. The quadrature is done once a row, not once a pair, and every partial
sum is positive semi-definite. What the kept terms miss of E[f²] joins as one last even term and
one odd, so that variances are right and the error is at most twice that remainder.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskit._internal.validation import warn
from bayeskit.kernels.mlp.primitives import TINY, Array
from bayeskit.kernels.tensors import to_numpy

type Function = Callable[[np.ndarray], np.ndarray]

TERM_COUNT = 256
NODE_COUNT = 256  # on each side of zero, where activations have their kinks
MAX_Z = 13.0
NEGLIGIBLE = 1e-13
POWERS = np.r_[:TERM_COUNT, 2 * TERM_COUNT, 2 * TERM_COUNT + 1]


@cache
def _get_quadrature_rule() -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes on z > 0, and there each polynomial times the normal weight."""
    nodes, weights = np.polynomial.legendre.leggauss(NODE_COUNT)
    z = MAX_Z * (nodes + 1) / 2
    table = np.zeros((TERM_COUNT + 2, NODE_COUNT))
    table[0] = MAX_Z * weights * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    for k in range(TERM_COUNT + 1):
        table[k + 1] = (z * table[k] - np.sqrt(k) * table[k - 1]) / np.sqrt(k + 1)
    return z, table


def _split_by_parity(f: Function, var: np.ndarray) -> np.ndarray:
    """The even and the odd part of f at each row's nodes: (2, rows, nodes)."""
    u = np.sqrt(var.clip(min=TINY)).reshape(-1, 1) * _get_quadrature_rule()[0]
    right, left = f(u), f(-u)
    return np.stack([right + left, right - left]) / 2


def _compute_energy(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean square of each half, and its derivative in log var, E[f² (z² − 1)] / 2."""
    squares, table = halves**2, _get_quadrature_rule()[1]
    return squares @ table[0], squares @ table[2] / np.sqrt(2)


def _compute_coefficients(f: Function, var: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficient of each of `POWERS` and its derivative in log var: (powers, *var.shape)."""
    halves, table = _split_by_parity(f, var), _get_quadrature_rule()[1]
    a = np.empty((TERM_COUNT + 2, var.size))
    a[0::2], a[1::2] = table[0::2] @ halves[0].T, table[1::2] @ halves[1].T
    # Stein's identity gives the derivatives without differentiating f.
    k = np.arange(TERM_COUNT)[:, None]
    a, gradient = a[:-2], (k * a[:-2] + np.sqrt((k + 1) * (k + 2)) * a[2:]) / 2

    energy, energy_gradient = _compute_energy(halves)
    residual = energy - (a * a).reshape(-1, 2, var.size).sum(0)
    residual_gradient = energy_gradient - 2 * (a * gradient).reshape(-1, 2, var.size).sum(0)
    if np.any(residual.sum(0) > 0.05 * energy.sum(0)):
        warn(
            "The activation varies too quickly for quadrature at this scale, so the kernel may "
            "be wrong by several per cent. Rescale the inputs, or lower weight_sd.",
            RuntimeWarning,
        )
    remainder = np.sqrt(np.where(residual > NEGLIGIBLE * energy.sum(0), residual, 0))
    remainder_gradient = residual_gradient / np.where(remainder > 0, 2 * remainder, np.inf)
    shape = (len(POWERS), *var.shape)
    a, gradient = np.vstack([a, remainder]), np.vstack([gradient, remainder_gradient])
    return a.reshape(shape), gradient.reshape(shape)


def _sum_series(rho: np.ndarray, a: np.ndarray, b: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Σ a b ρ^power by Horner's rule, for rising powers."""
    total, term = np.zeros(rho.shape), np.empty(rho.shape)
    steps = np.diff(powers, prepend=0)
    factors = {step: np.abs(rho) ** step * np.sign(rho) ** (step % 2) for step in set(steps)}
    for i in reversed(range(len(powers))):
        total += np.multiply(a[i], b[i], out=term)
        total *= factors[steps[i]]
    return total


def compute_product_moment(f: Function, rho: Array, var1: Array, var2: Array) -> Array:
    """E[f(u) f(v)] for normal u and v with these variances and correlation."""

    def evaluate(rho: np.ndarray, var1: np.ndarray, var2: np.ndarray) -> Any:
        rho = rho.clip(-1, 1)
        a, a_gradient = _compute_coefficients(f, var1)
        b, b_gradient = _compute_coefficients(f, var2)
        used = _compute_max_fraction(a) * _compute_max_fraction(b) > NEGLIGIBLE**2
        a, b, powers = a[used], b[used], POWERS[used]
        yield _sum_series(rho, a, b, powers)
        yield _sum_series(rho, (powers * a.T).T, b, np.maximum(powers - 1, 0))
        yield _sum_series(rho, a_gradient[used], b, powers) / var1.clip(min=TINY)
        yield _sum_series(rho, a, b_gradient[used], powers) / var2.clip(min=TINY)

    return _apply_elementwise(evaluate, rho, var1, var2)


def _compute_max_fraction(a: np.ndarray) -> np.ndarray:
    squares = a.reshape(len(a), -1) ** 2
    return (squares / squares.sum(0).clip(min=TINY)).max(1)


def compute_mean_square(f: Function, var: Array) -> Array:
    """E[f(u)²] for a normal u with this variance."""

    def evaluate(var: np.ndarray) -> Any:
        energy, energy_gradient = _compute_energy(_split_by_parity(f, var))
        yield energy.sum(0).reshape(var.shape)
        yield energy_gradient.sum(0).reshape(var.shape) / var.clip(min=TINY)

    return _apply_elementwise(evaluate, var)


def _apply_elementwise(evaluate: Callable, *arrays: Array) -> Array:
    if isinstance(arrays[0], Tensor):
        return _WithPartials.apply(evaluate, *arrays)
    return next(evaluate(*arrays))


class _WithPartials(torch.autograd.Function):
    """An elementwise NumPy function that yields its value, then its derivative in each argument."""

    @staticmethod
    def forward(ctx: Any, evaluate: Callable, *tensors: Tensor) -> Tensor:
        ctx.evaluate = evaluate
        ctx.save_for_backward(*tensors)
        return tensors[0].new_tensor(next(evaluate(*map(to_numpy, tensors))))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _, *partials = ctx.evaluate(*map(to_numpy, ctx.saved_tensors))
        return None, *(gradient * gradient.new_tensor(partial) for partial in partials)
