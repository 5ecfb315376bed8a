"""Each row's prediction from all the other rows."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Protocol, cast

import numpy as np
import pandas as pd

from bayeskit._internal import parallel
from bayeskit._internal.chunking import split_rows
from bayeskit.elpd.refits import MAX_REFITS, assign_refit_folds, refit_without
from bayeskit.inference import psis
from bayeskit.inference.chain_statistics import estimate_relative_efficiency
from bayeskit.posterior import Posterior
from bayeskit.predictive import Mixture

type Quantity = Callable[[Mixture, np.ndarray, np.ndarray], np.ndarray]
"""From some rows' distributions, responses and weights (rows, draws) to values, rows first."""


class HasLooPredictions(Protocol):
    """A `Fit`, which this layer can't import."""

    @property
    def loo_predictions(self) -> LooPredictions: ...


class LooPredictions:
    """p(y | y₋ᵢ) for every fitted row i, from draws that are weighted as in `loo`.

    Parameters
    ----------
    posterior : Posterior
        A fit's `backend`. `LooPredictions.of(fit)` returns the instance that a fit caches.
    repair : bool
        Whether rows whose Pareto k is too high are predicted by refits, of which at most ten run.
    progress : bool, optional
        Whether to show a progress bar. By default it shows in a terminal or notebook.
    """

    def __init__(
        self, posterior: Posterior, *, repair: bool = True, progress: bool | None = None
    ) -> None:
        self.posterior, self.repair, self.progress = posterior.unadjusted, repair, progress
        self._r_eff = estimate_relative_efficiency(posterior.draws.values())
        self._refits: list[tuple[np.ndarray, Posterior]] | None = None

    @staticmethod
    def of(fit: HasLooPredictions) -> LooPredictions:
        """Return a fit's cached predictions, which checks, measures and plots share.

        Parameters
        ----------
        fit : Fit

        Returns
        -------
        LooPredictions
        """
        return fit.loo_predictions

    def apply(self, quantity: Quantity) -> np.ndarray:
        """Compute a quantity of the weighted draws for every row.

        Parameters
        ----------
        quantity : callable
            Takes a block's `Mixture`, its responses (rows,) and its weights (rows, draws), and
            returns an array of shape (rows, ...).

        Returns
        -------
        ndarray of shape (rows, ...)
        """
        posterior, (rows, inverse_indices) = self.posterior, self.posterior.distinct_rows()
        y, values, flagged = posterior.observed.values, [], []
        exponents = posterior.observed.exponents[rows, None]
        for block in split_rows(len(rows), posterior.n_draws):
            log_ratios = -exponents[block] * posterior.loo_log_likelihood(rows[block])
            log_weights, k, _ = psis.smooth_log_weights(log_ratios, self._r_eff, screen=True)
            weights = np.exp(log_weights)
            values.append(quantity(posterior.conditional(rows[block]), y[rows[block]], weights))
            flagged.append(k > psis.get_pareto_k_threshold(posterior.n_draws))
        result = np.concatenate(values)
        refit_indices = np.flatnonzero(np.concatenate(flagged) & self.repair)
        for indices, predictive in self._predict_from_refits(rows, refit_indices):
            uniform_weights = np.full((len(indices), predictive.draws), 1 / predictive.draws)
            result[indices] = quantity(predictive, y[rows[indices]], uniform_weights)
        return result[inverse_indices]

    @property
    def mean(self) -> np.ndarray:
        """The predictive means, of shape (rows,)."""
        return self._moments[:, 0]

    @property
    def sd(self) -> np.ndarray:
        """The predictive standard deviations, of shape (rows,)."""
        return self._moments[:, 1]

    @cached_property
    def probabilities(self) -> pd.DataFrame:
        """The probability of each level of a binary, ordered or categorical response."""
        if not (labels := self.posterior.observed.labels):
            raise ValueError(f"{self.posterior.likelihood!r} has no levels. Use mean, sd or pit.")
        result = self.apply(
            lambda mixture, _, weights: (mixture.level_probabilities() * weights).sum(-1).T
        )
        return pd.DataFrame(
            result.clip(0, 1), index=self.posterior.data.index, columns=labels.levels
        )

    @cached_property
    def crps(self) -> np.ndarray:
        """E|Y − y| − ½ E|Y − Y′|, in the response's units: lower is better."""
        return self.apply(partial(_compute_crps, np.random.default_rng(self.posterior.seed)))

    @cached_property
    def cdf(self) -> tuple[np.ndarray, np.ndarray]:
        """P(Y < y) and P(Y ≤ y). For a censored row, the range in which they could lie."""
        is_probability = self.posterior.observed.is_probability
        upper, mass = self.apply(partial(_compute_cdf_and_mass, bool(is_probability.any()))).T
        return np.where(is_probability, upper - mass, upper).clip(0, 1), upper.clip(0, 1)

    @cached_property
    def pit(self) -> np.ndarray:
        """LOO-PIT values, drawn within the step for counts: uniform if the model is calibrated.

        There is one for each entry of `pit_rows`.
        """
        lower, upper = (bound[self.pit_rows] for bound in self.cdf)
        rng = np.random.default_rng([self.posterior.seed, 1])
        return lower + rng.random(len(lower)) * (upper - lower)

    @cached_property
    def pit_rows(self) -> np.ndarray:
        """The row index of each `pit` value: every row, or under weights a sample of them."""
        return self.posterior.sample_observations()

    @cached_property
    def _moments(self) -> np.ndarray:
        return self.apply(_compute_mean_and_sd)

    def _predict_from_refits(
        self, rows: np.ndarray, flagged: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Mixture]]:
        if self._refits is None:
            assignments = assign_refit_folds(self.posterior, rows[flagged], MAX_REFITS)
            folds = [flagged[indices] for indices in assignments]
            jobs = [partial(refit_without, self.posterior, rows[fold]) for fold in folds]
            refits = parallel.run(jobs, description="Refitting", progress=self.progress)
            self._refits = list(zip(folds, refits, strict=True))
        for fold, refit in self._refits:
            for block in split_rows(len(fold), self.posterior.n_draws):
                data = self.posterior.data.iloc[rows[fold[block]]]
                yield fold[block], cast(Mixture, refit.predict(data))


def _compute_mean_and_sd(predictive: Mixture, _: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return predictive.combine_moments(*predictive.moments(), weights).T


def _compute_cdf_and_mass(
    with_mass: bool, predictive: Mixture, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    # The base method uses the same draws of a new group's effects as `cdfs` does.
    mass = np.exp(Mixture.log_densities(predictive, y)) if with_mass else 0.0
    if with_mass and predictive.likelihood.has_limits:
        y = predictive.likelihood.get_upper_bound(y[:, None], **predictive.parameters(slice(None)))
    return np.column_stack([(weights * term).sum(axis=1) for term in (predictive.cdfs(y), mass)])


def _compute_crps(
    rng: np.random.Generator, predictive: Mixture, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    repeats = -(-4000 // predictive.draws)
    errors = np.hstack([predictive.replicates(seed=rng) for _ in range(repeats)]) - y[:, None]
    weights = np.tile(np.broadcast_to(weights, (len(y), predictive.draws)), repeats)
    order = np.argsort(errors, axis=1)
    errors, weights = (np.take_along_axis(array, order, axis=1) for array in (errors, weights))
    weights /= weights.sum(axis=1, keepdims=True)
    # Twice the pinball loss of each value, at its quantile level, averages to the CRPS.
    level = weights.cumsum(axis=1) - weights / 2
    return 2 * (weights * errors * ((errors > 0) - level)).sum(axis=1)
