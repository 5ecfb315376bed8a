"""Leave-one-out scores by importance sampling, repaired wherever that fails."""

from functools import partial

import numpy as np
import pandas as pd

from bayeskit._internal import parallel
from bayeskit._internal.chunking import split_rows
from bayeskit._internal.validation import check_count
from bayeskit.design import name_rows
from bayeskit.elpd.held_out import LOW_ESS_ADVICE, score_held_out_rows
from bayeskit.elpd.moments import MAX_MATCHED, match_rows
from bayeskit.elpd.refits import (
    MAX_REFITS,
    assign_refit_folds,
    compute_in_sample_scores,
    summarize_diagnostics,
)
from bayeskit.elpd.scores import Loo, label_values
from bayeskit.inference import psis
from bayeskit.inference.chain_statistics import estimate_relative_efficiency
from bayeskit.maths import log_mean_exp
from bayeskit.posterior import Posterior

MATCHING_CELLS = 8_000_000
"""Each step of moment matching visits all rows by draws. Above this size a refit is cheaper."""


def loo(
    posterior: Posterior,
    *,
    repair: bool = True,
    max_refits: int = MAX_REFITS,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Loo:
    """Estimate Σᵢ log p(yᵢ | y₋ᵢ) by Pareto-smoothed importance sampling.

    `Fit.loo` documents the parameters.
    """
    check_count(max_refits, "max_refits", 2)
    posterior, counts = posterior.unadjusted, posterior.observed.counts
    rows, inverse_indices = posterior.distinct_rows()
    index = posterior.data.index
    if direct := posterior.direct_loo():
        direct_k = (
            np.zeros(len(index)) if posterior.direct_pareto_k is None else posterior.direct_pareto_k
        )
        initial_k = np.nan_to_num(direct_k[rows], posinf=np.inf)
        scores, method = direct[0][rows], direct[1][rows].astype(object)
        r_eff, good_k, in_sample = 1.0, 0.7, compute_in_sample_scores(posterior)
    else:
        r_eff = estimate_relative_efficiency(posterior.draws.values())
        good_k = psis.get_pareto_k_threshold(posterior.n_draws)
        scores, initial_k, in_sample = _estimate_by_psis(posterior, rows, r_eff)
        method = np.where(posterior.integrated[rows], "integrated", "psis").astype(object)
        in_sample = (
            counts * in_sample[inverse_indices]
            if posterior.independent_rows
            else compute_in_sample_scores(posterior)
        )
    pareto_k = initial_k.copy()
    flagged = np.flatnonzero(pareto_k > good_k)
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    if repair:
        matched = _match_moments(posterior, rows[flagged], r_eff, max_refits, progress)
        for flagged_index in flagged:
            if rows[flagged_index] in matched:
                scores[flagged_index], pareto_k[flagged_index] = matched[rows[flagged_index]]
                method[flagged_index] = "moment_match"
        flagged = flagged[method[flagged] != "moment_match"]
        folds = [flagged[fold] for fold in assign_refit_folds(posterior, rows[flagged], max_refits)]
        jobs = [
            partial(
                score_held_out_rows, posterior, rows[fold], "refit" if len(fold) == 1 else "kfold"
            )
            for fold in folds
        ]
        refits = parallel.run(jobs, n_jobs=n_jobs, description="Refitting", progress=progress)
        for fold, refit in zip(folds, refits, strict=True):
            scores[fold], method[fold] = refit.scores, refit.method
            pareto_k[fold] = np.where(refit.is_reliable, 0.0, np.inf)
        notes, problems = summarize_diagnostics(refit.diagnostics for refit in refits)
        advice = f"Refitting did not repair them. {LOW_ESS_ADVICE}"
        if len(flagged) > max_refits:
            notes += (
                f"{len(flagged):,} rows needed refits, more than max_refits, so K-fold was used: "
                f"they were left out in {max_refits} folds.",
            )
    else:
        advice = "Leave repair=True to have those rows scored again."
    problems += describe_high_pareto_k(index[pareto_k[inverse_indices] > good_k], good_k, advice)

    contributions = counts * scores[inverse_indices]
    return Loo.of(
        contributions,
        index,
        method[inverse_indices],
        p=float(in_sample.sum()) - float(contributions.sum()),
        pareto_k=pareto_k[inverse_indices],
        good_k=good_k,
        influence_pareto_k=label_values(initial_k[inverse_indices], index),
        r_eff=r_eff,
        posterior=None if direct else posterior,
        source=posterior,
        notes=notes,
        problems=problems,
    )


def describe_high_pareto_k(labels: pd.Index, good_k: float, advice: str) -> tuple[str, ...]:
    """The problem that names the rows whose k exceeds `good_k`, if there are any."""
    if not len(labels):
        return ()
    return (f"Pareto k is above {good_k:.2f} in {name_rows(labels)}. {advice}",)


def _estimate_by_psis(posterior: Posterior, rows: np.ndarray, r_eff: float) -> psis.LooEstimate:
    estimate = psis.estimate_loo(
        lambda block: posterior.loo_log_likelihood(rows[block]),
        len(rows),
        posterior.n_draws,
        r_eff,
        exponents=posterior.observed.exponents[rows],
    )
    # p_loo counts a small group's effects, whether or not its rows' scores integrate them out.
    conditioned = np.flatnonzero(posterior.is_conditioned[rows])
    for block in split_rows(len(conditioned), posterior.n_draws):
        indices = conditioned[block]
        estimate.in_sample[indices] = log_mean_exp(posterior.log_likelihood(rows[indices]))
    return estimate


def _match_moments(
    posterior: Posterior, rows: np.ndarray, r_eff: float, max_refits: int, progress: bool | None
) -> dict[int, tuple[float, float]]:
    """The score and k of each row that moment matching repairs, unless refits are cheaper."""
    refits_are_cheaper = (
        len(rows) <= max_refits and len(posterior.data) * posterior.n_draws > MATCHING_CELLS
    )
    if refits_are_cheaper or not 0 < len(rows) <= MAX_MATCHED:
        return {}
    unconstrained = posterior.unconstrained()
    return match_rows(unconstrained, rows, r_eff, progress) if unconstrained else {}
