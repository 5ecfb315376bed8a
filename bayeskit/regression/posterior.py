"""A regression with its posterior draws."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayeskit._internal.chunking import split_rows
from bayeskit.design import as_frame
from bayeskit.design.identification import RowSpace, describe_unidentified_rows
from bayeskit.likelihoods import Likelihood
from bayeskit.posterior import ModelSpec, Posterior, Rows, Unconstrained, describe
from bayeskit.predictive import Mixture, Predictive
from bayeskit.regression import held_out, population
from bayeskit.regression.bound_model import BoundRegression, bind_regression
from bayeskit.regression.censoring_notes import describe_missing_entry, describe_ties
from bayeskit.regression.compression import compress_rows, find_distinct_rows
from bayeskit.regression.datatree import build_regression_datatree
from bayeskit.regression.integrand import GroupCodes, recode_groups
from bayeskit.regression.marginal import MarginalMixture
from bayeskit.regression.model_data import ModelData, list_arrays
from bayeskit.regression.new_groups import describe_new_groups
from bayeskit.regression.population_average import average_over_population
from bayeskit.regression.posterior_sample import Sample
from bayeskit.regression.small_groups import SmallGroups
from bayeskit.regression.terms.groups import GroupEffects
from bayeskit.regression.undefined_draws import describe_undefined_draws


class RegressionPosterior(Posterior):
    """What `Regression.fit` returns."""

    def __init__(
        self,
        model: ModelSpec,
        bound_model: BoundRegression,
        data: pd.DataFrame,
        sample: Sample,
        seed: int,
    ) -> None:
        self.model, self.data, self.seed, self.priors = model, data, seed, bound_model.priors
        self._bound_model, self._sample, self._values = bound_model, sample, sample.values
        self.observed, self.diagnostics = bound_model.encode_response(data)[0], sample.diagnostics
        self.draws = sample.split_chains(bound_model.report_summary(sample.values))

    def predict(self, new: object = None, *, groups: population.GroupModes = "fitted") -> Mixture:
        return self.predict_marginal(new, groups=groups)

    def predict_marginal(
        self, new: object = None, *, groups: population.GroupModes = "fitted"
    ) -> MarginalMixture:
        """Predict each row without regard to the residuals of the fitted rows."""
        frame = self.data if new is None else as_frame(new)
        bound_model, rng = self._bound_model, np.random.default_rng([self.seed, 1])
        model_data, values = population.encode_with_effects(
            bound_model, frame, self._values, groups, rng
        )
        masks, new_labels = {}, {}
        for term, mode in population.resolve_modes(bound_model, groups).items():
            masks[term] = np.full(len(frame), mode == "new")
            if mode == "fitted" and new is not None:
                masks[term] = self._is_new_group(term, term.grouping.codes(frame))
                if masks[term].any() and (labels := term.grouping.find_new_labels(frame)):
                    new_labels[term.grouping.factor] = labels, term.grouping.levels
        predictive = MarginalMixture(
            bound_model, model_data, values, frame.index, self.n_draws, masks, self.seed
        )
        predictive.pairing_seed = population.derive_pairing_seed(self._values)
        predictive.new_groups = {factor: labels for factor, (labels, _) in new_labels.items()}
        predictive.add_notes(*(describe_new_groups(key, *pair) for key, pair in new_labels.items()))
        predictive.add_notes(
            *describe_undefined_draws(bound_model, model_data, values, frame.index, self.n_draws)
        )
        predictive.add_notes(
            *self._tie_notes,
            *describe_missing_entry(self.observed, self.likelihood, frame.columns),
        )
        if new is not None:
            predictive.add_notes(*describe_unidentified_rows(self.row_spaces, frame))
        return predictive

    @cached_property
    def _tie_notes(self) -> tuple[str, ...]:
        return describe_ties(self.observed)

    def predict_mean(
        self, new: object = None, *, groups: population.GroupModes = "fitted"
    ) -> Predictive:
        """The expected response without noise, or for a quantile regression the fitted quantile.

        The parameters are those of `predict`.
        """
        frame = self.data if new is None else as_frame(new)
        if self.likelihood.has_additive_noise and self._bound_model.response.is_identity:
            columns = (parameter.column for parameter in self.likelihood.parameters.values())
            frame = frame.assign(**{name: 1.0 for name in columns if name and name not in frame})
        predictive = self.predict_marginal(None if new is None else frame, groups=groups)
        expected = predictive.expected()
        expected.new_groups = predictive.new_groups
        return expected

    def group_effects(self, prob: float = 0.9) -> pd.DataFrame:
        """Each group's deviation from the population, by effect, such as "(1|g)", and level."""
        tables = {
            effect: describe(draws, term.grouping.levels, prob)
            for term in self._bound_model.group_terms
            for effect, draws in term.report_effects(self._values).items()
        }
        if not tables:
            raise ValueError(f"{self.model.formula} has no group terms such as (1|g).")
        return pd.concat(tables, names=["effect", "level"])

    @property
    def likelihood(self) -> Likelihood:
        """The model's likelihood, with the settings that it learned from the training rows."""
        return self._bound_model.likelihood

    @property
    def unadjusted(self) -> Self:
        if self._sample.unadjusted is None:
            return self
        sample = replace(self._sample, values=self._sample.unadjusted, unadjusted=None)
        return type(self)(self.model, self._bound_model, self.data, sample, self.seed)

    @property
    def widened_priors(self) -> tuple[str, ...]:
        """The names of the default priors that the pilot fit widened; empty in a restored fit."""
        return self._bound_model.widened_priors

    @cached_property
    def row_spaces(self) -> list[RowSpace]:
        # The predictors of a categorical response share one design.
        linear = (p for p in self._bound_model.linear if p is not self._bound_model.nonlinear)
        designs = {predictor.parameter: predictor.design for predictor in linear}
        data = self._select_used_data()
        return [RowSpace(parameter, design, data) for parameter, design in designs.items()]

    def average_over_groups(
        self, new: pd.DataFrame, groups: Mapping[str, str], statistic: Callable[..., np.ndarray]
    ) -> tuple[Callable[[slice], np.ndarray], str]:
        rng = np.random.default_rng([self.seed, 1])
        return average_over_population(self._bound_model, new, self._values, groups, statistic, rng)

    def conditional(self, rows: Rows) -> Mixture:
        model_data, values = self._model_data.select_rows(rows), self._values
        rng = np.random.default_rng([self.seed, 2])
        for term, mask in self._small_groups.singleton_masks.items():
            model_data, values = population.redraw_effects(
                term, mask[rows], model_data, values, rng
            )
        overrides = {
            position: self._small_groups.leave_out(row)[1]
            for position, row in self._list_conditioned_rows(rows)
        }
        arguments = self._bound_model, model_data, values, self.data.index[rows], self.n_draws
        return MarginalMixture(*arguments, {}, self.seed, overrides=overrides)

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        return self._fitted_mixture.log_densities(self.observed.values[rows], rows)

    def loo_log_likelihood(self, rows: Rows) -> np.ndarray:
        log_likelihood = self.log_likelihood(rows)
        for position, row in self._list_conditioned_rows(rows):
            log_likelihood[position] = (
                self._small_groups.leave_out(row)[0] + self._log_jacobian[row]
            )
        return log_likelihood

    @property
    def is_conditioned(self) -> np.ndarray:
        return self._small_groups.is_selected

    @property
    def is_marginal(self) -> np.ndarray:
        return self._fitted_mixture.is_marginal

    @property
    def independent_rows(self) -> bool:
        return True

    def distinct_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return find_distinct_rows(list_arrays(self._model_data))

    def unconstrained(self) -> Unconstrained | None:
        bound_model = self._bound_model
        if bound_model.has_latents or bound_model.has_sampling_weights:
            return None
        model_data = compress_rows(bound_model, self._model_data)

        def evaluate_log_posterior(points: np.ndarray) -> np.ndarray:
            values, log_jacobian = bound_model.space.unpack(points)
            log_prior = log_jacobian + sum(bound_model.compute_log_priors(values).values())
            return log_prior + bound_model.compute_log_likelihood(model_data, values, len(points))

        def evaluate_log_likelihood(points: np.ndarray, row: int) -> np.ndarray:
            row_data = self._model_data.select_rows(np.array([row]))._replace(counts=np.ones(1))
            values = bound_model.space.unpack(points)[0]
            log_likelihood = bound_model.compute_log_likelihood(row_data, values, len(points))
            return log_likelihood + self._log_jacobian[row]

        draws = bound_model.space.pack(self._values)
        return Unconstrained(draws, evaluate_log_posterior, evaluate_log_likelihood)

    def refit(self, rows: np.ndarray, seed: int) -> Self:
        return self._sample_subset(self.data.iloc[rows], self._model_data.select_rows(rows), seed)

    def refit_without(self, rows: np.ndarray, counts: np.ndarray | int, seed: int) -> Self:
        if not ((weights := self.observed.weights) and weights.are_frequencies):
            return super().refit_without(rows, counts, seed)
        frequencies = weights.values.copy()
        frequencies[rows] -= counts
        data = self.data.assign(**{weights.name: frequencies})[frequencies > 0]
        model_data = self._model_data._replace(counts=frequencies).select_rows(frequencies > 0)
        return self._sample_subset(data, model_data, seed)

    def _sample_subset(self, data: pd.DataFrame, model_data: ModelData, seed: int) -> Self:
        from bayeskit.regression.sampling import sample_posterior  # loads PyMC

        if not len(data):
            raise ValueError("Cross-validation needs at least two rows.")
        chains, draws = self._sample.diverging.shape
        result = sample_posterior(self._bound_model, model_data, draws, chains, seed, False)
        return type(self)(self.model, self._bound_model, data, result, seed)

    def refit_from_scratch(self, data: pd.DataFrame, seed: int) -> Self:
        from bayeskit.regression.basis_selection import sample_with_resolved_bases

        chains, draws = self._sample.diverging.shape
        bound_model, data = bind_regression(self.model, data)
        bound_model, result = sample_with_resolved_bases(
            bound_model, data, draws, chains, seed, False
        )
        return type(self)(self.model, bound_model, data, result, seed)

    def _estimate_log_evidence(self, data: pd.DataFrame) -> float:
        from bayeskit.regression.evidence import estimate_log_evidence

        bound_model, model_data = self._bound_model, self._bound_model.encode_data(data)
        if any(t.get_codes(model_data).max() >= t.level_count for t in bound_model.group_terms):
            return np.nan  # the model has no parameter for that group
        observed = bound_model.encode_response(data)[0]
        log_jacobian = np.sum(observed.counts * bound_model.response.log_jacobian(observed.values))
        return estimate_log_evidence(bound_model, model_data, self.seed) + log_jacobian

    def count_independent_rows(self, new: pd.DataFrame) -> int:
        def is_invalid(last_row: int) -> bool:
            try:
                model_data = self._bound_model.encode_data(new.iloc[: last_row + 1])
            except ValueError:
                return True
            counts = np.ones(last_row + 1) if model_data.counts is None else model_data.counts
            return bool(held_out.find_components(self._find_new_groups(model_data), counts))

        if not is_invalid(len(new) - 1):
            return len(new)
        return bisect_left(range(len(new)), True, key=is_invalid)

    def held_out_log_likelihood(self, new: pd.DataFrame) -> np.ndarray:
        bound_model, observed = self._bound_model, self._bound_model.encode_response(new)[0]
        model_data, y, counts = bound_model.encode_data(new), observed.values, observed.counts
        codes = self._find_new_groups(model_data)
        model_data = held_out.replace_new_codes(model_data, codes)
        components = held_out.find_components(codes, counts)
        rng = np.random.default_rng([self.seed, 4])
        log_density, draws = held_out.integrate_components(
            bound_model, model_data, self._values, codes, components, self.n_draws, rng
        )
        dependent = np.concatenate([np.arange(0), *components])
        log_density += np.sum(counts[dependent] * bound_model.response.log_jacobian(y[dependent]))
        masks = {term: term_codes >= 0 for term, term_codes in codes.items()}
        predictive = MarginalMixture(
            bound_model, model_data, self._values, new.index, self.n_draws, masks, self.seed
        )
        independent = np.delete(np.arange(len(new)), dependent)
        for block in (independent[part] for part in split_rows(len(independent), self.n_draws)):
            log_density += (counts[block] @ predictive.log_densities(y[block], block))[draws]
        return log_density

    def replicates(self) -> np.ndarray:
        rng = np.random.default_rng([self.seed, 3])
        parts = [
            self._fitted_mixture.replicates(rows, rng)
            for rows in split_rows(len(self.data), self.n_draws)
        ]
        return np.concatenate(parts).T

    def log_prior(self) -> dict[str, np.ndarray]:
        return self._sample.split_chains(self._bound_model.compute_log_priors(self._values))

    def state(self) -> dict[str, Any]:
        posterior = {
            "seed": self.seed,
            "diagnostics": self.diagnostics.state(),
            "diverging": self._sample.diverging,
            "draws": dict(self._values),
        }
        if self._sample.unadjusted is not None:
            posterior["unadjusted_draws"] = dict(self._sample.unadjusted)
        return {"design": self._bound_model.capture_design(), "posterior": posterior}

    def build_pymc_model(self, data: object = None) -> Any:
        from bayeskit.regression.pymc_model import build_pymc_model

        return build_pymc_model(self._bound_model, self.data if data is None else as_frame(data))

    def build_datatree(self) -> Any:
        return build_regression_datatree(self, self._bound_model, self._sample)

    def _list_conditioned_rows(self, rows: Rows) -> list[tuple[int, int]]:
        """The position in `rows`, and the row index, of each row of `is_conditioned`."""
        positions = np.flatnonzero(self.is_conditioned[rows])
        row_indices = np.arange(len(self.data))[rows][positions] if len(positions) else positions
        return list(zip(positions.tolist(), row_indices.tolist(), strict=True))

    def _is_new_group(self, term: GroupEffects, codes: np.ndarray) -> np.ndarray:
        return ~np.isin(codes, term.get_codes(self._model_data))

    def _find_new_groups(self, model_data: ModelData) -> GroupCodes:
        """Codes from 0 for the groups that have no fitted row, and -1 for the others."""
        codes = {term: term.get_codes(model_data) for term in self._bound_model.group_terms}
        return {term: recode_groups(c, self._is_new_group(term, c)) for term, c in codes.items()}

    @cached_property
    def _small_groups(self) -> SmallGroups:
        return SmallGroups(
            self._bound_model, self._model_data, self._values, self.n_draws, self.seed
        )

    @cached_property
    def _model_data(self) -> ModelData:
        return self._bound_model.encode_data(self.data)

    @cached_property
    def _log_jacobian(self) -> np.ndarray:
        return self._bound_model.response.log_jacobian(self.observed.values)

    @cached_property
    def _fitted_mixture(self) -> MarginalMixture:
        masks = self._small_groups.singleton_masks
        arguments = self._bound_model, self._model_data, self._values, self.data.index, self.n_draws
        return MarginalMixture(*arguments, masks, self.seed, has_posterior_effects=True)
