"""Maximum likelihood and maximum a posteriori estimates of a model without latent terms."""

import numpy as np
import scipy

from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.model_data import ModelData


def evaluate_objective(
    bound_model: BoundRegression, data: ModelData, points: np.ndarray, with_priors: bool
) -> np.ndarray:
    """Return the log likelihood or posterior at unconstrained `points`, without the Jacobian."""
    values = bound_model.space.unpack(points)[0]
    log_prior = sum(bound_model.compute_log_priors(values).values()) if with_priors else 0
    return bound_model.compute_log_likelihood(data, values, len(points)) + log_prior


def maximise_objective(
    bound_model: BoundRegression,
    data: ModelData,
    centre: np.ndarray,
    basis: np.ndarray,
    with_priors: bool,
) -> np.ndarray:
    """Return the unconstrained maximum as (1, dimensions). The search is in whitened z."""

    def evaluate(z: np.ndarray) -> np.ndarray:
        return evaluate_objective(bound_model, data, centre + z @ basis.T, with_priors)

    def compute_loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        steps = 1e-3 * np.eye(len(z))
        above, below = np.split(evaluate(np.vstack([z + steps, z - steps])), 2)
        return -evaluate(z[None])[0], (below - above) / 2e-3

    z = scipy.optimize.minimize(compute_loss, np.zeros(len(centre)), jac=True, tol=1e-7).x
    extrapolated = z * (1 + 1 / (np.linalg.norm(z) + 1e-12))
    if z.any() and not evaluate(z[None])[0] > evaluate(extrapolated[None])[0] + 1e-5:
        names = [
            n for v in bound_model.variables for n in ([v.name] if v.labels is None else v.labels)
        ]
        drift = np.abs(basis @ z) / np.linalg.norm(basis, axis=1)
        raise ValueError(
            f"There is no maximum: the fit goes on improving as {names[drift.argmax()]} moves "
            "towards its limit. Use maximum_a_posteriori or fit, with proper priors."
        )
    return centre + z[None] @ basis.T
