"""The weights of a baseline hazard's splines."""

import numpy as np

from bayeskit import maths as m
from bayeskit import priors
from bayeskit.inference.prior_resolver import PriorResolver
from bayeskit.maths import Value
from bayeskit.regression.terms.base import Arrays, FreeVariable, Term, Values

STEP_PRIOR = priors.Normal(0, 0.7)
"""Of the log ratio of two adjacent weights. At 0 throughout, the hazard is a Weibull's."""


class Baseline(Term):
    """Positive weights with a geometric mean of 1, whose logs follow a random walk."""

    name = "baseline"

    def __init__(self, resolver: PriorResolver, weight_count: int) -> None:
        prior, labels = resolver.resolve(self.name, STEP_PRIOR), range(1, weight_count)
        self.variables = (FreeVariable(self.name, prior, labels),)
        cumulative = np.tri(weight_count, weight_count - 1, -1)
        self.constants = cumulative - cumulative.mean(axis=0)

    def compute_contribution(self, values: Values, features: None, constants: Value) -> Value:
        return m.exp(constants @ values[self.name])

    def report_summary(self, values: Values) -> Arrays:
        labels = self.variables[0].labels or ()
        return {f"{self.name}[{label}]": values[self.name][label - 1] for label in labels}
