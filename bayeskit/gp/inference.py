"""Inference over the hyperparameters: the choice of method, and its diagnostics."""

from dataclasses import dataclass, replace

import numpy as np

from bayeskit._internal.progress import create_progress_bar
from bayeskit.gp import nuts
from bayeskit.gp.importance import MAX_OVERSAMPLED_ROWS, HyperparameterSampler
from bayeskit.gp.mode_search import find_modes
from bayeskit.gp.settings import CHAIN_COUNT, Settings
from bayeskit.gp.solver_choice import fit_approximation
from bayeskit.gp.target import Target
from bayeskit.inference.diagnostics import MIN_ESS, Diagnostics
from bayeskit.inference.optimization import Mode
from bayeskit.kernels.tensors import limit_threads

MIN_AUTO_ESS = 100  # enough for predictions, and far better than the mode
NOISELESS_NOTE = "They can't be integrated out: rounding errors exceed the noise in the data."
MULTIMODAL_NOTE = (
    "They could not be integrated out, as their posterior has many separate modes. Fix some of "
    "them, or give them tighter priors."
)
MAP_NOTE = (
    "The hyperparameters are at their posterior mode: predictions leave out their uncertainty, "
    "and the summary's sds and intervals come from the curvature there."
)


@dataclass(frozen=True, eq=False)
class InferenceResult:
    """`points` is (chains, draws, size). For the method "map" it holds only the mode."""

    method: str
    target: Target
    modes: list[Mode]
    points: np.ndarray
    diagnostics: Diagnostics
    sampler: HyperparameterSampler | None = None


def infer_hyperparameters(
    target: Target, settings: Settings, seed: int, progress: bool | None
) -> InferenceResult:
    rng = np.random.default_rng(seed)
    with limit_threads(target.row_count), create_progress_bar("Fitting the GP", None, progress):
        if settings.resolve_solver(target.row_count) != "exact":
            return _infer_approximately(target, settings, rng)
        modes = find_modes(target, rng)
        if not settings.should_integrate(target.row_count, target.space.size):
            return _build_map_result(target, modes)
        if _estimate_rounding_error(target, modes[0]) > 0.1:
            return _build_map_result(target, modes, NOISELESS_NOTE)
        return _integrate_hyperparameters(target, modes, settings, rng)


def estimate_log_evidence(target: Target, seed: int) -> float:
    """Estimate the normalised log p(y), with the hyperparameters integrated out.

    It is NaN if importance sampling fails, and a lower bound for an inducing-point solver.
    """
    rng = np.random.default_rng(seed)
    with limit_threads(target.row_count):
        if not target.space.size:
            return float(target.evaluate_log_posterior(np.zeros((1, 0)))[0])
        sampler = HyperparameterSampler(target, find_modes(target, rng), rng)
        is_reliable = sampler.sample_until(MIN_AUTO_ESS, MIN_AUTO_ESS).is_reliable(MIN_AUTO_ESS)
    return sampler.log_evidence if is_reliable else np.nan


def _estimate_rounding_error(target: Target, mode: Mode) -> float:
    """The nats by which rounding alone moves the log posterior."""
    return float(np.std(target.evaluate_log_posterior(mode.point + 1e-9 * np.arange(6)[:, None])))


def _build_map_result(target: Target, modes: list[Mode], *notes: str) -> InferenceResult:
    problem = (
        "The search for the hyperparameters' mode did not converge. Fix some of them, give them "
        "tighter priors, or simplify the kernel."
    )
    diagnostics = Diagnostics(
        problems=() if modes[0].converged else (problem,),
        notes=(MAP_NOTE, *notes) if target.space.size else (),
    )
    return InferenceResult("map", target, modes, modes[0].point[None, None], diagnostics)


def _infer_approximately(
    target: Target, settings: Settings, rng: np.random.Generator
) -> InferenceResult:
    fit = fit_approximation(target, settings, rng)
    result = _build_map_result(fit.target, [fit.mode])
    problems, notes = result.diagnostics.problems + fit.problems, result.diagnostics.notes
    return replace(result, diagnostics=Diagnostics(problems=problems, notes=(fit.note, *notes)))


def _integrate_hyperparameters(
    target: Target, modes: list[Mode], settings: Settings, rng: np.random.Generator
) -> InferenceResult:
    """Importance sampling, and NUTS if that does not reach enough effective draws."""
    draws, min_ess = settings.draws, MIN_ESS if settings.inference == "bayes" else MIN_AUTO_ESS
    target_ess = max(MIN_ESS, draws * (3 if target.row_count <= MAX_OVERSAMPLED_ROWS else 0.8))
    sampler = HyperparameterSampler(target, modes, rng)
    weights = sampler.sample_until(target_ess, min_ess)
    if weights.is_reliable(min_ess):
        note = (
            f"The hyperparameters are integrated out by importance sampling: {weights.ess:,.0f} "
            f"effective draws of {len(sampler.points):,}."
        )
        diagnostics = Diagnostics(ess_bulk=weights.ess, pareto_k=weights.pareto_k, notes=(note,))
        points = sampler.resample(weights, CHAIN_COUNT, draws)
        return InferenceResult("importance", target, modes, points, diagnostics, sampler)

    if settings.inference == "auto" and len(sampler.modes) > 2:  # NUTS would fail too, slowly
        return _build_map_result(target, modes, MULTIMODAL_NOTE)
    starts = sampler.resample(weights, CHAIN_COUNT, 1)[:, 0]
    points, divergences = nuts.sample_hyperparameters(
        target, starts, sampler.covariance, draws, int(rng.integers(2**31))
    )
    diagnostics = Diagnostics.from_chains(
        target.space.priors, points.transpose(2, 0, 1), divergences
    )
    note = "The hyperparameters are integrated out by NUTS."
    return InferenceResult("nuts", target, modes, points, replace(diagnostics, notes=(note,)))
