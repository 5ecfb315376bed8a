"""The log posterior of the hyperparameters, which the mode search and the samplers evaluate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayeskit.gp.hyperparameters import HyperparameterSpace
from bayeskit.gp.solvers.base import GPSolver, LooRows
from bayeskit.inference.optimization import TOLERANCE, Density, Mode, maximise

_STENCIL = np.array([[0.0], [-1.0], [1.0]])


@dataclass(frozen=True)
class GPDensity(Density):
    loo: LooRows | None = None


@dataclass(frozen=True, eq=False)
class SearchStart:
    """A point for the mode search to start from: the only one, or one more."""

    point: np.ndarray
    is_exclusive: bool


@dataclass(frozen=True, eq=False)
class Target:
    """The solver's marginal likelihood times the prior, as a function of a point of `space`."""

    solver: GPSolver
    space: HyperparameterSpace
    start: SearchStart | None = None

    @property
    def row_count(self) -> int:
        return len(self.solver.y)

    def __call__(
        self, point: np.ndarray, *, information: bool = False, loo: bool = False
    ) -> GPDensity:
        # The priors are independent, so one central difference gives all their derivatives.
        step = 1e-4 * self.space.prior_sd
        values, jacobians, (prior, below, above) = self.space.constrain(point + _STENCIL * step)
        try:
            result = self.solver.evaluate(
                values[0], gradient=True, information=information, loo=loo
            )
        except np.linalg.LinAlgError:
            return GPDensity(-np.inf, np.zeros_like(point))
        is_free, jacobian, curvature = self.space.is_free, jacobians[0], result.information
        gradient = result.gradient[is_free] * jacobian + (above - below) / (2 * step)
        value = result.log_evidence + float(prior.sum())
        if not np.isfinite(value + gradient.sum()):
            return GPDensity(-np.inf, np.zeros_like(point))
        if curvature is not None:
            curvature = curvature[is_free][:, is_free] * jacobian * jacobian[:, None]
            curvature = curvature + np.diag(
                np.maximum((2 * prior - below - above) / step**2, self.space.prior_sd**-2 / 4)
            )
        return GPDensity(value, gradient, curvature, result.loo)

    def find_mode(
        self,
        start: np.ndarray,
        covariance: np.ndarray | None = None,
        tolerance: float = TOLERANCE,
        known_modes: Sequence[Mode] = (),
    ) -> Mode:
        """A local search. Without `covariance` it uses the solver's information matrix, if any."""
        uses_information = covariance is None and self.solver.supports_information_matrix
        information_point, radius = np.full_like(start, np.inf), self.solver.information_radius

        def evaluate(point: np.ndarray) -> GPDensity:
            is_stale = np.abs(point - information_point).max(initial=0) >= radius
            if is_stale:
                information_point[:] = point
            return self(point, information=uses_information and bool(is_stale))

        if covariance is None:
            covariance = np.diag(self.space.prior_sd**2) / 16
        return maximise(evaluate, start, covariance, tolerance, known_modes)

    def evaluate_log_posterior(self, points: np.ndarray) -> np.ndarray:
        return np.array([value for value, _ in self._evaluate_each(points, loo=False)])

    def evaluate_loo(self, points: np.ndarray) -> tuple[np.ndarray, LooRows]:
        """The log posterior, and the leave-one-out predictions as (points, rows)."""
        values = np.empty(len(points))
        mean, variance, log_likelihood = np.ones((3, len(points), self.row_count))
        for i, (values[i], loo) in enumerate(self._evaluate_each(points, loo=True)):
            if loo:
                mean[i], variance[i], log_likelihood[i] = loo.mean, loo.variance, loo.log_likelihood
        return values, LooRows(mean, variance, log_likelihood)

    def _evaluate_each(
        self, points: np.ndarray, loo: bool
    ) -> Iterator[tuple[float, LooRows | None]]:
        all_values, _, log_priors = self.space.constrain(points)
        for values, log_prior in zip(all_values, log_priors.sum(axis=-1), strict=True):
            try:
                result = self.solver.evaluate(values, loo=loo)
            except np.linalg.LinAlgError:
                yield -np.inf, None
            else:
                yield result.log_evidence + log_prior, result.loo

    def select_rows(self, row_indices: np.ndarray) -> Target:
        return replace(self, solver=self.solver.select_rows(row_indices))

    def drop_row(self, row: int) -> Target:
        return Target(
            self.solver.select_rows(np.delete(np.arange(self.row_count), row)), self.space
        )
