"""Metrics of scores, evaluated at every threshold.

A row is predicted positive when its score is at least the threshold, so ties are never split.
The positive class is 1 or True, or else the later of two labels, unless `positive` names it.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.labels import factorise, format_labels
from bayeskit._internal.validation import as_column, as_numbers, as_weights, check_rows
from bayeskit.core.labels import is_binary, mask_positive
from bayeskit.core.undefined import warn_undefined

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Options(TypedDict, total=False):
    """The keywords of every metric of scores.

    Attributes
    ----------
    positive : hashable, optional
        The positive class; by default 1, or the later of two labels.
    sample_weight : array_like of shape (n,), optional
        The non-negative weight of each row.
    """

    positive: Hashable
    sample_weight: ArrayLike | None


@dataclass(frozen=True, eq=False)
class RocCurve:
    """Both rates at each threshold, from (0, 0) at infinity to (1, 1) at the lowest score.

    Attributes
    ----------
    false_positive_rate, true_positive_rate : ndarray of shape (thresholds,)
    thresholds : ndarray of shape (thresholds,)
        Descending from infinity.
    """

    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray
    thresholds: np.ndarray

    @property
    def area(self) -> float:
        """The area under the curve, by the trapezium rule."""
        x, y = self.false_positive_rate, self.true_positive_rate
        return float(np.einsum("i,i", x[1:] - x[:-1], y[1:] + y[:-1]) / 2)

    def plot(self, ax: Axes | None = None, *, label: str = "") -> Axes:
        """Draw the curve, and the diagonal of a random classifier.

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

        ax = prepare_unit_square(ax, "False positive rate", "True positive rate")
        ax.plot(self.false_positive_rate, self.true_positive_rate)
        return label_last_curve(ax, label, f"AUC {self.area:.3f}", "lower right")


@dataclass(frozen=True, eq=False)
class PrecisionRecallCurve:
    """Recall and precision at each threshold, starting by convention from (0, 1) at infinity.

    Attributes
    ----------
    recall, precision : ndarray of shape (thresholds,)
    thresholds : ndarray of shape (thresholds,)
        Descending from infinity.
    """

    recall: np.ndarray
    precision: np.ndarray
    thresholds: np.ndarray

    @property
    def area(self) -> float:
        """The area under the step function; linear interpolation would overestimate it."""
        return float(np.einsum("i,i", np.diff(self.recall), self.precision[1:]))

    @property
    def prevalence(self) -> float:
        """The fraction of positives, which is the precision of a random classifier."""
        return float(self.precision[-1])

    def plot(self, ax: Axes | None = None, *, label: str = "") -> Axes:
        """Draw the step function, and the precision of a random classifier.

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

        ax = prepare_unit_square(ax, "Recall", "Precision", (self.prevalence, self.prevalence))
        ax.plot(self.recall, self.precision, drawstyle="steps-pre")
        return label_last_curve(ax, label, f"average precision {self.area:.3f}", "lower left")


def _count_by_threshold(
    y_true: ArrayLike,
    score: ArrayLike,
    positive: Hashable = None,
    sample_weight: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return descending thresholds from infinity, with the true and the false positives at each."""
    labels, codes = factorise(y_true, "y_true")
    if positive is None and len(labels) > 2:
        raise ValueError(
            f"y_true has the classes {format_labels(labels)}. Name one with positive=."
        )
    if positive is None:
        positive = 1 if is_binary(labels) else labels[-1]
    is_positive = mask_positive(labels, codes, positive)
    scores = as_column(as_numbers(score, "score"), "score")
    check_rows(y_true=is_positive, score=scores)
    weights = as_weights(sample_weight, is_positive)

    if weights is None:
        # Sorting values is several times faster than sorting indices, and a stable sort merges
        # the two sorted classes in one pass.
        positive_count = np.count_nonzero(is_positive)
        scores = np.concatenate(
            [np.sort(scores.compress(mask)) for mask in (is_positive, ~is_positive)]
        )
        order = scores.argsort(kind="stable")[::-1]
        true_positives = np.cumsum(order < positive_count)
        false_positives = np.arange(1, len(order) + 1) - true_positives
    else:
        order = scores.argsort()[::-1]
        order = order[weights[order] > 0]
        true_positives, false_positives = (
            np.cumsum((weights * mask)[order]) for mask in (is_positive, ~is_positive)
        )
    scores = scores[order]
    is_last_of_tie = np.append(scores[1:] != scores[:-1], True)
    kept = slice(None) if is_last_of_tie.all() else is_last_of_tie  # a slice copies nothing
    thresholds = np.append(np.inf, scores[kept])
    return thresholds, np.append(0.0, true_positives[kept]), np.append(0.0, false_positives[kept])


