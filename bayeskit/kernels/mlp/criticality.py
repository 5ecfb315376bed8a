"""The edge of chaos, where distances between inputs neither vanish nor grow with depth."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from bayeskit.kernels.mlp.activations import resolve_activation


def critical_weight_sd(activation: str | Callable = "relu", bias_sd: float = 0.0) -> float:
    """The weight scale w at which each layer keeps nearby inputs as far apart as they were.

        w² E[φ′(u)²] = 1,   where u ~ N(0, q) and q = w² E[φ(u)²] + b²

    Below it a deep kernel tends to a constant, and above it to noise or to infinity. Where no
    finite q solves this, as for ReLU with a bias, the result is the limit for large q.

    Parameters
    ----------
    activation : str or callable
        As in `kernels.MLP`.
    bias_sd : float
        b, from 0 to under 10,000.

    Returns
    -------
    float

    Examples
    --------
    >>> round(critical_weight_sd("relu") ** 2, 6), round(critical_weight_sd("tanh", 0.3), 3)
    (2.0, 1.396)
    """
    if not 0 <= bias_sd < 1e4:
        raise ValueError(f"bias_sd must be at least 0 and under 10,000, not {bias_sd!r}.")
    phi = resolve_activation(activation)

    def compute_excess(log_q: float) -> float:
        """How far the bias that makes q critical is above the given one, as a share of q."""
        q = np.exp([log_q])
        value, gradient_square = phi.compute_mean_squares(q)
        if not gradient_square > 0:
            raise ValueError("The activation is flat, so no weight scale is critical.")
        # The margin keeps rounding from hiding a root that the curve only touches, as at b = 0.
        return (1 + 1e-9 - (value / gradient_square + bias_sd**2) / q).item()

    grid = np.arange(-25.0, 25.0, 0.5)
    first = next((i for i, log_q in enumerate(grid) if compute_excess(log_q) >= 0), -1)
    log_q = brentq(compute_excess, grid[first - 1], grid[first]) if first > 0 else grid[first]
    _, gradient_square = phi.compute_mean_squares(np.exp([log_q]))
    return gradient_square.item() ** -0.5
