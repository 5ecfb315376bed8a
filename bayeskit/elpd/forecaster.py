"""Forecasts from a model that is bound to the past rows alone, and updated between refits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
import scipy

from bayeskit._internal.chunking import split_rows
from bayeskit.design.frames import holds_quantities
from bayeskit.elpd.held_out import HeldOutScorer, HeldOutScores, get_target_ess
from bayeskit.elpd.scores import name_units
from bayeskit.inference import psis
from bayeskit.inference.bridge import MIN_OVERLAP_ESS
from bayeskit.posterior import Posterior
from bayeskit.predictive import Mixture


@dataclass(frozen=True, eq=False)
class Forecaster:
    """A fit's rows in time order: those of time t are order[edges[t] : edges[t + 1]]."""

    posterior: Posterior
    order: np.ndarray
    edges: np.ndarray
    times: pd.Index
    horizon: int

    def score_origins(self, origins: list[int]) -> list[HeldOutScores]:
        """Refit before the first origin, and again wherever an update is unreliable."""
        data, results = self._prepare_data(), list[HeldOutScores]()
        while len(results) < len(origins):
            first, *later = origins[len(results) :]
            scorer, result = self._refit_and_score(data, first)
            results.append(result)
            if later:
                results += (updates := list(self._score_by_reweighting(scorer, first, later)))
                results += self._score_by_conditioning(scorer, first, later[len(updates) :])
        return results

    def _get_rows(self, start: int, stop: int) -> np.ndarray:
        return self.order[self.edges[start] : self.edges[stop]]

    def _prepare_data(self) -> pd.DataFrame:
        """The used columns. A response whose levels are known beforehand is given all of them."""
        data, observed = self.posterior._select_used_data(), self.posterior.observed
        column, labels = data[observed.name], observed.labels
        if self.posterior.likelihood.has_levels:
            if isinstance(column.dtype, pd.CategoricalDtype):  # an ordered one keeps unused levels
                data[observed.name] = column.cat.as_ordered()
        elif labels and not holds_quantities(column):  # the two labels of a binary response
            codes = labels.code(observed.values).astype(int)
            data[observed.name] = pd.Categorical(labels.levels[codes], labels.levels)
        return data

    def _refit_and_score(
        self, data: pd.DataFrame, origin: int
    ) -> tuple[HeldOutScorer, HeldOutScores]:
        past, rows = self._get_rows(0, origin), self._get_rows(origin, origin + self.horizon)
        seed = int(np.random.default_rng([self.posterior.seed, origin]).integers(2**31))
        try:
            scorer = self._build_scorer(
                self.posterior.refit_from_scratch(data.iloc[past], seed), data
            )
            if (result := scorer.score_groups([rows])).is_reliable.all():
                return scorer, result
        except ValueError:
            pass
        # The past lacks a level, a group or a range of these rows. Their predictors are known at
        # the time of the forecast, so the design may use them.
        try:
            template = self.posterior.refit_from_scratch(
                self._mask_responses(data, past, rows), seed
            )
            scorer = self._build_scorer(template.refit(np.arange(len(past)), seed), data)
            return scorer, scorer.score_groups([rows])
        except ValueError as error:
            advice = "Give a later start"
            if self.posterior.observed.labels:
                advice += ", or declare the response's levels with pandas.Categorical"
            time = name_units(self.times[[origin]], "time")
            raise ValueError(
                f"The {len(past):,} earlier rows give no forecast for {time}. {error} {advice}."
            ) from None

    def _build_scorer(self, refit: Posterior, data: pd.DataFrame) -> HeldOutScorer:
        """A refit scales sampling weights by its own rows, but all scores need the same scale."""
        if (weights := refit.observed.weights) and not weights.are_frequencies:
            scale = refit.data[weights.name].iloc[0] / weights.values[0]
            data = data.assign(**{weights.name: self.posterior.observed.counts * scale})
        return HeldOutScorer(refit.unadjusted, data, "refit")

    def _mask_responses(
        self, data: pd.DataFrame, past: np.ndarray, rows: np.ndarray
    ) -> pd.DataFrame:
        """The past, followed by the predictors of `rows` with responses copied from the past."""
        sources = past[np.linspace(len(past) - 1, 0, len(rows)).astype(int)]
        parameters = self.posterior.likelihood.parameters.values()
        columns = {self.posterior.observed.name, *(p.column for p in parameters if p.column)}
        copied = data.iloc[np.append(past, sources)]
        masked = data.iloc[np.append(past, rows)]
        return masked.assign(**{name: copied[name].array for name in columns})

    def _score_by_reweighting(
        self, scorer: HeldOutScorer, first: int, origins: list[int]
    ) -> Iterator[HeldOutScores]:
        """Weight the draws by the likelihood of the rows since the refit, while Pareto k allows."""
        rows = self._get_rows(first, origins[-1] + self.horizon)
        rows = rows[: scorer.refit.count_independent_rows(scorer.data.iloc[rows])]
        frame, edges = scorer.data.iloc[rows], self.edges - self.edges[first]
        if not (origins := [t for t in origins if edges[t + self.horizon] <= len(frame)]):
            return
        predictive = cast(Mixture, scorer.refit.predict_sequentially(frame))
        y = self.posterior.observed.values[rows]
        if predictive.labels:  # the past may have fewer levels than the full fit
            y = predictive.labels.score(frame[self.posterior.observed.name].to_numpy())
        counts = self.posterior.observed.counts[rows]
        log_ratios = np.zeros(predictive.draws)
        max_k = psis.get_pareto_k_threshold(predictive.draws)
        for t in origins:
            log_ratios += _sum_log_densities(predictive, y, counts, edges[t - 1], edges[t])
            log_likelihood = _sum_log_densities(
                predictive, y, counts, edges[t], edges[t + self.horizon]
            )
            # The forecast's weights must be reliable too, or a few draws dominate its mean.
            log_weights, k, _ = psis.smooth_log_weights(
                np.array([log_ratios, log_ratios + log_likelihood])
            )
            if not np.isfinite(log_ratios).any() or k.max() > max_k:
                return
            if 1 / np.exp(2 * log_weights).sum(axis=1).max() < get_target_ess(scorer.refit):
                return
            yield _wrap_score(scipy.special.logsumexp(log_likelihood + log_weights[0]), "psis")

    def _score_by_conditioning(
        self, scorer: HeldOutScorer, first: int, origins: list[int]
    ) -> Iterator[HeldOutScores]:
        """The chain rule, for rows that are dependent given a draw: the joint density of the rows
        since the refit and the forecast's, over that of the former."""
        for t in origins:
            extended = self._get_rows(first, t + self.horizon)
            if scorer.refit.count_independent_rows(scorer.data.iloc[extended]) == len(extended):
                return  # `_score_by_reweighting` has already rejected these draws
            try:
                joints = [scorer.score_joint(rows) for rows in (self._get_rows(first, t), extended)]
            except ValueError:  # the refit's design can't encode these rows
                return
            (denominator, numerator), ess = np.transpose(joints)
            if not ess.min() >= MIN_OVERLAP_ESS:
                return
            yield _wrap_score(numerator - denominator, "conditioned")


def _wrap_score(score: float, method: str) -> HeldOutScores:
    """A forecast from an updated posterior."""
    methods = np.array([method], dtype=object)
    return HeldOutScores(np.array([score]), methods, np.array([True]), None)


def _sum_log_densities(
    predictive: Mixture, y: np.ndarray, counts: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """The log-likelihood of a range of rows under each draw."""
    total = np.zeros(predictive.draws)
    for block in split_rows(stop - start, predictive.draws):
        rows = slice(start + block.start, start + block.stop)
        total += counts[rows] @ predictive.log_densities(y[rows], rows)
    return total
