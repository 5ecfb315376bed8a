"""Adaptive multiple importance sampling (Cornuet et al., 2012).

Each batch is drawn from a Student-t for each mode, fitted to the weighted draws so far, and every
draw is weighted against the mixture of all batches. ArviZ smooths the weights, and its Pareto k
measures their reliability. The same draws can be reweighted to the posterior without any one row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t

from bayeskit.inference.optimization import Mode

MAX_PARETO_K = 0.7
FINITE_VARIANCE_K = 0.5
BATCH_SIZE = 400
MAX_PROPOSALS = 30  # per unit of the target ESS

type LogDensity = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Weights:
    """Smoothed, normalised log weights and their Pareto k."""

    log: np.ndarray
    pareto_k: float

    @classmethod
    def from_log_ratios(cls, log_ratios: np.ndarray) -> Self:
        from bayeskit.inference.psis import smooth_log_weights  # a slow import

        log, pareto_k, _ = smooth_log_weights(np.maximum(log_ratios - log_ratios.max(), -600)[None])
        return cls(log[0], float(pareto_k[0]))

    @property
    def ess(self) -> float:
        return _compute_ess(self.log)

    def is_reliable(self, min_ess: float) -> bool:
        return self.pareto_k < MAX_PARETO_K and self.ess >= min_ess


class AdaptiveImportanceSampler:
    """Draws from a growing mixture, starting with the normal approximations in `modes`.

    `evaluate` maps (draws, size) points to the log posterior and log p(yᵢ | y₋ᵢ), as (draws, rows).
    Methods that take a `row` target the posterior without that row.
    """

    def __init__(
        self,
        evaluate: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
        row_count: int,
        modes: list[Mode],
        log_masses: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._evaluate, self.rng = evaluate, rng
        self.points = np.empty((0, len(modes[0].point)))
        self.log_likelihood = np.empty((0, row_count))
        self._log_posterior, self._log_proposal = np.empty(0), np.empty(0)
        self._proposals: list[tuple[int, LogDensity]] = []
        shares = np.exp((log_masses - log_masses.max()) / 2)
        for mode, share in zip(modes, shares / shares.sum(), strict=True):
            self.add_proposal(mode.point, 1.2 * mode.covariance, max(20, int(BATCH_SIZE * share)))
        self.modes = [modes[i] for i in np.argsort(-log_masses)]
        self._adapted_modes = list(self.modes)

    @property
    def log_evidence(self) -> float:
        """The mixture's components are weighted by their counts, so this sum is a mean."""
        return float(logsumexp(self.compute_log_ratios()))

    @property
    def covariance(self) -> np.ndarray:
        """The covariance of the draws about the mode that has most mass."""
        return self._adapted_modes[0].covariance

    def compute_log_ratios(self, row: int | None = None) -> np.ndarray:
        log_ratios = self._log_posterior - self._log_proposal
        return log_ratios if row is None else log_ratios - self.log_likelihood[:, row]

    def compute_weights(self, row: int | None = None) -> Weights:
        return Weights.from_log_ratios(self.compute_log_ratios(row))

    def sample_until(self, target_ess: float, min_ess: float) -> Weights:
        """Draw until `target_ess`, or `min_ess` if efficiency is low, or the proposal limit."""
        while not (weights := self.compute_weights()).is_reliable(target_ess):
            draw_count = len(self.points)
            is_sufficient = draw_count > 6 * target_ess and weights.is_reliable(min_ess)
            if is_sufficient or draw_count > MAX_PROPOSALS * target_ess:
                break
            self.adapt_proposal(weights, max(BATCH_SIZE, draw_count // 8))
        return weights

    def adapt_proposal(self, weights: Weights, count: int, row: int | None = None) -> None:
        """Cover a heavy tail if the ESS is high, and otherwise match each mode's moments again."""
        has_heavy_tail = weights.pareto_k >= (MAX_PARETO_K if row is None else FINITE_VARIANCE_K)
        if has_heavy_tail and weights.ess > len(weights.log) / 5:
            self._add_tail_proposals(count, row)
        else:
            self._add_matched_proposals(count, row)

    def add_proposal(self, mean: np.ndarray, shape: np.ndarray, count: int) -> None:
        """Add `count` draws from a Student-t."""
        proposal = _StudentT(mean, shape)
        self.add_draws(proposal.sample(count, self.rng), proposal)

    def add_draws(self, points: np.ndarray, log_density: LogDensity) -> None:
        """Add draws from a proposal with this normalised log density."""
        log_posterior, log_likelihood = self._evaluate(points)
        terms = [np.log(count) + proposal(points) for count, proposal in self._proposals]
        log_mixture = logsumexp(terms, axis=0) if terms else np.full(len(points), -np.inf)
        self._proposals.append((len(points), log_density))
        self.points = np.vstack([self.points, points])
        self._log_proposal = np.logaddexp(
            np.append(self._log_proposal, log_mixture),
            np.log(len(points)) + log_density(self.points),
        )
        self._log_posterior = np.append(self._log_posterior, log_posterior)
        self.log_likelihood = np.vstack([self.log_likelihood, log_likelihood])

    def resample(self, weights: Weights, chain_count: int, draw_count: int) -> np.ndarray:
        """Equally weighted points, as (chains, draws, size).

        The chains resample disjoint subsets, so that R-hat compares independent samples.
        """
        chains = []
        for chain in range(chain_count):
            indices = np.arange(chain, len(self.points), chain_count)
            cumulative = np.cumsum(np.exp(weights.log[indices]))
            levels = (self.rng.uniform() + np.arange(draw_count)) / draw_count * cumulative[-1]
            chains.append(self.rng.permutation(indices[np.searchsorted(cumulative, levels)]))
        return self.points[np.array(chains)]

    def _add_matched_proposals(self, count: int, row: int | None) -> None:
        """About each mode, draw from a Student-t with the moments of the draws nearest to it."""
        log_weights = self.compute_log_ratios(row)
        while _compute_ess(log_weights) < min(3 * self.points.shape[1], len(log_weights) / 20):
            log_weights = 0.8 * log_weights  # tempering keeps a few draws from setting the moments
        points, weights = self.points, softmax(log_weights)
        nearest = np.argmax(
            [_StudentT(mode.point, mode.covariance)(points) for mode in self._adapted_modes], 0
        )
        shares = np.bincount(nearest, weights)
        # A minor mode is oversampled, since without one row it may be a major one.
        counts = np.rint(count * shares**0.5 / np.sqrt(shares).sum()).astype(int)
        for i in np.flatnonzero(counts >= 10).tolist():
            mode = self._match_moments(i, points[nearest == i], weights[nearest == i] / shares[i])
            if row is None:
                self._adapted_modes[i] = mode
            self.add_proposal(mode.point, mode.covariance, counts[i])

    def _match_moments(self, index: int, points: np.ndarray, weights: np.ndarray) -> Mode:
        mean, ess, previous = weights @ points, 1 / (weights @ weights), self._adapted_modes[index]
        scatter = (points - mean).T @ (weights[:, None] * (points - mean))
        sd = np.sqrt((ess * scatter.diagonal() + 20 * previous.covariance.diagonal()) / (ess + 20))
        # Correlations outnumber variances, so they are shrunk more towards their initial values.
        weight, initial = ess / (ess + len(mean) ** 2 / 2), self.modes[index].covariance
        empirical = _to_correlation(scatter + 1e-9 * initial)  # a single draw has no scatter
        correlation = weight * empirical + (1 - weight) * _to_correlation(initial)
        return Mode(mean, previous.value, correlation * np.outer(sd, sd))

    def _add_tail_proposals(self, count: int, row: int | None) -> None:
        """Draw about the points of highest weight, where the mixture's density is too low."""
        log_weights = self.compute_log_ratios(row)
        indices = np.argsort(-log_weights)[:20]
        weights = softmax(log_weights[indices])
        for index in self.rng.choice(indices, 8, p=weights**2 / (weights @ weights)):
            self.add_proposal(self.points[index], 0.5 * self.covariance, count // 8)


class _StudentT:
    """It whitens first, since SciPy rejects a shape matrix whose scales differ greatly."""

    def __init__(self, mean: np.ndarray, shape: np.ndarray) -> None:
        self.mean, self.root = mean, np.linalg.cholesky(shape)
        self.standard = multivariate_t(np.zeros(len(mean)), df=max(8, len(mean)))

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        draws = self.standard.rvs(count, random_state=rng).reshape(count, -1)
        return self.mean + draws @ self.root.T

    def __call__(self, points: np.ndarray) -> np.ndarray:
        z = np.linalg.solve(self.root, (points - self.mean).T).T
        return self.standard.logpdf(z) - np.log(self.root.diagonal()).sum()


def _compute_ess(log_weights: np.ndarray) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def _to_correlation(covariance: np.ndarray) -> np.ndarray:
    return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
