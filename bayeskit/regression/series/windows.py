"""The neighbours in time on which each row is conditioned.

An AR(p) process is Markov in p consecutive values. So a row depends on the rows of one side only as
far as the nearest run of p consecutive times, and on none beyond it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayeskit.maths import Value


class SeriesRows(NamedTuple):
    """Each row's series, and its time in steps."""

    codes: Value
    times: Value


class Windows(NamedTuple):
    """The neighbours of some rows. Rows whose neighbours have the same lags share a pattern."""

    neighbours: np.ndarray
    """Row indices as (rows, width), padded with -1."""
    patterns: np.ndarray
    """Each row's index into `offsets`."""
    offsets: np.ndarray
    """Each neighbour's time less the row's, as (patterns, width), padded with 0."""

    def select_rows(self, selection: slice | np.ndarray) -> Windows:
        """Return the windows of some of the rows."""
        return Windows(self.neighbours[selection], self.patterns[selection], self.offsets)


def get_max_width(order: int) -> int:
    """The most neighbours on one side. Where they include no run, conditioning is approximate."""
    return 1 if order == 1 else 2 * order + 4


@dataclass(frozen=True, eq=False)
class Timeline:
    """Rows in any order, under a process of some `order`. Lags are rounded if `is_regular`."""

    rows: SeriesRows
    order: int
    is_regular: bool

    @cached_property
    def sorted_indices(self) -> np.ndarray:
        """The row indices by series and then by time."""
        return np.lexsort((self.rows.times, self.rows.codes))

    @cached_property
    def gaps(self) -> np.ndarray:
        """The time since the previous row of the same series, and NaN for a series' first row."""
        indices, gaps = self.sorted_indices, np.full(len(self.rows.times), np.nan)
        is_continued = np.diff(self.rows.codes[indices]) == 0
        gaps[indices[1:][is_continued]] = np.diff(self.rows.times[indices])[is_continued]
        return gaps

    @cached_property
    def positions(self) -> np.ndarray:
        """Times whose differences within a series are the lags."""
        if not self.is_regular:
            return self.rows.times
        positions = np.empty(len(self.gaps))
        positions[self.sorted_indices] = np.nancumsum(np.rint(self.gaps[self.sorted_indices]))
        return positions

    def label_distinct_times(self) -> np.ndarray:
        """Return a code for each row, shared by the rows of one series and time."""
        gaps, labels = self.gaps[self.sorted_indices], np.empty(len(self.gaps), dtype=int)
        is_repeated = (np.rint(gaps) if self.is_regular else gaps) == 0
        labels[self.sorted_indices] = np.cumsum(~is_repeated) - 1
        return labels

    def find_windows(self, sides: tuple[int, ...], is_known: np.ndarray | bool = True) -> Windows:
        """Find each row's neighbours among the other known rows: -1 is the past, 1 the future.

        `is_known` is one mask, or one for each of `sides`. By default all rows are known.
        """
        masks = np.broadcast_to(is_known, (len(sides), len(self.gaps)))
        neighbours = np.hstack(
            [self._find_side(*pair)[0] for pair in zip(sides, masks, strict=True)]
        )
        offsets = (self.positions[neighbours] - self.positions[:, None]) * (neighbours >= 0)
        # Sorting rows as bytes is several times faster than np.unique along an axis.
        keys = np.ascontiguousarray(offsets + 0.0).view(f"V{offsets[0].nbytes}").ravel()
        _, first_indices, patterns = np.unique(keys, return_index=True, return_inverse=True)
        return Windows(neighbours, patterns, offsets[first_indices])

    def count_truncated_windows(self) -> int:
        """Count the rows whose nearest run in the past lies beyond `get_max_width`."""
        return int(self._find_side(-1, np.ones(len(self.gaps), dtype=bool))[1].sum())

    def _find_side(self, side: int, is_known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the neighbours, nearest first, and a mask of the truncated windows."""
        indices, codes = self.sorted_indices[::side], self.rows.codes
        candidates = np.append(indices[is_known[indices]], -1)
        ranks = np.empty_like(indices)
        ranks[indices] = np.cumsum(is_known[indices])
        columns, run_lengths = [], np.zeros(len(indices), dtype=int)
        is_open, previous = np.ones(len(indices), dtype=bool), np.full(len(indices), np.nan)
        for depth in range(get_max_width(self.order) + 1):
            neighbours = candidates[np.minimum(ranks + depth, len(candidates) - 1)]
            is_open &= (run_lengths < self.order) & (neighbours >= 0) & (codes[neighbours] == codes)
            if depth == self.order and not is_open.any():
                break
            columns.append(np.where(is_open, neighbours, -1))
            is_adjacent = np.abs(self.positions[neighbours] - previous) == 1
            run_lengths, previous = run_lengths * is_adjacent + 1, self.positions[neighbours]
        return np.column_stack(columns[: get_max_width(self.order)]), is_open
