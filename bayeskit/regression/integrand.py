"""The density of some rows and their group effects, as a function of standardised effects v."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.terms.base import Values
from bayeskit.regression.terms.groups import GroupEffects

type GroupCodes = dict[GroupEffects, np.ndarray]
"""For each group term, each row's group as a code from 0, or -1 where its effects stay fixed."""


@dataclass(frozen=True, eq=False)
class Integrand:
    """f(v) = N(v | 0, I) Πᵢ p(yᵢ | base + loadings · v), for each batch entry and draw.

    v has shape (batch, effects, draws). The batch axis of `base` and `loadings` may broadcast.
    """

    bound_model: BoundRegression
    y: np.ndarray
    """The modelled response, as (batch · rows, 1)."""
    totals: list[Any]
    """Every predictor at the drawn effects, with the same rows as `y`."""
    predictor_indices: list[int]
    """The predictors that depend on v."""
    base: np.ndarray
    """Those predictors at v = 0, as (predictors, batch, rows, draws)."""
    loadings: np.ndarray
    """(predictors, batch, rows, effects, draws)"""
    counts: np.ndarray
    """The power of each row's density in f, as (batch, rows, 1)."""

    @classmethod
    def build_independent(
        cls,
        bound_model: BoundRegression,
        values: Values,
        data: ModelData,
        masks: dict[GroupEffects, np.ndarray],
    ) -> Integrand:
        """One batch entry for each row, whose effects in the masked terms no other row shares.

        A row's effects on one predictor sum to one normal variable, so v has one entry for each.
        """
        totals = bound_model.compute_totals(values, data)
        terms = _sort_by_predictor(bound_model, masks)
        base = _subtract_effects(totals, terms, masks, values, data)
        loadings = np.zeros((*base.shape[:2], len(terms), base.shape[2]))
        for index, predictor_terms in enumerate(terms.values()):
            variances = (
                masks[t][:, None] * t.compute_variance(values, data) for t in predictor_terms
            )
            loadings[index, :, index] = np.sqrt(sum(variances))
        arrays = base[:, :, None], loadings[:, :, None], np.ones((base.shape[1], 1, 1))
        return cls(bound_model, data.y, totals, list(terms), *arrays)

    @classmethod
    def build_joint(
        cls,
        bound_model: BoundRegression,
        values: Values,
        data: ModelData,
        codes: GroupCodes,
        counts: np.ndarray,
    ) -> Integrand:
        """One batch entry for each row of `counts`, and `data` repeated that many times.

        v is ordered by term, then by effect, then by group.
        """
        codes = {term: term_codes for term, term_codes in codes.items() if term_codes.max() >= 0}
        masks = {term: term_codes >= 0 for term, term_codes in codes.items()}
        totals = bound_model.compute_totals(values, data)
        terms = _sort_by_predictor(bound_model, masks)
        batch_size, row_count = counts.shape
        repeated = {term: np.tile(mask, batch_size) for term, mask in masks.items()}
        base = _subtract_effects(totals, terms, repeated, values, data)[:, :row_count]
        loadings, offset = np.zeros((*base.shape[:2], count_effects(codes), base.shape[2])), 0
        for term, term_codes in codes.items():
            predictor = next(i for i, members in enumerate(terms.values()) if term in members)
            rows = np.flatnonzero(masks[term])
            for column in zip(*term.compute_factor(values), strict=True):
                pairs = zip(term.get_columns(data), column, strict=True)
                gradient = sum(z[rows] * entry for z, entry in pairs)
                loadings[predictor, rows, offset + term_codes[rows]] = gradient
                offset += term_codes.max() + 1
        arrays = base[:, None], loadings[:, None], counts[..., None]
        return cls(bound_model, data.y, totals, list(terms), *arrays)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of v."""
        return len(self.counts), *self.loadings.shape[3:]

    @property
    def is_gaussian(self) -> bool:
        """Whether f is proportional to a normal density in v."""
        return self.bound_model.likelihood.is_linear_gaussian and self.predictor_indices == [0]

    @cached_property
    def prior_variance(self) -> np.ndarray:
        """The variance of each predictor under the prior of v, shaped like `base`."""
        return np.einsum("pbrds,pbrds->pbrs", self.loadings, self.loadings)

    def compute_predictors(self, v: np.ndarray) -> np.ndarray:
        if v.shape[1] == 1:  # several times faster than einsum
            return self.base + self.loadings[:, :, :, 0] * v
        return self.base + np.einsum("pbrds,bds->pbrs", self.loadings, v)

    def compute_arguments(self, predictors: np.ndarray) -> dict[str, Any]:
        """The likelihood's parameters, with the batch and row axes merged."""
        return self.bound_model.compute_arguments(self.replace_totals(predictors))

    def replace_totals(self, predictors: np.ndarray) -> list[Any]:
        totals = list(self.totals)
        for index, predictor in zip(self.predictor_indices, predictors, strict=True):
            totals[index] = predictor.reshape(len(self.y), -1)
        return totals

    def evaluate_rows(self, predictors: np.ndarray) -> np.ndarray:
        """Each row's log-likelihood times its count, as (batch, rows, draws)."""
        log_p = self.bound_model.likelihood.log_density(
            self.y, **self.compute_arguments(predictors)
        )
        log_p = log_p.reshape(predictors.shape[1:])
        if (self.counts == 1).all():
            return log_p
        return np.where(self.counts, log_p, 0.0) * self.counts

    def evaluate(self, v: np.ndarray) -> np.ndarray:
        """log f(v) as (batch, draws), without the prior's normalising constant."""
        log_f = _sum_rows(self.evaluate_rows(self.compute_predictors(v))) - _sum_rows(v * v) / 2
        return np.fmax(log_f, -np.inf, out=log_f)  # NaN becomes -inf


def count_effects(codes: GroupCodes) -> int:
    return sum(term.size * int(term_codes.max() + 1) for term, term_codes in codes.items())


def recode_groups(codes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Codes from 0, in sorted order, for the rows in `mask`, and -1 for the others."""
    return np.where(mask, np.searchsorted(np.unique(codes[mask]), codes), -1)


def _sum_rows(array: np.ndarray) -> np.ndarray:
    """Sum over the second axis, without a copy if it has length 1."""
    return array[:, 0] if array.shape[1] == 1 else array.sum(axis=1)


def _sort_by_predictor(
    bound_model: BoundRegression, masks: dict[GroupEffects, np.ndarray]
) -> dict[int, list[GroupEffects]]:
    """The terms with a masked row, by the index of their predictor."""
    terms = {
        index: [term for term, mask in masks.items() if term in predictor.terms and mask.any()]
        for index, predictor in enumerate(bound_model.predictors)
    }
    return {index: members for index, members in terms.items() if members}


def _subtract_effects(
    totals: list[Any],
    terms: dict[int, list[GroupEffects]],
    masks: dict[GroupEffects, np.ndarray],
    values: Values,
    data: ModelData,
) -> np.ndarray:
    return np.stack(
        [
            totals[index]
            - sum(
                masks[t][:, None] * t.compute_contribution(values, data.features[t])
                for t in members
            )
            for index, members in terms.items()
        ]
    )
