"""NUTS in each significant mode, repeated with smaller steps while the diagnostics fail."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from bayeskit._internal import parallel
from bayeskit._internal.progress import create_progress_bar
from bayeskit.inference.diagnostics import MIN_ESS, Diagnostics
from bayeskit.inference.nuts import SamplerConfig, sample_chains
from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.coefficient_scaling import scale_coefficients
from bayeskit.regression.mode_weights import Run, estimate_regions, mix_regions
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.modes import MAX_MODES, Mode, drop_negligible_modes, find_modes
from bayeskit.regression.posterior_sample import Sample
from bayeskit.regression.sandwich import adjust_sample
from bayeskit.regression.target import Target
from bayeskit.regression.terms.base import Arrays

CHECKED_WEIGHT_COUNT = 10
"""Of each latent term, evenly spaced, beside every row of the summary."""

MAX_WEIGHT_ERROR = 0.03
"""The largest standard error of a mode's weight that passes the diagnostics."""

CONFIGS = (
    SamplerConfig(200, 0.8),
    SamplerConfig(400, 0.9),
    SamplerConfig(600, 0.97),
    SamplerConfig(1000, 0.995, thin=3),
)


def sample_posterior(
    bound_model: BoundRegression,
    data: ModelData,
    draws: int,
    chains: int,
    seed: int,
    progress: bool | None,
) -> Sample:
    """Return the draws of the last attempt, with their diagnostics."""
    modes = find_significant_modes(bound_model, data, progress)
    with parallel.limit_blas_threads():
        result = _sample_modes(modes[:MAX_MODES], draws, chains, seed, progress)
        if bound_model.has_sampling_weights:
            result = adjust_sample(bound_model, data, result)
    if len(modes) > MAX_MODES and modes[MAX_MODES].log_mass > modes[0].log_mass - 4:
        message = (
            f"The posterior has at least {len(modes)} separate modes, and only {MAX_MODES} were "
            "sampled. Use a likelihood or priors with lighter tails, or a simpler model."
        )
        problems = (message, *result.diagnostics.problems)
        return replace(result, diagnostics=replace(result.diagnostics, problems=problems))
    return result


def find_significant_modes(
    bound_model: BoundRegression, data: ModelData, progress: bool | None
) -> list[Mode]:
    """Compile a posterior, and find the modes that need sampling, in decreasing order of mass."""
    target = Target.from_data(bound_model, data, progress)
    with parallel.limit_blas_threads():
        return drop_negligible_modes(find_modes(target))


def run_pilot_chains(target: Target, draws: int, seed: int) -> Run:
    """Run two chains without diagnostics."""
    with parallel.limit_blas_threads():
        config = SamplerConfig(min(draws, 400), 0.85)
        return _run_chains(target, config, draws, 2, np.random.default_rng(seed))


def _sample_modes(
    modes: list[Mode], draws: int, chains: int, seed: int, progress: bool | None
) -> Sample:
    targets = [mode.target for mode in modes]
    if len(targets) == 1:  # several modes are weighted in coordinates that they share
        targets = [scale_coefficients(targets[0])]
    # Long steps diverge in the tails of latent terms' scales, so those skip the first config.
    for attempt, config in enumerate(CONFIGS[targets[0].bound_model.has_latents :]):
        rng, runs = np.random.default_rng([seed, attempt]), []
        title = "Sampling again, more carefully" if attempt else "Sampling"
        for target in targets:
            with create_progress_bar(
                title, chains * (config.tune + draws * config.thin), progress
            ) as progress_bar:

                def report_progress(iteration_count: int) -> None:
                    progress_bar.update(iteration_count - progress_bar.n)

                callback = None if progress_bar.disable else report_progress  # it costs a thread
                runs.append(_run_chains(target, config, draws, chains, rng, callback))
        result = _combine_runs(modes, runs, (chains, draws), rng)
        diagnostics = result.diagnostics
        r_hat = diagnostics.r_hat or 1.0
        # Smaller steps help neither a run too short to pass nor chains that twice stayed far apart.
        is_too_short = draws * chains < 4 * MIN_ESS and r_hat < 1.1 and not diagnostics.divergences
        if diagnostics.ok or is_too_short or (attempt and r_hat > 1.5):
            break
        if r_hat < 1.05 and len(runs) == 1:
            targets = [_rewhiten(runs[0].target, runs[0].z)]
    return result


