"""The result of estimating an information measure from data."""

from collections.abc import Callable
from math import inf, nan
from typing import Literal, Self

import numpy as np

from bayeskit._internal.validation import get_interval_levels

type Bound = Literal["lower", "upper"]


class SparseDataWarning(RuntimeWarning):
    """The sample is too small to resolve the quantity that is estimated."""


class Estimate(float):
    """A float with its estimation method and uncertainty.

    Parameters
    ----------
    value : float
        The estimate, or the bound.
    method : str
        The name of the estimator.
    sd : float
        The standard deviation of the estimate; NaN if the method has none.
    quantile : callable, optional
        Maps an array of probabilities to quantiles of the estimated quantity.
    bound : {"lower", "upper"}, optional
        Set if the data only bounds the quantity. `method` then ends in "lower bound" or
        "upper bound".
    """

    method: str
    sd: float
    bound: Bound | None
    _quantile: Callable[[np.ndarray], np.ndarray] | None

    def __new__(
        cls,
        value: float,
        method: str = "",
        sd: float = nan,
        quantile: Callable[[np.ndarray], np.ndarray] | None = None,
        bound: Bound | None = None,
    ) -> Self:
        self = super().__new__(cls, value)
        self.method = f"{method} {bound} bound" if bound else method
        self.sd, self.bound, self._quantile = float(sd), bound, quantile
        return self

    def interval(self, prob: float = 0.9) -> tuple[float, float]:
        """Return the central interval. For a lower bound it extends to the largest possible value.

        Parameters
        ----------
        prob : float
            The probability of the interval, in (0, 1).

        Returns
        -------
        lower, upper : float
        """
        levels = get_interval_levels(prob)
        if self._quantile is None:
            raise ValueError(
                f"The {self.method} estimate has no interval; only an entropy by 'extrapolated' "
                "or 'nsb' has one."
            )
        if self.bound == "lower":
            levels[1] = 1
        lower, upper = self._quantile(levels)
        return float(lower), float(upper)

    def __str__(self) -> str:
        return repr(self) if self.bound else repr(float(self))

    def __repr__(self) -> str:
        relation = {"lower": "≥ ", "upper": "≤ ", None: ""}[self.bound]
        uncertainty = f" ± {self.sd:.2g}" if self.sd < inf else ""
        return f"{relation}{self:.4f}{uncertainty} ({self.method})"


def compute_beta_quantiles(
    mean: float, sd: float, maximum: float, levels: np.ndarray
) -> np.ndarray:
    """Return quantiles of the beta distribution on [0, `maximum`] with this `mean` and `sd`."""
    from scipy.special import betaincinv, ndtri

    if sd <= 1e-4 * min(mean, maximum - mean):  # the normal limit is numerically more stable
        return np.clip(mean + sd * ndtri(levels), 0, maximum)
    fraction = mean / maximum
    concentration = fraction * (1 - fraction) / (sd / maximum) ** 2 - 1
    return maximum * betaincinv(fraction * concentration, (1 - fraction) * concentration, levels)


def compute_mixture_quantiles(
    means: np.ndarray, sds: np.ndarray, maximum: float, levels: np.ndarray
) -> np.ndarray:
    """Return quantiles of an equally weighted mixture of normals, clipped to [0, `maximum`]."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    def subtract_level(value: float, level: float) -> float:
        return ndtr((value - means) / sds).mean() - level

    bracket = (means - 40 * sds).min(), (means + 40 * sds).max()
    roots = [brentq(subtract_level, *bracket, (level,)) for level in levels]
    return np.clip(roots, 0, maximum)
