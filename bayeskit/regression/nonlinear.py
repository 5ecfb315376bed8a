"""A predictor that is an expression of linear predictors and of columns.

Each operand of the expression is a predictor of its own, so code that shifts or integrates the
totals needs nothing more: `BoundRegression.compute_arguments` evaluates the expression.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.design import Design, Encoded, Formula
from bayeskit.design.nonlinear import NonlinearFormula
from bayeskit.inference.prior_resolver import PriorResolver
from bayeskit.maths import Value
from bayeskit.regression.predictors import Linear, Predictor, Scale
from bayeskit.regression.terms.base import TERM_REGISTRY, Term, TermContext, Values
from bayeskit.regression.terms.fixed import Offset, Slopes

RELATIVE_STEP = 1e-6
"""The step of central differences in a parameter, in units of its spread."""


class Input(Term):
    """A subexpression that reads only columns."""

    def __init__(self, text: str, index: int) -> None:
        self.name, self.index = f"{text.removeprefix('+')}.input", index

    def encode_features(self, frame: pd.DataFrame, encoded: Encoded) -> np.ndarray:
        return np.ascontiguousarray(encoded.X[:, self.index])

    def compute_contribution(self, values: Values, features: Value, constants: None) -> Value:
        return features


class InputPredictor(Predictor):
    """The operand that holds one column of `design`."""

    def __init__(self, design: Design, index: int) -> None:
        super().__init__(f"input {index}", [Input(design.names[index], index)])
        self.design = design

    def _encode(self, frame: pd.DataFrame) -> Encoded:
        return self.design.encode(frame)


class NonlinearParameter(Linear):
    """A named operand of `owner`. With only an intercept its total has no row axis."""

    owner: Nonlinear

    def __init__(self, name: str, design: Design, scale: Scale, context: TermContext) -> None:
        super().__init__(name, "identity", design, scale, context, False, False)
        has_offset = design.formula.offsets or not design.intercept
        self.terms = [
            term
            for term in self.terms
            if (has_offset or not isinstance(term, Offset))
            and (not isinstance(term, Slopes) or term.labels)
        ]

    @property
    def coupled(self) -> list[Linear]:
        return [other for other in self.owner.parameters if other is not self]

    def compute_gain(self, values: Values) -> Value:
        return self.owner.compute_gain(values)


class Nonlinear(Linear):
    """eta. Its own total, through which eta can be shifted, is zero unless it `has_intercept`."""

    def __init__(
        self,
        design: Design,
        scale: Scale,
        context: TermContext,
        parameters: list[NonlinearParameter],
        has_intercept: bool,
    ) -> None:
        residual_terms = [TERM_REGISTRY[call.function](call, context) for call in design.smooths]
        context = replace(context, encoded=replace(context.encoded, X=context.encoded.X[:, :0]))
        if not has_intercept:  # so that the key "coefficients" is not valid
            context = replace(context, resolver=PriorResolver({}))
        constant = Design.learn(Formula.parse(f"~ {has_intercept:d}"), pd.DataFrame(index=range(1)))
        super().__init__("eta", "identity", constant, scale, context, False, False)
        assert isinstance(design.formula, NonlinearFormula)
        self.design, self.root, self.parameters = design, design.formula.root, parameters
        self.terms = [term for term in self.terms if not isinstance(term, Slopes)] + residual_terms
        inputs = [InputPredictor(design, index) for index in range(len(design.names))]
        self.operands: list[Predictor] = [*parameters, *inputs]
        for parameter in parameters:
            parameter.owner = self

    @property
    def structure(self) -> tuple:
        return *super().structure, self.root

    def substitute(self, arguments: dict[str, Value]) -> dict[str, Value]:
        """Remove the operands from `arguments`, and add the expression's value to eta."""
        operands = [arguments.pop(operand.parameter) for operand in self.operands]
        with np.errstate(all="ignore"):
            return arguments | {"eta": arguments["eta"] + self.root.evaluate(operands)}

    @np.errstate(all="ignore")
    def compute_gradient(self, totals: dict[Predictor, Any], parameter: Linear) -> np.ndarray:
        """Return d eta / d `parameter` in each row, or 0 where it is undefined."""
        step = RELATIVE_STEP * parameter.scale.spread
        above, below = (
            self.root.evaluate([totals[p] + shift * (p is parameter) for p in self.operands])
            for shift in (step, -step)
        )
        gradient = totals[self] * 0 + (above - below) / (2 * step)
        return np.where(np.isfinite(gradient), gradient, 0.0)
