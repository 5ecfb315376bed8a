"""A progress bar on standard error, for terminals and notebooks."""

import sys
import threading

from tqdm import tqdm


class _ProgressBar(tqdm):
    monitor_interval = 0


# The default lock is a semaphore, which a terminated worker leaks with a warning.
_ProgressBar.set_lock(threading.RLock())


def create_progress_bar(description: str, total: int | None, progress: bool | None = None) -> tqdm:
    """`progress=None` shows it in a terminal or notebook, once the work has taken a second."""
    in_notebook = "ipykernel" in sys.modules
    is_interactive = sys.stderr.isatty() or in_notebook
    determinate_format = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed}, {remaining} left"
    return _ProgressBar(
        desc=description,
        total=total,
        disable=not (is_interactive if progress is None else progress),
        delay=0 if progress or total is None else 1,
        leave=False,
        position=0 if in_notebook else None,  # a notebook can't move the cursor up a line
        bar_format=determinate_format if total else "{desc} {elapsed}",
    )
