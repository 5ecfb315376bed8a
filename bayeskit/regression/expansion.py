"""Each row's log likelihood as a quadratic in one predictor."""

import numpy as np

from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.predictors import Linear


def estimate_derivatives(
    bound_model: BoundRegression, totals: list, linear: Linear, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gradient and negative curvature in `linear`, by differences over about the mode's width."""
    index = bound_model.predictors.index(linear)
    if (nonlinear := bound_model.nonlinear) and linear in nonlinear.parameters:  # Gauss-Newton
        by_predictor = dict(zip(bound_model.predictors, totals, strict=True))
        jacobian = nonlinear.compute_gradient(by_predictor, linear)
        gradient, curvature = estimate_derivatives(bound_model, totals, nonlinear, y)
        return gradient * jacobian, curvature * jacobian**2

    @np.errstate(all="ignore")
    def evaluate(shift: float) -> np.ndarray:
        shifted = [*totals[:index], totals[index] + shift, *totals[index + 1 :]]
        return bound_model.likelihood.log_density(y, **bound_model.compute_arguments(shifted))

    center, step = evaluate(0.0), 0.3 * linear.scale.spread
    for _ in range(6):
        gradient, curvature = differentiate(evaluate(-step), center, evaluate(step), step)
        if curvature.mean() * step**2 < 2:
            break
        step = 1 / np.sqrt(curvature.mean())
    return gradient, curvature


def differentiate(
    below: np.ndarray, center: np.ndarray, above: np.ndarray, step: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Central differences: the gradient, and the negative curvature clipped at 0.

    Entries that are not finite become 0.
    """
    gradient, curvature = (above - below) / (2 * step), (2 * center - above - below) / step**2
    is_finite = np.isfinite(curvature)
    return np.where(is_finite, gradient, 0.0), np.where(is_finite, curvature, 0.0).clip(0)
