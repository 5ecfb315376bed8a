"""The map v = L⁻ᵀ(L⁻¹b + e), where LLᵀ = I + SHS, as one node of a graph.

Written with tensor operations, it compiles slowly and its gradient takes several dense products.
Here the loops stay within the envelope of H, so the cost is additive over diagonal blocks.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch import numba_funcify

from bayeskit.maths import Value


class CholeskyTransform(Op):
    """From (H, `find_envelope(H)`, the diagonal of S, b, e), returns v and the diagonal of L.

    Two more outputs, Lᵀ and L⁻¹b, serve the gradient and are not differentiable.
    """

    __props__ = ()

    def make_node(self, *inputs: Value) -> Apply:
        outputs = [pt.dvector(), pt.dvector(), pt.dmatrix(), pt.dvector()]
        return Apply(self, list(map(pt.as_tensor, inputs)), outputs)

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        for output, value in zip(outputs, _get_function(self)(*inputs), strict=True):
            output[0] = value

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[index > 1, index == 2, False, False] for index in range(5)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list:
        v, _, upper, solved = outputs
        gradients = _Gradient()(*inputs[:3], v, upper, solved, *cotangents[:2])
        return [disconnected_type(), disconnected_type(), *gradients]


class _Gradient(Op):
    """The gradients in the diagonal of S, in b and in e."""

    __props__ = ()
    perform = CholeskyTransform.perform

    def make_node(self, *inputs: Value) -> Apply:
        return Apply(self, list(inputs), [pt.dvector(), pt.dvector(), pt.dvector()])


def find_envelope(precision: np.ndarray) -> np.ndarray:
    """Return, for each row of Lᵀ, the index past its last entry that is not a rounding error."""
    sds = np.sqrt(np.abs(precision.diagonal()))
    is_nonzero = np.abs(precision) > 1e-12 * np.outer(sds, sds)
    ends = np.arange(1, len(precision) + 1)
    return np.maximum.accumulate(np.maximum(ends, (is_nonzero * ends).max(axis=1)))


@numba_funcify.register(CholeskyTransform)
@numba_funcify.register(_Gradient)
def _get_function(op: Op, **_: Any) -> Callable:
    return _compute_gradients if isinstance(op, _Gradient) else _compute_values


# Indices are unsigned, since Numba's check for negative ones prevents vectorisation.


@numba.njit(error_model="numpy")
def _compute_values(
    precision: np.ndarray, ends: np.ndarray, scales: np.ndarray, b: np.ndarray, noise: np.ndarray
) -> tuple:
    size = len(scales)
    upper, diagonal, v = np.empty((size, size)), np.empty(size), np.empty(size)
    row = np.empty(size)
    for k in range(size):
        first, end = np.uint64(k), np.uint64(ends[k])
        for j in range(first, end):
            row[j] = scales[k] * precision[j, k] * scales[j]
        row[k] += 1
        for i in range(k - 1, -1, -1):
            if ends[i] <= k:
                break
            multiplier = upper[i, k]
            for j in range(first, np.uint64(ends[i])):
                row[j] -= multiplier * upper[i, j]
        diagonal[k] = np.sqrt(row[k])
        reciprocal = 1 / diagonal[k]
        for j in range(first, end):
            upper[k, j] = row[j] * reciprocal
    solved = _solve_lower(upper, ends, b)
    for k in range(size):
        v[k] = solved[k] + noise[k]
    return _solve_upper(upper, ends, v), diagonal, upper, solved


@numba.njit(error_model="numpy")
def _compute_gradients(
    precision: np.ndarray,
    ends: np.ndarray,
    scales: np.ndarray,
    v: np.ndarray,
    upper: np.ndarray,
    solved: np.ndarray,
    v_cotangent: np.ndarray,
    diagonal_cotangent: np.ndarray,
) -> tuple:
    """Reverse the factorisation row by row. `adjoint` is twice the gradient in I + SHS."""
    size = len(scales)
    noise_gradient = _solve_lower(upper, ends, v_cotangent)
    b_gradient = _solve_upper(upper, ends, noise_gradient)
    adjoint, row, scale_gradient = np.empty((size, size)), np.empty(size), np.zeros(size)
    for k in range(size - 1, -1, -1):
        first, end, reciprocal = np.uint64(k + 1), np.uint64(ends[k]), 1 / upper[k, k]
        for j in range(np.uint64(k), end):
            row[j] = -v[j] * noise_gradient[k] - b_gradient[j] * solved[k]
        for i in range(first, end):
            multiplier = upper[k, i]
            for j in range(first, end):
                row[j] -= multiplier * adjoint[i, j]
        pivot_gradient, total = row[k] + diagonal_cotangent[k], 0.0
        for j in range(first, end):
            adjoint[k, j] = adjoint[j, k] = entry = row[j] * reciprocal
            pivot_gradient -= entry * upper[k, j]
            total += entry * precision[j, k] * scales[j]
            scale_gradient[j] += entry * precision[j, k] * scales[k]
        adjoint[k, k] = pivot_gradient * reciprocal
        scale_gradient[k] += total + adjoint[k, k] * precision[k, k] * scales[k]
    return scale_gradient, b_gradient, noise_gradient


@numba.njit(error_model="numpy")
def _solve_lower(upper: np.ndarray, ends: np.ndarray, vector: np.ndarray) -> np.ndarray:
    result = np.zeros(len(vector))
    for k in range(len(vector)):
        result[k] = entry = (result[k] + vector[k]) / upper[k, k]
        for j in range(np.uint64(k + 1), np.uint64(ends[k])):
            result[j] -= entry * upper[k, j]
    return result


@numba.njit(error_model="numpy")
def _solve_upper(upper: np.ndarray, ends: np.ndarray, vector: np.ndarray) -> np.ndarray:
    result = np.empty(len(vector))
    for k in range(len(vector) - 1, -1, -1):
        total = vector[k]
        for j in range(np.uint64(k + 1), np.uint64(ends[k])):
            total -= upper[k, j] * result[j]
        result[k] = total / upper[k, k]
    return result
