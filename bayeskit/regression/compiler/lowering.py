"""Lowers a PyTensor graph to a Numba function, with rewrites that shorten compilation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot

from bayeskit.maths import Value
from bayeskit.regression.compiler.vector_math import use_vectorized_ops


def lower_graph(inputs: list[Value], outputs: list[Value]) -> Callable:
    """Return a function from `inputs` to `outputs` that only other Numba code can call."""
    mode = (
        get_mode("NUMBA")
        .excluding("local_greedy_distributor")  # half of the rewriting time, for no gain
        .including("local_remove_all_assert")  # half of the nodes check shapes that we gave
        .register((in2out(_use_matrix_vector_product), 1.9))  # before the last simplification
        .register((in2out(use_vectorized_ops), 48.9))  # before elementwise ops are fused
    )
    # The caller caches the whole function. A cache for each op would double the compile time.
    with pytensor.config.change_flags(numba__cache=False):
        function = pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")
    return numba_njit(function.vm.jit_fn.py_func)


class _MatrixVectorProduct(Op):
    """matrix @ vector, or the reverse. PyTensor's general product takes seconds to compile."""

    __props__ = ("matrix_first",)

    def __init__(self, matrix_first: bool) -> None:
        self.matrix_first = matrix_first

    def make_node(self, matrix: Value, vector: Value) -> Apply:
        size = matrix.type.shape[not self.matrix_first]
        return Apply(self, [matrix, vector], [pt.vector(dtype="float64", shape=(size,))])

    def infer_shape(self, *arguments: Any) -> list:
        matrix_shape, _ = arguments[-1]
        return [(matrix_shape[not self.matrix_first],)]

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        matrix, vector = inputs
        outputs[0][0] = matrix @ vector if self.matrix_first else vector @ matrix


@numba_njit(fastmath=False)
def _multiply_matrix_vector(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.dot(matrix, np.ascontiguousarray(vector))


@numba_njit(fastmath=False)
def _multiply_vector_matrix(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.dot(np.ascontiguousarray(vector), matrix)


@register_funcify_default_op_cache_key(_MatrixVectorProduct)
def _get_numba_function(op: _MatrixVectorProduct, **_: Any) -> Callable:
    return _multiply_matrix_vector if op.matrix_first else _multiply_vector_matrix


@node_rewriter([Dot])
def _use_matrix_vector_product(_: FunctionGraph, node: Apply) -> list | None:
    left, right = node.inputs
    matrix_first = right.type.shape[1] == 1
    if not (matrix_first or left.type.shape[0] == 1) or {left.dtype, right.dtype} != {"float64"}:
        return None
    matrix, vector = (left, right.squeeze(1)) if matrix_first else (right, left.squeeze(0))
    axis = int(matrix_first)
    while matrix.owner and isinstance(op := matrix.owner.op, DimShuffle) and op.new_order == (1, 0):
        matrix, matrix_first = matrix.owner.inputs[0], not matrix_first
    if matrix.owner:  # only an input is sure to be contiguous, and Numba would copy any other
        return None
    return [pt.expand_dims(_MatrixVectorProduct(matrix_first)(matrix, vector), axis)]
