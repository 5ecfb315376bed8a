"""A parameter of the likelihood as a sum of terms, with default priors scaled to the data."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayeskit import priors
from bayeskit.design import Design, Encoded
from bayeskit.design.scales import compute_column_means, compute_column_scales, count_observations
from bayeskit.inference.prior_resolver import (
    PriorResolver,
    make_duplicate_name_error,
    strip_indices,
)
from bayeskit.maths import Value
from bayeskit.regression import collinearity
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.terms.base import (
    Arrays,
    FreeVariable,
    Term,
    TermContext,
    Values,
    create_formula_terms,
)
from bayeskit.regression.terms.centring import refuse_remote_slopes
from bayeskit.regression.terms.fixed import Coefficients, Offset, Scalar, Slopes
from bayeskit.regression.terms.groups import GroupEffects
from bayeskit.regression.terms.shrinkage import R2D2, Horseshoe
from bayeskit.regression.terms.stacking import name_family, stack_priors
from bayeskit.regression.terms.wide import WideIntercept, WideSlopes
from bayeskit.regression.widening import PilotPredictor

PRIOR_WIDTH = 2.5
"""The default prior sd of an intercept or a standardised slope, in units of the spread."""

SHRINKAGE: dict[type, type] = {priors.Horseshoe: Horseshoe, priors.R2D2: R2D2}


@dataclass(frozen=True)
class Scale:
    """A linear predictor's typical value without its offset, its scale, and the name
    or the value of the residual sd."""

    centre: float
    spread: float
    noise: str | float


@dataclass(eq=False)
class Predictor:
    """The `parameter` of the likelihood is the inverse `link` of the sum of the `terms`."""

    parameter: str
    terms: list[Term] = field(default_factory=list)
    link: str = "identity"

    @property
    def structure(self) -> tuple:
        """Whatever shapes the graph beyond the kinds of its variables and inputs."""
        return self.parameter, self.link, *(term.structure for term in self.terms)

    @property
    def coupled(self) -> list[Linear]:
        """The other predictors on which the recentring of this one's latent terms depends."""
        return []

    def encode_features(self, frame: pd.DataFrame) -> dict[Term, Any]:
        encoded = self._encode(frame)
        return {term: term.encode_features(frame, encoded) for term in self.terms}

    def compute_total(self, values: Values, data: ModelData) -> Value:
        first, *others = (
            term.compute_contribution(values, data.features[term], term.constants)
            for term in self.terms
        )
        return sum(others, first)

    def report_summary(self, values: Values) -> Arrays:
        return merge_summaries([term.report_summary(values) for term in self.terms])

    def select_terms[T: Term](self, term_class: type[T]) -> list[T]:
        return [term for term in self.terms if isinstance(term, term_class)]

    def _encode(self, frame: pd.DataFrame) -> Encoded:
        return Encoded(np.empty((len(frame), 0)), np.zeros(len(frame)))


