"""A PyTensor graph as a C function that nutpie calls without the GIL.

nutpie's own compiler fixes the number of parameters and is not cached, which costs seconds for each
model in each process. This one reads every array and size from a table. It is cached on disk
under the graph's fingerprint, so that a graph seen before is neither rewritten nor compiled.
"""

import ctypes
import inspect
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any

import numba
import numpy as np
import nutpie.compile_pymc
import pytensor
from numba import types
from numba.core.ccallback import CFunc
from numba.core.typing import Signature
from pytensor.link.numba.cache import compile_numba_function_src

from bayeskit.inference.nuts import Initialiser
from bayeskit.maths import Value
from bayeskit.regression.compiler import lowering, vector_math
from bayeskit.regression.compiler.cache import compile_c_function, load_c_function
from bayeskit.regression.compiler.fingerprint import compute_fingerprint

_DOUBLES = types.CPointer(types.float64)
_TABLE = types.CPointer(types.int64)

# Part of the cache key, to which Numba adds its version and the CPU model.
_COMPILER_VERSION = pytensor.__version__, *map(inspect.getsource, (lowering, vector_math))

# table[0] chooses what `out` receives: 0 for the gradient, or else that many values.
_DENSITY_SOURCE = """
def density(dim, z, out, log_density, table):
    arguments = numba.carray(z, (dim,)), {arrays}
    try:
        total, gradient, values = graph(*arguments)
    except Exception:
        return 1
    log_density[0] = check = total.item()
    if table[0]:
        for i in range(table[0]):
            out[i] = values[i]
        return 0
    for i in range(dim):
        out[i] = gradient[i]
        check += gradient[i]
    return 0 if np.isfinite(check) else 3
"""
_COPY_SOURCE = """
def copy(dim, size, z, out, table):
    for i in range(dim):
        out[i] = z[i]
    return 0
"""


class CompiledGraph:
    """The graph from [z, *arrays] to [log density, gradient, values]."""

    # With fastmath the order of a sum is the compiler's choice, and one seed can give two results.
    @pytensor.config.change_flags(numba__fastmath=False)
    def __init__(self, inputs: list[Value], outputs: list[Value]) -> None:
        arrays, slot = [], 1
        for tensor in inputs[1:]:
            shape = "".join(f"table[{slot + 1 + axis}], " for axis in range(tensor.ndim))
            array = f"numba.carray(pointer(table[{slot}]), ({shape or '1,'}), np.{tensor.dtype})"
            arrays.append(array if shape else f"{array}[0]")
            slot += 1 + tensor.ndim
        self.function = get_c_function(
            _DENSITY_SOURCE.format(arrays=", ".join(arrays)),
            "density",
            types.int64(types.int64, _DOUBLES, _DOUBLES, _DOUBLES, _TABLE),
            compute_fingerprint(inputs, outputs),
            lambda: {"graph": lowering.lower_graph(inputs, outputs)},
        )
        address = ctypes.c_void_p
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[address] * 4)
        self.call = prototype(self.function.address)


class Density:
    """A compiled graph with its arrays. Nothing in it changes, so threads can share it."""

    def __init__(self, compiled: CompiledGraph, arrays: list[np.ndarray], dim: int) -> None:
        self.compiled, self.dim = compiled, dim
        # The graph takes transposes, so matrices in Fortran order need no copy.
        self._arrays = [np.require(array.T, requirements="C") for array in arrays]
        entries = (entry for array in self._arrays for entry in (array.ctypes.data, *array.shape))
        self._table = np.array([0, *entries], dtype=np.int64)

    def gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density and its gradient at each point; -inf where either is not finite."""
        return self._evaluate(points, self._table, self.dim)

    def values(self, points: np.ndarray, size: int) -> np.ndarray:
        return self._evaluate(points, np.array([size, *self._table[1:]]), size)[1]

    def _evaluate(self, points: np.ndarray, table: np.ndarray, size: int) -> tuple[np.ndarray, Any]:
        points = np.ascontiguousarray(points, dtype=float)
        totals, out = np.empty(len(points)), np.full((len(points), size), np.nan)
        z, result, total, layout = (a.ctypes.data for a in (points, out, totals, table))
        for i in range(len(points)):
            addresses = z + 8 * i * self.dim, result + 8 * i * size, total + 8 * i, layout
            if self.compiled.call(self.dim, *addresses):
                totals[i] = -np.inf
        return totals, out

    def draw_start(self, rng: np.random.Generator) -> np.ndarray:
        """A point within two sds of the mode, shrunk towards it until the density is finite."""
        point = rng.uniform(-2, 2, self.dim)
        for _ in range(30):
            if np.isfinite(self.gradients(point[None])[0]):
                break
            point /= 2
        return point

    def build_nutpie_model(self, initialise: Initialiser) -> Any:
        """A model whose trace has the one variable "z"."""
        return nutpie.compile_pymc.CompiledPyMCModel(
            compiled_logp_func=self.compiled.function,
            compiled_expand_func=_get_copy_function(),
            initial_point_func=initialise,
            user_data=self._table,
            shared_data={"arrays": self._arrays},  # keeps alive what the table points to
            n_expanded=self.dim,
            shape_info=(["z"], [slice(None)], [(self.dim,)]),
            _n_dim=self.dim,
            _shapes={"z": (self.dim,)},
            _coords={},
            dims={},
            shared_var_keys={},
            logp_func=None,
            expand_func=None,
        )


@cache
def _get_copy_function() -> CFunc:
    signature = types.int64(types.int64, types.int64, _DOUBLES, _DOUBLES, _TABLE)
    return get_c_function(_COPY_SOURCE, "copy", signature, "copy")


def get_c_function(
    source: str,
    name: str,
    signature: Signature,
    key: str | None,
    build_globals: Callable[[], dict[str, Callable]] = dict,
) -> CFunc:
    """Load the function `name` in `source` from the disk cache, or else compile it.

    `build_globals` returns the functions that `source` calls, and runs only on a cache miss. `key`
    identifies those functions; None disables the cache.
    """
    cache_key = key and sha256(f"{_COMPILER_VERSION}{key}{source}".encode()).hexdigest()
    pointer = nutpie.compile_pymc.address_as_void_pointer
    namespace = {"__name__": __name__, "numba": numba, "np": np, "pointer": pointer}
    function = compile_numba_function_src(source, name, namespace, cache_key=cache_key)
    use_cache = bool(key) and pytensor.config.numba__cache
    if use_cache and (c_function := load_c_function(function, signature)):
        return c_function
    namespace |= build_globals()
    return compile_c_function(function, signature, use_cache)
