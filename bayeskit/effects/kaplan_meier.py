"""The observed follow-up of fitted rows, and its Kaplan-Meier estimate."""

from dataclasses import dataclass

import numpy as np

from bayeskit.posterior import Posterior


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row was observed from `entry` to `time`, and its true value is at most `bound`."""

    entry: np.ndarray
    time: np.ndarray
    bound: np.ndarray
    is_supported: np.ndarray
    """Whether the row is exact or right-censored."""
    counts: np.ndarray
    """Each row's weight, or 1."""

    @classmethod
    def from_posterior(cls, posterior: Posterior) -> FollowUp:
        observed = posterior.observed
        y, (entry, lower, upper, _) = observed.values, observed.get_bounds()
        is_supported = (lower == y) & ((upper == y) | np.isinf(upper))
        return cls(entry, y, upper, is_supported, observed.counts)

    @property
    def first_time(self) -> float:
        """The first entry, or else 0 for a response that is never negative."""
        return float(max(self.entry.min(), min(self.time.min(), 0.0)))

    @property
    def last_time(self) -> float:
        return float(np.where(np.isinf(self.bound), self.time, self.bound).max())

    def select_rows(self, rows: np.ndarray) -> FollowUp | None:
        """Return some of the rows, or None if they have no Kaplan-Meier estimate."""
        selected = FollowUp(*(array[rows] for array in vars(self).values()))
        return selected if selected.is_supported.all() else None

    def estimate_survival(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the steps of the product-limit estimate. A row is at risk in (entry, time]."""
        is_event = self.bound == self.time
        times, indices = np.unique(self.time[is_event], return_inverse=True)
        event_counts = np.bincount(indices, self.counts[is_event])
        entered, exited = (
            np.bincount(times.searchsorted(a, "right"), self.counts, len(times) + 1).cumsum()[:-1]
            for a in (self.entry, self.time)
        )
        survival = np.cumprod(1 - event_counts / np.maximum(entered - exited, event_counts))
        survival = np.append(1.0, survival)
        return np.r_[self.first_time, times, self.last_time], np.append(survival, survival[-1])
