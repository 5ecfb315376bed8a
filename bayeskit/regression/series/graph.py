"""`regress_on_neighbours` for all patterns at once, as one node of a graph.

Written with tensor operations, the same computation takes minutes to compile.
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

COMPLEX_STEP = 1e-30
NEGLIGIBLE_CORRELATION = 1e-17


class NeighbourRegression(Op):
    """From partial autocorrelations and `Windows.offsets`, the flattened (patterns, 1 + width)
    residual variances and coefficients. Given a cotangent too, it returns the gradient."""

    __props__ = ()

    def make_node(self, *inputs: Value) -> Apply:
        return Apply(self, list(map(pt.as_tensor, inputs)), [pt.dvector()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = _select_function(self, node)(*inputs)

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[index != 1] for index in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list:
        partials, offsets = inputs
        return [self(partials, offsets, cotangents[0]), disconnected_type()]


@numba_funcify.register(NeighbourRegression)
def _select_function(op: NeighbourRegression, node: Any, **_: Any) -> Callable:
    return _compute_values if len(node.inputs) == 2 else _compute_gradient


@numba.njit
def _compute_values(partials: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return _regress_patterns(partials, offsets, np.int64(-1))


@numba.njit
def _compute_gradient(
    partials: np.ndarray, offsets: np.ndarray, cotangent: np.ndarray
) -> np.ndarray:
    gradient = np.zeros(len(partials))
    for direction in range(len(partials)):
        for index, derivative in enumerate(_regress_patterns(partials, offsets, direction)):
            gradient[direction] += cotangent[index] * derivative
    return gradient


@numba.njit(error_model="numpy")
def _regress_patterns(partials: np.ndarray, offsets: np.ndarray, direction: int) -> np.ndarray:
    """Return the values, or their complex-step derivatives in the partial of index `direction`."""
    pattern_count, width = offsets.shape
    max_lag = 0
    for offset in offsets.flat:
        max_lag = max(max_lag, int(-offset))
    correlations = _tabulate_correlations(partials, max_lag, direction)
    result = np.zeros(pattern_count * (width + 1))
    matrix = np.empty((width + 1, width + 1), np.complex128)
    for pattern in range(pattern_count):
        size = 1
        while size <= width and offsets[pattern, size - 1]:
            size += 1
        for i in range(size):
            for j in range(size):
                lag = offsets[pattern, i - 1] * (i > 0) - offsets[pattern, j - 1] * (j > 0)
                matrix[i, j] = correlations[min(int(abs(lag)), len(correlations) - 1)]
        for k in range(size - 1, 0, -1):  # Gauss-Jordan elimination leaves the answers in column 0
            reciprocal = 1 / (matrix[k, k] + 1e-300)
            for j in range(k):
                matrix[k, j] *= reciprocal
                for i in range(size):
                    if i != k:
                        matrix[i, j] -= matrix[i, k] * matrix[k, j]
        for i in range(size):
            value = matrix[i, 0].real if direction < 0 else matrix[i, 0].imag / COMPLEX_STEP
            result[pattern * (width + 1) + i] = value
    return result


@numba.njit
def _tabulate_correlations(partials: np.ndarray, max_lag: int, direction: int) -> np.ndarray:
    """Durbin-Levinson, then the AR recurrence until `max_lag` or until the correlations vanish."""
    order, variance = len(partials), 1 + 0j
    correlations = np.empty(max_lag + 1, np.complex128)
    coefficients = np.zeros(order + 1, np.complex128)
    correlations[0], negligible_count = 1, 0
    for lag in range(1, max_lag + 1):
        total = 0j
        for j in range(1, min(lag, order + 1)):
            total += coefficients[j] * correlations[lag - j]
        if lag <= order:
            partial = partials[lag - 1] + 1j * COMPLEX_STEP * (direction == lag - 1)
            total += partial * variance
            for j in range(1, lag // 2 + 1):
                low, high = coefficients[j], coefficients[lag - j]
                coefficients[j], coefficients[lag - j] = low - partial * high, high - partial * low
            coefficients[lag], variance = partial, variance * (1 - partial * partial)
        correlations[lag] = total
        negligible_count = (negligible_count + 1) * (abs(total.real) < NEGLIGIBLE_CORRELATION)
        if negligible_count > order:
            return correlations[: lag + 1]
    return correlations
