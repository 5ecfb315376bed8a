"""Gaussian weights on columns that every row shares."""

from typing import Any

import numpy as np

from bayeskit import maths as m
from bayeskit.maths import Value
from bayeskit.regression.model_data import Regressor
from bayeskit.regression.terms.base import FreeVariable, LatentTerm, Quadratic, Recentred, Values

MAX_RECENTRED = 128
"""Recentring factorises a matrix at each step, which is too slow for more columns than this."""


class Dense(LatentTerm):
    """X w, where w = scales · v."""

    latent: FreeVariable

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:  # type: ignore[override]
        return {self.name: self.latent.shape}

    def compute_scales(self, values: Values, constants: Any) -> Value:
        """Return the prior sd of each weight."""
        raise NotImplementedError

    def select_informed_columns(self, quadratic: Quadratic, matrix: np.ndarray) -> np.ndarray:
        """Return the indices of the columns to recentre, at least one."""
        return np.arange(matrix.shape[1] if matrix.shape[1] <= MAX_RECENTRED else 1)

    def compute_weights(self, values: Values, constants: Any) -> dict[str, Value]:
        return {self.name: self.compute_scales(values, constants) * values[self.latent.name]}

    def compute_contribution(self, values: Values, features: Regressor, constants: Any) -> Value:
        return features.X @ values[self.name]

    def compute_information(self, quadratic: Quadratic, features: Regressor) -> tuple:
        informed = self.select_informed_columns(quadratic, features.X)
        rows = (features.X[:, informed].T * quadratic.curvature) @ features.X
        return split_precision(informed, rows)

    def recentre(
        self,
        values: Values,
        features: Regressor,
        constants: Any,
        information: tuple,
        gradient: Value,
        gain: Value,
    ) -> Recentred:
        noise, scales = values[self.latent.name], self.compute_scales(values, constants)
        v, log_jacobian = recentre_jointly(noise, scales, gradient @ features.X, information, gain)
        return {self.latent.name: v}, log_jacobian

    def compute_signals(self, quadratic: Quadratic, matrix: np.ndarray) -> np.ndarray:
        """Return the ratio of the data's precision to the prior's, for each weight."""
        variances = self.compute_expansion_scales(quadratic) ** 2
        return quadratic.gain * (quadratic.curvature @ matrix**2) * variances

    def compute_expansion_scales(self, quadratic: Quadratic) -> np.ndarray:
        """Return the prior sd of each weight at the quadratic's point of expansion."""
        point = {name: draws[..., 0] for name, draws in (quadratic.values or {}).items()}
        return self.compute_scales(point, self.constants)


def split_precision(informed: np.ndarray, rows: np.ndarray) -> tuple:
    """Split the `informed` rows of the precision into its informed columns and its others."""
    from bayeskit.regression.cholesky_transform import find_envelope

    within, across = rows[:, informed], rows.copy()
    across[:, informed] = 0
    return informed, within, find_envelope(within), across


def recentre_jointly(
    noise: Value, scales: Value, gradient: Value, information: tuple, gain: Value
) -> tuple[Value, Value]:
    """Given the rest, the informed v have the precision I + SHS = LLᵀ: v = L⁻ᵀ(L⁻¹Sb + e).

    `noise` holds e for the informed weights and v for the others, `gradient` is in the weights,
    and `information` is the result of `split_precision`. Returns v and log |dv / de|.
    """
    from bayeskit.regression.cholesky_transform import CholeskyTransform

    informed, within, envelope, across = information
    informed_scales = scales[informed]
    b = gain * informed_scales * (gradient[informed] - across @ (scales * noise))
    v, diagonal, *_ = CholeskyTransform()(
        within, envelope, m.sqrt(gain) * informed_scales, b, noise[informed]
    )
    return noise[informed].set(v), -m.log(diagonal).sum()
