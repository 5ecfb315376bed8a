"""Frequency weights and sampling weights: reading them, and what follows from their kind."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayeskit.design import frames

MAX_HYPERGEOMETRIC_TOTAL = 10**9 - 1
"""NumPy's limit. Above it, sampling with replacement is indistinguishable from sampling without."""


@dataclass(frozen=True, eq=False)
class RowWeights:
    """A factor on each row's log density.

    Attributes
    ----------
    name : str
        The column.
    values : ndarray of shape (rows,)
    are_frequencies : bool
        Whether a row stands for that many identical observations. Otherwise it is one observation
        of a survey, and the values are scaled to a mean of 1 over the fitted rows.
    """

    name: str
    values: np.ndarray
    are_frequencies: bool

    @property
    def observation_counts(self) -> np.ndarray:
        """The number of observations in each row."""
        return self.values if self.are_frequencies else np.ones(len(self.values))

    def draw_observations(self, max_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the row indices of a simple random sample from the population.

        A row appears up to its frequency. A survey's rows are thinned in proportion to their
        weights, since repeating them would overstate the evidence.
        """
        counts = self.values
        if not self.are_frequencies:
            counts = rng.random(len(counts)) < counts / counts.max()
        return select_observations(counts, max_count, rng)


@dataclass(frozen=True)
class WeightColumn:
    """The column that holds a model's weights, and the `scale` by which they are divided."""

    name: str
    are_frequencies: bool
    scale: float = 1.0

    def learn_scale(self, frame: pd.DataFrame) -> Self:
        """Scale sampling weights to a mean of 1 in `frame`."""
        if self.are_frequencies:
            return self
        return replace(self, scale=float(self.read(frame).values.mean()))

    def read(self, frame: pd.DataFrame) -> RowWeights:
        """Return the validated weight of each row."""
        values, subject = frames.numeric_column(frame, self.name), f"The weight {self.name!r}"
        frames.refuse_rows(values < 0, frame.index, f"{subject} is negative")
        if self.are_frequencies:
            advice = "weights= takes frequencies. For survey weights use sampling_weights=."
            frames.refuse_rows(values % 1 != 0, frame.index, f"{subject} is fractional", advice)
        return RowWeights(self.name, values / self.scale, self.are_frequencies)

    def drop_zero_rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of positive weight. The others stand for no observation."""
        is_positive = self.read(frame).values > 0
        if not is_positive.any():
            raise ValueError(f"The weight {self.name!r} is 0 in every row.")
        return frame if is_positive.all() else frame[is_positive]


def select_observations(counts: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Repeat each row's index by its count, and keep a random subset of at most `max_count`."""
    ends = np.cumsum(counts, dtype=np.int64)
    if ends[-1] <= max_count:
        return np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    positions = rng.choice(ends[-1], max_count, replace=False)
    return np.searchsorted(ends, positions, side="right")


def split_frequencies(
    counts: np.ndarray, strata: list[np.ndarray], part_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Split each stratum's observations at random into equal parts; the result is (rows, parts)."""
    parts, assigned_count = np.zeros((len(counts), part_count), dtype=np.int64), 0
    for rows in strata:
        remaining = counts[rows].astype(np.int64)
        for index in range(part_count):
            total, share = remaining.sum(), part_count - index
            if total > MAX_HYPERGEOMETRIC_TOTAL:
                part = rng.binomial(remaining, 1 / share)
            else:
                part = rng.multivariate_hypergeometric(remaining, -(-total // share))
            # The larger parts of a stratum follow those of the previous one.
            parts[rows, (assigned_count + index) % part_count], remaining = part, remaining - part
        assigned_count += int(counts[rows].sum())
    return parts
