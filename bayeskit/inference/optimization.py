"""The modes of a log density by SciPy's trust-region method, and parts of Newton's method."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

TOLERANCE = 1e-3  # the predicted gain in nats below which a search has converged
INITIAL_RADIUS = 1.5  # of the trust region in one dimension
DEFICIT_TOLERANCE = 0.01
MAX_ITERATIONS = 500

type _Secant = tuple[np.ndarray, np.ndarray]
"""A step, and the decrease of the gradient over it."""


@dataclass(frozen=True)
class Density:
    """A log density at one point. `information` approximates the negative Hessian."""

    value: float
    gradient: np.ndarray
    information: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum, with an estimate of the inverse negative Hessian there."""

    point: np.ndarray
    value: float
    covariance: np.ndarray
    converged: bool = True

    def contains(self, point: np.ndarray, squared_radius: float = 1.0) -> bool:
        """Whether the squared Mahalanobis distance to `point` is below `squared_radius`."""
        offset = point - self.point
        return bool(offset @ np.linalg.solve(self.covariance, offset) < squared_radius)


def maximise(
    evaluate: Callable[[np.ndarray], Density],
    start: np.ndarray,
    covariance: np.ndarray,
    tolerance: float = TOLERANCE,
    known_modes: Sequence[Mode] = (),
) -> Mode:
    """Run SciPy's dogleg method until the predicted gain is small or a known mode is reached.

    The curvature is the density's `information`, or else the inverse of `covariance`, with BFGS
    updates. A good initial curvature saves most of the evaluations that L-BFGS needs.
    """
    objective = _Objective(evaluate, start, covariance, tolerance, known_modes)
    if objective.result is None:
        radius = INITIAL_RADIUS * len(start) ** 0.25
        optimize.minimize(
            lambda point: -objective.get_density(point).value,
            start,
            method="dogleg",
            jac=lambda point: -objective.get_density(point).gradient,
            hess=lambda _: objective.curvature,
            callback=objective.accept_iterate,
            options={
                "initial_trust_radius": radius,
                "max_trust_radius": 2 * radius,
                "eta": 1e-4,
                "gtol": 0.0,
                "maxiter": MAX_ITERATIONS,
            },
        )
    return objective.result or objective.build_mode(converged=False)


class _Objective:
    """The density and its curvature at the current iterate, and the stopping rules."""

    def __init__(
        self,
        evaluate: Callable[[np.ndarray], Density],
        start: np.ndarray,
        covariance: np.ndarray,
        tolerance: float,
        known_modes: Sequence[Mode],
    ) -> None:
        self._evaluate, self._tolerance, self._known_modes = evaluate, tolerance, known_modes
        self._point, self._density = self._trial = start, evaluate(start)
        self._secants: deque[_Secant] = deque(maxlen=4)
        information = self._density.information
        self.curvature = np.linalg.inv(covariance) if information is None else information
        self.result = self._check_convergence(last_gain=np.inf)

    def get_density(self, point: np.ndarray) -> Density:
        for cached_point, density in (self._trial, (self._point, self._density)):
            if (point == cached_point).all():
                return density
        self._trial = point.copy(), self._evaluate(point)
        return self._trial[1]

    def build_mode(self, converged: bool = True) -> Mode:
        return Mode(self._point, self._density.value, np.linalg.inv(self.curvature), converged)

    def accept_iterate(self, iterate: np.ndarray) -> None:
        """SciPy's callback. After a rejected step `iterate` is the previous one."""
        point, density = self._trial
        step, gain = point - self._point, density.value - self._density.value
        if (iterate != self._point).any():
            self._secants.append((step, self._density.gradient - density.gradient))
            if density.information is None:
                self.curvature = _apply_secants(self.curvature, [self._secants[-1]])
            else:
                if gain > 2:
                    self._secants.clear()  # a long step does not measure the curvature at its end
                self.curvature = _apply_secants(density.information, self._secants)
            self._point, self._density = point, density
            self.result = self._check_convergence(gain)
        elif self._density.gradient @ step < self._tolerance:
            self.result = self.build_mode()  # below the rounding error, as with noiseless data
        if self.result:
            raise StopIteration

    def _check_convergence(self, last_gain: float) -> Mode | None:
        value, gradient = self._density.value, self._density.gradient
        step = np.linalg.solve(self.curvature, gradient)
        destination, squared_radius = self._point + step, max(1, len(step) / 2)
        for mode in self._known_modes:
            if mode.value - 5 < value < mode.value and mode.contains(destination, squared_radius):
                return mode
        # Until BFGS has seen small steps, it may greatly underestimate the remaining gain.
        is_calibrated = self._density.information is not None or last_gain < 30 * self._tolerance
        # Far below a known mode, small gains do not matter.
        deficit = max((mode.value - value for mode in self._known_modes), default=0.0)
        tolerance = max(self._tolerance, DEFICIT_TOLERANCE * (deficit - 10))
        if gradient @ step / 2 < tolerance * (1 if is_calibrated else 0.01):
            return self.build_mode(converged=bool(np.isfinite(value)))
        return None


def _apply_secants(curvature: np.ndarray, secants: Sequence[_Secant]) -> np.ndarray:
    """SciPy's damped BFGS updates, unless rounding makes the result indefinite."""
    if not (secants := [secant for secant in secants if secant[1].any()]):
        return curvature
    initial = curvature.item() if curvature.size == 1 else (curvature + curvature.T) / 2
    strategy = optimize.BFGS("damp_update", init_scale=initial)
    strategy.initialize(len(curvature), "hess")
    for secant in secants:
        strategy.update(*secant)
    updated = strategy.get_matrix()
    return curvature if lapack.dpotrf(updated)[1] else updated


def deduplicate_modes(modes: Iterable[Mode]) -> list[Mode]:
    """The distinct modes, in descending order of value."""
    distinct: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: -mode.value):
        if not any(other.contains(mode.point) for other in distinct):
            distinct.append(mode)
    return distinct


def decompose_curvature(
    symmetric: np.ndarray, min_curvature: float
) -> tuple[np.ndarray, np.ndarray]:
    """A negative Hessian's eigenvalues, made positive so that steps ascend, and eigenvectors."""
    eigenvalues, eigenvectors = np.linalg.eigh(symmetric)
    return np.maximum(np.abs(eigenvalues), min_curvature), eigenvectors


def backtrack(
    evaluate: Callable[[np.ndarray], np.ndarray],
    steps: np.ndarray,
    is_rejected: Callable[[np.ndarray], np.ndarray],
    factor: float,
    max_evaluations: int,
) -> tuple[np.ndarray, np.ndarray]:
    """A batched line search: multiply each rejected step by `factor` until it is accepted.

    `evaluate` maps (batch, size, ...) steps to (batch, ...) values. Returns the steps, which are
    zero where none was accepted, and the last values.
    """
    for _ in range(max_evaluations):
        values = evaluate(steps)
        if not (rejected := is_rejected(values)[:, None]).any():
            return steps, values
        steps = np.where(rejected, steps * factor, steps)
    return np.where(rejected, 0.0, steps), values
