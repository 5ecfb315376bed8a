"""The mo() term: an ordered predictor whose effect rises or falls at every level."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayeskit import priors
from bayeskit.design import Encoded, SmoothTerm
from bayeskit.design.scales import compute_sd
from bayeskit.maths import Value
from bayeskit.regression.model_data import ModelData, Regressor
from bayeskit.regression.terms.base import Arrays, FormulaTerm, FreeVariable, TermContext, Values

MAX_LEVELS = 100
PRIOR_WIDTH = 2.5


class Monotonic(FormulaTerm, function="mo", input_kinds={"*": "ordered"}):
    """Step j between adjacent levels is slope · steps · shareⱼ, where the shares are Dirichlet.

    The shares are normalised Gamma variables. Beside an intercept the term has mean 0 over the
    training rows; without one it is 0 at the lowest level.
    """

    def __init__(self, call: SmoothTerm, context: TermContext) -> None:
        super().__init__(call, context)
        if len(call.names) != 1:
            raise ValueError(f"{self.name} must have one column.")
        self.levels = call.levels[0]
        if len(self.levels) > MAX_LEVELS:
            raise ValueError(
                f"{self.name} has {len(self.levels):,} levels, past the limit of {MAX_LEVELS}. "
                f"Merge levels, or use s({call.names[0]})."
            )
        steps, weights = self._encode_steps(context.encoded), context.encoded.weights
        learned = context.statistics.setdefault("monotonic_steps", {}).setdefault(
            call.label,
            {
                "means": np.average(steps, 0, weights),
                "rank_sd": compute_sd(steps.sum(axis=1), weights) or 1.0,
            },
        )
        self.origin = learned["means"] * context.has_intercept
        unit = context.spread / learned["rank_sd"]
        slope = context.resolver.resolve(self.name, priors.Normal(0, PRIOR_WIDTH * unit))
        shares = context.resolver.resolve(f"share({self.name})", priors.Dirichlet())
        gamma = priors.Gamma(shares.concentration)
        self.weights = FreeVariable(
            f"share_weights({self.name})", gamma, self.levels[1:], start=shares.concentration
        )
        self.variables = (FreeVariable(self.name, slope, start=0.0, unit=unit), self.weights)

    def _encode_steps(self, encoded: Encoded) -> np.ndarray:
        return 1.0 * (self.get_inputs(encoded) > np.arange(len(self.levels) - 1))

    def encode_features(self, frame: pd.DataFrame, encoded: Encoded) -> Regressor:
        return Regressor((self._encode_steps(encoded) - self.origin) * (len(self.levels) - 1))

    def compute_contribution(self, values: Values, features: Regressor, constants: None) -> Value:
        return features.X @ (values[self.name] * self._compute_shares(values))

    def _compute_shares(self, values: Values) -> Value:
        weights = values[self.weights.name]
        return weights / weights.sum(axis=0)

    def report_summary(self, values: Values) -> Arrays:
        shares, levels = self._compute_shares(values), self.levels[1:]
        rows = {f"share({self.name})[{level}]": shares[i] for i, level in enumerate(levels)}
        return super().report_summary(values) | (rows if len(rows) > 1 else {})

    def generate_restart_values(self, values: Values, data: ModelData) -> Iterator[Arrays]:
        """An effect that is not monotone has one mode that rises and one that falls."""
        equal_weights = np.full(self.weights.size, self.weights.start)
        yield {self.name: -values[self.name], self.weights.name: equal_weights}
