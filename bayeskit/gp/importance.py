"""Importance sampling of a GP's hyperparameters: the initial proposals, and leave-one-out."""

import numpy as np
from scipy.special import logsumexp, softmax

from bayeskit.gp.curvature import refine_covariance
from bayeskit.gp.target import Target
from bayeskit.inference.importance import (
    BATCH_SIZE,
    FINITE_VARIANCE_K,
    AdaptiveImportanceSampler,
    Weights,
)
from bayeskit.inference.optimization import Mode

MAX_OVERSAMPLED_ROWS = 100  # up to this size draws are cheap, so the accuracy targets are higher
MIN_LOO_ESS = 40


class HyperparameterSampler(AdaptiveImportanceSampler):
    """Starts from the Laplace approximation at each mode, and from the prior."""

    def __init__(self, target: Target, modes: list[Mode], rng: np.random.Generator) -> None:
        self.target = target
        modes = [refine_covariance(target, m) for m in modes if m.value > modes[0].value - 10]
        log_masses = np.array([m.value + np.linalg.slogdet(m.covariance)[1] / 2 for m in modes])
        if target.space.size > 12:
            modes = [_match_gradient_moments(target, mode, rng) for mode in modes]
        super().__init__(self._evaluate_points, target.row_count, modes, log_masses, rng)
        # Draws from the prior bound the weights wherever the data is uninformative.
        self.add_draws(target.space.sample(BATCH_SIZE // 10, rng), target.space.compute_log_prior)

    def _evaluate_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_posterior, loo = self.target.evaluate_loo(points)
        return log_posterior, loo.log_likelihood

    def compute_loo(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's score and Pareto k, and whether the proposal was adapted to it."""
        is_adapted = np.zeros(self.target.row_count, dtype=bool)
        weights = [self.compute_weights(row) for row in range(self.target.row_count)]
        max_draws = len(self.points) + 10 * BATCH_SIZE
        for row in np.argsort([w.ess for w in weights]):
            for attempt in range(5):
                is_precise = is_adapted[row] or self._is_precise(row, weights[row])
                is_reliable = is_precise and weights[row].is_reliable(MIN_LOO_ESS)
                if is_reliable or len(self.points) > max_draws:
                    break
                if len(weights[row].log) == len(self.points):  # else first try other rows' draws
                    is_adapted[row] = True
                    if weights[row].ess < MIN_LOO_ESS and attempt < 2:
                        self._add_loo_proposal(row, BATCH_SIZE // 2)
                    else:
                        self.adapt_proposal(weights[row], BATCH_SIZE // 2, row)
                weights[row] = self.compute_weights(row)
        scores = [
            logsumexp(w.log + self.log_likelihood[: len(w.log), i]) for i, w in enumerate(weights)
        ]
        return np.array(scores), np.array([w.pareto_k for w in weights]), is_adapted

    def _add_loo_proposal(self, row: int, count: int) -> None:
        """Draw about the mode of the posterior without a row."""
        start = self.points[self.compute_log_ratios(row).argmax()]
        target = self.target.drop_row(row)
        mode = refine_covariance(target, target.find_mode(start, self.covariance, tolerance=0.05))
        self.add_proposal(mode.point, 1.2 * mode.covariance, count)

    def _is_precise(self, row: int, weights: Weights) -> bool:
        """Whether the score's Monte Carlo error is small despite a moderately heavy tail."""
        if weights.pareto_k < FINITE_VARIANCE_K or self.target.row_count > MAX_OVERSAMPLED_ROWS:
            return True
        shares = softmax(weights.log + self.log_likelihood[: len(weights.log), row])
        return bool(np.linalg.norm(shares - np.exp(weights.log)) < 0.015)


def _match_gradient_moments(target: Target, mode: Mode, rng: np.random.Generator) -> Mode:
    """In many dimensions the mass lies away from the mode. Shift and scale the normal until the
    gradient g has E[g] = 0 and E[−gⱼ (uⱼ − meanⱼ)] = 1 under it, as under the posterior."""
    mean, covariance = mode.point, mode.covariance
    for rate in np.linspace(0.6, 0.2, 8):
        steps = rng.standard_normal((20, len(mean))) @ np.linalg.cholesky(covariance).T
        steps = np.vstack([steps, -steps])
        gradients = np.array([target(mean + step).gradient for step in steps])
        max_shift = 2 * np.sqrt(covariance.diagonal())
        mean = mean + rate * np.clip(covariance @ gradients.mean(axis=0), -max_shift, max_shift)
        excess = gradients + np.linalg.solve(covariance, steps.T).T  # over the normal's gradient
        scale = np.clip(1 - (excess * steps).mean(axis=0), 0.3, 3) ** (-rate / 2)
        covariance = covariance * np.outer(scale, scale)
    return Mode(mean, mode.value, covariance)
