"""Leave-one-out for hyperparameters at their mode, with each row left out of the mode too.

The closed form leaves row i out of the function, but the mode depends on it. Leaving it out of the
mode too is one Newton step, δᵢ = −(H − Hᵢ)⁻¹ gᵢ, where gᵢ and Hᵢ are the row's gradient and
curvature. A row whose step is too long for that approximation gets a full local search instead.
"""

from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from bayeskit._internal.progress import create_progress_bar
from bayeskit.gp.curvature import Expansion, compute_expansion
from bayeskit.gp.mode_search import find_modes
from bayeskit.gp.solvers.base import LooRows
from bayeskit.gp.target import Target
from bayeskit.inference.optimization import Mode, deduplicate_modes

MAX_SEARCHED_ROWS = 600  # summed over the global searches of one LOO
MAX_COMPETING_GAP = 6.0  # a mode this close to the highest may overtake it when a row is left out
REFIT_TOLERANCE = 2e-4  # a search that stops early keeps some of the row's influence
MAX_NEWTON_NORM2 = 4.0
MAX_PLUG_IN_NORM2 = 1.0  # a score at the mode is below the integral by about half of this


@dataclass(frozen=True, eq=False)
class Jackknife:
    """Each row's normal predictive under the mode that the other rows give.

    `refitted_modes` holds that mode by row where it was searched for, and `fitted_steps` the
    Newton steps from the fitted mode.
    """

    mean: np.ndarray
    variance: np.ndarray
    refitted_modes: dict[int, Mode]
    fitted_steps: NewtonSteps


@dataclass(frozen=True, eq=False)
class NewtonSteps:
    """Each row's step from one mode, and the results that it predicts without that row.

    `norm2` is the squared length in posterior sds, and `log_volume_ratio` half the log determinant
    of the covariance with the row over that without it.
    """

    mode: Mode
    expansion: Expansion
    steps: np.ndarray
    norm2: np.ndarray
    log_volume_ratio: np.ndarray
    needs_refit: np.ndarray
    log_posterior: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def compute(cls, mode: Mode, expansion: Expansion) -> Self:
        at_mode, gradients = expansion.loo, expansion.loo_gradients
        assert at_mode is not None and gradients is not None
        steps, is_dominant, log_volume_ratio = _solve_steps(at_mode, gradients, expansion.precision)
        norm2 = -(gradients.log_likelihood * steps).sum(axis=1)
        # The posterior nears a normal as rows grow, while each search costs more.
        max_norm2 = min((len(steps) / 600) ** 1.5, MAX_NEWTON_NORM2)
        needs_refit = (norm2 > max_norm2) | (is_dominant & (norm2 > 0.05))
        log_posterior = mode.value - at_mode.log_likelihood + norm2.clip(max=MAX_NEWTON_NORM2) / 2
        mean = at_mode.mean + (gradients.mean * steps).sum(axis=1)
        variance = at_mode.variance * np.exp((gradients.variance * steps).sum(1) * ~needs_refit)
        results = norm2, log_volume_ratio, needs_refit, log_posterior, mean, variance
        return cls(mode, expansion, steps, *results)

    def refit_row(self, subset: Target, row: int) -> Mode:
        step = self.expansion.axes @ self.steps[row] / max(1, abs(self.norm2[row])) ** 0.5
        return subset.find_mode(self.mode.point + step, self.expansion.covariance, REFIT_TOLERANCE)


def compute_jackknife(
    target: Target, modes: list[Mode], expansion: Expansion, seed: int
) -> Jackknife:
    fitted = NewtonSteps.compute(modes[0], expansion)
    # Without an influential row the search may end at another mode. On small data, try it.
    influential = np.argsort(-fitted.norm2)[: min(MAX_SEARCHED_ROWS // target.row_count, 12)]
    rng = np.random.default_rng(seed)
    searched = {
        row: find_modes(target.drop_row(row), rng)
        for row in influential.tolist()
        if fitted.needs_refit[row]
    }
    for mode in chain.from_iterable(searched.values()):
        new_mode = target.find_mode(mode.point, mode.covariance, known_modes=modes)
        modes = deduplicate_modes([*modes, new_mode])

    candidates = [fitted] + [
        NewtonSteps.compute(mode, compute_expansion(target, mode, loo=True))
        for mode in modes
        if fitted.mode.value - mode.value < MAX_COMPETING_GAP
        and not fitted.mode.contains(mode.point)
    ]
    log_posteriors = np.array([candidate.log_posterior for candidate in candidates])
    is_competing = log_posteriors > log_posteriors.max(axis=0) - 1
    is_competing[0] |= fitted.needs_refit
    needs_refit = (is_competing & [candidate.needs_refit for candidate in candidates]).any(axis=0)
    moments = np.array([(candidate.mean, candidate.variance) for candidate in candidates])
    mean, variance = moments[log_posteriors.argmax(axis=0), :, np.arange(target.row_count)].T

    refitted_modes = {}
    with create_progress_bar("Refitting for LOO", int(needs_refit.sum())) as progress:
        for row in np.flatnonzero(needs_refit).tolist():
            subset = target.drop_row(row)
            results = searched.get(row) or [
                candidates[i].refit_row(subset, row) for i in np.flatnonzero(is_competing[:, row])
            ]
            refitted_modes[row] = max(results, key=lambda mode: mode.value)
            loo = target.evaluate_loo(refitted_modes[row].point[None])[1]
            mean[row], variance[row] = loo.mean[0, row], loo.variance[0, row]
            progress.update()
    return Jackknife(mean, variance, refitted_modes, fitted)


def compute_laplace_corrections(target: Target, jackknife: Jackknife) -> dict[int, float]:
    """By influential row, the gain in its score from integrating over the hyperparameters.

    The integral is p(y) / p(y without the row). By Laplace's method it exceeds the score at the
    mode θᵢ of the other rows by log p(θ | y) − log p(θᵢ | y), plus the log ratio of the volumes.
    """
    fitted, corrections = jackknife.fitted_steps, {}
    for row in np.flatnonzero(fitted.norm2 > MAX_PLUG_IN_NORM2).tolist():
        gain, log_volume_ratio = fitted.norm2[row] / 2, fitted.log_volume_ratio[row]
        if mode := jackknife.refitted_modes.get(row):
            gain = fitted.mode.value - target.evaluate_log_posterior(mode.point[None])[0]
            if gain > MAX_NEWTON_NORM2 / 2:
                without_row = compute_expansion(target.drop_row(row), mode)
                log_volume_ratio = fitted.expansion.log_volume - without_row.log_volume
        corrections[row] = float(gain + log_volume_ratio)
    return corrections


def _solve_steps(
    at_mode: LooRows, gradients: LooRows, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's step, whether its leverage is too high to downdate, and its log volume ratio."""
    inverse = np.linalg.inv(precision)
    # A normal's information has rank two, from ∂mean / sd and ∂log variance / √2, so Woodbury's
    # identity takes it out of the inverse.
    factors = np.stack(
        [gradients.mean / np.sqrt(at_mode.variance)[:, None], gradients.variance / 2**0.5], 1
    )
    steps, solved = -gradients.log_likelihood @ inverse, factors @ inverse
    leverage = solved @ factors.mT
    is_dominant = np.trace(leverage, axis1=1, axis2=2) > 0.5
    leverage[is_dominant] = 0
    complement = np.eye(2) - leverage
    steps = steps + (solved.mT @ np.linalg.solve(complement, factors @ steps[..., None]))[..., 0]
    return steps, is_dominant, np.linalg.slogdet(complement)[1] / 2
