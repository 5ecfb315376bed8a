"""Predictions that are conditioned on the residuals of other rows in their series."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeskit.posterior import Rows
from bayeskit.predictive import Mixture
from bayeskit.regression.ar_densities import Residuals
from bayeskit.regression.marginal import MarginalMixture
from bayeskit.regression.model_data import map_arrays
from bayeskit.regression.series.draws import ProcessDraws, combine_neighbours
from bayeskit.regression.series.windows import Timeline, Windows
from bayeskit.regression.terms.ar import shift_arguments


class Forecast(Mixture):
    """The rows of `marginal`, given the `known` residuals that their `windows` index.

    `timeline` has the known rows, and ends with those of `marginal`.
    """

    def __init__(
        self, marginal: MarginalMixture, known: Residuals, timeline: Timeline, windows: Windows
    ) -> None:
        self._marginal, self._known, self._timeline = marginal, known, timeline
        self._windows = windows
        settings = marginal.index, marginal.response
        super().__init__(marginal.likelihood, self._condition_rows, *settings, draws=marginal.draws)
        self.pairing_seed, self.new_groups = marginal.pairing_seed, marginal.new_groups
        self.add_notes(*marginal.notes)

    def log_densities(self, y: np.ndarray, rows: Rows = slice(None)) -> np.ndarray:
        log_p = super().log_densities(y, rows)  # type: ignore[arg-type]
        if (selected := self._marginal.is_marginal[rows]).any():
            y, integrand = self._marginal.build_integrand(y, rows, selected)
            if integrand.is_gaussian:
                moments = self._known.predict(self._windows.select_rows(rows).select_rows(selected))
                arguments = shift_arguments(integrand.compute_arguments(integrand.base), *moments)
                mixture = self._marginal.build_normal_mixture(integrand, arguments)
                log_p[selected] = mixture.log_densities(y)
        return log_p

    def _sample_jointly(self, draw_indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Simulate the process without the known rows, and correct it by their kriged errors."""
        samples, timeline = np.empty((len(draw_indices), len(self))), self._timeline
        if not samples.size:
            return samples
        neighbours, row_count = self._windows.neighbours, len(timeline.gaps)
        rows = np.union1d(neighbours[neighbours >= 0], np.arange(row_count - len(self), row_count))
        _, first_indices, inverse_indices = np.unique(
            timeline.label_distinct_times()[rows], return_index=True, return_inverse=True
        )
        distinct = map_arrays(lambda array: array[rows[first_indices]], timeline.rows)
        process = ProcessDraws([draws[draw_indices] for draws in self._known.process.partials])
        simulated = process.simulate(replace(timeline, rows=distinct), rng)
        lookup = np.zeros(row_count, dtype=int)
        lookup[rows] = inverse_indices

        def sample_block(block: slice) -> np.ndarray:
            windows, arguments = (
                self._windows.select_rows(block),
                self._condition_rows(block, sd=1.0),
            )
            kriged = combine_neighbours(
                process.condition(windows)[0], simulated[lookup[windows.neighbours]]
            )
            errors = simulated[lookup[-len(self) :][block]] - kriged
            eta, sigma = (arguments[name][:, draw_indices] for name in ("eta", "sigma"))
            return self._to_column_scale(self.likelihood.transform.inverse(eta + sigma * errors)).T

        with np.errstate(over="ignore"):
            return self._map_blocks(sample_block, len(draw_indices))

    def _condition_rows(self, rows: Rows, sd: float | None = None) -> dict[str, Any]:
        """Return the likelihood's parameters, with `sd` in place of the residuals' own if given."""
        means, sds = self._known.predict(self._windows.select_rows(rows))
        sds = sds if sd is None else np.full_like(sds, sd)
        return shift_arguments(self._marginal.parameters(rows), means, sds)  # type: ignore[arg-type]
