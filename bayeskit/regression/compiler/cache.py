"""Numba's disk cache, with a corrupt or unwritable entry treated as a cache miss."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.ccallback import CFunc
from numba.core.typing import Signature

from bayeskit.regression.compiler.interrupts import defer_interrupts

CHECKSUM_MARKER = b"\nbayeskit sha256:"


def load_c_function(function: Callable, signature: Signature) -> CFunc | None:
    """Load `function` from the disk cache, or return None on a cache miss."""
    with suppress(_CacheMissError):
        return _build_c_function(_CacheOnlyCFunc, function, signature, use_cache=True)
    return None


def compile_c_function(function: Callable, signature: Signature, use_cache: bool) -> CFunc:
    """Compile `function` as `numba.cfunc(signature, cache=use_cache)` does."""
    return _build_c_function(CFunc, function, signature, use_cache)


def _build_c_function(
    cfunc_type: type[CFunc], function: Callable, signature: Signature, use_cache: bool
) -> CFunc:
    c_function = cfunc_type(function, (signature.args, signature.return_type), {}, {})
    if use_cache:
        c_function._cache = _VerifiedCache(function)
    with defer_interrupts():
        c_function.compile()
    return c_function


class _CacheMissError(Exception):
    pass


class _CacheOnlyCFunc(CFunc):
    def _compile_uncached(self) -> None:
        raise _CacheMissError


class _VerifiedCache(FunctionCache):
    def __init__(self, function: Callable) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with suppress(Exception):  # unpickling corrupt bytes can raise any type
            return super().load_overload(signature, target_context)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a read-only or full file system
            super().save_overload(signature, result)


class _VerifiedFiles(IndexDataCacheFile):
    """Appends a checksum to each pickle, since corrupt machine code unpickles without an error."""

    def _dump(self, value: Any) -> bytes:
        payload = super()._dump(value)
        return payload + CHECKSUM_MARKER + sha256(payload).digest()

    def _load_data(self, name: str) -> Any:
        content = Path(self._data_path(name)).read_bytes()
        payload, marker, checksum = content.rpartition(CHECKSUM_MARKER)
        if marker and sha256(payload).digest() != checksum:
            return None
        return pickle.loads(content)

    def _load_index(self) -> dict:
        with suppress(Exception):  # saving then replaces the corrupt index
            return super()._load_index()
        return {}
