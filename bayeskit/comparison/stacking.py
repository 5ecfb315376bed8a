"""The mixture of models that predicts best, and its predictions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from bayeskit._internal.validation import check_count
from bayeskit.predictive import Mixture, Predictive
from bayeskit.predictive.base import MIN_PAIRED_SAMPLES, Seed, is_paired


def compute_stacking_weights(scores: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Return the w that maximises Σᵢ log Σₖ wₖ exp(scoresᵢₖ), for scores of shape (rows, models).

    Subtracting Σw from the mean makes the weights sum to 1 by themselves, so bounds are the only
    constraint. With `counts`, each row of `scores` is the total of that many equal ones.
    """
    is_possible = np.isfinite(scores).any(axis=1)
    counts = np.ones(is_possible.sum()) if counts is None else counts[is_possible]
    scores = scores[is_possible] / counts[:, None]
    model_count = scores.shape[1]
    if model_count == 1 or not len(scores):
        return np.full(model_count, 1 / model_count)
    densities = np.exp(scores - scores.max(axis=1, keepdims=True))
    fractions = counts / counts.sum()

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = densities @ weights
        return weights.sum() - fractions @ np.log(mixed), 1 - (fractions / mixed) @ densities

    # EM steps find each weight's order of magnitude, and L-BFGS then converges.
    weights = np.full(model_count, 1 / model_count)
    for _ in range(30):
        weights *= 1 - compute_loss(weights)[1]
    # At the optimum each row's mixture is at least 1/n of its best density.
    is_dominated = np.sort(densities, axis=1)[:, :-1].sum(axis=1) < fractions.min() / 2
    is_required = np.isin(np.arange(model_count), densities[is_dominated].argmax(axis=1))
    bounds = [(lower, None) for lower in np.where(is_required, fractions.min() / 2, 1e-12)]
    options = {"ftol": 1e-15, "gtol": 1e-10}
    weights = scipy.optimize.minimize(
        compute_loss, weights, jac=True, bounds=bounds, options=options
    ).x
    weights[weights < 1e-9] = 0
    return weights / weights.sum()


class Stacked(Predictive):
    """p(y) = Σₖ wₖ pₖ(y). Each joint sample comes from a single model."""

    def __init__(self, components: Sequence[Predictive], weights: np.ndarray) -> None:
        super().__init__(components[0].index, 4000 * len(components))
        self.circle = next((item.circle for item in components if item.circle), None)
        self.components, self.weights = components, weights
        self.add_notes(*(note for component in components for note in component.notes))
        for component in components:
            self.new_groups |= component.new_groups
        self.pairing_seed = sum(component.pairing_seed or 0 for component in components) or None

    def sample(self, n: int = 1000, seed: Seed = None) -> np.ndarray:
        """Draw (n, rows) samples, paired as in `Predictive.sample`."""
        check_count(n, "n", 0)
        rng = np.random.default_rng(self.pairing_seed if is_paired(n, seed) else seed)
        component_indices = rng.choice(len(self.components), n, p=self.weights)
        # A stream for each component makes its draws independent of the earlier ones' row counts.
        streams = rng.spawn(len(self.components))
        samples = np.empty((n, len(self)))
        for index in np.unique(component_indices):
            is_selected = component_indices == index
            count, component = is_selected.sum(), self.components[index]
            if is_paired(n, seed):
                samples[is_selected] = component.sample(max(count, MIN_PAIRED_SAMPLES))[:count]
            else:
                samples[is_selected] = component.sample(count, streams[index])
        return samples

    def log_density(self, y: ArrayLike) -> np.ndarray:
        log_densities = np.array([component.log_density(y) for component in self.components])
        return np.logaddexp.reduce(log_densities + np.log(self.weights)[:, None])

    def cdf(self, y: ArrayLike) -> np.ndarray:
        return self._average_components(lambda component: component.cdf(y))

    @property
    def probabilities(self) -> pd.DataFrame:
        """The probability of each level of a binary, ordered or categorical response."""
        return self._average_components(lambda component: component.probabilities)

    def to_frame(self, prob: float = 0.9) -> pd.DataFrame:
        likelihoods = (
            component.likelihood for component in self.components if isinstance(component, Mixture)
        )
        if any(likelihood.has_levels for likelihood in likelihoods):
            return self.probabilities
        return super().to_frame(prob)

    def _average_components(self, quantity: Callable[[Any], Any]) -> Any:
        return sum(
            w * quantity(component)
            for w, component in zip(self.weights, self.components, strict=True)
        )

    def _compute_mean_and_sd(self, rows: slice) -> ArrayLike:
        means, sds = np.stack([[c.mean[rows], c.sd[rows]] for c in self.components], axis=-1)
        return self.combine_moments(means, sds**2, self.weights)

    def _compute_quantiles(self, rows: slice, p: np.ndarray) -> np.ndarray:
        simulations = [self._align_values(c._simulate_rows(rows), rows) for c in self.components]
        widths = [values.shape[1] for values in simulations]
        weights = np.repeat(self.weights / widths, widths)
        return np.quantile(
            np.hstack(simulations), p, axis=1, weights=weights, method="inverted_cdf"
        )
