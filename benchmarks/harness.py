"""What every benchmark shares: a row of the table and a stopwatch."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


@dataclass(frozen=True)
class Row:
    """Our seconds for one job, beside a peer's where there is one."""

    case: str
    ours: float
    peer: float | None = None
    peer_name: str = ""
    note: str = ""


def time_call[T](job: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The shortest wall time of `repeats` runs, and the last run's result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_gigabytes() -> float:
    """This process's own peak on Linux. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
