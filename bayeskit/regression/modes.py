"""The search for a posterior's competing modes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeskit.regression import point_estimates
from bayeskit.regression.nonlinear_search import find_starts
from bayeskit.regression.preconditioning import build_objective, whiten_from, whiten_target
from bayeskit.regression.restarts import generate_restart_points, maximise_density
from bayeskit.regression.target import Target
from bayeskit.regression.terms.base import Arrays

MAX_MODES = 6
"""The most modes that are searched from, and the most that are sampled."""

NEGLIGIBLE_LOG_MASS = 10.0
"""A mode this far below the dominant one is dropped, allowing for Laplace's error."""

CROSSABLE_BARRIER = 3.0
"""NUTS moves freely between two points if the log density falls by less than this between them."""


@dataclass(frozen=True, eq=False)
class Mode:
    """A target that is whitened about one mode, which lies at z = 0."""

    target: Target

    @cached_property
    def log_mass(self) -> float:
        """The Laplace approximation, up to a constant of the model."""
        [log_density], _ = self.target.density.gradients(np.zeros((1, self.target.dim)))
        return float(log_density + np.linalg.slogdet(self.target.basis)[1])

    def standardise(self, source: Target, z: np.ndarray) -> np.ndarray:
        """Return the points `z` of `source` as deviations from this mode, in units of its sds."""
        free = source.centre + z[:, : len(source.centre)] @ source.basis.T
        deviations = np.linalg.solve(self.target.basis, (free - self.target.centre).T).T
        centre, sds = self._latent_moments
        return np.hstack([deviations, (_stack_latent_weights(source, z) - centre) / sds])

    def score_membership(self, source: Target, z: np.ndarray) -> np.ndarray:
        """Return the log of this mode's mass times its normal approximation, at each point."""
        log_volume = np.linalg.slogdet(self.target.basis)[1] + np.log(self._latent_moments[1]).sum()
        return self.log_mass - log_volume - np.square(self.standardise(source, z)).sum(axis=1) / 2

    def coincides_with(self, other: Mode) -> bool:
        origin = np.zeros((1, self.target.dim))
        pairs = (self, other), (other, self)
        return all(np.abs(a.standardise(b.target, origin)).max() < 2 for a, b in pairs)

    @cached_property
    def _latent_moments(self) -> tuple[np.ndarray, np.ndarray]:
        z = np.random.default_rng(0).normal(size=(64, self.target.dim))
        weights = _stack_latent_weights(self.target, np.vstack([z, -z]))
        return weights.mean(axis=0), weights.std(axis=0)


def find_modes(target: Target) -> list[Mode]:
    """Find the modes of a posterior deterministically, in decreasing order of mass."""
    rng, modes = np.random.default_rng(0), _find_initial_modes(target)
    searched: list[Mode] = []
    while len(searched) < MAX_MODES and (
        pending := [mode for mode in drop_negligible_modes(modes) if mode not in searched]
    ):
        searched.append(pending[0])
        modes = _merge_modes(modes, _generate_competing_modes(pending[0].target, rng))
    return modes


def drop_negligible_modes(modes: list[Mode]) -> list[Mode]:
    """Keep those of the sorted `modes` whose mass may be comparable to that of the first."""
    dominant, *others = modes
    # The error of Laplace's approximation accumulates over the latent variables.
    margin = NEGLIGIBLE_LOG_MASS + np.sqrt(dominant.target.dim - len(dominant.target.centre))
    return [dominant, *(mode for mode in others if mode.log_mass > dominant.log_mass - margin)]


def find_maximum(target: Target, with_priors: bool) -> Arrays:
    """Find the highest point over all modes, which need not be in the mode with most mass."""
    bound_model, data = target.bound_model, target.data

    def evaluate(point: np.ndarray) -> float:
        return point_estimates.evaluate_objective(bound_model, data, point, with_priors).item()

    def maximise_from(start: Target) -> np.ndarray:
        return point_estimates.maximise_objective(
            bound_model, data, start.unconstrained_centre, start.basis, with_priors
        )

    starts = (mode.target for mode in find_modes(target))
    highest, *others = sorted(starts, key=lambda start: -evaluate(start.unconstrained_centre[None]))
    maxima = [maximise_from(highest)]
    for start in others:
        with suppress(ValueError):  # a lower mode may have no maximum, as when nu grows unboundedly
            maxima.append(maximise_from(start))
    return bound_model.space.unpack(max(maxima, key=evaluate))[0]


def _find_initial_modes(target: Target) -> list[Mode]:
    """A linear predictor has a default start; a nonlinear one needs a search of its priors."""
    if not target.bound_model.nonlinear:
        return [Mode(whiten_target(target))]
    origin, (highest, *others) = np.zeros(target.dim), find_starts(target)
    modes = (_find_mode_from(start, origin) for start in others[: 2 * MAX_MODES])
    return _merge_modes([Mode(whiten_from(highest, origin)[0])], filter(None, modes))


def _merge_modes(modes: list[Mode], candidates: Iterable[Mode]) -> list[Mode]:
    for mode in candidates:
        if not any(map(mode.coincides_with, modes)):
            modes = sorted([*modes, mode], key=lambda mode: -mode.log_mass)
    return modes


def _generate_competing_modes(target: Target, rng: np.random.Generator) -> Iterator[Mode]:
    optima: list[np.ndarray] = []
    for start in generate_restart_points(target, rng):
        if not optima:
            origin = np.zeros(target.dim)
            optima = [
                maximise_density(target, origin)[0] if target.bound_model.has_latents else origin
            ]
        point, is_new = maximise_density(target, start, optima)
        if not is_new:
            continue
        optima.append(point)
        path = build_objective(target)(np.linspace(optima[0], point, 12))[0]
        if path.min() > path.max() - CROSSABLE_BARRIER:
            continue
        if mode := _find_mode_from(target, point):
            yield mode


def _find_mode_from(target: Target, point: np.ndarray) -> Mode | None:
    # A restart can run into a singularity, such as an exact fit to tied responses.
    with suppress(ValueError), np.errstate(all="ignore"):
        candidate, converged = whiten_from(target, point)
        mode = Mode(candidate)
        if (converged or target.bound_model.has_latents) and np.isfinite(mode.log_mass):
            return mode
    return None


def _stack_latent_weights(target: Target, z: np.ndarray) -> np.ndarray:
    names = [name for term in target.bound_model.latent_terms for name in term.weight_shapes]
    values = target.compute_values(z) if names else {}
    return np.vstack([np.empty((0, len(z))), *(values[name] for name in names)]).T
