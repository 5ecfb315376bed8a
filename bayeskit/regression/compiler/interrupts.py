"""Defers SIGINT while Numba compiles.

A KeyboardInterrupt inside llvmlite is swallowed by a ctypes callback, or leaves a dangling pointer
that crashes the next compilation. It is raised at the start of Numba's next pass instead.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event


@contextmanager
def defer_interrupts() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if not (callable(handler) and _is_main_thread()):
        yield
        return
    listener = _InterruptListener(handler)
    signal.signal(signal.SIGINT, lambda *arguments: listener.pending.append(arguments))
    try:
        with event.install_listener("numba:run_pass", listener):
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        listener.on_start(None)


class _InterruptListener(event.Listener):
    def __init__(self, handler: Callable) -> None:
        self.handler = handler
        self.pending: list[tuple] = []

    def on_start(self, _: event.Event | None) -> None:
        if self.pending and _is_main_thread():
            arguments, self.pending = self.pending[0], []
            self.handler(*arguments)

    def on_end(self, _: event.Event) -> None:
        pass


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
