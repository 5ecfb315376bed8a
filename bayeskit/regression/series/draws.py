"""Conditioning and simulation under each draw of a process, with draws on the last axis."""

from collections.abc import Sequence

import numpy as np

from bayeskit.regression.series.process import regress_on_neighbours
from bayeskit.regression.series.windows import Timeline, Windows

MAX_CACHED_PATTERNS = 64


class ProcessDraws:
    """Draws of a unit-variance process, as one vector for each partial autocorrelation."""

    def __init__(self, partials: Sequence[np.ndarray]) -> None:
        self.partials, self.draw_count = partials, len(partials[0])
        self._cache: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    def condition(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """Return coefficients as (rows, width, draws), and residual sds as (rows, draws)."""
        used_patterns, inverse_indices = np.unique(windows.patterns, return_inverse=True)
        parts = [self._condition_pattern(windows.offsets[pattern]) for pattern in used_patterns]
        coefficients, sds = zip(*parts, strict=True)
        return np.array(coefficients)[inverse_indices], np.array(sds)[inverse_indices]

    def simulate(self, timeline: Timeline, rng: np.random.Generator) -> np.ndarray:
        """Draw the process at rows with distinct times, as (rows, draws)."""
        windows = timeline.find_windows((-1,))
        process = rng.standard_normal((len(windows.patterns), self.draw_count))
        for row in timeline.sorted_indices.tolist():
            coefficients, sd = self._condition_pattern(windows.offsets[windows.patterns[row]])
            mean = (coefficients * process[windows.neighbours[row]]).sum(axis=0)
            process[row] = mean + sd * process[row]
        return process

    def _condition_pattern(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if (cached := self._cache.get(key := offsets.tobytes())) is not None:
            return cached
        used, sds = regress_on_neighbours(self.partials, offsets[offsets != 0])
        coefficients = np.zeros((len(offsets), self.draw_count))
        coefficients[offsets != 0] = used
        if len(self._cache) >= MAX_CACHED_PATTERNS:
            self._cache.clear()
        self._cache[key] = coefficients, sds
        return coefficients, sds


def combine_neighbours(coefficients: np.ndarray, neighbour_values: np.ndarray) -> np.ndarray:
    """Sum the products of (rows, width, draws) and (rows, width, ..., draws) over the width."""
    return np.einsum("rws,rw...s->r...s", coefficients, neighbour_values)
