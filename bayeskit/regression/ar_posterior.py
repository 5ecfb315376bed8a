"""The posterior of a regression with an ar() term."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayeskit._internal.chunking import split_rows
from bayeskit.design import as_frame
from bayeskit.design.frames import refuse_rows
from bayeskit.maths import log_mean_exp
from bayeskit.posterior import Rows
from bayeskit.predictive import Mixture, Predictive
from bayeskit.regression import held_out
from bayeskit.regression.ar_densities import (
    FullConditionals,
    Residuals,
    compute_joint_log_density,
    list_additive_groups,
)
from bayeskit.regression.ar_forecast import Forecast
from bayeskit.regression.model_data import ModelData, concatenate_rows
from bayeskit.regression.population import GroupModes, resolve_modes
from bayeskit.regression.posterior import RegressionPosterior
from bayeskit.regression.series.grid import find_off_grid
from bayeskit.regression.series.windows import SeriesRows, Timeline
from bayeskit.regression.terms.ar import Autocorrelation, shift_arguments


class AutocorrelatedPosterior(RegressionPosterior):
    """Fitted rows are scored given all the others, and new rows given the fitted ones."""

    def predict(self, new: object = None, *, groups: GroupModes = "fitted") -> Forecast:
        """A row at a fitted time is a replicate, since conditioning would return its response."""
        marginal = self.predict_marginal(new, groups=groups)
        rows = marginal.data.features[self._term]
        labels = self._extend_timeline(rows, marginal.index).label_distinct_times()
        is_replicate = np.isin(labels[len(self.data) :], labels[: len(self.data)])
        is_replicate |= any(
            m != "fitted" for m in resolve_modes(self._bound_model, groups).values()
        )
        offset = max(rows.codes.max(initial=0), self._timeline.rows.codes.max()) + 1
        rows = rows._replace(codes=rows.codes + offset * is_replicate)
        timeline = self._extend_timeline(rows, marginal.index)
        is_known = np.arange(len(labels)) < len(self.data)
        windows = timeline.find_windows((-1, 1), is_known).select_rows(~is_known)
        return Forecast(marginal, self._residuals, timeline, windows)

    def predict_mean(self, new: object = None, *, groups: GroupModes = "fitted") -> Predictive:
        """The mean without the residual, so `new` needs no column that only ar() reads."""
        if new is not None:
            frame = as_frame(new)
            absent = [name for name in self.series_columns if name not in frame]
            new = frame.assign(**{name: self.data[name].iloc[0] for name in absent})
        return super().predict_mean(new, groups=groups)

    def predict_sequentially(self, new: pd.DataFrame) -> Forecast:
        data = concatenate_rows([self._model_data, self._bound_model.encode_data(new)])
        timeline = self._term.build_timeline(data.features[self._term])
        windows = timeline.find_windows((-1,)).select_rows(slice(len(self.data), None))
        known = replace(self._residuals, data=data)
        return Forecast(self.predict_marginal(new), known, timeline, windows)

    def count_independent_rows(self, new: pd.DataFrame) -> int:
        if not (count := super().count_independent_rows(new)):
            return 0
        data = self._bound_model.encode_data(new.iloc[:count])
        timeline = self._extend_timeline(data.features[self._term], new.index[:count])
        earlier, later = timeline.sorted_indices[:-1], timeline.sorted_indices[1:]
        is_misordered = (earlier >= len(self.data)) & (later < earlier) & (timeline.gaps[later] > 0)
        ends = [count, *(earlier[is_misordered] - len(self.data))]
        for codes in self._find_new_groups(data).values():
            ends += np.flatnonzero(codes >= 0)[:1].tolist()
        return int(min(ends))

    @property
    def time_column(self) -> str | None:
        return self._term.call.names[0] if self._term.call.names[0] in self.data else None

    @cached_property
    def series_columns(self) -> tuple[str, ...]:
        formula = self.formulas[0]
        others = tuple(call for call in formula.smooths if call.function != "ar")
        used = [replace(formula, smooths=others), *self.formulas[1:]]
        return tuple(n for n in formula.columns if all(n not in other.columns for other in used))

    def conditional(self, rows: Rows) -> Mixture:
        return self._build_conditional(rows, integrates=True)

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        mixture = self._build_conditional(rows, integrates=False)
        return mixture.log_densities(self.observed.values[rows])

    def loo_log_likelihood(self, rows: Rows) -> np.ndarray:
        return self.conditional(rows).log_densities(self.observed.values[rows])

    def score_serial_rows(self, folds: np.ndarray, is_joint: bool) -> np.ndarray:
        scores, residuals = np.empty(len(folds)), self._residuals
        for fold in np.unique(folds):
            members, is_outside = np.flatnonzero(folds == fold), folds != fold
            masks = np.array([is_outside | is_joint, is_outside])
            windows = self._timeline.find_windows((-1, 1), masks)
            for block in split_rows(len(members), self.n_draws):
                rows = members[block]
                moments = residuals.predict(windows.select_rows(rows))
                arguments = shift_arguments(residuals.compute(rows)[1], *moments)
                log_p = self.likelihood.log_density(residuals.data.y[rows, None], **arguments)
                scores[rows] = log_mean_exp(log_p)
        return scores + self._log_jacobian

    def joint_log_likelihood(self) -> np.ndarray:
        return compute_joint_log_density(self._residuals, {}) + self._log_jacobian.sum()

    @property
    def is_conditioned(self) -> np.ndarray:
        return self._conditionals.is_integrated

    @property
    def is_marginal(self) -> np.ndarray:
        return np.zeros(len(self.data), dtype=bool)

    def distinct_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """In time order, so that the rows of a block share their neighbours."""
        return self._timeline.sorted_indices, np.argsort(self._timeline.sorted_indices)

    def unconstrained(self) -> None:
        return None

    def held_out_log_likelihood(self, new: pd.DataFrame) -> np.ndarray:
        """p(new | fitted) = p(new and their fitted neighbours) / p(those neighbours)."""
        bound_model = self._bound_model
        data = bound_model.encode_data(new)
        timeline = self._extend_timeline(data.features[self._term], new.index)
        is_known = np.arange(len(timeline.gaps)) < len(self.data)
        neighbours = timeline.find_windows((-1, 1), is_known).neighbours[~is_known]
        context = self._model_data.select_rows(np.unique(neighbours[neighbours >= 0]))
        data = concatenate_rows([context, data])
        # Other terms keep the effects that a refit draws from the prior for a group without rows.
        codes = {
            term: self._find_new_groups(data)[term] for term in list_additive_groups(bound_model)
        }
        data = held_out.replace_new_codes(data, codes)
        self._refuse_unknown_groups(data)
        log_density = compute_joint_log_density(replace(self._residuals, data=data), codes)
        if len(context.y):
            log_density -= compute_joint_log_density(replace(self._residuals, data=context), {})
        y = bound_model.encode_response(new)[0].values
        return log_density + bound_model.response.log_jacobian(y).sum()

    def replicates(self) -> np.ndarray:
        rng = np.random.default_rng([self.seed, 3])
        return self.predict()._sample_jointly(np.arange(self.n_draws), rng)

    def _refuse_unknown_groups(self, data: ModelData) -> None:
        for term in self._bound_model.group_terms:
            if term.get_codes(data).max() >= term.level_count:
                raise ValueError(f"{term.name} has no effect for a new {term.grouping.factor}.")

    def _build_conditional(self, rows: Rows, integrates: bool) -> Mixture:
        arguments = self._conditionals.compute_arguments(self._row_indices[rows], integrates)
        return Mixture(
            self.likelihood,
            lambda block: {name: value[block] for name, value in arguments.items()},
            self.data.index[rows],
            self._bound_model.response,
            draws=self.n_draws,
        )

    def _extend_timeline(self, rows: SeriesRows, index: pd.Index) -> Timeline:
        """Append `rows` to the fitted ones. On a regular grid their lags must be whole."""
        timeline = replace(self._timeline, rows=concatenate_rows([self._timeline.rows, rows]))
        if timeline.is_regular:
            is_invalid, indices = find_off_grid(timeline.gaps), timeline.sorted_indices
            is_invalid[indices[:-1]] |= is_invalid[indices[1:]]
            refuse_rows(
                is_invalid[len(self.data) :],
                index,
                f"The time of {self._term.name} is off its grid of step {self._term.grid.step:.4g}",
                "For the curve between times, use predict_mean.",
            )
        return timeline

    @property
    def _term(self) -> Autocorrelation:
        assert self._bound_model.autocorrelation is not None
        return self._bound_model.autocorrelation

    @cached_property
    def _row_indices(self) -> np.ndarray:
        return np.arange(len(self.data))

    @cached_property
    def _timeline(self) -> Timeline:
        return self._term.build_timeline(self._model_data.features[self._term])

    @cached_property
    def _residuals(self) -> Residuals:
        return Residuals(self._bound_model, self._term, self._model_data, self._values)

    @cached_property
    def _conditionals(self) -> FullConditionals:
        return FullConditionals(self._residuals)
