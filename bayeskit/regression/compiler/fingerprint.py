"""A hash of a PyTensor graph that is the same in every process."""

import inspect
import sys
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant, Op
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarOp

from bayeskit.maths import Value


class _OpaqueGraphError(Exception):
    """An operation whose code or settings the graph does not show."""


def compute_fingerprint(inputs: Sequence[Value], outputs: Sequence[Value]) -> str | None:
    """A hash of every operation, type and constant, or None if that would not identify the graph.

    It is much faster than PyTensor's cache key, which requires rewriting the graph.
    """
    try:
        return sha256(repr(_describe_graph(inputs, outputs)).encode()).hexdigest()
    except _OpaqueGraphError:
        return None


def _describe_graph(inputs: Sequence[Value], outputs: Sequence[Value]) -> list:
    indices = {variable: index for index, variable in enumerate(inputs)}

    def describe_input(variable: Value) -> Any:
        if not isinstance(variable, Constant):
            if variable not in indices:
                raise _OpaqueGraphError  # a shared variable
            return indices[variable]
        return variable.type, _describe_value(variable.data)

    description: list = [[variable.type for variable in inputs]]
    for node in toposort(outputs, blockers=inputs):
        description.append(
            (
                _describe_op(node.op),
                [*map(describe_input, node.inputs)],
                [output.type for output in node.outputs],
            )
        )
        indices |= {output: len(indices) + i for i, output in enumerate(node.outputs)}
    return [*description, [*map(describe_input, outputs)]]


def _describe_op(op: Any) -> tuple:
    if type(op).__module__.startswith("bayeskit.") and getattr(op, "__props__", None) == ():
        return type(op), inspect.getsource(sys.modules[type(op).__module__])
    is_declarative = hasattr(op, "__props__") or isinstance(op, ScalarOp | OpFromGraph)
    if not is_declarative or not type(op).__module__.startswith("pytensor."):
        raise _OpaqueGraphError
    settings = [_describe_value(getattr(op, name)) for name in getattr(op, "__props__", ())]
    inner = _describe_graph(op.fgraph.inputs, op.fgraph.outputs) if hasattr(op, "fgraph") else None
    return type(op), settings, inner


def _describe_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.tobytes()  # its repr leaves out entries and digits
    return _describe_op(value) if isinstance(value, Op) else value
