"""The NUTS driver: one nutpie sampler for each chain.

nutpie passes its initialiser a seed rather than a chain index, and chains initialise in any order.
Only a sampler with a single chain can therefore be given a specific initial point.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import nutpie
import pyarrow
from nutpie.compiled_pyfunc import from_pyfunc

type Initialiser = Callable[[int], np.ndarray]
type ModelFactory = Callable[[Initialiser], Any]
"""Builds a nutpie model with the given initialiser, whose trace has the one variable "z"."""

type LogDensity = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Returns the log density at a point, and its gradient."""


@dataclass(frozen=True)
class SamplerConfig:
    """The warm-up length, step size target, thinning interval and tree depth limit of NUTS."""

    tune: int
    target_accept: float = 0.8
    thin: int = 1
    max_depth: int = 10


def sample_chains(
    build_model: ModelFactory,
    starts: np.ndarray,
    config: SamplerConfig,
    draws: int,
    seed: int,
    cores: int = 1,
    report_progress: Callable[[int], Any] | None = None,
    on_error: Callable[[BaseException], Any] = lambda error: None,
) -> tuple[np.ndarray, np.ndarray]:
    """Run one chain from each start. Any exception, KeyboardInterrupt included, stops all chains.

    Parameters
    ----------
    build_model
        Builds the nutpie model of one chain.
    starts
        The initial points, of shape (chains, dimensions).
    config
        The sampler's settings.
    draws
        The number of draws to keep from each chain.
    seed
        Determines the draws, whatever the value of `cores`.
    cores
        The maximum number of concurrent chains.
    report_progress
        Receives the number of iterations completed by all chains, warm-up included.
    on_error
        Receives an exception before the chains are cancelled, which waits for their current draws.

    Returns
    -------
    points : ndarray of shape (chains, draws, dimensions)
    diverging : boolean ndarray of shape (chains, draws)
    """
    seeds = np.random.default_rng(seed).integers(2**63, size=len(starts)).tolist()
    iteration_counts = [0] * len(starts)

    def record_progress(report: Callable[[int], Any], chain: int, states: list[Any]) -> None:
        iteration_counts[chain] = states[0].finished_draws
        report(sum(iteration_counts))

    def start_chain(chain: int) -> Any:
        return nutpie.sample(
            build_model(lambda _: np.array(starts[chain], dtype=float)),
            draws=draws * config.thin,
            tune=config.tune,
            chains=1,
            cores=1,
            seed=seeds[chain],
            target_accept=config.target_accept,
            maxdepth=config.max_depth,
            progress_bar=False,
            progress_callback=report_progress and partial(record_progress, report_progress, chain),
            return_raw_trace=True,
            blocking=False,  # a blocking run catches KeyboardInterrupt and returns a partial trace
        )

    running: deque[Any] = deque()
    traces = []
    try:
        for chain in range(len(starts)):
            while len(running) < min(cores, len(starts) - chain):
                running.append(start_chain(chain + len(running)))
            traces.append(_read_trace(running[0].wait(), config, draws))
            running.popleft()
    except BaseException as error:
        on_error(error)
        for sampler in running:
            sampler.cancel()
        raise
    points, diverging = zip(*traces, strict=True)
    return np.array(points), np.array(diverging)


def sample_python_density(
    log_density: LogDensity, starts: np.ndarray, config: SamplerConfig, draws: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run `sample_chains` on a Python function, one chain at a time since it holds the GIL.

    Parameters
    ----------
    log_density
        Called in nutpie's thread. An exception that it raises is raised again in the caller's.
    starts, config, draws, seed
        As in `sample_chains`.

    Returns
    -------
    points, diverging
        As in `sample_chains`.
    """
    errors: list[BaseException] = []

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        """An exception would panic nutpie's thread, so the chain ends by diverging instead."""
        if not errors:
            try:
                return log_density(point)
            except BaseException as error:
                errors.append(error)
        return -np.inf, np.zeros_like(point)

    def build_model(initialise: Initialiser) -> Any:
        return from_pyfunc(
            starts.shape[1],
            lambda: evaluate,
            lambda *_: lambda point: {"z": point},
            [np.dtype(float)],
            [starts.shape[1:]],
            ["z"],
            make_initial_point_fn=initialise,
        )

    with suppress(RuntimeError):  # `errors` records it, after any exception that caused it
        result = sample_chains(build_model, starts, config, draws, seed, on_error=errors.append)
    if errors:
        raise errors[0]
    return result


def _read_trace(trace: Any, config: SamplerConfig, draws: int) -> tuple[np.ndarray, np.ndarray]:
    [posterior], [statistics] = trace.get_arrow_trace()
    points = pyarrow.array(posterior["z"]).flatten().to_numpy()
    points = points.reshape(config.tune + draws * config.thin, -1)[config.tune :: config.thin]
    diverging = pyarrow.array(statistics["diverging"]).to_numpy(zero_copy_only=False)[config.tune :]
    return points, diverging.reshape(draws, config.thin).any(axis=1)
