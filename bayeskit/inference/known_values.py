"""Reading a likelihood parameter that the user gave as a number or a column, for both engines."""

import numpy as np
import pandas as pd

from bayeskit.design.frames import numeric_column, refuse_rows
from bayeskit.likelihoods.parameters import Parameter


def read_known_values(
    name: str, parameter: Parameter, frame: pd.DataFrame, allow_lower_bound: bool = False
) -> np.ndarray:
    """The value of the parameter `name` at each row, checked against its open range.

    `allow_lower_bound` is for a model that is still defined there, as a GP is at sigma = 0.
    """
    column, (lower, upper) = parameter.column, parameter.bounds
    if column is None:
        return np.full(len(frame), parameter.setting, dtype=float)
    if column not in frame.columns:
        if parameter.absent is not None:
            return np.full(len(frame), parameter.absent)
        raise ValueError(
            f"The data has no column {column!r}, which gives {name} for each row. Add it, or use "
            f"predict_mean if the mean does not depend on {name}."
        )
    values = numeric_column(frame, column)
    is_too_low = values < lower if allow_lower_bound else values <= lower
    problem = f"Column {column!r} gives {name}, but is not between {lower:g} and {upper:g}"
    refuse_rows(is_too_low | (values >= upper), frame.index, problem)
    return values
