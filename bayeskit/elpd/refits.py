"""Refitting, fold assignment and in-sample scores, shared by all kinds of cross-validation."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayeskit._internal import parallel
from bayeskit._internal.chunking import split_rows
from bayeskit.design.frames import get_complete_column
from bayeskit.inference.diagnostics import Diagnostics
from bayeskit.maths import log_mean_exp
from bayeskit.posterior import Posterior, Rows
from bayeskit.predictive import Predictive

type RowValues = str | ArrayLike
"""A column's name, or a value for each fitted row."""

MAX_REFITS = 10
MAX_GROUP_REFITS = 50
MAX_CORRELATION_ROWS = 2000
MAX_REFIT_R_HAT = 1.1
"""Above this the chains describe different posteriors, and no score from them means anything."""


def refit_without(
    posterior: Posterior, held_out_rows: np.ndarray, counts: np.ndarray | int = 1
) -> Posterior:
    """The fit without `counts` observations of each row, of which only frequencies give several.

    Its seed follows from the rows, and so not from where it runs. Its draws are those that scores
    use, without a sandwich adjustment.
    """
    rng = np.random.default_rng([posterior.seed, int(held_out_rows.min()), len(held_out_rows)])
    return posterior.refit_without(held_out_rows, counts, int(rng.integers(2**31))).unadjusted


def compute_log_density(
    posterior: Posterior, predictive: Predictive, rows: Rows = slice(None)
) -> np.ndarray:
    """The log density of the responses of `rows` under `predictive`."""
    observed = posterior.observed
    values = posterior.data[observed.name].to_numpy() if observed.labels else observed.values
    return predictive.log_density(values[rows])


def compute_in_sample_scores(
    posterior: Posterior, folds: np.ndarray | None = None, is_joint: bool = False
) -> np.ndarray:
    """Each row's weighted score with the row left in. Leaving rows out lowers these by p_loo.

    `folds` and `is_joint` are as in `Posterior.score_serial_rows`; None is a fold for each row.
    """
    posterior = posterior.unadjusted
    if folds is not None and (scores := posterior.score_serial_rows(folds, is_joint)) is not None:
        return scores
    if not posterior.independent_rows:
        return compute_log_density(posterior, posterior.predict())
    rows, inverse_indices = posterior.distinct_rows()
    parts = [rows[block] for block in split_rows(len(rows), posterior.n_draws)]
    means = parallel.map_in_threads(
        lambda part: log_mean_exp(posterior.log_likelihood(part)), parts
    )
    return posterior.observed.counts * np.concatenate(means)[inverse_indices]


def has_failed_convergence(diagnostics: Diagnostics) -> bool:
    """Whether R-hat exceeds `MAX_REFIT_R_HAT`."""
    return diagnostics.r_hat is not None and not diagnostics.r_hat <= MAX_REFIT_R_HAT


def summarize_diagnostics(
    diagnostics: Iterable[Diagnostics | None],
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A note if some refits failed their checks, and a problem if any did not converge at all."""
    refits = [refit for refit in diagnostics if refit]

    def describe_failures(failures: list[Diagnostics], description: str) -> tuple[str, ...]:
        count = f"{len(failures)} of {len(refits)} refits"
        return tuple(
            f"{count} {description}. In the first: {refit.problems[0]}" for refit in failures[:1]
        )

    if unconverged := [refit for refit in refits if has_failed_convergence(refit)]:
        return (), describe_failures(unconverged, "did not converge")
    return describe_failures([refit for refit in refits if not refit.ok], "failed a check"), ()


def resolve_row_values(data: pd.DataFrame, values: RowValues, role: str) -> pd.Series:
    """A column by its name, or a value for each row."""
    if not isinstance(values, str):
        if np.shape(values) != (len(data),):
            raise ValueError(
                f"{role} must be a column's name or a value for each of the {len(data):,} rows "
                f"that were fitted, not something of shape {np.shape(values)}."
            )
        series = pd.Series(values)
        has_row_labels = isinstance(values, pd.Series) and set(series.index) == set(data.index)
        if has_row_labels and series.index.is_unique:
            series = series.loc[data.index]
        values = str(series.name or role)
        data = series.set_axis(data.index).to_frame(values)
    return get_complete_column(data, values)


def assign_folds(item_count: int, fold_count: int, rng: np.random.Generator) -> np.ndarray:
    """A fold for each item. Each consecutive block of `fold_count` items gets every fold."""
    rounds = np.tile(np.arange(fold_count), (-(-item_count // fold_count), 1))
    return rng.permuted(rounds, axis=1).ravel()[:item_count]


def assign_refit_folds(posterior: Posterior, rows: np.ndarray, max_refits: int) -> list[np.ndarray]:
    """Which of `rows` each refit leaves out, as indices: one each, while there are enough.

    Rows that inform each other, as those of a small group do, have log-likelihoods that move
    together over the draws. They go to different folds, so that each is scored with the other in.
    """
    if len(rows) <= max_refits:
        return list(np.arange(len(rows))[:, None])
    fold = assign_folds(len(rows), max_refits, np.random.default_rng(posterior.seed))
    if len(rows) <= MAX_CORRELATION_ROWS:
        with np.errstate(all="ignore"):
            correlation = np.nan_to_num(np.corrcoef(posterior.log_likelihood(rows)))
        for index in range(max_refits, len(rows)):
            fold[index] = np.bincount(fold[:index], correlation[index, :index] ** 2 + 1e-3).argmin()
    return [np.flatnonzero(fold == number) for number in range(max_refits)]
