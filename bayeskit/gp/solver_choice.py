"""The choice between the approximate solvers, and the report on the one chosen."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from bayeskit.gp import inducing_search, vecchia_search
from bayeskit.gp.inducing_search import InducingFit, fit_inducing_points, get_default_limit
from bayeskit.gp.neighbour_design import NEGLIGIBLE_LOSS, estimate_loss
from bayeskit.gp.settings import MAX_INDUCING_POINTS, Settings
from bayeskit.gp.target import Target
from bayeskit.gp.vecchia_search import VecchiaFit
from bayeskit.inference.optimization import Mode
from bayeskit.kernels.tensors import to_numpy
from bayeskit.maths import normal_log_density

MAX_LOCAL_INPUTS = 3
MAX_SCANNED_INPUTS = 5
HELD_OUT_ROWS = 2000
CHEAP_INDUCING_COUNT = 256
MAX_LOSS = 0.1  # in nats a row; a larger loss is reported as a problem
MIN_GAIN = 0.01  # in nats a row
MAX_DEFICIT = 0.05  # in nats a row: the most that anchors are expected to add to neighbours


@dataclass(frozen=True, eq=False)
class Approximation:
    """A fit at the mode, with a note on its accuracy and any problems."""

    target: Target
    mode: Mode
    note: str
    problems: tuple[str, ...]


def fit_approximation(exact: Target, settings: Settings, rng: np.random.Generator) -> Approximation:
    """Fit with the solver that `settings` name, or else with the one that predicts better.

    A sample of the Vecchia conditionals comes first, because it sees every scale in the data.
    """
    solver_name = settings.resolve_solver(exact.row_count)
    is_adaptive = settings.inducing == "auto"
    limit = get_default_limit(exact.row_count) if is_adaptive else int(settings.inducing or 0)
    pilot: inducing_search.Pilot | None = None
    if solver_name == "inducing":
        pilot = inducing_search.fit_pilot(exact, rng)
        return _describe_inducing(fit_inducing_points(exact, pilot, limit, is_adaptive, rng), limit)

    has_few_inputs = exact.solver.x.shape[1] <= MAX_SCANNED_INPUTS
    if exact.start and exact.start.is_exclusive:
        point = exact.start.point
    elif has_few_inputs and exact.space.size and vecchia_search.has_one_scale(exact):
        point = vecchia_search.scan_sample(exact, rng).point
    else:
        pilot = inducing_search.fit_pilot(exact, rng)
        point = pilot.mode.point
    sample = vecchia_search.fit_sample(exact, point, rng)
    if solver_name == "vecchia" or _rules_out_inducing_points(exact, sample, rng):
        return _describe_vecchia(vecchia_search.fit_all_rows(exact, sample, rng))

    pilot = pilot or inducing_search.Pilot(sample.target, sample.mode, len(sample.solver.blocks))
    inducing = fit_inducing_points(exact, pilot, limit, True, rng)
    return _select_by_held_out_rows(exact, sample, inducing, limit, rng)


def _rules_out_inducing_points(exact: Target, sample: VecchiaFit, rng: np.random.Generator) -> bool:
    """Whether the neighbours are nearly exact, or are good while few points can't be."""
    if sample.loss < NEGLIGIBLE_LOSS:
        return True
    if sample.loss > MAX_LOSS or exact.solver.x.shape[1] > MAX_LOCAL_INPUTS:
        return False
    values = exact.space.to_values(sample.mode.point)
    return not inducing_search.are_points_enough(exact, values, CHEAP_INDUCING_COUNT, rng)


def _select_by_held_out_rows(
    exact: Target, sample: VecchiaFit, inducing: InducingFit, limit: int, rng: np.random.Generator
) -> Approximation:
    held_out = rng.permutation(exact.row_count)[: min(HELD_OUT_ROWS, exact.row_count // 10 + 1)]
    inducing_scores = _score_held_out(inducing.target, inducing.mode, held_out)
    gains = _score_held_out(sample.target, sample.mode, held_out) - inducing_scores
    chosen = _describe_inducing(inducing, limit)
    # Nearly exact inducing points yield only to a gain that chance does not explain.
    is_nearly_exact = inducing.residual_ratio < 2 * inducing_search.MAX_RATIO
    margin = max(2 * gains.std() / len(gains) ** 0.5, MIN_GAIN) * is_nearly_exact
    if gains.mean() > (margin if is_nearly_exact else -MAX_DEFICIT):
        vecchia = vecchia_search.fit_all_rows(exact, sample, rng)
        gains = _score_held_out(vecchia.target, vecchia.mode, held_out) - inducing_scores
        if gains.mean() > margin:
            chosen = _describe_vecchia(vecchia)
    comparison = (
        f" On {len(held_out):,} held-out rows, nearest neighbours scored {gains.mean():+.3f} nats "
        "a row relative to inducing points."
    )
    return replace(chosen, note=chosen.note + comparison)


@torch.no_grad()
def _score_held_out(target: Target, mode: Mode, rows: np.ndarray) -> np.ndarray:
    """The log density of each of `rows`, predicted from the other rows at `mode`."""
    training = target.solver.select_rows(np.delete(np.arange(target.row_count), rows))
    test, solution = (
        target.solver.select_rows(rows),
        training.solve(target.space.to_values(mode.point)),
    )
    mean, variance = solution.compute_marginals(training.covariance, test.x)
    variance += test.compute_noise_variance(solution.values, test.x, test.known_sd)
    return normal_log_density(*map(to_numpy, (test.y, mean, variance.sqrt())))


def _describe_inducing(fit: InducingFit, limit: int) -> Approximation:
    count = fit.target.solver.inducing_count
    note = (
        f'This fit is approximate (solver="inducing"): a variational GP on {count:,} inducing '
        f"points, which miss variance equal to {fit.residual_ratio:.1%} of the noise variance."
    )
    larger_limit = min(2 * limit, MAX_INDUCING_POINTS)
    advice = f"inducing={larger_limit} or " * (larger_limit > limit) + 'solver="vecchia"'
    problem = (
        f"{count:,} inducing points are too few for the lengthscale, so the fit is smoother "
        f"and noisier than the exact one. Fit with {advice}."
    )
    return Approximation(fit.target, fit.mode, note, (problem,) * bool(fit.has_too_few_points))


def _describe_vecchia(fit: VecchiaFit) -> Approximation:
    solver, count = fit.solver, fit.solver.rule.count
    values = fit.target.space.to_values(fit.mode.point)
    loss, reference_count = estimate_loss(solver, values)
    anchors = f" and {len(solver.anchors)} anchors" * bool(len(solver.anchors))
    note = (
        f'This fit is approximate (solver="vecchia"): the likelihood conditions each row on '
        f"{count} neighbours, which loses {loss:.3f} nats a row relative to {reference_count}. "
        f"Predictions use {solver.rule.prediction_count} neighbours{anchors}."
    )
    problems = []
    if loss > MAX_LOSS:
        problems.append(
            f"{count} neighbours are too few for this kernel: they lose {loss:.2f} nats a row. Fit "
            'with solver="exact" or more inducing points, or use fewer inputs.'
        )
    if (deficit := solver.compute_anchor_deficit(values)) > MAX_LOSS:
        problems.append(
            f"The kernel fits each row's {count} neighbours {deficit:.2f} nats a row better than "
            "it fits the whole data, so the hyperparameters are not those of the exact GP. Use a "
            'more flexible kernel, or fit with solver="inducing" or solver="exact".'
        )
    return Approximation(fit.target, fit.mode, note, tuple(problems))
