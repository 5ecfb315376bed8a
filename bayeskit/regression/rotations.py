"""Restart points for an angular response, whose likelihood has a mode at each rate of rotation."""

from collections.abc import Iterator

import numpy as np

from bayeskit.likelihoods.supports import Circle
from bayeskit.regression.target import Target
from bayeskit.regression.terms.fixed import Coefficients

MAX_TURNS = 10
"""Over the range of a column, in either direction."""

STEPS_PER_TURN = 8
MAX_ROWS = 2000
MAX_RESULTANT_LENGTH = 0.7
"""Residuals that are more concentrated than this leave no faster rotation to find."""


def generate_rotation_points(target: Target, circle: Circle) -> Iterator[np.ndarray]:
    """Yield the global coordinates of the highest peak of each slope's periodogram."""
    bound_model, main = target.bound_model, target.bound_model.linear[0]
    if bound_model.nonlinear or not main.intercept:
        return
    data = target.data.select_rows(slice(None, None, -(-len(target.data.y) // MAX_ROWS)))
    values = target.compute_values(np.zeros((1, target.dim)))
    residuals = data.y - main.compute_total(values, data.add_draw_axis())[:, 0]
    frequency, indices = 2 * np.pi / circle.period, bound_model.space.slices
    vectors = data.counts / data.counts.sum() * np.exp(1j * frequency * residuals)
    if abs(vectors.sum()) > MAX_RESULTANT_LENGTH:
        return
    turns = np.linspace(-MAX_TURNS, MAX_TURNS, 2 * MAX_TURNS * STEPS_PER_TURN + 1)
    for term in main.select_terms(Coefficients):
        for column, x in enumerate(data.features[term].X.T):
            if not np.ptp(x) or term.variables[0].prior.bounded:
                continue
            # Past the Nyquist frequency a slope is an alias of a smaller one.
            candidates = turns[np.abs(turns) <= np.ptp(x) / np.diff(np.unique(x)).min() / 2]
            slopes = candidates * circle.period / np.ptp(x)
            resultants = np.exp(-1j * frequency * np.outer(slopes, x)) @ vectors
            if abs(candidates[peak := np.abs(resultants).argmax()]) > 0.5:
                shift = np.zeros(len(target.centre))
                shift[indices[term.name]][column] = slopes[peak]
                intercept = indices[main.intercept.name]
                shift[intercept] = np.angle(resultants[peak]) / frequency
                yield np.linalg.solve(target.basis, shift)