def _normalise_counts(counts: np.ndarray, curve: str, kind: str) -> np.ndarray:
    return counts / (counts[-1] or warn_undefined(curve, f"y_true has no {kind} row"))


def roc_curve(y_true: ArrayLike, score: ArrayLike, **options: Unpack[Options]) -> RocCurve:
    """TP / (TP + FN) against FP / (FP + TN), at every distinct score.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    score : array_like of shape (n,)
        Higher scores indicate the positive class.
    **options
        `positive` and `sample_weight`; see `Options`.

    Returns
    -------
    RocCurve

    Examples
    --------
    >>> curve = roc_curve([0, 1, 0, 1], [0.1, 0.3, 0.4, 0.8])
    >>> curve.false_positive_rate.tolist(), curve.true_positive_rate.tolist()
    ([0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0])
    """
    thresholds, true_positives, false_positives = _count_by_threshold(y_true, score, **options)
    name = "The ROC curve, with its area,"
    return RocCurve(
        _normalise_counts(false_positives, name, "negative"),
        _normalise_counts(true_positives, name, "positive"),
        thresholds,
    )


def roc_auc(y_true: ArrayLike, score: ArrayLike, **options: Unpack[Options]) -> float:
    """The area under the ROC curve: P(s₊ > s₋) + ½ P(s₊ = s₋) for a random positive and negative.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    score : array_like of shape (n,)
        Higher scores indicate the positive class.
    **options
        `positive` and `sample_weight`; see `Options`.

    Returns
    -------
    float
        NaN, with a warning, if `y_true` has one class.

    Examples
    --------
    >>> roc_auc([0, 0, 1, 1], [0.1, 0.5, 0.5, 0.8])
    0.875
    """
    return roc_curve(y_true, score, **options).area


def precision_recall_curve(
    y_true: ArrayLike, score: ArrayLike, **options: Unpack[Options]
) -> PrecisionRecallCurve:
    """TP / (TP + FP) against TP / (TP + FN), at every distinct score.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    score : array_like of shape (n,)
        Higher scores indicate the positive class.
    **options
        `positive` and `sample_weight`; see `Options`.

    Returns
    -------
    PrecisionRecallCurve

    Examples
    --------
    >>> curve = precision_recall_curve([1, 0, 1], [0.2, 0.2, 0.9])
    >>> curve.recall.tolist(), curve.precision.round(2).tolist()
    ([0.0, 0.5, 1.0], [1.0, 1.0, 0.67])
    """
    thresholds, true_positives, false_positives = _count_by_threshold(y_true, score, **options)
    recall = _normalise_counts(
        true_positives, "The precision-recall curve, with its area,", "positive"
    )
    precision = true_positives[1:] / (true_positives + false_positives)[1:]
    return PrecisionRecallCurve(recall, np.append(1, precision), thresholds)


def average_precision(y_true: ArrayLike, score: ArrayLike, **options: Unpack[Options]) -> float:
    """The area under the precision-recall curve: Σ (recallᵢ − recallᵢ₋₁) · precisionᵢ.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    score : array_like of shape (n,)
        Higher scores indicate the positive class.
    **options
        `positive` and `sample_weight`; see `Options`.

    Returns
    -------
    float

    Examples
    --------
    >>> round(average_precision([0, 1, 0, 1], [0.1, 0.3, 0.4, 0.8]), 4)
    0.8333
    """
    return precision_recall_curve(y_true, score, **options).area


def best_threshold(
    y_true: ArrayLike,
    score: ArrayLike,
    *,
    false_positive_cost: float = 1.0,
    false_negative_cost: float = 1.0,
    **options: Unpack[Options],
) -> float:
    """The t for which `score >= t` has the least cost on these rows: argmin c₊ FP(t) + c₋ FN(t).

    Of thresholds with equal cost it is the highest, and infinity if no positive prediction lowers
    the cost. For calibrated probabilities it tends to c₊ / (c₊ + c₋).

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    score : array_like of shape (n,)
        Higher scores indicate the positive class.
    false_positive_cost, false_negative_cost : float
        The non-negative cost of each kind of error.
    **options
        `positive` and `sample_weight`; see `Options`.

    Returns
    -------
    float

    Examples
    --------
    >>> best_threshold([0, 1, 0, 1], [0.1, 0.3, 0.4, 0.8], false_negative_cost=5)
    0.3
    """
    costs = as_numbers(
        [false_positive_cost, false_negative_cost], "false_positive_cost or false_negative_cost"
    )
    if costs.min() < 0 or costs.max() == 0:
        raise ValueError(
            "false_positive_cost and false_negative_cost must not be negative, or both zero."
        )
    thresholds, true_positives, false_positives = _count_by_threshold(y_true, score, **options)
    total_costs = costs[0] * false_positives + costs[1] * (true_positives[-1] - true_positives)
    return float(thresholds[total_costs.argmin()])