class Linear(Predictor):
    """The predictor that a formula states.

    Columns are centred, so that the intercept is sampled at the predictors' means, unless the user
    put a prior on the intercept at zero. Cutpoints replace the intercept.
    """

    def __init__(
        self,
        parameter: str,
        link: str,
        design: Design,
        scale: Scale,
        context: TermContext,
        is_sampled: bool,
        has_cutpoints: bool,
    ) -> None:
        prefix, encoded, statistics = context.prefix, context.encoded, context.statistics
        super().__init__(parameter, [Offset(f"{prefix}offset()")], link)
        self.design, self.prefix, self.statistics = design, prefix, statistics
        centre = statistics.setdefault("centre", scale.centre)
        spread = statistics.setdefault("spread", scale.spread)
        noise = "sigma" if scale.noise == "sigma" else statistics.setdefault("noise", scale.noise)
        self.scale = Scale(centre, spread, noise)
        self.means = statistics.setdefault(
            "column_means", compute_column_means(encoded.X, encoded.weights)
        )
        self.intercept: Scalar | None = None
        self._slope_defaults: dict[str, priors.Normal] = {}
        row_count, column_count = count_observations(encoded.X, encoded.weights), len(design.names)
        has_few_rows = row_count - column_count <= max(column_count, 5)
        self._is_wide = is_sampled and noise == "sigma" and has_few_rows
        self._is_centred = design.intercept or has_cutpoints
        self.origin = self.means if self._is_centred else np.zeros_like(self.means)
        if design.intercept and not has_cutpoints:
            self._add_intercept(centre, spread, context.resolver)
        elif not has_cutpoints:
            spread = float(np.hypot(centre, spread))  # the slopes must reach the centre too
        self._add_slopes(encoded, spread, context.resolver)
        context = replace(context, spread=spread, has_intercept=self._is_centred)
        self.terms += create_formula_terms(design.smooths, context)
        if "group_transforms" not in statistics:  # a saved fit has them, and must open
            refuse_remote_slopes(design.groups, encoded.groups)
        if not isinstance(noise, str):
            # On a probability link, groups can differ by as much as the latent noise.
            context = replace(context, spread=max(spread, noise))
        # Recentring conditions each term on those before it, so the finest factor goes last.
        for index, group in sorted(enumerate(design.groups), key=lambda pair: len(pair[1].levels)):
            self.terms.append(GroupEffects(group, index, context))

    def _add_intercept(self, centre: float, spread: float, resolver: PriorResolver) -> None:
        at_zero, at_means = f"{self.prefix}Intercept", f"{self.prefix}Intercept_centered"
        self.shows_centred = resolver.find_given(at_means) is not None
        if resolver.find_given(at_zero):
            if self.shows_centred:
                raise ValueError(f"Give a prior to {at_zero} or to {at_means}, not to both.")
            self.origin = np.zeros_like(self.means)
        name = at_zero if resolver.find_given(at_zero) else at_means
        prior = resolver.resolve(name, priors.Normal(centre, PRIOR_WIDTH * spread))
        term_class = WideIntercept if self._is_wide and type(prior) is priors.Normal else Scalar
        self.intercept = term_class(FreeVariable(name, prior, start=centre, unit=spread))
        self.terms.append(self.intercept)

    def _add_slopes(self, encoded: Encoded, spread: float, resolver: PriorResolver) -> None:
        matrix, weights = encoded.X, encoded.weights
        labels = np.array([self.prefix + name for name in self.design.names], dtype=object)
        sds = self.statistics.setdefault("column_scales", compute_column_scales(matrix, weights))
        widths = PRIOR_WIDTH / collinearity.compute_residual_sds(
            matrix, self.design.intercept, weights
        )
        shared = [f"{self.prefix}coefficients", *["coefficients"] * (self.parameter == "eta")]
        shared_prior = resolver.find_given(*shared)
        shrinkage = shared_prior if type(shared_prior) in SHRINKAGE else None
        families: dict[Any, dict[int, Any]] = {} if len(labels) else {priors.Normal: {}}
        for column, label in enumerate(labels):
            factor = strip_indices(label)
            default = self._slope_defaults[label] = priors.Normal(0, spread * widths[column])
            if shrinkage and not resolver.find_given(label, factor):
                prior = resolver.resolved[shared[0]] = shrinkage
            else:
                prior = resolver.resolve(label, default, factor, *shared)
            families.setdefault(prior.family, {})[column] = prior
        for family, column_priors in families.items():
            columns = np.array(list(column_priors), dtype=int)
            names, origin = list(labels[columns]), self.origin[columns]
            if family in SHRINKAGE:
                row_count = count_observations(matrix, weights)
                settings = sds[columns], self.scale.noise, shared_prior, row_count
                self.terms.append(SHRINKAGE[family](self.prefix, names, columns, origin, *settings))
                continue
            name = shared[0] if len(families) == 1 else f"{shared[0]}_{name_family(family)}"
            prior = stack_priors(list(column_priors.values()))
            variable = FreeVariable(name, prior, names, start=0.0, unit=spread / sds[columns])
            has_zero_mean = names and family is priors.Normal and not prior.values["mu"].any()
            term_class = WideSlopes if self._is_wide and has_zero_mean else Coefficients
            self.terms.append(term_class(variable, columns, origin))
            if isinstance(prior, priors.Flat):
                collinearity.refuse_redundant(matrix[:, columns], names, self.design.intercept)

    def build_pilot(self, encoded: Encoded) -> PilotPredictor:
        """Return the offset, intercept and slopes under their default priors."""
        spread = self.scale.spread
        matrix, defaults = encoded.X, self._slope_defaults
        if self._is_centred:
            matrix = np.column_stack([np.ones(len(matrix)), matrix - self.means])
            intercept = priors.Normal(self.scale.centre, PRIOR_WIDTH * spread)
            defaults = {f"{self.prefix}Intercept_centered": intercept} | defaults
        return PilotPredictor(matrix, encoded.offset, defaults, spread)

    def compute_gain(self, values: Values) -> Value:
        """The factor by which a learned sigma scales the likelihood's curvature."""
        return 1 / values["sigma"] ** 2 if self.scale.noise == "sigma" else 1.0

    def compute_slopes_at_zero(self, values: Values) -> Value:
        return -sum(values[term.name].T @ term.origin for term in self.select_terms(Slopes))

    def report_summary(self, values: Values) -> Arrays:
        parts = [term.report_summary(values) for term in self.terms if term is not self.intercept]
        if self.intercept:
            centred = self.intercept.report_summary(values) if self.shows_centred else {}
            at_zero = values[self.intercept.name] + self.compute_slopes_at_zero(values)
            parts = [{f"{self.prefix}Intercept": at_zero}, centred, *parts]
        return merge_summaries(parts)

    def _encode(self, frame: pd.DataFrame) -> Encoded:
        return self.design.encode(frame)


def merge_summaries(parts: list[Arrays]) -> Arrays:
    """One dict of summary rows, in which no row may hide another."""
    rows: Arrays = {}
    for part in parts:
        if duplicates := rows.keys() & part.keys():
            raise make_duplicate_name_error(duplicates.pop())
        rows |= part
    return rows
