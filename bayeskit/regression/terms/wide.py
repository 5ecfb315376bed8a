"""Normal slopes so many, for the rows, that they can fit much of the noise."""

import numpy as np

from bayeskit import maths as m
from bayeskit.maths import Value
from bayeskit.regression.model_data import Regressor
from bayeskit.regression.terms.base import FreeVariable, LatentTerm, Quadratic, Recentred, Values
from bayeskit.regression.terms.dense import Dense
from bayeskit.regression.terms.fixed import Scalar, Slopes


class Reparameterised(LatentTerm):
    """Samples an `original` variable, which has a normal prior, as a latent."""

    original: FreeVariable

    @property
    def declared_variables(self) -> tuple[FreeVariable, ...]:
        return (self.original,)


class WideSlopes(Slopes, Dense, Reparameterised):
    """The data then says little about sigma, and the slopes' spread follows it: a funnel that no
    fixed whitening removes. As latents they are recentred for each sigma."""

    def __init__(self, variable: FreeVariable, columns: np.ndarray, origin: np.ndarray) -> None:
        self.original, self.name, self.labels = variable, variable.name, list(variable.labels or ())
        self.columns, self.origin, self.constants = columns, origin, variable.prior.values["sigma"]
        self.latent = FreeVariable.create_latent(self.name, self.labels)
        self.variables = (self.latent,)

    def compute_scales(self, values: Values, constants: Value) -> Value:
        return constants

    def compute_information(self, quadratic: Quadratic, features: Regressor) -> tuple:
        """The scales are fixed, so one rotation diagonalises the precision for every sigma."""
        scaled = features.X * self.constants
        diagonal, rotation = np.linalg.eigh((scaled.T * quadratic.curvature) @ scaled)
        return diagonal.clip(0), rotation

    def recentre(
        self,
        values: Values,
        features: Regressor,
        constants: Value,
        information: tuple,
        gradient: Value,
        gain: Value,
    ) -> Recentred:
        diagonal, rotation = information
        precision = 1 + gain * diagonal
        b = gain * (constants * (gradient @ features.X)) @ rotation
        v = rotation @ (b / precision + values[self.latent.name] / m.sqrt(precision))
        return {self.latent.name: v}, -m.log(precision).sum() / 2


class WideIntercept(Scalar, Reparameterised):
    """The normal intercept beside `WideSlopes`, whose spread follows sigma in the same way."""

    def __init__(self, variable: FreeVariable) -> None:
        self.original, self.name, self.weight_shapes = variable, variable.name, {variable.name: ()}
        self.variables = (FreeVariable.create_latent(self.name, None),)
        self.constants = tuple(np.array(variable.prior.values[key]) for key in ("mu", "sigma"))

    def compute_weights(self, values: Values, constants: tuple) -> dict[str, Value]:
        mu, sd = constants
        return {self.name: mu + sd * values[self.variables[0].name]}

    def compute_information(self, quadratic: Quadratic, features: None) -> np.ndarray:
        return np.array(quadratic.curvature.sum())

    def recentre(
        self,
        values: Values,
        features: None,
        constants: tuple,
        information: Value,
        gradient: Value,
        gain: Value,
    ) -> Recentred:
        (mu, sd), h = constants, information
        name, precision = self.variables[0].name, 1 + gain * h * sd**2
        v = gain * sd * (gradient.sum() - h * mu) / precision + values[name] / m.sqrt(precision)
        return {name: v}, -m.log(precision) / 2
