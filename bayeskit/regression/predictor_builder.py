"""Construction of the predictors of a likelihood's learned parameters, with their priors."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.design import Design, Encoded, Formula
from bayeskit.design.nonlinear import NonlinearFormula
from bayeskit.design.scales import Weights
from bayeskit.inference.prior_resolver import PriorResolver, Priors
from bayeskit.likelihoods import Likelihood
from bayeskit.likelihoods.links import LINKS, PROBABILITY_LINKS
from bayeskit.likelihoods.scaling import estimate_response_scale
from bayeskit.predictive import Labels
from bayeskit.priors import Normal
from bayeskit.regression.nonlinear_builder import build_nonlinear
from bayeskit.regression.pilot import find_wider_priors
from bayeskit.regression.predictors import Linear, Predictor, Scale
from bayeskit.regression.terms.base import Arrays, Statistics, TermContext
from bayeskit.regression.terms.baseline import Baseline
from bayeskit.regression.terms.fixed import Cutpoints, Scalar
from bayeskit.regression.terms.hsgp import Basis


class PredictorBuilder:
    """Holds the training rows, encoded once. `known` has the parameters that are not learned."""

    def __init__(
        self,
        formula: Formula,
        likelihood: Likelihood,
        labels: Labels | None,
        frame: pd.DataFrame,
        y: np.ndarray,
        known: Arrays,
        stored: Mapping[str, Any] | None,
        weights: Weights,
    ) -> None:
        self.likelihood, self.labels, self.y, self.known = likelihood, labels, y, known
        self.stored, self.weights = stored, weights
        self.widened_names: tuple[str, ...] = ()
        self.frame, self.is_nonlinear = frame, isinstance(formula, NonlinearFormula)
        formulas = {"eta": formula, **getattr(formula, "parameters", {})} | {
            name: Formula.parse(p.formula) for name, p in likelihood.parameters.items() if p.formula
        }
        self.designs = {
            name: Design.restore(formula, stored["design"]["formulas"][name])
            if stored
            else Design.learn(formula, frame, weights=weights)
            for name, formula in formulas.items()
        }
        self.encoded: dict[str, Encoded] = {
            name: replace(design.encode(frame), weights=weights)
            for name, design in self.designs.items()
        }
        self.scale = estimate_response_scale(
            likelihood, y, self.encoded["eta"].offset, known, weights
        )

    def build_predictors(
        self, priors: Priors, bases: Mapping[str, Basis], is_sampled: bool
    ) -> tuple[list[Predictor], Priors]:
        """Return the predictors and their priors. Defaults that conflict with y are widened."""

        def build(
            defaults: Priors | None, statistics: Mapping[str, Statistics]
        ) -> tuple[list[Predictor], PriorResolver]:
            resolver = PriorResolver(priors, defaults)
            predictors = list(self._generate_predictors(resolver, statistics, bases, is_sampled))
            resolver.reject_unused_keys(fixed_names=self.known)
            return predictors, resolver

        if self.stored:
            design = self.stored["design"]
            bases = {
                k: Basis(tuple(b["sizes"]), tuple(b["boxes"])) for k, b in design["bases"].items()
            }
            predictors, resolver = build(self.stored["priors"], design["predictors"])
            return predictors, resolver.resolved
        predictors, resolver = build(None, {})
        has_normal_default = any(isinstance(prior, Normal) for prior in resolver.defaults.values())
        if has_normal_default and not self.is_nonlinear:  # the pilot is a linear model
            linear = [predictor for predictor in predictors if isinstance(predictor, Linear)]
            weights = np.ones(len(self.y)) if self.weights is None else self.weights
            arguments = self.encoded, self.y, self.known, self.scale.noise, weights
            if widened := find_wider_priors(self.likelihood, linear, *arguments):
                self.widened_names = tuple(widened)
                predictors, resolver = build(widened, self._move_ordinal_origin(widened, resolver))
        return predictors, resolver.resolved

    def _move_ordinal_origin(
        self, widened: Priors, resolver: PriorResolver
    ) -> dict[str, Statistics]:
        """Centre on the rows of interior levels if an end level saturates at the column means,
        where the Dirichlet prior applies."""
        if self.likelihood.has_cutpoints and "Intercept_centered" in widened:
            is_interior = (self.y > self.y.min()) & (self.y < self.y.max())
            if is_interior.any() and not resolver.find_given("cutpoints"):
                weights = is_interior * (1 if self.weights is None else self.weights)
                return {"": {"column_means": np.average(self.encoded["eta"].X, 0, weights)}}
        return {}

    def _generate_predictors(
        self,
        resolver: PriorResolver,
        statistics: Mapping[str, Statistics],
        bases: Mapping[str, Basis],
        is_sampled: bool,
    ) -> Iterator[Predictor]:
        likelihood = self.likelihood
        main = TermContext("", self.scale.spread, self.encoded["eta"], resolver, {}, bases)

        def create_context(parameter: str, prefix: str) -> TermContext:
            learned = statistics[prefix] if self.stored else statistics.get(prefix, {})
            return replace(main, prefix=prefix, encoded=self.encoded[parameter], statistics=learned)

        def build_linear(parameter: str, link: str, prefix: str, scale: Scale) -> Linear:
            context, design = create_context(parameter, prefix), self.designs[parameter]
            has_cutpoints = parameter == "eta" and likelihood.has_cutpoints
            return Linear(parameter, link, design, scale, context, is_sampled, has_cutpoints)

        centres = {"": self.scale.centre}
        if self.labels and likelihood.has_levels:
            levels = self.labels.levels
            counts = np.bincount(self.y.astype(int), self.weights, len(levels))
            if likelihood.has_predictor_per_level:
                log_odds = np.log((counts[1:] + 1) / (counts[0] + 1)) + self.scale.centre
                centres = {f"{k}_": c for k, c in zip(levels[1:], log_odds.tolist(), strict=True)}
        for prefix, centre in centres.items():
            scale = Scale(centre, self.scale.spread, self._get_noise())
            if self.is_nonlinear:
                yield (
                    nonlinear := build_nonlinear(
                        self.designs, scale, create_context, self.frame, likelihood
                    )
                )
            else:
                yield build_linear("eta", "identity", prefix, scale)
        if likelihood.has_cutpoints:
            yield Predictor("cutpoints", [Cutpoints(resolver, levels, counts, likelihood.link)])
        if self.is_nonlinear:
            yield from nonlinear.operands
        for name, parameter in likelihood.parameters.items():
            if name in self.known:
                continue
            default = parameter.default_prior(self.scale.noise)
            if parameter.formula:
                median = LINKS[parameter.link].forward(default.quantile(0.5))
                mean_offset = np.average(self.encoded[name].offset, weights=self.weights)
                scale = Scale(float(median - mean_offset), 1.0, 1.0)
                yield build_linear(name, parameter.link, f"{name}_", scale)
            else:
                yield Predictor(
                    name, [Scalar(main.create_bounded(name, default, parameter.bounds))]
                )
        if likelihood.baseline_size:
            yield Predictor("baseline", [Baseline(resolver, likelihood.baseline_size)])

    def _get_noise(self) -> str | float:
        """Return "sigma" if that is the learned residual sd of eta, and else an estimate."""
        likelihood, sigma = self.likelihood, self.likelihood.parameters.get("sigma")
        is_additive = likelihood.link == "identity" or likelihood.normal_scale == "log"
        if sigma and sigma.setting is None and is_additive:
            return "sigma"
        # 2 is the sd of the noise that a logistic regression implies at even odds.
        return 2.0 if likelihood.link in PROBABILITY_LINKS else self.scale.spread
