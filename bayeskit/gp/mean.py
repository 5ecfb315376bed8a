"""The mean of a GP: a constant or a plane, whose normal coefficients are integrated out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from bayeskit.inference.prior_resolver import PriorResolver, strip_indices
from bayeskit.kernels.inputs import Inputs
from bayeskit.kernels.nodes import Accumulator
from bayeskit.priors import Normal, Prior

DEFAULT_SCALE = 2.5  # prior standard deviation of a coefficient, in standard deviations of the data
MAX_SCALE = 10_000


@dataclass(frozen=True, eq=False)
class Trend:
    """m(x) = b₀ + Σⱼ bⱼ (xⱼ − centreⱼ), with independent normal priors on b.

    Writing b = mu + sigma z, the mean is a known function plus features(x) z with standard
    normal z. Integrating z out adds features(x) features(x′)ᵀ to the kernel.
    """

    priors: dict[str, Normal]
    intercept: bool
    columns: list[int]
    centre: np.ndarray
    mu: np.ndarray
    sigma: np.ndarray
    label = "mean"
    has_row_gradients = True

    @classmethod
    def learn(cls, mean: str, intercept: bool, inputs: Inputs, resolver: PriorResolver) -> Self:
        """Resolve the coefficients' priors, with defaults scaled to the data."""
        intercept = intercept and mean != "zero"
        slope_names = [n for n in inputs.names if mean == "linear" and n not in inputs.categorical]
        columns = [inputs.names.index(name) for name in slope_names]
        is_centred = intercept and resolver.find_given("Intercept") is None
        centre = inputs.x[:, columns].mean(axis=0) * is_centred
        scale = DEFAULT_SCALE * inputs.output_sd

        priors: dict[str, Prior] = {}
        if intercept:
            name = "Intercept_centered" if is_centred and slope_names else "Intercept"
            default = Normal(float(inputs.y.mean()), scale)
            priors[name] = resolver.resolve(name, default, "Intercept_centered")
        for name, sd in zip(slope_names, inputs.sd[columns], strict=True):
            default = Normal(0.0, scale / sd)
            priors[name] = resolver.resolve(name, default, strip_indices(name), "coefficients")

        normals = {name: prior for name, prior in priors.items() if isinstance(prior, Normal)}
        if others := [name for name in priors if name not in normals]:
            raise ValueError(
                f"A GP integrates out the coefficients of its mean, so the prior on {others[0]} "
                f"must be priors.Normal, not {priors[others[0]]!r}."
            )
        mu, sigma = (np.array([getattr(p, k) for p in normals.values()]) for k in ("mu", "sigma"))
        max_basis = np.append([1.0] * intercept, np.abs(inputs.x[:, columns] - centre).max(axis=0))
        if (sigma * max_basis > MAX_SCALE * inputs.output_sd).any():
            name = list(normals)[np.argmax(sigma * max_basis)]
            raise ValueError(
                f"The prior {normals[name]} on {name} lets the mean vary over {MAX_SCALE:,} times "
                "as much as the response, and rounding would hide the kernel. Narrow it; for "
                "inputs far from 0, give the intercept's prior as Intercept_centered."
            )
        return cls(normals, intercept, columns, centre, mu.astype(float), sigma.astype(float))

    @property
    def names(self) -> list[str]:
        return [name.removesuffix("_centered") for name in self.priors]

    def _build_basis(self, x: Tensor) -> Tensor:
        basis = x.new_ones((*x.shape[:-1], len(self.priors)))
        if self.columns:
            basis[..., int(self.intercept) :] = x[..., self.columns] - x.new_tensor(self.centre)
        return basis

    def compute_prior_mean(self, x: Tensor) -> Tensor:
        """The mean function at its coefficients' prior means."""
        return self._build_basis(x) @ x.new_tensor(self.mu)

    def compute_features(self, x: Tensor) -> Tensor:
        return self._build_basis(x) * x.new_tensor(self.sigma)

    def __call__(self, values: Tensor, x1: Tensor, x2: Tensor | None) -> Tensor:
        """The covariance that uncertain coefficients add, or without `x2` its diagonal."""
        if not self.columns:
            shape = x1.shape[:-1] if x2 is None else (*x1.shape[:-1], x2.shape[-2])
            return x1.new_full((), float(self.sigma @ self.sigma)).expand(shape)
        if x2 is None:
            return self.compute_features(x1).square().sum(-1)
        return self.compute_features(x1) @ self.compute_features(x2).mT

    def with_slopes(self, values: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Accumulator]:
        return self(values, x1, x2), lambda *_: None

    def to_coefficients(self, z: np.ndarray) -> np.ndarray:
        """The intercept at x = 0 and the slopes, from (..., coefficients) values of z."""
        b = self.mu + self.sigma * z
        if self.intercept:
            b[..., 0] -= b[..., 1:] @ self.centre
        return b
