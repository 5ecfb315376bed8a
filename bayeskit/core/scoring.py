"""Metrics of predicted probabilities.

`proba` has a column for each class, in the order of `labels`, of a data frame's column names, or
else in sorted order. For two classes it may be the second column alone.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.labels import format_labels
from bayeskit._internal.validation import (
    as_column,
    as_distribution,
    as_numbers,
    as_probabilities,
    as_weights,
    check_choice,
    check_count,
    check_rows,
)
from bayeskit.core.labels import encode_columns, is_binary, mask_positive

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Options(TypedDict, total=False):
    """The keywords of every metric of probabilities.

    Attributes
    ----------
    labels : array_like, optional
        The class of each column of `proba`.
    sample_weight : array_like of shape (n,), optional
        The non-negative weight of each row.
    """

    labels: ArrayLike | None
    sample_weight: ArrayLike | None


@dataclass(frozen=True, eq=False)
class CalibrationCurve:
    """Predicted and observed frequencies in each bin that holds rows.

    Attributes
    ----------
    predicted : ndarray of shape (bins,)
        The mean predicted probability.
    observed : ndarray of shape (bins,)
        The observed frequency.
    counts : ndarray of shape (bins,)
        The number, or weight, of rows.
    """

    predicted: np.ndarray
    observed: np.ndarray
    counts: np.ndarray

    @property
    def error(self) -> float:
        """The mean absolute difference of `observed` and `predicted`, weighted by `counts`."""
        return float(np.average(np.abs(self.observed - self.predicted), weights=self.counts))

    def plot(self, ax: Axes | None = None, *, label: str = "") -> Axes:
        """Draw the observed against the predicted rate. A marker's area grows with its count.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on; by default those of a new figure.
        label : str
            A prefix for the legend entry, to tell several curves on the same axes apart.

        Returns
        -------
        matplotlib Axes
        """
        from bayeskit.core.plotting import label_last_curve, prepare_unit_square

        ax = prepare_unit_square(ax, "Predicted probability", "Observed rate")
        (line,) = ax.plot(self.predicted, self.observed)
        sizes = 8 + 100 * self.counts / self.counts.max()
        ax.scatter(self.predicted, self.observed, s=sizes, color=line.get_color(), clip_on=False)
        return label_last_curve(ax, label, f"mean error {self.error:.3f}", "upper left")


def _parse_probabilities(
    y_true: ArrayLike,
    proba: ArrayLike,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return each row's true column, the probabilities (one or all columns), and the weights."""
    classes, (true_codes,) = encode_columns(labels, y_true=y_true)
    column_names = list(getattr(proba, "columns", ()))
    if labels is None and len(column_names) > 1 and set(classes) <= set(column_names):
        classes, (true_codes,) = encode_columns(column_names, y_true=y_true)
    p = as_numbers(proba, "proba")
    if p.ndim == 2 and p.shape[1] > 1:
        p, column_count = as_distribution(p, "proba"), p.shape[1]
    else:
        p, column_count = as_column(as_probabilities(p, "proba"), "proba"), 2
    check_rows(y_true=true_codes, proba=p)
    if column_count == 2 and len(classes) == 1 and is_binary(classes):
        true_codes = mask_positive(classes, true_codes, 1).astype(np.intp)
    elif column_count != len(classes):
        raise ValueError(
            f"proba describes {column_count} classes, but the labels are {format_labels(classes)}. "
            "Give a column for each class, and name the columns in order with labels=."
        )
    weights = as_weights(sample_weight, true_codes)
    if weights is None:
        return true_codes, p, None
    return true_codes[weights > 0], p[weights > 0], weights[weights > 0]


def log_loss(y_true: ArrayLike, proba: ArrayLike, **options: Unpack[Options]) -> float:
    """The mean negative log probability of the true class, in nats: −mean log p(yᵢ).

    Nothing is clipped, so a probability of 0 for a true class gives infinity.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    proba : array_like of shape (n, classes), or (n,) for the second of two classes
        The predicted probabilities.
    **options
        `labels` and `sample_weight`; see `Options`.

    Returns
    -------
    float

    Examples
    --------
    >>> round(log_loss(["dog", "cat"], [[0.9, 0.1], [0.2, 0.8]], labels=["dog", "cat"]), 4)
    0.1643
    """
    true_codes, p, weights = _parse_probabilities(y_true, proba, **options)
    true_probability = (
        np.abs((1 - true_codes) - p) if p.ndim == 1 else p[np.arange(len(p)), true_codes]
    )
    with np.errstate(divide="ignore"):
        return float(0 - np.average(np.log(true_probability), weights=weights))