def _run_chains(
    target: Target,
    config: SamplerConfig,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    report_progress: Callable[[int], Any] | None = None,
) -> Run:
    density, seed = target.density, int(rng.integers(2**63))
    starts = np.array([density.draw_start(rng) for _ in range(chains)])
    z, diverging = sample_chains(
        density.build_nutpie_model, starts, config, draws, seed, parallel.cores(), report_progress
    )
    return Run(target, z.reshape(-1, target.dim), diverging.ravel())


def _combine_runs(
    modes: list[Mode], runs: list[Run], shape: tuple[int, int], rng: np.random.Generator
) -> Sample:
    bound_model = runs[0].target.bound_model
    if len(runs) == 1:
        values, diverging = (
            runs[0].target.compute_values(runs[0].z),
            runs[0].diverging.reshape(shape),
        )
        return Sample(values, diverging, _compute_diagnostics(bound_model, values, diverging))
    regions = estimate_regions(modes, runs, rng)
    values, diverging, region_indices = mix_regions(regions, len(runs[0].z), rng)
    diagnostics = _compute_diagnostics(
        bound_model, values, diverging.reshape(shape), region_indices
    )
    weights = scipy.special.softmax([region.log_mass for region in regions])
    if np.ptp(region_indices):
        listed = ", ".join(f"{weight:.2%}" for weight in sorted(weights, reverse=True))
        note = (
            f"The posterior has {len(weights)} modes. They were sampled separately, and weighted "
            f"by bridge sampling: {listed}."
        )
        diagnostics = replace(diagnostics, notes=(note,))
    # A bridge's log ratio has a standard error of at most about sqrt(2 / overlap).
    log_errors = np.sqrt(2 / np.clip([region.overlap for region in regions], 1e-6, None))
    if not (error := np.max(weights * (1 - weights) * log_errors)) <= MAX_WEIGHT_ERROR:
        message = (
            f"The weights of the posterior's {len(weights)} modes have a standard error of "
            f"{min(error, 0.5):.2f}, above {MAX_WEIGHT_ERROR}. Take more draws."
        )
        diagnostics = replace(diagnostics, problems=(message, *diagnostics.problems))
    return Sample(values, diverging.reshape(shape), diagnostics)


def _compute_diagnostics(
    bound_model: BoundRegression,
    values: Arrays,
    diverging: np.ndarray,
    region_indices: np.ndarray | None = None,
) -> Diagnostics:
    checked = bound_model.report_summary(values)
    for term in bound_model.latent_terms:
        for name in term.weight_shapes:
            weights = np.atleast_2d(values[name])
            indices = range(0, len(weights), -(-len(weights) // CHECKED_WEIGHT_COUNT))
            checked |= {f"weight {i + 1} of {name}": weights[i] for i in indices}
    draws = np.stack(list(checked.values()))
    # The variance between modes would mask chains that disagree within one.
    for index in () if region_indices is None else np.unique(region_indices):
        mask = region_indices == index
        draws[:, mask] = (scipy.stats.rankdata(draws[:, mask], axis=1) - 0.5) / mask.sum()
    return Diagnostics.from_chains(
        checked, draws.reshape(-1, *diverging.shape), int(diverging.sum())
    )


def _rewhiten(target: Target, z: np.ndarray) -> Target:
    """Whiten by the draws' covariance, which suits a skewed posterior better than the Hessian."""
    k = len(target.centre)
    if len(z) < 20 * k:
        return target
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(z[:, :k].T)))
    root = (directions * np.sqrt(variances.clip(1e-6))) @ directions.T
    centre = target.centre + target.basis @ z[:, :k].mean(axis=0)
    return replace(target, centre=centre, basis=target.basis @ root)
