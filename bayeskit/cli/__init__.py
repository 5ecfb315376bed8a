"""The `bayeskit` command. Results go to standard output, and all else to standard error."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from bayeskit.cli.arguments import parse_arguments
from bayeskit.cli.console import print_message


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    arguments = parse_arguments(argv)
    atexit.register(gc.freeze)  # the final garbage collection would take most of a second
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        from bayeskit.cli import commands  # deferred, so that --help imports no library

        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = getattr(commands, f"run_{arguments.command}")(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _report_failure("interrupted", 130)
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. The flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError) as error:
        return _report_failure(f"error: {error}", 1)
    except MemoryError:
        return _report_failure("error: Out of memory. Use fewer draws, rows or terms.", 1)
    return status


def _report_failure(message: str, status: int) -> int:
    print_message(message)
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print_message(f"warning: {message}")
