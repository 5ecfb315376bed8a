"""A stationary AR(p) process of unit variance, given by its partial autocorrelations.

Any partial autocorrelations in (-1, 1) give a stationary process.
"""

from collections.abc import Sequence

import numpy as np

from bayeskit.maths import Value

MIN_VARIANCE = 1e-15


def compute_coefficients(partials: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """Return the p AR coefficients and the autocorrelations at lags 1 to p, by Durbin-Levinson."""
    coefficients: list[Value] = []
    correlations: list[Value] = []
    variance = 1.0
    for partial in partials:
        pairs = zip(coefficients, reversed(correlations), strict=True)
        correlations.append(sum((c * r for c, r in pairs), partial * variance))
        pairs = zip(coefficients, reversed(coefficients), strict=True)
        coefficients = [*(c - partial * mirrored for c, mirrored in pairs), partial]
        variance = variance * (1 - partial**2)
    return coefficients, correlations


def compute_autocorrelations(partials: Sequence[np.ndarray], lags: np.ndarray) -> np.ndarray:
    """Return (lags, draws), by powers of the companion matrix."""
    if len(partials) == 1:
        return partials[0] ** lags[:, None]
    coefficients, correlations = compute_coefficients(partials)
    state = np.column_stack([np.ones_like(partials[0]), *correlations[:-1]])
    companion = np.tile(np.eye(len(partials), k=-1), (len(state), 1, 1))
    companion[:, 0] = np.transpose(coefficients)
    powers = (np.linalg.matrix_power(companion, int(lag)) for lag in lags)
    return np.array([np.vecdot(power[:, 0], state) for power in powers])


def regress_on_neighbours(
    partials: Sequence[np.ndarray], offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a value's coefficients on those at `offsets`, as (offsets, draws), and its sd."""
    times = np.append(0, offsets)
    lags, indices = np.unique(np.abs(times[:, None] - times), return_inverse=True)
    correlations = compute_autocorrelations(partials, lags)[indices]
    coefficients = cross = correlations[0, 1:]
    if len(offsets) == 2:  # LAPACK's overhead for each matrix would dominate
        coefficients = (cross - correlations[1, 2] * cross[::-1]) / (1 - correlations[1, 2] ** 2)
    elif len(offsets) > 2:
        coefficients = np.linalg.solve(correlations[1:, 1:].T, cross.T[..., None])[..., 0].T
    return coefficients, np.sqrt(np.maximum(1 - (coefficients * cross).sum(axis=0), MIN_VARIANCE))
