"""The interface of all predictions, and the implementation that stores only draws."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from bayeskit._internal.chunking import split_rows
from bayeskit._internal.validation import check_count, get_interval_levels
from bayeskit.likelihoods.supports import Circle

type Seed = int | np.random.Generator | None

MIN_SIMULATIONS = 4000

MIN_PAIRED_SAMPLES = 100
"""Fewer unseeded samples get new posterior draws, so that a loop of calls covers the posterior."""


def is_paired(sample_count: int, seed: Seed) -> bool:
    """Whether a call of `sample` uses the posterior draws that `pairing_seed` selects."""
    return seed is None and sample_count >= MIN_PAIRED_SAMPLES


class Predictive:
    """A distribution for each row.

    Attributes
    ----------
    index : pandas.Index
        The labels of the rows.
    draws : int
        The number of draws that the distribution averages over.
    notes : tuple of str
        Each approximation beyond Monte Carlo error, and each caveat on the rows.
    pairing_seed : int or None
        Selects the posterior draws of an unseeded `sample`. Predictions of one fit share it.
    circle : Circle or None
        For angles, the range of the results. Means and sds are then circular, and quantiles are
        measured from the direction opposite the mean.
    new_groups : dict of str to list of str
        For each grouping factor, the labels that were not in the fitted data.
    """

    notes: tuple[str, ...] = ()
    pairing_seed: int | None = None
    circle: Circle | None = None

    def __init__(self, index: pd.Index, draws: int) -> None:
        self.index, self.draws = index, draws
        self.new_groups: dict[str, list[str]] = {}

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        table = self.to_frame() if len(self) <= 1000 else f"Predictions for {len(self):,} rows"
        return f"{table}\n{self.note}".strip("\n")

    @property
    def note(self) -> str:
        """The `notes` as one string."""
        return " ".join(self.notes)

    def add_notes(self, *texts: str) -> Self:
        """Append notes, omitting empty ones and duplicates.

        Parameters
        ----------
        *texts : str

        Returns
        -------
        Predictive
            This prediction.
        """
        self.notes = tuple(dict.fromkeys(filter(None, (*self.notes, *texts))))
        return self

    @property
    def mean(self) -> np.ndarray:
        """The mean of each row, of shape (rows,)."""
        return self._mean_and_sd[0]

    @property
    def sd(self) -> np.ndarray:
        """The standard deviation of each row, of shape (rows,)."""
        return self._mean_and_sd[1]

    def quantile(self, p: ArrayLike) -> np.ndarray:
        """Compute quantiles of each row.

        Parameters
        ----------
        p : float or array_like
            Probabilities strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (*p.shape, rows)
        """
        p = np.asarray(p, dtype=float)
        if not np.all((p > 0) & (p < 1)):
            raise ValueError(f"Probabilities must lie strictly between 0 and 1, not {p}.")
        quantiles = self._map_blocks(lambda rows: self._compute_quantiles(rows, p.ravel()), p.size)
        return quantiles.reshape(*p.shape, len(self))

    def interval(self, prob: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Compute each row's central interval.

        Parameters
        ----------
        prob : float
            The probability of the central interval.

        Returns
        -------
        lower, upper : ndarray of shape (rows,)
        """
        lower, upper = self.quantile(get_interval_levels(prob))
        return lower, upper

    def sample(self, n: int = 1000, seed: Seed = None) -> np.ndarray:
        """Draw joint samples: the rows of each sample share one posterior draw.

        Parameters
        ----------
        n : int
            The number of samples.
        seed : int or numpy.random.Generator, optional
            Selects the posterior draws and the noise. Without it the noise is random, and for n of
            100 or more every prediction of one regression uses the same posterior draws.

        Returns
        -------
        ndarray of shape (n, rows)
        """
        check_count(n, "n", 0)
        rng = np.random.default_rng(seed)
        selector = np.random.default_rng(self.pairing_seed) if is_paired(n, seed) else rng
        draw_indices = selector.choice(self.draws, n, replace=n > self.draws)
        return self._sample_jointly(draw_indices, rng)

    def log_density(self, y: ArrayLike) -> np.ndarray:
        """Compute each row's log density, or log probability.

        Parameters
        ----------
        y : array_like of shape (rows,), or a scalar
            A value of the response for each row.

        Returns
        -------
        ndarray of shape (rows,)
        """
        y = self._validate_values(y)
        return self._map_blocks(lambda rows: self._compute_log_density(rows, y[rows, None]))[0]

    def cdf(self, y: ArrayLike) -> np.ndarray:
        """Compute each row's P(Y ≤ y).

        Parameters
        ----------
        y : array_like of shape (rows,), or a scalar
            A value of the response for each row.

        Returns
        -------
        ndarray of shape (rows,)
        """
        y = self._validate_values(y)
        return self._map_blocks(lambda rows: self._compute_cdf(rows, y[rows, None]))[0]

    def to_frame(self, prob: float = 0.9) -> pd.DataFrame:
        """Summarise each row.

        Parameters
        ----------
        prob : float
            The probability of the central interval.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper`; for an ordered or categorical response, the
            probability of each level.
        """
        lower, upper = self.interval(prob)
        columns = {"mean": self.mean, "sd": self.sd, "lower": lower, "upper": upper}
        return pd.DataFrame(columns, index=self.index)

    def combine_moments(
        self, means: np.ndarray, variances: np.ndarray, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute the mean and sd of a mixture from those of its components.

        Parameters
        ----------
        means, variances : ndarray of shape (rows, components)
        weights : ndarray, optional
            They sum to 1 along the last axis; by default they are equal.

        Returns
        -------
        ndarray of shape (2, rows)
        """
        if self.circle:
            return np.array(self.circle.compute_mean(means, variances, weights))

        def average(values: np.ndarray) -> np.ndarray:
            return values.mean(axis=1) if weights is None else (weights * values).sum(axis=1)

        mean = average(means)
        return np.array([mean, np.sqrt(average(variances + (means - mean[:, None]) ** 2))])

    @cached_property
    def _mean_and_sd(self) -> np.ndarray:
        return self._map_blocks(self._compute_mean_and_sd, 2)

    def _map_blocks(self, compute: Callable[[slice], ArrayLike], width: int = 1) -> np.ndarray:
        result = np.empty((width, len(self)))
        for rows in split_rows(len(self), self.draws):
            result[:, rows] = compute(rows)
        return result

    def _validate_values(self, y: ArrayLike) -> np.ndarray:
        y = np.asarray(y, dtype=float)
        if y.shape not in ((), (len(self),), (len(self), 1)):
            raise ValueError(f"Give one value for each of the {len(self)} rows, not {y.shape}.")
        if np.isnan(y).any():
            raise ValueError("The values to score have missing entries.")
        return np.broadcast_to(y.ravel(), len(self))

    def _sample_rows(
        self, rows: slice, draw_indices: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a value for each of `rows` under each of `draw_indices`."""
        raise NotImplementedError

    def _sample_jointly(self, draw_indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return (draws, rows). By default the rows are independent given a draw."""
        count = len(draw_indices)
        return self._map_blocks(lambda rows: self._sample_rows(rows, draw_indices, rng).T, count)

    def _simulate_rows(self, rows: slice) -> np.ndarray:
        """Return at least `MIN_SIMULATIONS` values for each row, deterministically."""
        draw_indices = np.arange(self.draws).repeat(-(-MIN_SIMULATIONS // self.draws))
        return self._sample_rows(rows, draw_indices, np.random.default_rng(rows.start))

    def _compute_mean_and_sd(self, rows: slice) -> ArrayLike:
        return self.combine_moments(self._simulate_rows(rows), np.zeros((1, 1)))

    def _align_values(self, values: np.ndarray, rows: slice) -> np.ndarray:
        """Put angles on the turn about their row's mean, where they can be sorted."""
        return self.circle.align(values, self.mean[rows]) if self.circle else values

    def _compute_quantiles(self, rows: slice, p: np.ndarray) -> np.ndarray:
        ordered = np.sort(self._align_values(self._simulate_rows(rows), rows), axis=1)
        return ordered[:, np.ceil(p * ordered.shape[1] - 1e-9).astype(int) - 1].T

    def _compute_cdf(self, rows: slice, y: np.ndarray) -> np.ndarray:
        return (self._simulate_rows(rows) <= y).mean(axis=1)

    def _compute_log_density(self, rows: slice, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Draws(Predictive):
    """A distribution given by draws. Its density is a kernel density estimate.

    Parameters
    ----------
    values : callable
        Maps a slice of rows to an array of shape (rows, draws).
    index : pandas.Index
        The labels of the rows.
    draws : int
        The number of draws.
    """

    def __init__(
        self, values: Callable[[slice], np.ndarray], index: pd.Index, draws: int = 4000
    ) -> None:
        super().__init__(index, draws)
        self.values = values

    def _sample_rows(
        self, rows: slice, draw_indices: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return self.values(rows)[:, draw_indices]

    def _simulate_rows(self, rows: slice) -> np.ndarray:
        return self.values(rows)

    def _compute_log_density(self, rows: slice, y: np.ndarray) -> np.ndarray:
        pairs = zip(self.values(rows), y, strict=True)
        return np.concatenate([scipy.stats.gaussian_kde(row).logpdf(x) for row, x in pairs])
