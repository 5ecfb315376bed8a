"""Moments of a response that is modelled through a transform, kept finite by winsorising."""

from typing import Any

import numpy as np
import scipy

from bayeskit.design import Response
from bayeskit.likelihoods import Likelihood

TAIL_CUT = 6.0
"""The distance from the median, in robust sds, at which a heavy tail is winsorised."""

POLE_MARGIN = 1.0
"""The distance from a pole of the inverse transform, in robust sds, at which z is winsorised."""

NARROW_POLE_MARGIN = 0.05
"""The same for a quantile, and for a likelihood whose support ends at the pole."""

HERMITE_RULE = np.polynomial.hermite_e.hermegauss(16)
# Next to a pole the integrand has a sharp kink, which Gauss-Hermite nodes are too sparse for.
TRAPEZOID_NODES = np.linspace(-6, 6, 49)
TRAPEZOID_RULE = TRAPEZOID_NODES, np.exp(-(TRAPEZOID_NODES**2) / 2)
ZERO_LOCATION = np.zeros(())


class TransformedMoments:
    """The mean, variance and quantile of y, where the `likelihood` models z = response(y).

    y has no finite mean if the inverse transform has a pole, as that of 1 / y has at z = 0, or if
    it grows faster than the tail of z decays. `note` then names the winsorising that is applied.
    """

    def __init__(self, likelihood: Likelihood, response: Response) -> None:
        self.likelihood, self.response = likelihood, response
        operations = [operation for operation, _ in response.steps]
        self._is_affine = set(operations) <= {"add", "multiply"}
        # The limits of z as y goes to minus and plus infinity, in the order of z.
        limits = response.forward([-np.inf, np.inf])[:: 1 if response.increasing else -1]
        self._poles = np.where(np.isfinite(limits), limits, [-np.inf, np.inf])
        self._has_pole = bool(np.isfinite(self._poles).any())
        crosses_pole = likelihood.support.contains(self._poles).any()
        self._pole_margin = POLE_MARGIN if crosses_pole else NARROW_POLE_MARGIN
        exponential_count = operations.count("log") + operations.count("log1p")
        has_infinite_tail = np.isinf(response.inverse([-np.inf, np.inf])).any()
        self._cuts_tails = bool(has_infinite_tail and not self._is_affine) and (
            likelihood.heavy_tailed or exponential_count > (likelihood.normal_scale == "identity")
        )
        self._cache: tuple[dict[str, Any], list[np.ndarray], Any] = {}, [], 0.0

    @property
    def note(self) -> str:
        """Names the winsorising in `compute_moments`, if there is any."""
        limits = [f"cut the noise at {TAIL_CUT:g} robust sds"] * self._cuts_tails
        limits += [self._describe_margin(self._pole_margin)] * self._has_pole
        if not limits:
            return ""
        return (
            f"{self.likelihood!r} on {self.response.text} can leave {self.response.column} no "
            f"finite mean or sd, so those two are winsorised: they {' and '.join(limits)}. "
            "Intervals of new observations are not winsorised, and may be infinite."
        )

    @property
    def quantile_note(self) -> str:
        """Names the winsorising in `compute_quantile`, if there is any."""
        margin = self._describe_margin(NARROW_POLE_MARGIN)
        return f"To stay finite, the quantile's draws {margin}." if self._has_pole else ""

    def compute_moments(self, parameters: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of y, by quadrature over the normal scores of z."""
        if self._is_affine:
            mean, variance = self.likelihood.moments(**parameters)
            return self.response.inverse(mean), variance / np.exp(2 * self.response.log_jacobian(0))
        location, factor = 0.0, 1.0
        if self.likelihood.link == "identity":  # the quantiles of the noise then serve every row
            location, parameters = parameters["eta"], parameters | {"eta": ZERO_LOCATION}
        if self.response.is_log:  # and here the moments do too
            location, factor = 0.0, np.exp(location)
        nodes, weights = TRAPEZOID_RULE if self._has_pole else HERMITE_RULE
        points, robust_sd = self._get_noise_quantiles(parameters, nodes)
        margin = self._pole_margin * robust_sd
        centre = self._invert(location + points[len(points) // 2], margin)
        first_moment = second_moment = np.zeros_like(centre)
        for point, weight in zip(points, weights / weights.sum(), strict=True):
            deviation = self._invert(location + point, margin) - centre
            first_moment = first_moment + weight * deviation
            second_moment = second_moment + weight * deviation**2
        return factor * (centre + first_moment), factor**2 * (second_moment - first_moment**2)

    def compute_quantile(self, parameters: dict[str, Any]) -> np.ndarray:
        """Return mu on the scale of y, for a likelihood whose mu is a quantile of z."""
        robust_sd = np.zeros(())
        if self._has_pole:
            noise = self.likelihood.distribution(**parameters | {"eta": ZERO_LOCATION})
            robust_sd = _compute_robust_sd(noise)
        mu = self.likelihood.transform.inverse(parameters["eta"])
        return self._invert(mu, NARROW_POLE_MARGIN * robust_sd)

    def _invert(self, z: np.ndarray, margin: Any) -> np.ndarray:
        if self._has_pole:
            margin = np.minimum(margin, np.ptp(self._poles) / 4)
            z = np.clip(z, self._poles[0] + margin, self._poles[1] - margin)
        return self.response.inverse(z)

    def _describe_margin(self, margin: float) -> str:
        poles = " and ".join(f"{pole + 0:g}" for pole in self._poles if np.isfinite(pole))
        return f"keep {self.response.text} at least {margin:g} robust sd of the noise from {poles}"

    def _get_noise_quantiles(
        self, parameters: dict[str, Any], nodes: np.ndarray
    ) -> tuple[list[np.ndarray], Any]:
        """Return z at the nodes, and its robust sd. Cached, as blocks often share `parameters`."""
        cached_parameters, points, robust_sd = self._cache
        if points and all(cached_parameters[name] is value for name, value in parameters.items()):
            return points, robust_sd
        noise = self.likelihood.distribution(**parameters)
        points = [noise.ppf(p) for p in scipy.special.ndtr(nodes)]
        robust_sd = _compute_robust_sd(noise) if self._cuts_tails or self._has_pole else 0.0
        if self._cuts_tails:
            median, radius = noise.ppf(0.5), TAIL_CUT * robust_sd
            points = [np.clip(point, median - radius, median + radius) for point in points]
        self._cache = parameters, points, robust_sd
        return points, robust_sd


def _compute_robust_sd(distribution: Any) -> np.ndarray:
    return (distribution.ppf(0.75) - distribution.ppf(0.25)) / 1.349
