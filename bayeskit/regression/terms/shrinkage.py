"""Slopes under a prior that shrinks most of them towards zero."""

from typing import Any

import numpy as np

from bayeskit import maths as m
from bayeskit import priors
from bayeskit.maths import Value
from bayeskit.regression.terms.base import Arrays, FreeVariable, Values
from bayeskit.regression.terms.dense import Dense
from bayeskit.regression.terms.fixed import Slopes


class ShrinkageSlopes(Slopes, Dense):
    """`noise` is the residual sd: the name of a learned one, or a number to stand in for it."""

    def __init__(
        self,
        prefix: str,
        labels: list[str],
        columns: np.ndarray,
        origin: np.ndarray,
        column_sds: np.ndarray,
        noise: str | float,
        prior: Any,
        row_count: int,
    ) -> None:
        self.name, self.prefix, self.labels = f"{prefix}shrunk_coefficients", prefix, labels
        self.columns, self.origin, self.noise = columns, origin, noise
        self.constants = (1.0 if isinstance(noise, str) else noise) / column_sds
        self.latent = FreeVariable.create_latent(self.name, labels)
        self.variables = (*self.declare_variables(prior, row_count), self.latent)

    def declare_variables(self, prior: Any, row_count: int) -> tuple[FreeVariable, ...]:
        """The variables that `compute_standard_scales` takes; the summary shows the first."""
        raise NotImplementedError

    @property
    def structure(self) -> tuple:
        return super().structure, isinstance(self.noise, str)

    def compute_scales(self, values: Values, constants: Value) -> Value:
        noise = values[self.noise] if isinstance(self.noise, str) else 1.0
        hyperparameters = (values[variable.name] for variable in self.variables[:-1])
        return noise * constants * self.compute_standard_scales(*hyperparameters)

    def compute_standard_scales(self, *hyperparameters: Value) -> Value:
        """The prior sd of each standardised slope, in units of the noise."""
        raise NotImplementedError

    def report_summary(self, values: Values) -> Arrays:
        overall = self.variables[0].name
        return super().report_summary(values) | {overall: values[overall]}


class Horseshoe(ShrinkageSlopes):
    def declare_variables(
        self, prior: priors.Horseshoe, row_count: int
    ) -> tuple[FreeVariable, ...]:
        expected = min(prior.expected, len(self.labels) / 2)
        tau_scale = expected / (len(self.labels) - expected) / np.sqrt(row_count)
        slab = priors.InverseGamma(prior.slab_nu / 2, prior.slab_nu / 2 * prior.slab_scale**2)
        return (
            FreeVariable(f"{self.prefix}horseshoe_tau", priors.HalfCauchy(tau_scale)),
            FreeVariable(f"{self.prefix}horseshoe_slab", slab),
            FreeVariable(
                f"{self.prefix}horseshoe_lambda", priors.HalfCauchy(), self.labels, "local"
            ),
        )

    def compute_standard_scales(self, *hyperparameters: Value) -> Value:
        tau, slab_variance, local = hyperparameters
        return 1 / m.sqrt(1 / (tau * local) ** 2 + 1 / slab_variance)


class R2D2(ShrinkageSlopes):
    def declare_variables(self, prior: priors.R2D2, row_count: int) -> tuple[FreeVariable, ...]:
        explained = priors.Beta(prior.mean * prior.precision, (1 - prior.mean) * prior.precision)
        shares = priors.Gamma(prior.concentration)
        return (
            FreeVariable(f"{self.prefix}R2", explained),
            FreeVariable(f"{self.prefix}R2_shares", shares, self.labels, "local"),
        )

    def compute_standard_scales(self, *hyperparameters: Value) -> Value:
        explained, shares = hyperparameters
        return m.sqrt(shares / shares.sum(axis=0) * explained / (1 - explained))
