"""A regression bound to its data: predictors, priors and the response."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayeskit._internal.chunking import split_rows
from bayeskit.design import Formula, as_frame, complete_rows, frames, pack_levels, unpack_levels
from bayeskit.design.weights import WeightColumn
from bayeskit.inference.parameter_space import ParameterSpace
from bayeskit.inference.prior_resolver import Priors, make_duplicate_name_error
from bayeskit.likelihoods import Likelihood
from bayeskit.likelihoods.links import LINKS
from bayeskit.maths import Value
from bayeskit.posterior import ModelSpec, Observed, get_weight_column, parse_formulas
from bayeskit.predictive import Labels
from bayeskit.regression.labels import learn_labels
from bayeskit.regression.model_data import ModelData, list_arrays, map_arrays
from bayeskit.regression.nonlinear import Nonlinear
from bayeskit.regression.predictor_builder import PredictorBuilder
from bayeskit.regression.predictors import Linear, Predictor, merge_summaries
from bayeskit.regression.terms.ar import Autocorrelation, standardize_residuals
from bayeskit.regression.terms.base import Arrays, FreeVariable, LatentTerm, Term, Values
from bayeskit.regression.terms.fixed import KnownParameter
from bayeskit.regression.terms.groups import GroupEffects
from bayeskit.regression.terms.hsgp import Basis, HSGPTerm

MAX_SURVEY_PARAMETERS = 1000
"""The sandwich adjustment factorises a dense matrix of this size."""


class BoundRegression:
    """Everything about a model that its training rows determine. It keeps none of those rows.

    A model that is sampled, and not maximised, may treat its slopes as latents. With `stored`, the
    design and the default priors are those of a saved fit.
    """

    def __init__(
        self,
        formula: Formula,
        likelihood: Likelihood,
        priors: Priors,
        frame: pd.DataFrame,
        bases: Mapping[str, Basis] | None = None,
        is_sampled: bool = True,
        stored: Mapping[str, Any] | None = None,
        weight_column: WeightColumn | None = None,
    ) -> None:
        assert formula.response is not None
        self.response, self.likelihood, self._given_priors = formula.response, likelihood, priors
        self.weight_column = weight_column and (
            replace(weight_column, scale=stored["design"]["weight_scale"])
            if stored
            else weight_column.learn_scale(frame)
        )
        if stored is None:
            self.labels = learn_labels(
                likelihood, frames.get_complete_column(frame, self.response.column)
            )
        else:
            levels = stored["design"]["response_levels"]
            self.labels = None if levels is None else Labels(unpack_levels(levels))
        self._known_terms = {
            name: KnownParameter(name, parameter)
            for name, parameter in likelihood.parameters.items()
            if parameter.setting is not None and not parameter.formula
        }
        (observed, y), known = self.encode_response(frame), self._read_known_values(frame)
        weights = observed.weights.values if observed.weights else None
        if stored is None:
            for fault, mask in likelihood.find_invalid_rows(y, **known).items():
                frames.refuse_rows(np.broadcast_to(mask, len(y)), frame.index, fault)
            settings = likelihood.learn_settings(y, weights, **known)
        else:
            settings = stored["design"].get("likelihood", {})
        self.likelihood = likelihood = replace(likelihood, **settings) if settings else likelihood
        builder = PredictorBuilder(
            formula, likelihood, self.labels, frame, y, known, stored, weights
        )
        self.predictors, self.priors = builder.build_predictors(priors, bases or {}, is_sampled)
        self.widened_priors = builder.widened_names
        self.predictors += [Predictor(name, [term]) for name, term in self._known_terms.items()]
        names = [variable.name for variable in self.variables]
        if len(set(names)) < len(names):
            raise make_duplicate_name_error(max(names, key=names.count))
        if not any(variable.size for variable in self.variables):
            raise ValueError("The model has no parameter to learn.")
        size = sum(variable.size for variable in self.variables)
        if self.has_sampling_weights and size > MAX_SURVEY_PARAMETERS:
            raise ValueError(
                f"sampling_weights allow at most {MAX_SURVEY_PARAMETERS:,} parameters, group "
                f"effects included, and this model has {size:,}."
            )

    def replace_bases(self, frame: pd.DataFrame, bases: Mapping[str, Basis]) -> BoundRegression:
        formula = self.linear[0].design.formula
        return BoundRegression(
            formula,
            self.likelihood,
            self._given_priors,
            frame,
            bases,
            weight_column=self.weight_column,
        )

    def capture_design(self) -> dict[str, Any]:
        """Return all that was learned from the training rows besides the priors."""
        bases = {term.name: term.basis for term in self.select_terms(HSGPTerm)}
        return {
            "bases": {name: {"sizes": b.sizes, "boxes": b.boxes} for name, b in bases.items()},
            "response_levels": pack_levels(self.labels.levels) if self.labels else None,
            "likelihood": {
                k: getattr(self.likelihood, k) for k in self.likelihood.learned_settings
            },
            "formulas": {linear.parameter: linear.design.state() for linear in self.linear},
            "predictors": {linear.prefix: linear.statistics for linear in self.linear},
        } | ({"weight_scale": self.weight_column.scale} if self.weight_column else {})

    def select_terms[T: Term](self, term_class: type[T]) -> list[T]:
        return [term for part in self.predictors for term in part.select_terms(term_class)]

    @cached_property
    def terms(self) -> list[Term]:
        return self.select_terms(Term)

    @cached_property
    def latent_terms(self) -> list[LatentTerm]:
        return self.select_terms(LatentTerm)

    @cached_property
    def group_terms(self) -> list[GroupEffects]:
        return self.select_terms(GroupEffects)

    @cached_property
    def autocorrelation(self) -> Autocorrelation | None:
        return next(iter(self.select_terms(Autocorrelation)), None)

    @property
    def has_sampling_weights(self) -> bool:
        return self.weight_column is not None and not self.weight_column.are_frequencies

    @cached_property
    def variables(self) -> list[FreeVariable]:
        """In the sampler's order: the global ones first."""
        variables = (variable for term in self.terms for variable in term.variables)
        return sorted(variables, key=lambda variable: variable.kind != "global")

    @cached_property
    def global_variables(self) -> list[FreeVariable]:
        return [variable for variable in self.variables if variable.kind == "global"]

    @cached_property
    def space(self) -> ParameterSpace:
        return ParameterSpace.from_variables(self.variables)

    @property
    def linear(self) -> list[Linear]:
        return [predictor for predictor in self.predictors if isinstance(predictor, Linear)]

    @property
    def nonlinear(self) -> Nonlinear | None:
        """The predictor of eta, if it is an expression of other predictors."""
        main = self.predictors[0]
        return main if isinstance(main, Nonlinear) else None

    @property
    def further_linear(self) -> list[Linear]:
        """The predictors of the likelihood's further parameters that have a formula."""
        return [linear for linear in self.linear if linear.parameter in self.likelihood.parameters]

    @property
    def has_latents(self) -> bool:
        return bool(self.latent_terms)

    @property
    def structure(self) -> tuple:
        """Models that agree in this, and in their inputs' ranks, share one compiled graph."""
        return (
            _get_likelihood_structure(self.likelihood),
            tuple(predictor.structure for predictor in self.predictors),
            tuple((v.prior.family, v.kind, len(v.shape)) for v in self.variables),
        )

    def encode_features(self, frame: pd.DataFrame) -> ModelData:
        """Encode rows to predict, which need no response."""
        parts = (predictor.encode_features(frame) for predictor in self.predictors)
        return ModelData(
            None, {term: features for part in parts for term, features in part.items()}
        )

    def encode_data(self, frame: pd.DataFrame) -> ModelData:
        """Encode rows to fit or score."""
        observed, y = self.encode_response(frame)
        counts = observed.weights.values if observed.weights else None
        return ModelData(y, self.encode_features(frame).features, counts)

    def encode_response(self, frame: pd.DataFrame) -> tuple[Observed, np.ndarray]:
        """Return the response as it is scored, and as the likelihood models it."""
        name, support = self.response.column, self.likelihood.support
        if self.labels:
            values = self.labels.score(frames.get_complete_column(frame, name))
            y = np.where(np.isin(values, self.labels.scores), self.labels.code(values), -1)
        else:
            values = self.response.values(frame)
            y = self.response.forward(values)
        known = self._read_known_values(frame)
        fault = f"{self.likelihood!r} needs {support.description}, but {self.response.text} differs"
        frames.refuse_rows(~support.contains(y, **known), frame.index, fault)
        weights = self.weight_column.read(frame) if self.weight_column else None
        is_probability = self.likelihood.is_probability(y, **known)
        bounds = self.likelihood.compute_bounds(y, **known)
        return Observed(name, values, is_probability, self.labels, weights, bounds), y

    def _read_known_values(self, frame: pd.DataFrame) -> Arrays:
        return {
            name: term.compute_contribution({}, term.encode_features(frame), term.constants)
            for name, term in self._known_terms.items()
        }

    def list_known_columns(self, data: ModelData) -> list[Value]:
        """Return the likelihood's parameters that are given for each row."""
        return list_arrays(tuple(data.features[term] for term in self._known_terms.values()))

    def precompute_arguments(self, data: ModelData) -> dict[str, Any]:
        """Return the optional arguments of the log density that depend on the data alone."""
        known = {
            name: term.compute_contribution({}, data.features[term], term.constants)
            for name, term in self._known_terms.items()
        }
        return self.likelihood.precompute(data.y, **known)

    def compute_totals(self, values: Values, data: ModelData) -> list[Value]:
        """Return each predictor's sum, before its link. `data` has a draw axis."""
        return [predictor.compute_total(values, data) for predictor in self.predictors]

    def compute_arguments(self, totals: list[Value]) -> dict[str, Value]:
        """Return the likelihood's parameters."""
        pairs = list(zip(self.predictors, totals, strict=True))
        arguments = {p.parameter: LINKS[p.link].inverse(total) for p, total in pairs}
        if self.likelihood.has_predictor_per_level:
            etas = [total for predictor, total in pairs if predictor.parameter == "eta"]
            is_numeric = isinstance(etas[0], np.ndarray)
            arguments["eta"] = np.stack(np.broadcast_arrays(*etas)) if is_numeric else etas
        return self.nonlinear.substitute(arguments) if self.nonlinear else arguments

    def compute_log_priors(self, values: Values) -> Arrays:
        """Return the log density of each variable's prior, latents aside."""
        variables = (variable for term in self.terms for variable in term.declared_variables)
        densities = {v.name: v.prior.formula(values[v.name].T) for v in variables if v.size}
        return {name: d.reshape(len(d), -1).sum(axis=1) for name, d in densities.items()}

    def compute_log_densities(self, data: ModelData, values: Values) -> np.ndarray:
        """Return (rows, draws), for `data` with a draw axis; under ar(), given the earlier rows."""
        arguments = self.compute_arguments(self.compute_totals(values, data))
        if term := self.autocorrelation:
            residuals = standardize_residuals(self.likelihood, data.y, arguments)
            arguments = term.condition_draws(values, residuals, arguments, data.features[term])
        return self.likelihood.log_density(data.y, **arguments)

    @np.errstate(all="ignore")
    def compute_log_likelihood(self, data: ModelData, values: Values, draw_count: int) -> Value:
        """Return the sum over compressed rows, for each draw."""
        total = np.zeros(draw_count)
        for rows in [slice(None)] if self.autocorrelation else split_rows(len(data.y), draw_count):
            block = data.select_rows(rows).add_draw_axis()
            total += data.counts[rows] @ self.compute_log_densities(block, values)
        return np.nan_to_num(total, nan=-np.inf)

    def draw_from_prior(self, draw_count: int, rng: np.random.Generator) -> Arrays:
        values = {
            v.name: v.prior.distribution().rvs((draw_count, *v.shape), random_state=rng).T
            for v in self.variables
        }
        return self.add_latent_weights(values)

    def add_latent_weights(self, values: Arrays) -> Arrays:
        """Return draws of the variables, together with the weights that their latents give."""
        values = dict(values)
        for term in self.latent_terms:
            constants = map_arrays(lambda array: array[..., None], term.constants)
            values |= term.compute_weights(values, constants)
        return values

    def report_summary(self, values: Values) -> Arrays:
        """Return the draws of each row of the summary."""
        parts = [predictor.report_summary(values) for predictor in self.predictors]
        if self.likelihood.has_cutpoints:
            shift = self.linear[0].compute_slopes_at_zero(values)
            parts[1] = {name: cutpoint - shift for name, cutpoint in parts[1].items()}
        return merge_summaries(parts)

    def report_effects(self, values: Values) -> dict[str, Value]:
        return {k: v for term in self.terms for k, v in term.report_effects(values).items()}


def _get_likelihood_structure(likelihood: Likelihood) -> tuple:
    names = (field.name for field in fields(likelihood) if "parameter" not in field.metadata)
    settings = (getattr(likelihood, n) for n in names if n not in likelihood.learned_settings)
    return type(likelihood), *(
        _get_likelihood_structure(setting) if isinstance(setting, Likelihood) else setting
        for setting in settings
    )


def bind_regression(
    model: ModelSpec, data: object, missing: str = "raise", sampled: bool = True
) -> tuple[BoundRegression, pd.DataFrame]:
    """Learn a model's design and priors from the complete rows of `data`, and return both."""
    frame = complete_rows(as_frame(data), model.columns, missing)
    weight_column = get_weight_column(model)
    frame = weight_column.drop_zero_rows(frame) if weight_column else frame
    settings = parse_formulas(model)[0], model.likelihood, model.priors, frame, None, sampled
    return BoundRegression(*settings, weight_column=weight_column), frame
