"""Leave-one-out densities of rows that have a large influence on their group's effects.

Importance sampling from the full posterior is biased for such a row. Its groups' effects are
integrated out instead, given their other rows: p(yᵢ | θ, y_block∖i) = Z(block) / Z(block∖i).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.expansion import estimate_derivatives
from bayeskit.regression.held_out import split_draws
from bayeskit.regression.integrand import GroupCodes, Integrand, recode_groups
from bayeskit.regression.integration import integrate_by_sampling
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.terms.base import Values
from bayeskit.regression.terms.groups import GroupEffects

MAX_WEIGHT_MOMENT = 4.0
"""The largest predicted E[w²] / E[w]² of a row's importance weights that is left to PSIS."""

MAX_LEVERAGE = 0.3
"""Pareto k is at least the leverage, and above this its estimate often calls for a refit."""

MIN_LEVERAGE = 0.1
"""Leverages in a group sum to at most its number of effects, so this bounds the total cost."""

MAX_GROUP_SIZE = 50
MAX_EXTENDED_SIZE = 16
PILOT_DRAWS = 32


@dataclass(frozen=True, eq=False)
class SmallGroups:
    """The group terms of a fit, with its `data` and posterior `values`."""

    bound_model: BoundRegression
    data: ModelData
    values: Values
    draw_count: int
    seed: int

    @cached_property
    def singleton_masks(self) -> dict[GroupEffects, np.ndarray]:
        """For each term, the rows that are alone in their group."""
        return {term: sizes == 1 for term, sizes in self._group_sizes.items()}

    @cached_property
    def is_selected(self) -> np.ndarray:
        """The rows that `leave_out` applies to.

        With a quadratic log-likelihood, leverage h and a gradient of s for each posterior sd,
        E[w²] / E[w]² = (1 - h) / √(1 - 2h) · exp(s² / ((1 - h)(1 - 2h))), or ∞ from h = ½.
        """
        odds, shift = np.zeros((2, len(self.data.y)))
        for leverage, squared_gradient in self._influence.values():
            weight = (leverage >= MIN_LEVERAGE) / (1 - leverage)
            odds += weight * leverage
            shift += weight * squared_gradient  # s² / (1 - h)
        h = np.minimum(odds / (1 + odds), 0.5 - 1e-9)
        log_moment = np.log1p(-h) - np.log1p(-2 * h) / 2 + shift / (1 - 2 * h)
        return (log_moment > np.log(MAX_WEIGHT_MOMENT)) | (h > MAX_LEVERAGE)

    def leave_out(self, row: int) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """For each draw, the row's log density on the modelled scale, and a sample of its
        predictors, by index, given the other rows of its groups."""
        members, codes = self._find_block(row)
        counts = self._counts[members] - [np.zeros(len(members)), members == row]
        data = self.data.select_rows(np.tile(members, 2)).add_draw_axis()
        rng, position = np.random.default_rng([self.seed, 6, row]), np.searchsorted(members, row)
        log_densities, predictors = [], []
        for _, values in split_draws(self.values, self.draw_count, codes):
            integrand = Integrand.build_joint(self.bound_model, values, data, codes, counts)
            posterior_v = (
                None if integrand.is_gaussian else self._standardize(values, members, codes)
            )
            (with_row, without_row), sample = integrate_by_sampling(integrand, rng, posterior_v)
            log_densities.append(with_row - without_row)
            predictors.append(integrand.compute_predictors(sample)[:, 1, position])
        samples = zip(integrand.predictor_indices, np.concatenate(predictors, axis=1), strict=True)
        return np.concatenate(log_densities), dict(samples)

    def _find_block(self, row: int) -> tuple[np.ndarray, GroupCodes]:
        """The rows of the groups that `row` influences, and every group that lies within those."""
        members, codes = self._add_group_members(np.array([row])), {}
        # Fixed effects of crossed groups would pin those of the row's own, so add them if few.
        if self._counts[extended := self._add_group_members(members)].sum() <= MAX_EXTENDED_SIZE:
            members = extended
        for term in self._codes:
            member_codes = self._codes[term][members]
            counts = (member_codes == member_codes[:, None]).sum(axis=1)
            if (is_contained := counts == self._sizes[term][member_codes]).any():
                codes[term] = recode_groups(member_codes, is_contained)
        return members, codes

    def _add_group_members(self, rows: np.ndarray) -> np.ndarray:
        """`rows`, with the other rows of each group on which one of them has a high leverage."""
        parts = [rows]
        for term, (leverage, _) in self._influence.items():
            order, ends = self._orders[term]
            for code in np.unique(self._codes[term][rows[leverage[rows] >= MIN_LEVERAGE]]):
                parts.append(order[ends[code] - self._sizes[term][code] : ends[code]])
        return np.unique(np.concatenate(parts))

    def _standardize(self, values: Values, members: np.ndarray, codes: GroupCodes) -> np.ndarray:
        """The posterior's draws of v = Λ⁻¹u, in the order of `Integrand.build_joint`."""
        parts = []
        for term, member_codes in codes.items():
            levels = np.unique(self._codes[term][members[member_codes >= 0]])
            effects = np.stack([values[name][levels] for name in term.effects])
            factor = _stack_factor(term, values)
            if term.size == 1:
                v = effects / factor[:, 0, 0]
            else:
                v = np.linalg.solve(factor, effects.transpose(2, 0, 1)).transpose(1, 2, 0)
            parts.append(v.reshape(-1, v.shape[-1]))
        return np.concatenate(parts)[None]

    @cached_property
    def _codes(self) -> GroupCodes:
        return {term: term.get_codes(self.data) for term in self.bound_model.group_terms}

    @cached_property
    def _sizes(self) -> dict[GroupEffects, np.ndarray]:
        return {term: np.bincount(self._codes[term]) for term in self._codes}

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.ones(len(self.data.y)) if self.data.counts is None else self.data.counts

    @cached_property
    def _group_sizes(self) -> dict[GroupEffects, np.ndarray]:
        """For each term, the number of observations in each row's group. Under sampling weights
        an integral over effects is no density, so no group counts as small."""
        excess = np.inf if self.bound_model.has_sampling_weights else 0
        return {t: np.bincount(c, self._counts)[c] + excess for t, c in self._codes.items()}

    @cached_property
    def _orders(self) -> dict[GroupEffects, tuple[np.ndarray, np.ndarray]]:
        """For each term, the rows sorted by group, and the end of each group among them."""
        return {
            term: (np.argsort(self._codes[term], kind="stable"), sizes.cumsum())
            for term, sizes in self._sizes.items()
        }

    @cached_property
    @np.errstate(all="ignore")
    def _influence(self) -> dict[GroupEffects, tuple[np.ndarray, np.ndarray]]:
        """For each term with small groups, each row's h and s²; 0 for rows of other groups."""
        is_small = {term: (n > 1) & (n <= MAX_GROUP_SIZE) for term, n in self._group_sizes.items()}
        if not any(mask.any() for mask in is_small.values()):
            return {}
        stride = max(1, self.draw_count // PILOT_DRAWS)
        values = {name: array[..., ::stride] for name, array in self.values.items()}
        data = self.data.add_draw_axis()
        totals, influence = self.bound_model.compute_totals(values, data), {}
        for predictor in self.bound_model.linear:
            if not (terms := predictor.select_terms(GroupEffects)):
                continue
            derivatives = estimate_derivatives(self.bound_model, totals, predictor, data.y)
            gradient, curvature = (array.mean(axis=1) for array in derivatives)
            # The effects of a group of one are always integrated out, and act as more noise.
            noise = sum(
                self.singleton_masks[t] * t.compute_variance(values, data).mean(-1) for t in terms
            )
            curvature = curvature / (1 + curvature * noise)
            for term in (term for term in terms if is_small[term].any()):
                variance = is_small[term] * self._estimate_variance(term, values, curvature)
                influence[term] = np.minimum(curvature * variance, 1 - 1e-9), gradient**2 * variance
        return influence

    def _estimate_variance(
        self, term: GroupEffects, values: Values, curvature: np.ndarray
    ) -> np.ndarray:
        """The variance of each row's contribution from `term`, given all other parameters."""
        factor, codes = _stack_factor(term, values), self._codes[term]
        variances, axes = np.linalg.eigh((factor @ factor.mT).mean(axis=0))
        loadings = np.column_stack(term.get_columns(self.data)) @ (
            axes * np.sqrt(variances.clip(0))
        )
        precision = np.tile(np.eye(term.size), (len(self._sizes[term]), 1, 1))
        for i, j in np.ndindex(term.size, term.size):
            products = self._counts * curvature * loadings[:, i] * loadings[:, j]
            precision[:, i, j] += np.bincount(codes, products)
        covariance = np.linalg.inv(precision)
        pairs = np.ndindex(term.size, term.size)
        return sum(loadings[:, i] * covariance[codes, i, j] * loadings[:, j] for i, j in pairs)  # type: ignore[return-value]


def _stack_factor(term: GroupEffects, values: Values) -> np.ndarray:
    """Λ as (draws, effects, effects)."""
    entries = np.broadcast_arrays(*(entry for row in term.compute_factor(values) for entry in row))
    return np.stack(entries, axis=-1).reshape(-1, term.size, term.size)
