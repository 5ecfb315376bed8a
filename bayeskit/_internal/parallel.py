"""Many fits at once through joblib, with each core given to one of them."""

import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

from bayeskit._internal.progress import create_progress_bar

CORES_PER_FIT = 4
"""One for each chain. Workers gain nothing on a machine that a single fit keeps busy."""

MIN_PARALLEL_SECONDS = 20.0
"""The remaining run time above which workers are started, despite their imports and compiling."""

_core_share: ContextVar[int | None] = ContextVar("share", default=None)
_worker_lock = threading.Lock()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []
_get_cpu_count = cache(joblib.cpu_count)
_get_threadpool_controller = cache(ThreadpoolController)


def cores() -> int:
    """The threads that one fit may use now: all cores when alone, a share inside a worker."""
    return _core_share.get() or _get_cpu_count()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is global, so the last thread to exit restores it."""
    with _blas_lock:
        limit = partial(_get_threadpool_controller().select(user_api="blas").limit, limits=1)
        _blas_limits.append(_blas_limits[0] if _blas_limits else _call_in_temporary_thread(limit))
    try:
        yield
    finally:
        with _blas_lock:
            limits = _blas_limits.pop()
            if not _blas_limits:
                _call_in_temporary_thread(limits.restore_original_limits)


def _call_in_temporary_thread[T](function: Callable[[], T]) -> T:
    """threadpoolctl obeys only the thread that last set OpenBLAS, until that thread ends."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def run[T](
    jobs: Iterable[Callable[[], T]],
    *,
    n_jobs: int | None = None,
    description: str = "Working",
    progress: bool | None = None,
) -> list[T]:
    """Call each job, and return the results in order.

    Jobs go to workers when `n_jobs` asks for them (-1 is one a core) or `joblib.parallel_config`
    does. Otherwise they run here, where the models are compiled already, unless the machine has
    cores to spare and the work proves long. Jobs that a worker starts stay in that worker.

    >>> run([lambda: 1, lambda: 2])
    [1, 2]
    """
    if n_jobs is not None and (not isinstance(n_jobs, int) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")
    jobs, results = list(jobs), []
    progress_bar = create_progress_bar(description, len(jobs), progress if jobs else False)
    with progress_bar, closing(_generate_results(jobs, n_jobs)) as iterator:
        for result in iterator:
            results.append(result)
            progress_bar.update()
    return results


def map_in_threads[T, R](
    compute: Callable[[T], R], items: Sequence[T], first_alone: bool = True
) -> list[R]:
    """`compute` of each item, on this fit's cores. Threads gain only on large arrays.

    With `first_alone`, the first item runs before the others, in case it fills caches.
    """
    if cores() == 1 or len(items) < 4:
        return [compute(item) for item in items]
    first = [compute(items[0])] if first_alone else []
    with limit_blas_threads(), ThreadPoolExecutor(min(cores(), CORES_PER_FIT)) as pool:
        return [*first, *pool.map(compute, items[len(first) :])]


def _generate_results[T](jobs: list[Callable[[], T]], n_jobs: int | None) -> Generator[T]:
    backend, configured = joblib.parallel.get_active_backend()
    on_dask = type(backend).__name__ == "DaskDistributedBackend"
    requested_count = n_jobs or configured or (-1 if on_dask else None)
    is_serial = _core_share.get() or getattr(backend, "uses_threads", False)
    if is_serial or requested_count == 1 or not jobs:
        yield from (job() for job in jobs)
    elif on_dask:
        yield from _run_in_workers(jobs, joblib.effective_n_jobs(-1), None)
    elif requested_count:
        worker_count = min(joblib.effective_n_jobs(requested_count), len(jobs))
        yield from _run_in_workers(jobs, worker_count, max(1, cores() // worker_count))
    else:
        for done_count, job in enumerate(jobs, start=1):
            start, remaining = time.perf_counter(), jobs[done_count:]
            yield job()
            worker_count = min(cores() // CORES_PER_FIT, len(remaining))
            remaining_seconds = (time.perf_counter() - start) * len(remaining)
            if worker_count > 1 and remaining_seconds > MIN_PARALLEL_SECONDS:
                yield from _run_in_workers(remaining, worker_count, cores() // worker_count)
                return


def _run_in_workers[T](
    jobs: list[Callable[[], T]], worker_count: int, core_share: int | None
) -> Iterator[T]:
    if worker_count == 1:
        yield from (job() for job in jobs)
        return
    pool = joblib.Parallel(worker_count, return_as="generator", batch_size=1, max_nbytes=None)
    outcomes = pool(joblib.delayed(_run_job)(job, core_share) for job in jobs)
    with closing(outcomes), warnings.catch_warnings():
        # joblib takes the import of a second engine for a leak, and harmlessly renews the worker.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        for result, caught_warnings in outcomes:
            for warning in caught_warnings:
                warnings.warn(warning, stacklevel=1)
            yield result


def _run_job[T](job: Callable[[], T], core_share: int | None) -> tuple[T, list[Warning | str]]:
    """Run a job in a worker, and return its result with its warnings.

    Compilers and GPyTorch's settings are shared within a process, so a Dask worker with several
    threads gives them all to one job at a time.
    """
    if core_share is None:
        from distributed import get_worker

        core_share = get_worker().state.nthreads
    with _worker_lock, warnings.catch_warnings(record=True) as caught_warnings:
        token = _core_share.set(core_share)
        try:
            return job(), [warning.message for warning in caught_warnings]
        finally:
            _core_share.reset(token)
