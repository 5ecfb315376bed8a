"""The scores of rows under a refit that has not seen them.

A score is the mean likelihood over the refit's draws. For an outlier few draws contribute, and the
mean is biased low. The score is then computed as log p(training rows and these) − log p(training
rows), from two marginal likelihoods.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from bayeskit._internal import parallel
from bayeskit._internal.chunking import split_rows
from bayeskit.elpd.refits import compute_log_density, refit_without
from bayeskit.elpd.scores import name_units
from bayeskit.inference.bridge import MIN_OVERLAP_ESS, bridge, compute_log_mean_and_ess
from bayeskit.inference.diagnostics import Diagnostics
from bayeskit.posterior import Posterior
from bayeskit.predictive import Mixture

MAX_EVIDENCE_FITS = 50
"""The number of scores of one refit that may each get a marginal likelihood."""

LOW_ESS_ADVICE = "The model does not describe such rows: try a heavier-tailed likelihood."


class HeldOutScores(NamedTuple):
    """A value for each row or group, and the diagnostics of the refit if one was made for them."""

    scores: np.ndarray
    method: np.ndarray
    is_reliable: np.ndarray
    diagnostics: Diagnostics | None


class HeldOutScorer:
    """Scores rows of `data`, by index, under `refit`. `method` names a plain mean over draws."""

    def __init__(self, refit: Posterior, data: pd.DataFrame, method: str) -> None:
        self.refit, self.data, self.method = refit, data, method
        self._joint_cache: dict[bytes, np.ndarray] = {}

    def score_groups(self, groups: Sequence[np.ndarray]) -> HeldOutScores:
        """The joint score of each group of rows."""
        scores, ess = np.transpose([self.score_joint(rows) for rows in groups])
        return self.build_scores(groups, scores, ess, get_target_ess(self.refit))

    def score_joint(self, rows: np.ndarray) -> np.ndarray:
        """The log of the rows' mean joint likelihood over the draws, and that mean's ESS."""
        # Forecasts by the chain rule ask for each range of rows twice.
        if (key := rows.tobytes()) not in self._joint_cache:
            new = self.data.iloc[rows]
            score, ess = compute_log_mean_and_ess(self.refit.held_out_log_likelihood(new))
            is_biased = self.refit._find_plug_in_bias(new, is_joint=True).any()
            self._joint_cache[key] = np.array([score, 0.0 if is_biased else ess])
        return self._joint_cache[key]

    def build_scores(
        self,
        groups: Sequence[np.ndarray] | np.ndarray,
        scores: np.ndarray,
        ess: np.ndarray,
        target_ess: float,
    ) -> HeldOutScores:
        """Collect the scores, and replace each with a low `ess` by a marginal likelihood ratio."""
        method = np.full(len(scores), self.method, dtype=object)
        is_reliable = (ess >= MIN_OVERLAP_ESS) | np.isneginf(scores)
        indices = np.flatnonzero(~is_reliable | (ess < target_ess))
        if len(indices) > MAX_EVIDENCE_FITS:
            indices = np.flatnonzero(~is_reliable)
        estimate = self.refit._estimate_log_evidence
        if 0 < len(indices) <= MAX_EVIDENCE_FITS and np.isfinite(base := estimate(self.refit.data)):
            for index in indices.tolist():
                extended = pd.concat([self.refit.data, self.data.iloc[groups[index]]])
                if np.isfinite(score := estimate(extended) - base):
                    scores[index], method[index], is_reliable[index] = score, "evidence", True
        return HeldOutScores(scores, method, is_reliable, self.refit.diagnostics)


def get_target_ess(refit: Posterior) -> float:
    """The ESS below which a mean over draws is replaced if possible: 100 of 4,000 draws.

    The ESS is itself estimated, and at 25 a mean can still be a nat too low.
    """
    return min(refit.n_draws / 40, 100)


def score_held_out_rows(
    posterior: Posterior, rows: np.ndarray, method: str, counts: np.ndarray | int = 1
) -> HeldOutScores:
    """Refit without `counts` observations of each of `rows`, and score one of each."""
    data = posterior.data
    if weights := posterior.observed.weights:  # the value that the model scales to a weight of 1
        data = data.assign(**{weights.name: data[weights.name].iloc[0] / weights.values[0]})
    scorer = HeldOutScorer(refit_without(posterior, rows, counts), data, method)
    is_likelihood = (posterior.observed.exponents[rows] == 1).all()
    predictive = scorer.refit.predict(posterior.data.iloc[rows])
    mixture, y = cast(Mixture, predictive), posterior.observed.values[rows]
    if predictive.draws == 1:
        is_biased = scorer.refit._find_plug_in_bias(posterior.data.iloc[rows], is_joint=False)
        scores, ess = (
            compute_log_density(posterior, predictive, rows),
            np.where(is_biased, 0, np.inf),
        )
    elif len(rows) == np.sum(counts) == 1 and is_likelihood and not posterior.is_marginal[rows[0]]:
        # The full fit is the posterior with the row, so bridge sampling needs no further draws.
        scores, overlap = np.transpose(
            [bridge(posterior.log_likelihood(rows)[0], mixture.log_densities(y)[0])]
        )
        return scorer.build_scores(rows[:, None], scores, overlap, target_ess=0)
    else:
        means = parallel.map_in_threads(
            lambda block: compute_log_mean_and_ess(mixture.log_densities(y[block], block)),
            list(split_rows(len(rows), mixture.draws)),
        )
        scores, ess = np.concatenate(means, axis=1)
    return scorer.build_scores(rows[:, None], scores, ess, get_target_ess(scorer.refit))


def score_held_out_groups(
    posterior: Posterior, groups: list[np.ndarray], method: str
) -> HeldOutScores:
    """Refit without the rows of all `groups`, and score each group jointly."""
    rows = np.concatenate(groups)
    refit = refit_without(posterior, rows, posterior.observed.counts[rows])
    return HeldOutScorer(refit, posterior.data, method).score_groups(groups)


def concatenate_scores(parts: Sequence[HeldOutScores]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `scores`, `method` and `is_reliable` of all parts."""
    scores, method, is_reliable, _ = zip(*parts, strict=True)
    return np.concatenate(scores), np.concatenate(method), np.concatenate(is_reliable)


def describe_low_ess(labels: pd.Index, unit: str) -> tuple[str, ...]:
    """The problem that names the unreliable scores, if there are any."""
    if not len(labels):
        return ()
    return (
        f"ELPD is unreliable for {name_units(labels, unit)}: ESS < {MIN_OVERLAP_ESS} after "
        f"refitting. {LOW_ESS_ADVICE}",
    )
