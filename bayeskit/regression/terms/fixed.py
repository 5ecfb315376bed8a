"""Terms with one prior for each parameter: known values, intercepts, slopes and cutpoints."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeskit import maths as m
from bayeskit import priors
from bayeskit.design import Encoded
from bayeskit.inference.known_values import read_known_values
from bayeskit.inference.prior_resolver import PriorResolver
from bayeskit.likelihoods.links import LINKS
from bayeskit.likelihoods.parameters import Parameter
from bayeskit.maths import Value
from bayeskit.regression.model_data import Regressor
from bayeskit.regression.terms.base import Arrays, FreeVariable, Term, Values


class KnownParameter(Term):
    """A further parameter that the user gave as a number or a column."""

    def __init__(self, name: str, parameter: Parameter) -> None:
        self.name, self.parameter_name, self.parameter = f"known {name}", name, parameter
        self.constants = None if parameter.column else np.array(parameter.setting, float)

    @property
    def structure(self) -> tuple:
        return KnownParameter, self.parameter.column is None

    def encode_features(
        self, frame: pd.DataFrame, encoded: Encoded | None = None
    ) -> np.ndarray | None:
        if self.parameter.column is None:
            return None
        return read_known_values(self.parameter_name, self.parameter, frame)

    def compute_contribution(self, values: Values, features: Value, constants: Value) -> Value:
        return constants if features is None else features


@dataclass(frozen=True, eq=False)
class Offset(Term):
    """The formula's offset(), or zeros, so that the graph is the same with and without one."""

    name: str

    def encode_features(self, frame: pd.DataFrame, encoded: Encoded) -> Regressor:
        return Regressor(encoded.offset)

    def name_features(self, features: Regressor) -> list[str]:
        return [self.name]

    def compute_contribution(self, values: Values, features: Regressor, constants: None) -> Value:
        return features.X


class Scalar(Term):
    """One learned number: an intercept, or a further parameter such as sigma."""

    def __init__(self, variable: FreeVariable) -> None:
        self.name, self.variables = variable.name, (variable,)

    def compute_contribution(self, values: Values, features: None, constants: None) -> Value:
        return values[self.name]


class Slopes(Term):
    """Some columns of the design matrix, less an `origin`, times their coefficients."""

    labels: list[str]
    columns: np.ndarray
    origin: np.ndarray

    def encode_features(self, frame: pd.DataFrame, encoded: Encoded) -> Regressor:
        matrix = encoded.X[:, self.columns]
        matrix -= self.origin
        return Regressor(matrix)

    def compute_contribution(self, values: Values, features: Regressor, constants: Any) -> Value:
        return features.X @ values[self.name]

    def report_summary(self, values: Values) -> Arrays:
        return dict(zip(self.labels, values[self.name], strict=True))


class Coefficients(Slopes):
    """Slopes whose priors are of one family."""

    def __init__(self, variable: FreeVariable, columns: np.ndarray, origin: np.ndarray) -> None:
        self.name, self.variables, self.labels = (
            variable.name,
            (variable,),
            list(variable.labels or ()),
        )
        self.columns, self.origin = columns, origin


class Cutpoints(Term):
    """The cutpoints that give the levels Dirichlet probabilities, made from Gamma variables."""

    name = "cutpoints"

    def __init__(
        self, resolver: PriorResolver, levels: pd.Index, counts: np.ndarray, link: str
    ) -> None:
        # About three pseudo-observations in all, however many levels share them.
        default = priors.Dirichlet(1 / (0.8 + 0.35 * len(levels)))
        concentration = resolver.resolve(self.name, default).concentration
        start = (counts + concentration) / (counts.mean() + concentration) * concentration
        self.variables = (
            FreeVariable("level_weights", priors.Gamma(concentration), levels, start=start),
        )
        self.levels, self.link = levels, link

    def compute_contribution(self, values: Values, features: None, constants: None) -> Value:
        cumulative = values["level_weights"].cumsum(axis=0)
        # The weight of an end level with no rows can be below rounding error.
        probabilities = m.minimum(m.maximum(cumulative[:-1] / cumulative[-1], 1e-300), 1 - 1e-15)
        return LINKS[self.link].forward(probabilities)

    def report_summary(self, values: Values) -> Arrays:
        names = (f"cutpoint[{level}]" for level in self.levels[:-1])
        return dict(zip(names, self.compute_contribution(values, None, None), strict=True))
