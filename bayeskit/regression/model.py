"""The statement of a regression."""

from collections.abc import Mapping
from dataclasses import dataclass

import bayeskit.regression.terms  # noqa: F401  # registers the functions that formulas may call
from bayeskit import likelihoods
from bayeskit._internal.frozen_mapping import FrozenMapping
from bayeskit.design.weights import WeightColumn
from bayeskit.likelihoods import Likelihood
from bayeskit.posterior import parse_formulas
from bayeskit.priors import JointPrior, Prior, freeze_priors
from bayeskit.regression.nonlinear_builder import check_parameter_names
from bayeskit.regression.terms.ar import check_autocorrelation


@dataclass(frozen=True, init=False)
class RegressionSpec:
    """The fields of a `Regression`, validated."""

    formula: str
    likelihood: Likelihood
    priors: Mapping[str, Prior | JointPrior]
    parameters: Mapping[str, str] | None = None
    weights: str | None = None
    sampling_weights: str | None = None

    def __init__(
        self,
        formula: str,
        likelihood: Likelihood | str = "normal",
        priors: Mapping[str, Prior | JointPrior] | None = None,
        *,
        parameters: Mapping[str, str] | None = None,
        weights: str | None = None,
        sampling_weights: str | None = None,
    ) -> None:
        likelihood = likelihoods.resolve(likelihood)
        vars(self).update(formula=formula, likelihood=likelihood, priors=freeze_priors(priors))
        vars(self).update(weights=weights, sampling_weights=sampling_weights)
        if parameters is not None and not isinstance(parameters, Mapping):
            example = '{"top": "~ 1", "half": "~ state"}'
            raise ValueError(f"parameters must map names to formulas, as in {example}.")
        if parameters:
            check_parameter_names(parameters, likelihood)
            vars(self).update(parameters=FrozenMapping(parameters))
        main, *further = parse_formulas(self)
        if main.response is None:
            raise ValueError(f'The formula needs a response on its left, as in "y {formula}".')
        if likelihood.baseline_size and not (main.intercept or parameters):
            raise ValueError(
                f"{likelihood!r} needs the formula's intercept, which is the level of the baseline "
                "hazard. Remove the 0 or -1."
            )
        needs_column = likelihood.discrete or likelihood.has_limits or likelihood.circle
        if (needs_column or likelihood.continuous_part) and not main.response.is_identity:
            raise ValueError(
                f"{likelihood!r} needs the column {main.response.column!r} itself on the left, not "
                f'{main.response.text}. For a log scale use its link, or "lognormal".'
            )
        if any(main.response.column in part.columns for part in further):
            raise ValueError(f"The response {main.response.column!r} can't also be a predictor.")
        self._check_weights(main.response.column)
        check_autocorrelation(main, further, likelihood, self.weight_column is not None)

    @property
    def weight_column(self) -> WeightColumn | None:
        """The column of `weights` or `sampling_weights`, if either is given."""
        name = self.weights or self.sampling_weights
        return WeightColumn(name, self.weights is not None) if name else None

    def _check_weights(self, response: str) -> None:
        for key, name in (("weights", self.weights), ("sampling_weights", self.sampling_weights)):
            if name is not None and not (isinstance(name, str) and name):
                raise ValueError(f"{key} must be a column's name, not a {type(name).__name__}.")
            if name == response:
                raise ValueError(f"The response {response!r} can't also be the {key}.")
            if (
                name
                and any(name in formula.columns for formula in parse_formulas(self))
                and key == "weights"
            ):
                raise ValueError(
                    f"The frequencies {name!r} can't also be a predictor. Copy the column."
                )
        if self.weights and self.sampling_weights:
            raise ValueError("Give weights or sampling_weights, not both.")

    @property
    def columns(self) -> tuple[str, ...]:
        formulas = parse_formulas(self)
        names = [formula.response.column for formula in formulas if formula.response]
        names += [name for formula in formulas for name in formula.columns]
        names += [p.column for p in self.likelihood.parameters.values() if p.column]
        names += filter(None, (self.weights, self.sampling_weights))
        return tuple(dict.fromkeys(names))
