"""Predictions of a nonlinear formula, given that it is defined.

It is defined in the fitted rows for every posterior draw, but a new row or a new group's effects
can leave the domain of a log, a root or a power.
"""

import numpy as np
import pandas as pd

from bayeskit._internal.chunking import split_rows
from bayeskit.design import frames
from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.terms.base import Values

_ADVICE = "To keep a parameter positive, write exp(log_half) in place of half."


def replace_undefined_draws(eta: np.ndarray) -> np.ndarray:
    """Replace each row's undefined draws by evenly spaced defined draws of that row."""
    is_defined = np.isfinite(eta)
    for row in np.flatnonzero(~is_defined.all(axis=1)):
        if not len(defined := eta[row, is_defined[row]]):
            raise ValueError(f"The formula is undefined for every draw in some rows. {_ADVICE}")
        count = eta.shape[1] - len(defined)
        eta[row, ~is_defined[row]] = defined[np.arange(count) * len(defined) // count]
    return eta


def describe_undefined_draws(
    bound_model: BoundRegression, data: ModelData, values: Values, index: pd.Index, draw_count: int
) -> list[str]:
    """Return a note that names the rows with undefined draws. Raises for a row with no other."""
    if not bound_model.nonlinear:
        return []
    fractions = np.zeros(len(index))
    for rows in split_rows(len(index), draw_count):
        totals = bound_model.compute_totals(values, data.select_rows(rows).add_draw_axis())
        fractions[rows] = 1 - np.isfinite(bound_model.compute_arguments(totals)["eta"]).mean(axis=1)
    frames.refuse_rows(fractions == 1, index, "The formula is undefined for every draw", _ADVICE)
    if not fractions.any():
        return []
    return [
        f"The formula is undefined for up to {fractions.max():.2%} of the draws in "
        f"{frames.name_rows(index[fractions > 0])}, and the prediction is conditional on the "
        f"other draws. {_ADVICE}"
    ]
