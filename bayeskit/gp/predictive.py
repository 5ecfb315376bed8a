"""A GP's predictions: a normal mixture at each row, and joint draws across rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri
from torch import Tensor

from bayeskit.design import Response
from bayeskit.gp.bound_model import BoundGP
from bayeskit.gp.solvers.base import GPSolver, Solution
from bayeskit.gp.solvers.solution import JOINT_ROWS, TINY
from bayeskit.kernels.covariance import Covariance
from bayeskit.kernels.tensors import limit_threads, to_numpy
from bayeskit.likelihoods import Normal
from bayeskit.predictive import Draws, Mixture, Predictive
from bayeskit.predictive.base import Seed
from bayeskit.predictive.transformed import TransformedMoments

PREDICTION_DRAWS = 256
CHUNK_CELLS = 2**21


class Solutions:
    """The posterior of the function under each of some hyperparameter values.

    They are cached if there is one, or if they fit in 64 MB, and otherwise solved on each use.
    """

    def __init__(self, solver: GPSolver, values: np.ndarray) -> None:
        self.solver, self.values = solver, values
        self._cache: dict[int, Solution] = {}
        self.last_sampled: tuple[int, str, Tensor] | None = None
        """The sample count, component and inputs of the last call of a prediction's `sample`."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, draw: int) -> Solution:
        solution = self._cache.get(draw) or self.solver.solve(self.values[draw])
        if len(self) == 1 or len(self) * solution.cell_count <= 2**23:
            self._cache[draw] = solution
        return solution


