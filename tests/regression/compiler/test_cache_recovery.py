"""A corrupt or read-only compile cache causes recompilation, not an error."""

import os
import shutil
import subprocess
import sys

import pytest
from numba import types
from pytensor.link.numba import cache

from bayeskit.regression.compiler.nutpie_adapter import get_c_function


def flip_machine_code_byte(content):
    index = content.find(b"\x7fELF") + 80
    return content[:index] + bytes([content[index] ^ 0xFF]) + content[index + 1 :]


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "flipped byte": flip_machine_code_byte,
}


def compile_doubling():
    source = "def double(x):\n    return 2 * x"
    function = get_c_function(source, "double", types.float64(types.float64), "double")
    assert function.ctypes(1.5) == 3
    return function


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_corrupt_entry_is_replaced(tmp_path, monkeypatch, suffix, corruption):
    monkeypatch.setattr(cache, "NUMBA_CACHE_PATH", tmp_path)
    compile_doubling()
    [path] = tmp_path.glob(f"*.{suffix}")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [compile_doubling().cache_hits for _ in range(2)] == [0, 1]


def test_unwritable_cache_is_skipped(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "NUMBA_CACHE_PATH", tmp_path / "file")  # fails for root too
    assert compile_doubling().cache_hits == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs Linux's setpriv")
def test_fit_with_read_only_cache(tmp_path):
    script = f"""
import os, bayeskit as bk
assert not os.access({str(tmp_path)!r}, os.W_OK)
print(bk.Regression("foodexp ~ income").fit(bk.datasets.load("engel"), seed=1).diagnostics.ok)
"""
    # Root ignores file modes unless it drops this capability.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    tmp_path.chmod(0o555)
    result = subprocess.run(
        [*prefix, sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("True\n", "")
