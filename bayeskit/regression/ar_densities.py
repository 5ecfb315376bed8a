"""Densities of rows with autocorrelated residuals, under each draw."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.integrand import GroupCodes, Integrand, count_effects
from bayeskit.regression.integration import MAX_CELLS
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.series.draws import ProcessDraws, combine_neighbours
from bayeskit.regression.series.windows import Windows
from bayeskit.regression.terms.ar import Autocorrelation, shift_arguments, standardize_residuals
from bayeskit.regression.terms.base import Values
from bayeskit.regression.terms.groups import GroupEffects

MAX_GROUP_SIZE = 25
"""Leave-one-out densities integrate out the effects of groups of up to this many rows."""


@dataclass(frozen=True, eq=False)
class Residuals:
    """The standardised residuals of the rows of `data`, computed on demand."""

    bound_model: BoundRegression
    term: Autocorrelation
    data: ModelData
    values: Values

    @cached_property
    def process(self) -> ProcessDraws:
        return ProcessDraws(self.term.get_partials(self.values))

    def compute(self, rows: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the rows' residuals, and their parameters given no other row."""
        bound_model, block = self.bound_model, self.data.select_rows(rows).add_draw_axis()
        arguments = bound_model.compute_arguments(bound_model.compute_totals(self.values, block))
        shape = len(rows), self.process.draw_count
        arguments = {name: np.broadcast_to(value, shape) for name, value in arguments.items()}
        return standardize_residuals(bound_model.likelihood, block.y, arguments), arguments

    def predict(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and sd of residuals whose neighbours are rows of `data`."""
        coefficients, sds = self.process.condition(windows)
        used_rows, inverse_indices = np.unique(windows.neighbours.clip(0), return_inverse=True)
        return combine_neighbours(coefficients, self.compute(used_rows)[0][inverse_indices]), sds


@dataclass(frozen=True, eq=False)
class FullConditionals:
    """Each fitted row's distribution given all the others, on both sides."""

    residuals: Residuals

    @cached_property
    def is_integrated(self) -> np.ndarray:
        """The rows whose group is so small that importance sampling of its effects would fail."""
        if self._group_term is None:
            return np.zeros(len(self.residuals.data.y), dtype=bool)
        return np.bincount(self._codes)[self._codes] <= MAX_GROUP_SIZE

    def compute_arguments(self, rows: np.ndarray, integrates: bool) -> dict[str, Any]:
        """Return the likelihood's parameters, optionally with small groups' effects unknown."""
        arguments = self.residuals.compute(rows)[1]
        is_integrated = self.is_integrated[rows] & integrates
        moments = np.empty((2, *arguments["eta"].shape))
        if is_integrated.any():
            moments[:, is_integrated] = self._integrate_effects(rows[is_integrated])
        if not is_integrated.all():
            windows = self._windows.select_rows(rows[~is_integrated])
            moments[:, ~is_integrated] = self.residuals.predict(windows)
        return shift_arguments(arguments, *moments)

    def _integrate_effects(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Without a group's effects Z v, its residuals r have the precision
        K = Q - Q Z (I + Zᵀ Q Z)⁻¹ Zᵀ Q, and rᵢ has the conditional mean rᵢ - (K r)ᵢ / Kᵢᵢ."""
        term, values, codes = self._group_term, self.residuals.values, self._codes
        assert term is not None
        groups, group_indices = np.unique(codes[rows], return_inverse=True)
        order, sorted_codes = self._sorted_groups
        ranges = zip(
            *(sorted_codes.searchsorted(groups, s) for s in ("left", "right")), strict=True
        )
        members = np.concatenate([order[start:stop] for start, stop in ranges])
        starts = codes[members].searchsorted(groups)
        windows = self._windows.select_rows(members)
        table = np.column_stack([members, windows.neighbours.clip(0)])
        used_rows, indices = np.unique(table, return_inverse=True)
        own, neighbours = indices[:, 0], indices[:, 1:]

        residuals, arguments = self.residuals.compute(used_rows)
        block, sigma = (
            self.residuals.data.select_rows(used_rows).add_draw_axis(),
            arguments["sigma"],
        )
        effects = term.compute_contribution(values, block.features[term]) / sigma
        loadings = np.stack(term.compute_loadings(values, block), axis=1) / sigma[:, None]
        coefficients, sds = self.residuals.process.condition(windows)
        within = coefficients * (codes[table[:, 1:]] == codes[members, None])[..., None]
        precision = sds**-2
        gradient = residuals[own] - combine_neighbours(coefficients, residuals[neighbours])
        gradient += effects[own] - combine_neighbours(within, effects[neighbours])
        gradient *= precision
        projected = loadings[own] - combine_neighbours(within, loadings[neighbours])
        projected *= precision[:, None]

        information = np.add.reduceat(loadings[own][:, :, None] * projected[:, None], starts)
        scores = np.add.reduceat(loadings[own] * gradient[:, None], starts)[group_indices]
        information = information.transpose(0, 3, 1, 2) + np.eye(term.size)
        covariance = 1 / information if term.size == 1 else np.linalg.inv(information)
        selected = (rows[:, None] == members).argmax(axis=1)
        solved = np.einsum("rsij,rjs->ris", covariance[group_indices], projected[selected])
        diagonal = precision[selected] - (solved * projected[selected]).sum(axis=1)
        error = (gradient[selected] - (solved * scores).sum(axis=1)) / diagonal
        return residuals[own[selected]] - error, diagonal**-0.5

    @cached_property
    def _windows(self) -> Windows:
        term, data = self.residuals.term, self.residuals.data
        return term.build_timeline(data.features[term]).find_windows((-1, 1))

    @cached_property
    def _group_term(self) -> GroupEffects | None:
        """The finest of the terms that add to the mean."""
        terms = list_additive_groups(self.residuals.bound_model)
        return max(terms, key=lambda term: (term.level_count, term.size), default=None)

    @cached_property
    def _codes(self) -> np.ndarray:
        assert self._group_term is not None
        return self._group_term.get_codes(self.residuals.data)

    @cached_property
    def _sorted_groups(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self._codes, kind="stable")
        return order, self._codes[order]


def list_additive_groups(bound_model: BoundRegression) -> list[GroupEffects]:
    """Return the group terms of eta's own formula, whose effects are jointly normal with y."""
    return bound_model.predictors[0].select_terms(GroupEffects)


def compute_joint_log_density(residuals: Residuals, codes: GroupCodes) -> np.ndarray:
    """Return the log density of all rows, with the effects of the groups in `codes` integrated."""
    bound_model, term, data = residuals.bound_model, residuals.term, residuals.data
    codes = {group: group_codes for group, group_codes in codes.items() if group_codes.max() >= 0}
    windows = term.build_timeline(data.features[term]).find_windows((-1,))
    neighbours, block, parts = windows.neighbours.clip(0), data.add_draw_axis(), []
    chunk_size = max(1, MAX_CELLS // (neighbours.size * (1 + count_effects(codes))))
    for start in range(0, residuals.process.draw_count, chunk_size):
        values = {
            k: draws[..., start : start + chunk_size] for k, draws in residuals.values.items()
        }
        if codes:
            counts = np.ones((1, len(data.y)))
            integrand = Integrand.build_joint(bound_model, values, block, codes, counts)
            arguments = integrand.compute_arguments(integrand.base)
        else:
            arguments = bound_model.compute_arguments(bound_model.compute_totals(values, block))
        coefficients, sds = ProcessDraws(term.get_partials(values)).condition(windows)
        standardized = standardize_residuals(bound_model.likelihood, block.y, arguments)
        means = combine_neighbours(coefficients, standardized[neighbours])
        conditional = shift_arguments(arguments, means, sds)
        parts.append(bound_model.likelihood.log_density(block.y, **conditional).sum(axis=0))
        if codes:
            loadings = integrand.loadings[0, 0] / (arguments["sigma"] * np.ones_like(sds))[:, None]
            loadings = loadings - combine_neighbours(coefficients, loadings[neighbours])
            parts[-1] += _integrate_whitened(loadings / sds[:, None], (standardized - means) / sds)
    return np.concatenate(parts)


def _integrate_whitened(loadings: np.ndarray, innovations: np.ndarray) -> np.ndarray:
    """Return log N(innovations | 0, I + L Lᵀ) - log N(innovations | 0, I), for each draw."""
    precision = np.einsum("ris,rjs->sij", loadings, loadings) + np.eye(loadings.shape[1])
    scores = np.einsum("ris,rs->si", loadings, innovations)[..., None]
    explained = (scores * np.linalg.solve(precision, scores)).sum(axis=(1, 2))
    return (explained - np.linalg.slogdet(precision)[1]) / 2
