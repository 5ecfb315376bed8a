"""The settings under which PyTensor is imported and graphs are compiled."""

import atexit
import gc
import os
import re
import shutil
import tempfile
from collections.abc import Callable


def call_without_gc[T](function: Callable[[], T]) -> T:
    """Call `function` with the garbage collector paused.

    Importing PyMC and compiling create millions of long-lived objects, and traversing those
    repeatedly would take a fifth of the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return function()
    finally:
        if was_enabled:
            gc.enable()


def _redirect_read_only_cache() -> None:
    """Use a temporary cache if the configured one is read-only: importing PyTensor would raise."""
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    configured = re.findall(r"base_compiledir=([^,]+)", flags) or ["~/.pytensor"]
    directory = os.path.abspath(os.path.expanduser(configured[-1].strip("'\"")))
    while not os.path.exists(directory) and directory != os.path.dirname(directory):
        directory = os.path.dirname(directory)
    if not os.access(directory, os.W_OK):
        temporary_directory = tempfile.mkdtemp(prefix="bayeskit-")
        atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
        os.environ["PYTENSOR_FLAGS"] = f"{flags},base_compiledir={temporary_directory}"


_redirect_read_only_cache()
