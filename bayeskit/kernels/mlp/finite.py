"""Networks of finite width, drawn from the prior whose limit is the kernel."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.validation import as_numbers, check_count
from bayeskit.kernels.mlp.infinite import InfiniteNetwork

MAX_WEIGHTS = 200_000_000

type Layer = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class FiniteMLP:
    """`width` units in each hidden layer, with weights N(0, w² / fan-in) and biases N(0, b²).

    `kernels.MLP.finite` builds it.
    """

    network: InfiniteNetwork
    width: int
    weight_sd: float
    bias_sd: float
    amplitude: float = 1.0

    def __post_init__(self) -> None:
        check_count(self.width, "width")

    def sample(self, x: ArrayLike, n: int = 1, *, seed: int | None = None) -> np.ndarray:
        """Sample the outputs of random networks.

        Parameters
        ----------
        x : array of shape (rows,) or (rows, columns)
        n : int
            The number of networks.
        seed : int, optional
            The same seed gives the same networks at any `x`.

        Returns
        -------
        ndarray of shape (n, rows)
        """
        return self.amplitude * np.array(
            [layers[-1][2][:, 0] for layers in self._sample_networks(x, n, seed)]
        )

    def kernels(self, x: ArrayLike, n: int = 1, *, seed: int | None = None) -> np.ndarray:
        """Sample the empirical kernels of random networks.

        That is the output's covariance over read-outs, w² φ(u) φ(u′)ᵀ / width + b², or for a
        tangent kernel ∇f(x) · ∇f(x′) over all standardised parameters. Their mean is within
        O(1 / width) of the infinite network's kernel, and they scatter by O(1 / √width).

        Parameters
        ----------
        x : array of shape (rows,) or (rows, columns)
        n : int
            The number of networks.
        seed : int, optional
            The same seed gives the same networks at any `x`.

        Returns
        -------
        ndarray of shape (n, rows, rows)
        """
        compute_kernel = (
            self._compute_tangent
            if self.network.tangent
            else lambda layers: self._compute_covariance(layers[-1][0])
        )
        return self.amplitude**2 * np.array(
            [compute_kernel(layers) for layers in self._sample_networks(x, n, seed)]
        )

    def _sample_networks(self, x: ArrayLike, n: int, seed: int | None) -> Iterator[list[Layer]]:
        """For each network, each layer's inputs, weights and outputs before the activation."""
        check_count(n, "n")
        points = np.atleast_1d(as_numbers(x, "x"))
        if points.ndim > 2:
            raise ValueError(f"x must be (rows,) or (rows, columns), not {points.shape}.")
        points = points.reshape(len(points), -1)
        size = self.width * (points.shape[1] + (self.network.depth - 1) * self.width)
        if size > MAX_WEIGHTS:
            raise ValueError(f"A network may have {MAX_WEIGHTS:,} weights, not {size:,}.")
        rng = np.random.default_rng(seed)
        for _ in range(n):
            layers, signal = [], points
            for units in [self.width] * self.network.depth + [1]:
                fan_in = signal.shape[1]
                weights = rng.normal(0, self.weight_sd / np.sqrt(fan_in), (fan_in, units))
                output = signal @ weights + rng.normal(0, self.bias_sd, units)
                layers.append((signal, weights, output))
                signal = self.network.activation(output)
            yield layers

    def _compute_covariance(self, signal: np.ndarray) -> np.ndarray:
        return self.weight_sd**2 * signal @ signal.T / signal.shape[1] + self.bias_sd**2

    def _compute_tangent(self, layers: list[Layer]) -> np.ndarray:
        """Backpropagation, in which each layer adds (∂f/∂u · ∂f/∂u′) times its own covariance."""
        signal, weights, output = layers[-1]
        total, gradient = self._compute_covariance(signal), np.ones_like(output)
        for signal, earlier_weights, output in reversed(layers[:-1]):
            gradient = gradient @ weights.T * self.network.activation.compute_derivative(output)
            total += gradient @ gradient.T * self._compute_covariance(signal)
            weights = earlier_weights
        return total