@dataclass(eq=False)
class LatentFunction:
    """The function, or a part of it, at some rows: `known` plus a process with `covariance`."""

    solutions: Solutions
    covariance: Covariance
    x: Tensor
    known: Tensor
    known_sd: Tensor | None
    index: pd.Index

    def __post_init__(self) -> None:
        self.solver, self._cache = self.solutions.solver, (range(0), np.empty(0))

    def get_marginals(self, rows: slice) -> np.ndarray:
        """The mean, variance and noise variance, as (3, rows, draws).

        One chunk of rows is computed at a time, and cached for the next calls.
        """
        start, stop, _ = rows.indices(len(self.x))
        span, chunk = self._cache  # read once, as another thread may replace it
        if start not in span or stop > span.stop:
            end = min(max(stop, start + CHUNK_CELLS // len(self.solutions)), len(self.x))
            span = range(start, end)
            self._cache = _, chunk = span, self._compute_marginals(slice(start, end))
        return chunk[:, start - span.start : stop - span.start]

    @torch.no_grad()
    def _compute_marginals(self, rows: slice) -> np.ndarray:
        x = self.x[rows]
        result = np.empty((3, len(x), len(self.solutions)))
        with limit_threads(len(self.solver.x)):
            for draw in range(len(self.solutions)):
                solution = self.solutions[draw]
                mean, variance = solution.compute_marginals(self.covariance, x)
                noise = self._get_noise_variance(solution, rows)
                result[..., draw] = to_numpy(
                    torch.stack([mean + self.known[rows], variance, noise])
                )
        return result

    def _get_noise_variance(self, solution: Solution, rows: slice = slice(None)) -> Tensor:
        known_sd = None if self.known_sd is None else self.known_sd[rows]
        return self.solver.compute_noise_variance(solution.values, self.x[rows], known_sd)

    def _allocate_samples(
        self, rng: np.random.Generator, n: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Allocate n samples to hyperparameter draws; to fewer, if there are many rows."""
        count = int(np.clip(len(self.solutions) * (300 / max(len(self.x), 1)) ** 2, 32, None))
        draw_indices = rng.permutation(np.resize(rng.permutation(len(self.solutions))[:count], n))
        return ((int(i), np.flatnonzero(draw_indices == i)) for i in np.unique(draw_indices))

    @torch.no_grad()
    def sample(self, n: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield batches of joint samples: their indices among the n, values, and noise sd."""
        with limit_threads(max(len(self.x), len(self.solver.x))):
            for draw, sample_indices in self._allocate_samples(rng, n) if len(self.x) else ():
                solution = self.solutions[draw]
                f = solution.sample_jointly(self.covariance, self.x, len(sample_indices), rng)
                f += to_numpy(self.known)
                yield sample_indices, f, to_numpy(self._get_noise_variance(solution).sqrt())

    @torch.no_grad()
    def compute_joint_log_densities(self, z: Tensor) -> np.ndarray:
        """log p(z | draw) for one noisy observation at every row."""
        scores, y = np.empty(len(self.solutions)), z - self.known
        with limit_threads(max(len(self.x), len(self.solver.x))):
            for draw in range(len(scores)):
                solution = self.solutions[draw]
                noise = self._get_noise_variance(solution)
                scores[draw] = solution.compute_log_density(self.covariance, self.x, y, noise)
        return scores

    def describe_approximation(self) -> str:
        return (
            f"Samples are joint through {JOINT_ROWS:,} of the rows, and conditionally independent "
            "at the others."
        ) * (self.solver.has_joint_row_limit and len(self.x) > JOINT_ROWS)

    def warn_if_unpaired(self, n: int, seed: Seed) -> None:
        """Warn if the last call drew as many samples from another prediction of this fit.

        The function is integrated out, so the fit stores no draws that two calls could share.
        """
        if isinstance(seed, np.random.Generator):
            return
        previous = self.solutions.last_sampled
        self.solutions.last_sampled = n, self.covariance.root.label, self.x
        if previous is None or previous[0] != n:
            return
        if previous[1] != self.covariance.root.label or not previous[2].equal(self.x):
            warnings.warn(
                "Samples of two predictions of a GP are not paired, so their sum or difference has "
                "the wrong distribution. Predict all rows in one call and subtract the columns of "
                "its sample, or use fit.contrast. If independent samples are intended, pass a "
                "numpy.random.Generator as seed.",
                stacklevel=3,
            )


class GPPredictive(Mixture):
    """The function at each row, with or without noise, through the response's transform."""

    def __init__(
        self, latent: LatentFunction, noisy: bool, response: Response | None = None
    ) -> None:
        draws = len(latent.solutions)
        super().__init__(Normal(), self._get_parameters, latent.index, response, draws=draws)
        self.latent, self.noisy = latent, noisy
        self.add_notes(latent.describe_approximation())

    def _get_parameters(self, rows: slice) -> dict[str, np.ndarray]:
        mean, variance, noise = self.latent.get_marginals(rows)
        return {"eta": mean, "sigma": np.maximum(np.sqrt(variance + self.noisy * noise), TINY)}

    def sample(self, n: int = 1000, seed: Seed = None) -> np.ndarray:
        """Draw (n, rows) samples, each one function. Separate calls are not paired."""
        self.latent.warn_if_unpaired(n, seed)
        rng, result = np.random.default_rng(seed), np.empty((n, len(self)))
        for sample_indices, values, sd in self.latent.sample(n, rng):
            noise = sd * rng.standard_normal(values.shape) if self.noisy else 0
            result[sample_indices] = values + noise
        return self._to_column_scale(result)


class GPExpectation(Draws):
    """E[y | f] for a transformed response, which depends on the noise as well as on f."""

    def __init__(self, latent: LatentFunction, response: Response) -> None:
        super().__init__(self._compute_values, latent.index, 4 * PREDICTION_DRAWS)
        self.latent, self._moments = latent, TransformedMoments(Normal(), response)
        self.add_notes(self._moments.note, latent.describe_approximation())

    def _compute_expectation(self, f: np.ndarray, sd: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._moments.compute_moments({"eta": f, "sigma": sd})[0]

    def _compute_values(self, rows: slice) -> np.ndarray:
        # Evenly spaced normal scores, each paired with one set of hyperparameters.
        scores = ndtri((np.arange(self.draws) + 0.5) / self.draws)
        indices = np.minimum(np.arange(self.draws), np.arange(self.draws)[::-1])
        indices %= len(self.latent.solutions)
        mean, variance, noise = self.latent.get_marginals(rows)[..., indices]
        return self._compute_expectation(mean + np.sqrt(variance) * scores, np.sqrt(noise))

    def sample(self, n: int = 1000, seed: Seed = None) -> np.ndarray:
        """Draw (n, rows) samples, each one function. Separate calls are not paired."""
        self.latent.warn_if_unpaired(n, seed)
        result = np.empty((n, len(self)))
        for sample_indices, values, sd in self.latent.sample(n, np.random.default_rng(seed)):
            result[sample_indices] = self._compute_expectation(values, sd)
        return result


def build_predictive(
    bound_model: BoundGP, solutions: Solutions, frame: pd.DataFrame, noisy: bool
) -> Predictive:
    """A new observation at each row of `frame`, or if not `noisy` its expected value."""
    response = bound_model.response
    x, known = bound_model.encode_inputs(frame)
    needs_noise = noisy or not response.is_identity
    known_sd = bound_model.read_known_sd(frame) if needs_noise else torch.zeros_like(known)
    latent = LatentFunction(solutions, solutions.solver.covariance, x, known, known_sd, frame.index)
    if noisy or response.is_identity:
        return GPPredictive(latent, noisy, response)
    return GPExpectation(latent, response)
