"""Choosing, and then checking, the size of the basis of each gp() and s()."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.modes import Mode
from bayeskit.regression.posterior_sample import Sample
from bayeskit.regression.predictors import Linear
from bayeskit.regression.sampling import find_significant_modes, run_pilot_chains, sample_posterior
from bayeskit.regression.target import Target
from bayeskit.regression.terms.base import Quadratic
from bayeskit.regression.terms.hsgp import HSGPTerm
from bayeskit.regression.terms.smooth import Smooth
from bayeskit.regression.terms.smooth_sum import SmoothSum

MAX_ROUNDS = 4


def resolve_bases(
    bound_model: BoundRegression, frame: pd.DataFrame, progress: bool | None = None
) -> BoundRegression:
    """Size each gp() basis to the lengthscales that pilot chains find, and each s() to the modes.

    The chains have a fixed seed, so that `fit` and `to_pymc` choose the same bases.
    """
    for _ in range(MAX_ROUNDS):
        processes, smooths = bound_model.select_terms(HSGPTerm), _list_smooths(bound_model)
        if not processes and all("k" in smooth.call.options for smooth in smooths):
            break
        modes = find_significant_modes(bound_model, bound_model.encode_data(frame), progress)
        bases, sizes = _select_process_bases(modes[0].target), _select_spline_sizes(modes)
        has_changed = any(bases[term.name] != term.basis for term in processes)
        if has_changed or any(sizes[smooth.name] != smooth.basis for smooth in smooths):
            bound_model = bound_model.replace_bases(frame, bases | sizes)
        # A spline that shrank lost only columns that the data does not inform.
        if not has_changed and all(sizes[s.name].size <= s.basis.size for s in smooths):
            break
    return bound_model


def _list_smooths(bound_model: BoundRegression) -> list[Smooth]:
    return [smooth for term in bound_model.select_terms(SmoothSum) for smooth in term.smooths]


def _select_process_bases(target: Target) -> dict[str, Any]:
    if not (terms := target.bound_model.select_terms(HSGPTerm)):
        return {}
    values = target.compute_values(run_pilot_chains(target, 100, seed=0).z)
    return {term.name: term.basis.step_towards(term.find_required_basis(values)) for term in terms}


def _select_spline_sizes(modes: list[Mode]) -> dict[str, Any]:
    """Return the size that the roughest of the modes requires, for each smooth."""

    def compute_signals(target: Target, linear: Linear, term: SmoothSum) -> np.ndarray:
        values = target.compute_values(np.zeros((1, target.dim)))
        gradient, curvature, *_ = target.recentrings[term]
        quadratic = Quadratic(gradient, curvature, linear.compute_gain(values), values)
        return term.compute_signals(quadratic, target.data.features[term].X)

    sizes: dict[str, Any] = {}
    for linear in modes[0].target.bound_model.linear:
        for term in linear.select_terms(SmoothSum):
            signals = [compute_signals(mode.target, linear, term) for mode in modes]
            sizes |= term.find_required_bases(np.max(signals, axis=0))
    return sizes


def sample_with_resolved_bases(
    bound_model: BoundRegression,
    frame: pd.DataFrame,
    draws: int,
    chains: int,
    seed: int,
    progress: bool | None,
) -> tuple[BoundRegression, Sample]:
    """Sample after `resolve_bases`, and check the bases against the draws."""
    bound_model = resolve_bases(bound_model, frame, progress)
    sample = sample_posterior(
        bound_model, bound_model.encode_data(frame), draws, chains, seed, progress
    )
    notes = tuple(
        f"{term.name} is a Hilbert-space approximation with {term.latent.size} basis functions."
        for term in bound_model.select_terms(HSGPTerm)
    )
    problems = tuple(
        f"{term.name} may vary faster than its basis can follow. Use fewer inputs or a "
        "prior on longer lengthscales, or use bk.GP."
        for term in bound_model.select_terms(HSGPTerm)
        if not term.basis.covers(term.find_required_basis(sample.values), slack=0.5)
    )
    problems += tuple(
        f"{smooth.name} may vary faster than its basis can follow, at the limit of its size. Model "
        "a season with period= and a jump with a term of its own, set k=, or use bk.GP."
        for smooth in _list_smooths(bound_model)
        if smooth.basis.is_too_small
    )
    notes += sample.diagnostics.notes
    problems += sample.diagnostics.problems
    diagnostics = replace(sample.diagnostics, notes=notes, problems=problems)
    return bound_model, replace(sample, diagnostics=diagnostics)
