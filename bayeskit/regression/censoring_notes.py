"""Caveats on the fit and predictions of a censored response."""

from collections.abc import Collection

import numpy as np

from bayeskit.likelihoods import Likelihood
from bayeskit.posterior import Observed

MIN_TIED_FRACTION = 0.1
MIN_TIED_COUNT = 10
"""Exact values count as rounded if one of them holds this fraction and number of all rows."""


def describe_ties(observed: Observed) -> tuple[str, ...]:
    """Return a note if many rows have one exact value, which a density can't represent."""
    is_exact = ~observed.is_probability
    if observed.bounds is None or not is_exact.any():
        return ()
    values, codes = np.unique(observed.values[is_exact], return_inverse=True)
    counts, total = np.bincount(codes, observed.counts[is_exact]), observed.counts.sum()
    if counts.max() < max(MIN_TIED_COUNT, MIN_TIED_FRACTION * total):
        return ()
    return (
        f"{observed.name} is exactly {values[counts.argmax()]:.4g} in {counts.max() / total:.0%} "
        "of the rows. If it was rounded, give each row's interval with until=; as exact values, "
        "the ties bias survival curves and scores.",
    )


def describe_missing_entry(
    observed: Observed, likelihood: Likelihood, columns: Collection[str]
) -> tuple[str, ...]:
    """Return a note if rows with these `columns` are predicted from before every fitted entry."""
    entry = likelihood.parameters.get("entry")
    if not (entry and entry.column) or entry.column in columns:
        return ()
    first_entry = observed.get_bounds().entry.min()
    if first_entry <= 0:
        return ()
    return (
        f"No row was observed before {first_entry:.4g}, so survival to then is extrapolated. To "
        f"condition on it, give the column {entry.column!r} to predict or predict_survival.",
    )
