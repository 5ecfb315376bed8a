"""The metrics of predicted labels."""

from collections.abc import Hashable
from typing import Any, TypedDict, Unpack

from numpy.typing import ArrayLike

from bayeskit._internal.validation import as_weights
from bayeskit.core.class_counts import ClassCounts, Metric


class Options(TypedDict, total=False):
    """The keywords of every metric that has a value for each class.

    Attributes
    ----------
    positive : hashable, optional
        The class to score against the rest. Labels 0 and 1 need none.
    average : {"macro", "micro", "weighted"}, optional
        Score all classes: by their plain mean, their pooled counts, or their mean weighted by true
        frequency.
    undefined : float, optional
        The value of 0/0, which is otherwise NaN with a warning.
    sample_weight : array_like of shape (n,), optional
        The non-negative weight of each row.
    """

    positive: Hashable
    average: str | None
    undefined: float | None
    sample_weight: ArrayLike | None


def _evaluate_metric(
    name: str,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None = None,
    **options: Any,
) -> float:
    metric = Metric(name, **options)
    labels, (true_codes, predicted_codes) = metric.encode(y_true=y_true, y_pred=y_pred)
    weights = as_weights(sample_weight, true_codes)
    return metric.evaluate_observed(
        ClassCounts.from_rows(true_codes, predicted_codes, weights, len(labels)), labels
    )


def accuracy(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The fraction of rows that are predicted correctly: Σ C[k, k] / Σ C.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    sample_weight : array_like of shape (n,), optional
        The non-negative weight of each row.

    Returns
    -------
    float

    Examples
    --------
    >>> accuracy([0, 1, 2, 2], [0, 1, 2, 0])
    0.75
    """
    return _evaluate_metric("accuracy", y_true, y_pred, sample_weight)


def balanced_accuracy(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean recall of the K classes that occur in `y_true`: Σ recall(k) / K.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    sample_weight : array_like of shape (n,), optional
        The non-negative weight of each row.

    Returns
    -------
    float

    Examples
    --------
    >>> balanced_accuracy([0, 0, 0, 1], [0, 0, 0, 0])
    0.5
    """
    return _evaluate_metric("balanced_accuracy", y_true, y_pred, sample_weight)


def mcc(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Matthews' correlation of true and predicted labels, with class frequencies t and p.

        (accuracy − t·p) / √((1 − t·t) (1 − p·p))

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    sample_weight : array_like of shape (n,), optional
        The non-negative weight of each row.

    Returns
    -------
    float
        NaN, with a warning, if the denominator is 0.

    Examples
    --------
    >>> round(mcc([0, 0, 1, 1], [0, 1, 1, 1]), 4)
    0.5774
    """
    return _evaluate_metric("mcc", y_true, y_pred, sample_weight)


def precision(y_true: ArrayLike, y_pred: ArrayLike, **options: Unpack[Options]) -> float:
    """The fraction of predicted positives that are correct: TP / (TP + FP).

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    **options
        `positive`, `average`, `undefined` and `sample_weight`; see `Options`.

    Returns
    -------
    float
        NaN, with a warning, if the denominator is 0.

    Examples
    --------
    >>> precision([1, 0, 0, 1], [1, 1, 0, 0])
    0.5
    >>> precision(["spam", "ham", "ham"], ["spam", "spam", "ham"], average="macro")
    0.75
    """
    return _evaluate_metric("precision", y_true, y_pred, **options)


def recall(y_true: ArrayLike, y_pred: ArrayLike, **options: Unpack[Options]) -> float:
    """The fraction of positives that are predicted positive: TP / (TP + FN).

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    **options
        `positive`, `average`, `undefined` and `sample_weight`; see `Options`.

    Returns
    -------
    float
        NaN, with a warning, if the denominator is 0.

    Examples
    --------
    >>> recall(["spam", "spam", "ham"], ["spam", "ham", "ham"], positive="spam")
    0.5
    """
    return _evaluate_metric("recall", y_true, y_pred, **options)


def specificity(y_true: ArrayLike, y_pred: ArrayLike, **options: Unpack[Options]) -> float:
    """The fraction of negatives that are predicted negative: TN / (TN + FP).

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    **options
        `positive`, `average`, `undefined` and `sample_weight`; see `Options`.

    Returns
    -------
    float
        NaN, with a warning, if the denominator is 0.

    Examples
    --------
    >>> specificity([0, 0, 0, 0, 1], [0, 0, 0, 1, 1])
    0.75
    """
    return _evaluate_metric("specificity", y_true, y_pred, **options)


def false_positive_rate(y_true: ArrayLike, y_pred: ArrayLike, **options: Unpack[Options]) -> float:
    """The fraction of negatives that are predicted positive: FP / (TN + FP).

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    **options
        `positive`, `average`, `undefined` and `sample_weight`; see `Options`.

    Returns
    -------
    float
        NaN, with a warning, if the denominator is 0.

    Examples
    --------
    >>> false_positive_rate([0, 0, 0, 0, 1], [0, 0, 0, 1, 1])
    0.25
    """
    return _evaluate_metric("false_positive_rate", y_true, y_pred, **options)


def f1(y_true: ArrayLike, y_pred: ArrayLike, **options: Unpack[Options]) -> float:
    """The harmonic mean of precision and recall: 2 TP / (2 TP + FN + FP).

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    **options
        `positive`, `average`, `undefined` and `sample_weight`; see `Options`.

    Returns
    -------
    float
        NaN, with a warning, if the denominator is 0.

    Examples
    --------
    >>> f1([1, 1, 1, 0], [1, 1, 0, 0])
    0.8
    """
    return _evaluate_metric("f1", y_true, y_pred, **options)


def f_beta(y_true: ArrayLike, y_pred: ArrayLike, beta: float, **options: Unpack[Options]) -> float:
    """The F-score that weights recall β times as much as precision.

        (1 + β²) TP / ((1 + β²) TP + β² FN + FP)

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    beta : float
        The weight of recall relative to precision, for the F-beta score.
    **options
        `positive`, `average`, `undefined` and `sample_weight`; see `Options`.

    Returns
    -------
    float
        NaN, with a warning, if the denominator is 0.

    Examples
    --------
    >>> round(f_beta([1, 1, 1, 0], [1, 1, 0, 0], beta=2), 4)
    0.7143
    """
    return _evaluate_metric("f_beta", y_true, y_pred, beta=beta, **options)
