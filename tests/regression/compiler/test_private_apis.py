"""Each private name of nutpie, Numba and PyTensor that the compiler relies on.

Several are overridden or assigned, so a rename would otherwise go unnoticed.
"""

import dataclasses
import inspect
from pkgutil import resolve_name

import pytensor
import pytensor.tensor as pt
import pytest
from numba import njit, types
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc
from nutpie.compile_pymc import CompiledPyMCModel
from pytensor.compile import optdb

from bayeskit.regression.compiler.lowering import lower_graph

PARAMETERS = {
    "numba.core.ccallback:CFunc": "pyfunc sig locals options",
    "numba.core.ccallback:CFunc._compile_uncached": "self",
    "numba.core.caching:FunctionCache.load_overload": "self sig target_context",
    "numba.core.caching:FunctionCache.save_overload": "self sig data",
    "numba.core.caching:IndexDataCacheFile": "cache_path filename_base source_stamp",
    "numba.core.caching:IndexDataCacheFile._data_path": "self name",
    "numba.core.caching:IndexDataCacheFile._dump": "self obj",
    "numba.core.caching:IndexDataCacheFile._load_data": "self name",
    "numba.core.caching:IndexDataCacheFile._load_index": "self",
    "pytensor.link.numba.cache:compile_numba_function_src": "src function_name global_env",
    "pytensor.link.numba.dispatch.basic:numba_njit": "args fastmath",
    "pytensor.link.numba.dispatch.basic:register_funcify_and_cache_key": "op_type",
    "pytensor.link.numba.dispatch.basic:register_funcify_default_op_cache_key": "op_type",
    "pytensor.scalar:ScalarOp.supports_c_code": "self inputs outputs",
    "nutpie.compile_pymc:address_as_void_pointer": "",
}


def double(x):
    return 2 * x


@pytest.mark.parametrize("name", PARAMETERS)
def test_leading_parameters(name):
    expected = PARAMETERS[name].split()
    assert list(inspect.signature(resolve_name(name)).parameters)[: len(expected)] == expected


def test_numba_cache_attributes():
    c_function = CFunc(double, ((types.float64,), types.float64), {}, {})
    assert isinstance(c_function._cache, NullCache)
    cache = FunctionCache(double)
    assert isinstance(cache._cache_file, IndexDataCacheFile)
    assert "double" in cache._impl.filename_base
    assert cache._impl.locator.get_source_stamp()


def test_numba_announces_passes():
    with event.install_recorder("numba:run_pass") as recorder:
        njit(double)(1)
    assert recorder.buffer


def test_nutpie_model_fields():
    names = {field.name for field in dataclasses.fields(CompiledPyMCModel)}
    assert {"_n_dim", "_shapes", "_coords", "shape_info", "user_data", "shared_data"} <= names
    assert {"compiled_logp_func", "compiled_expand_func", "initial_point_func"} <= names


def test_pytensor_rewrite_names():
    assert "local_greedy_distributor" in optdb["canonicalize"]
    assert "local_remove_all_assert" in optdb["useless"]
    assert optdb.__position__["stabilize"] < 1.9 < optdb.__position__["specialize"]
    assert optdb.__position__["specialize"] < 48.9 < optdb.__position__["elemwise_fusion"]


@pytest.mark.filterwarnings("error:Numba will use object mode")
def test_lowering_uses_native_ops():
    """`lower_graph` reads `Function.vm.jit_fn.py_func`."""
    matrix, vector = pt.dmatrix(), pt.dvector()
    use_cache = pytensor.config.numba__cache
    source = lower_graph([matrix, vector], [pt.exp(matrix @ vector)]).py_func.__source__
    assert "_multiply_matrix_vector(" in source and "simd_" in source.lower()
    assert pytensor.config.numba__cache == use_cache
