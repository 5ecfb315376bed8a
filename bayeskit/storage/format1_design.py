"""The design of a format 1 file, which stores only the rows that the design was learned from."""

import numpy as np
import pandas as pd

from bayeskit.design import Formula, dates
from bayeskit.design.bases import Basis, BasisParameters
from bayeskit.design.column_types import ColumnType
from bayeskit.design.expression import Expression
from bayeskit.design.learning import DesignLearner

_TIMESTAMP_TEXT = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?[-+]\d\d:\d\d"


def parse_format1_times(formula: Formula, frame: pd.DataFrame) -> pd.DataFrame:
    """Recover the pyarrow times with a zone that format 1 stored as text.

    Parameters
    ----------
    formula : Formula
        The saved model's formula. Columns that it reads only as labels may be real text.
    frame : pandas.DataFrame
        The saved rows.

    Returns
    -------
    pandas.DataFrame
        The rows, with those columns as times.
    """
    compared_only = set(formula.text_comparisons) - {f.column for f in formula.term_factors}
    frame = frame.copy(deep=False)
    for name in set(formula.columns) - formula.labels - compared_only:
        if frame[name].dtype == "str" and frame[name].str.fullmatch(_TIMESTAMP_TEXT).all():
            frame[name] = dates.to_timestamps(dates.parse_iso_dates(frame[name]))
    return frame


class Format1Learner(DesignLearner):
    """Learns a design as version 0.1.0 did, from rows that `parse_format1_times` has read."""

    def learn_standardizer(self, call: Expression, x: np.ndarray) -> tuple[float, float]:
        """The sd of a constant was its rounding error."""
        return float(x.mean()), float(x.std(ddof=1)) if call.function == "scale" else 1.0

    def learn_basis(self, basis: Basis, x: np.ndarray) -> BasisParameters:
        """Knots were plain quantiles, even if tied."""
        if basis.name == "poly":
            return basis.learn_parameters(x)
        lower = basis.options.get("lower_bound", -np.inf)
        upper = basis.options.get("upper_bound", np.inf)
        values = x if basis.name == "bs" else np.unique(x[(lower <= x) & (x <= upper)])
        probabilities = np.linspace(0, 1, basis.inner_knot_count + 2)[1:-1]
        return basis.learn_parameters(x, np.quantile(values, probabilities))

    def parse_date_literal(self, column_type: ColumnType, literal: pd.Series) -> pd.Series:
        """Text was read as UTC, whatever the column's zone."""
        return pd.to_datetime(literal, format="ISO8601", utc=True)
