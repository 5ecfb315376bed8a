"""Conversion to NumPy and thread limits, for the code that runs on torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from bayeskit._internal.parallel import limit_blas_threads

_lock = threading.Lock()
_original_thread_counts: dict[int, int] = {}


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


@contextmanager
def limit_threads(row_count: int) -> Iterator[None]:
    """Limit torch to one thread, since its idle pool spins and competes with LAPACK.

    Small matrices also get one BLAS thread: more gain little, and are slow on a busy machine.
    """
    thread = threading.get_ident()
    with _lock:
        # A new thread inherits the last count that any thread set, so reuse the first one's.
        is_outermost = thread not in _original_thread_counts
        _original_thread_counts[thread] = next(
            iter(_original_thread_counts.values()), torch.get_num_threads()
        )
        torch.set_num_threads(1)
    try:
        with limit_blas_threads() if row_count < 800 else nullcontext():
            yield
    finally:
        if is_outermost:
            with _lock:
                torch.set_num_threads(_original_thread_counts.pop(thread))
