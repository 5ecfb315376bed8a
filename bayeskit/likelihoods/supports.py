"""The sets of values that a response can take."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayeskit.maths import Value


@dataclass(frozen=True)
class Support:
    """The set of values that a response can take.

    Parameters
    ----------
    description : str
        For messages.
    contains : callable
        Maps `y`, and parameters by name, to a boolean array.
    discrete : bool
        Whether the values are integers.
    """

    description: str
    contains: Callable[..., np.ndarray]
    discrete: bool = False


def _is_count(y: np.ndarray, trials: Value = math.inf, **_: Value) -> np.ndarray:
    is_integer = np.isfinite(y) & (y == np.floor(y)) & (trials == np.floor(trials))
    return is_integer & (y >= 0) & (y <= trials)


REAL = Support("finite numbers", lambda y, **_: np.isfinite(y))
POSITIVE = Support("numbers above 0", lambda y, **_: np.isfinite(y) & (y > 0))
UNIT = Support("numbers strictly between 0 and 1", lambda y, **_: (y > 0) & (y < 1))
COUNT = Support("whole numbers from 0 up", _is_count, discrete=True)
SUCCESSES = Support("whole numbers from 0 to a whole number of trials", _is_count, discrete=True)
BINARY = Support("0 and 1, or two labels", lambda y, **_: _is_count(y, 1), discrete=True)


class Bounds(NamedTuple):
    """Each row was observed from `entry`, and its true value is from `lower` to `upper`."""

    entry: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    is_at_limit: np.ndarray
    """Whether a limit of the model censors the row, and not a column that marks it."""


@dataclass(frozen=True)
class Circle:
    """Angles, reported from `start` to `start + period`."""

    start: float
    period: float

    def wrap(self, angles: Value) -> np.ndarray:
        return (angles - self.start) % self.period + self.start

    def compute_mean(
        self, angles: np.ndarray, variances: Value = 0.0, weights: Value = None
    ) -> tuple[Value, Value]:
        """Return the circular mean and sd of a mixture along the last axis."""
        unit = self.period / math.tau
        vectors = np.exp(1j * angles / unit - variances / (2 * unit**2))
        resultant = vectors.mean(axis=-1) if weights is None else (weights * vectors).sum(axis=-1)
        sd = np.sqrt(-2 * np.log(np.abs(resultant).clip(1e-300, 1)))
        return self.wrap(unit * np.angle(resultant)), unit * sd

    def align(self, angles: np.ndarray, mean: Value = None) -> np.ndarray:
        """Shift each angle by whole periods to within half a period of the last axis's mean."""
        mean = self.compute_mean(angles)[0] if mean is None else mean
        return angles - self.period * np.round((angles - mean[..., None]) / self.period)
