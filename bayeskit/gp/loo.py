"""A GP's leave-one-out predictions and scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeskit.gp.curvature import Expansion, compute_expansion
from bayeskit.gp.inference import InferenceResult
from bayeskit.gp.jackknife import Jackknife, compute_jackknife, compute_laplace_corrections
from bayeskit.gp.solvers.base import LooRows
from bayeskit.kernels.tensors import limit_threads, to_numpy
from bayeskit.maths import normal_log_density


@dataclass(frozen=True, eq=False)
class LooScores:
    """Each row's log density on the modelled scale, its method, and any Pareto k."""

    elpd: np.ndarray
    methods: np.ndarray
    pareto_k: np.ndarray


class LeaveOneOut:
    """Lazily computes and caches the leave-one-out results for the inference method.

    With `approximates_integral`, a mode stands in for the posterior, as under "auto".
    """

    def __init__(self, result: InferenceResult, seed: int, approximates_integral: bool) -> None:
        self.approximates_integral = approximates_integral
        self.result, self.target, self.seed = result, result.target, seed
        self._cache: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    @cached_property
    def expansion(self) -> Expansion:
        with limit_threads(self.target.row_count):
            return compute_expansion(self.target, self.result.modes[0], loo=True)

    @cached_property
    def _jackknife(self) -> Jackknife:
        with limit_threads(self.target.row_count):
            return compute_jackknife(self.target, self.result.modes, self.expansion, self.seed)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each row given the others, as (rows, draws)."""
        if self.result.method == "map":
            return self._jackknife.mean[:, None], self._jackknife.variance[:, None]
        points = self.result.points.reshape(-1, self.target.space.size)
        distinct, inverse_indices = np.unique(points, axis=0, return_inverse=True)
        loo = self._evaluate_loo(distinct)[1]
        return loo.mean[inverse_indices].T, loo.variance[inverse_indices].T

    @cached_property
    def scores(self) -> LooScores | None:
        """None for NUTS, whose draws are weighted like any others."""
        if self.target.row_count < 2:
            raise ValueError("Leaving one row out needs at least two rows.")
        if self.result.method == "nuts":
            return None
        if sampler := self.result.sampler:
            with limit_threads(self.target.row_count):
                scores, pareto_k, is_adapted = sampler.compute_loo()
            return LooScores(scores, np.where(is_adapted, "adapted psis", "psis"), pareto_k)
        jackknife = self._jackknife
        y = to_numpy(self.target.solver.y)
        scores = normal_log_density(y, jackknife.mean, np.sqrt(jackknife.variance))
        method = "jackknife" if self.target.space.size else "exact"
        methods = np.full(len(scores), method, dtype="U9")
        methods[list(jackknife.refitted_modes)] = "refit"
        if self.approximates_integral:
            with limit_threads(self.target.row_count):
                corrections = compute_laplace_corrections(self.target, jackknife)
            for row, correction in corrections.items():
                scores[row], methods[row] = scores[row] + correction, "laplace"
        return LooScores(scores, methods, np.full(len(scores), np.nan))

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log posterior and every row's score at each point. The last result is cached."""
        if self._cache is None or not np.array_equal(self._cache[0], points):
            log_posterior, loo = self._evaluate_loo(points)
            self._cache = points.copy(), log_posterior, loo.log_likelihood
        return self._cache[1:]

    def _evaluate_loo(self, points: np.ndarray) -> tuple[np.ndarray, LooRows]:
        with limit_threads(self.target.row_count):
            return self.target.evaluate_loo(points)