def brier_score(y_true: ArrayLike, proba: ArrayLike, **options: Unpack[Options]) -> float:
    """The mean squared error of the probabilities.

        two classes: mean (pᵢ − yᵢ)²        more: mean Σₖ (pᵢₖ − [yᵢ = k])²

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    proba : array_like of shape (n, classes), or (n,) for the second of two classes
        The predicted probabilities.
    **options
        `labels` and `sample_weight`; see `Options`.

    Returns
    -------
    float

    Examples
    --------
    >>> brier_score([1, 0], [0.5, 0.0])
    0.125
    """
    true_codes, p, weights = _parse_probabilities(y_true, proba, **options)
    if p.ndim == 1 or p.shape[1] == 2:
        return float(np.average((_get_second_column(p) - true_codes) ** 2, weights=weights))
    errors = p - (true_codes[:, None] == np.arange(p.shape[1]))
    return float(np.average(np.einsum("ik,ik->i", errors, errors), weights=weights))


def _get_second_column(p: np.ndarray) -> np.ndarray:
    return p if p.ndim == 1 else p[:, 1]


def calibration_curve(
    y_true: ArrayLike,
    proba: ArrayLike,
    *,
    bins: int = 10,
    strategy: str = "uniform",
    **options: Unpack[Options],
) -> CalibrationCurve:
    """The observed frequency against the mean predicted probability, by bin.

    With more than two classes the event is that the most probable class is correct.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    proba : array_like of shape (n, classes), or (n,) for the second of two classes
        The predicted probabilities.
    bins : int
        The number of bins.
    strategy : {"uniform", "quantile"}
        Bins of equal width, or of equal count.
    **options
        `labels` and `sample_weight`; see `Options`.

    Returns
    -------
    CalibrationCurve

    Examples
    --------
    >>> curve = calibration_curve([0, 0, 1, 0], [0.25, 0.25, 0.75, 0.75], bins=2)
    >>> curve.predicted.tolist(), curve.observed.tolist()
    ([0.25, 0.75], [0.0, 0.5])
    """
    check_count(bins, "bins")
    check_choice(strategy, ("uniform", "quantile"), "strategy")
    true_codes, p, weights = _parse_probabilities(y_true, proba, **options)
    if p.ndim == 2 and p.shape[1] > 2:
        true_codes, p = p.argmax(1) == true_codes, p.max(1)
    p = _get_second_column(p)
    edges = np.linspace(0, 1, bins + 1)[1:-1]
    if strategy == "quantile":
        edges = np.quantile(p, edges, weights=weights, method="inverted_cdf")
    bin_indices, weights = edges.searchsorted(p), np.ones(len(p)) if weights is None else weights
    totals = np.array([np.bincount(bin_indices, weights * v) for v in (1, p, true_codes)])
    counts, predicted, observed = totals[:, totals[0] > 0]
    return CalibrationCurve(predicted / counts, observed / counts, counts)


def calibration_error(
    y_true: ArrayLike,
    proba: ArrayLike,
    *,
    bins: int = 10,
    strategy: str = "uniform",
    **options: Unpack[Options],
) -> float:
    """The expected calibration error: Σ (rows in bin / rows) · |mean y − mean p|.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    proba : array_like of shape (n, classes), or (n,) for the second of two classes
        The predicted probabilities.
    bins : int
        The number of bins.
    strategy : {"uniform", "quantile"}
        Bins of equal width, or of equal count.
    **options
        `labels` and `sample_weight`; see `Options`.

    Returns
    -------
    float

    Examples
    --------
    >>> calibration_error([0, 0, 1, 0], [0.25, 0.25, 0.75, 0.75], bins=2)
    0.25
    """
    return calibration_curve(y_true, proba, bins=bins, strategy=strategy, **options).error
