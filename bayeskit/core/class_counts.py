"""The confusion-matrix metrics as formulas on its diagonal and margins.

Leading axes are carried through, so the same formula scores the data and its posterior draws.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.labels import Labels, format_labels
from bayeskit._internal.validation import check_choice, check_positive
from bayeskit.core.labels import encode_columns, is_binary, mask_positive
from bayeskit.core.undefined import warn_undefined


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """The diagonal and margins of a confusion matrix.

    Attributes
    ----------
    true_positives : ndarray of shape (..., classes)
        The weight of the correctly predicted rows of each class.
    actual : ndarray of shape (..., classes)
        The weight of the rows of each class.
    predicted : ndarray of shape (..., classes)
        The weight of the rows predicted as each class.
    """

    true_positives: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray

    @classmethod
    def from_matrix(cls, counts: np.ndarray) -> Self:
        """Summarise `counts`, a confusion matrix of shape (classes, classes)."""
        return cls(counts.diagonal(), counts.sum(1), counts.sum(0))

    @classmethod
    def from_rows(
        cls,
        true_codes: np.ndarray,
        predicted_codes: np.ndarray,
        weights: np.ndarray | None,
        class_count: int,
    ) -> Self:
        """Count the rows, without a square matrix if there are many classes.

        Parameters
        ----------
        true_codes, predicted_codes : ndarray of int, of shape (n,)
        weights : ndarray of shape (n,), or None
        class_count : int

        Returns
        -------
        ClassCounts
        """
        if class_count**2 <= len(true_codes):
            return cls.from_matrix(
                cross_tabulate(true_codes, predicted_codes, weights, class_count)
            )
        correct_weights = (true_codes == predicted_codes) * (1 if weights is None else weights)
        columns = (true_codes, correct_weights), (true_codes, weights), (predicted_codes, weights)
        return cls(*(np.bincount(codes, w, class_count) for codes, w in columns))

    @property
    def negatives(self) -> np.ndarray:
        """The weight of the rows outside each class."""
        return self.actual.sum(-1, keepdims=True) - self.actual

    @property
    def false_positives(self) -> np.ndarray:
        """The weight of the rows wrongly predicted as each class."""
        return self.predicted - self.true_positives


def cross_tabulate(
    true_codes: np.ndarray,
    predicted_codes: np.ndarray,
    weights: np.ndarray | None,
    class_count: int,
) -> np.ndarray:
    """Return the confusion matrix.

    Parameters
    ----------
    true_codes, predicted_codes : ndarray of int, of shape (n,)
    weights : ndarray of shape (n,), or None
    class_count : int

    Returns
    -------
    ndarray of shape (class_count, class_count)
    """
    cells = true_codes * class_count + predicted_codes
    return np.bincount(cells, weights, class_count**2).reshape(class_count, class_count)


def _compute_f_beta_ratio(counts: ClassCounts, beta: float) -> tuple[np.ndarray, np.ndarray]:
    return (1 + beta**2) * counts.true_positives, beta**2 * counts.actual + counts.predicted


def _compute_accuracy(counts: ClassCounts) -> np.ndarray:
    return counts.true_positives.sum(-1) / counts.actual.sum(-1)


def _compute_balanced_accuracy(counts: ClassCounts) -> np.ndarray:
    return np.mean(counts.true_positives / counts.actual, axis=-1, where=counts.actual > 0)


def _compute_mcc(counts: ClassCounts) -> np.ndarray:
    actual, predicted = (n / n.sum(-1, keepdims=True) for n in (counts.actual, counts.predicted))
    variance_product = (actual * (1 - actual)).sum(-1) * (predicted * (1 - predicted)).sum(-1)
    covariance = _compute_accuracy(counts) - (actual * predicted).sum(-1)
    correlation = covariance / np.sqrt(variance_product)
    return np.where(variance_product > 0, correlation, np.nan).clip(-1, 1)


# Each class's numerator and denominator, and what it means when the denominator is zero.
RATIOS: dict[str, tuple[Callable[[ClassCounts, float], tuple[np.ndarray, np.ndarray]], str]] = {
    "precision": (
        lambda counts, _: (counts.true_positives, counts.predicted),
        "no row is predicted to be",
    ),
    "recall": (lambda counts, _: (counts.true_positives, counts.actual), "no row truly is"),
    "specificity": (
        lambda counts, _: (counts.negatives - counts.false_positives, counts.negatives),
        "every row is",
    ),
    "false_positive_rate": (
        lambda counts, _: (counts.false_positives, counts.negatives),
        "every row is",
    ),
    "f1": (lambda counts, _: _compute_f_beta_ratio(counts, 1), "no row is, or is predicted to be,"),
    "f_beta": (_compute_f_beta_ratio, "no row is, or is predicted to be,"),
}
OVERALL = {
    "accuracy": _compute_accuracy,
    "balanced_accuracy": _compute_balanced_accuracy,
    "mcc": _compute_mcc,
}


@dataclass(frozen=True)
class Metric:
    """A named formula, with the options that reduce its per-class values to one number.

    Parameters
    ----------
    name : str
        A key of `OVERALL` or `RATIOS`.
    positive : hashable, optional
        The class to score against the rest. Labels 0 and 1 need none.
    average : {"macro", "micro", "weighted"}, optional
        Score all classes: by their plain mean, their pooled counts, or their mean weighted by true
        frequency.
    undefined : float, optional
        The value of 0/0, which is otherwise NaN with a warning.
    beta : float
        The weight of recall relative to precision, for the F-beta score.
    """

    name: str
    positive: Hashable = None
    average: str | None = None
    undefined: float | None = None
    beta: float = 1.0

    def __post_init__(self) -> None:
        check_choice(self.name, [*OVERALL, *RATIOS], "metric")
        check_positive(self.beta, "beta")
        if self.average is not None:
            check_choice(self.average, ("macro", "micro", "weighted"), "average")
            if self.positive is not None:
                raise ValueError("Give positive= to score one class or average= for all, not both.")

    def encode(self, **columns: ArrayLike) -> tuple[Labels, list[np.ndarray]]:
        """Encode `columns`; for a metric of one class, as 1 for that class and 0 for the rest."""
        labels, codes = encode_columns(None, **columns)
        if self.name in OVERALL or self.average:
            return labels, codes
        if self.positive is None and not is_binary(labels):
            raise ValueError(
                f"The labels are {format_labels(labels)}. Say which class {self.name} is for with "
                "positive=, or ask for average='macro', 'micro' or 'weighted'."
            )
        positive = 1 if self.positive is None else self.positive
        if labels[1:] != (positive,):
            codes = [mask_positive(labels, c, positive).astype(np.intp) for c in codes]
        return (None, positive), codes

    @np.errstate(invalid="ignore", divide="ignore")
    def evaluate_per_class(self, counts: ClassCounts) -> np.ndarray:
        """Return the metric of `counts` as (..., classes), or (..., 1) for a micro average."""
        numerator, denominator = RATIOS[self.name][0](counts, self.beta)
        if self.average == "micro":
            numerator = numerator.sum(-1, keepdims=True)
            denominator = denominator.sum(-1, keepdims=True)
        fill = np.nan if self.undefined is None else self.undefined
        return np.where(denominator > 0, (numerator / denominator).clip(0, 1), fill)

    @np.errstate(invalid="ignore", divide="ignore")
    def __call__(self, counts: ClassCounts) -> np.ndarray:
        if self.name in OVERALL:
            return OVERALL[self.name](counts)
        values = self.evaluate_per_class(counts)
        if self.average == "weighted":
            total = np.sum(values * counts.actual, -1, where=counts.actual > 0)
            return total / counts.actual.sum(-1)
        return values.mean(-1) if self.average else values[..., 1]

    def evaluate_observed(self, counts: ClassCounts, labels: Labels) -> float:
        """Return the metric of `counts` as a float, or NaN with a warning that names `labels`."""
        value = float(self(counts))
        if not np.isnan(value) or self.undefined is not None:
            return value
        if self.name in OVERALL:
            return warn_undefined(
                self.name, "the true or the predicted labels are all of one class"
            )
        undefined_classes = (
            np.flatnonzero(np.isnan(self.evaluate_per_class(counts))) if self.average else [1]
        )
        return self.warn_undefined_classes([labels[i] for i in undefined_classes])

    def warn_undefined_classes(self, undefined_classes: list[Hashable]) -> float:
        """Warn that the ratio is 0/0 for `undefined_classes`, and return NaN."""
        reason = f"{RATIOS[self.name][1]} {format_labels(undefined_classes)}"
        return warn_undefined(self.name, f"{reason}; pass undefined=0 to count that as zero")
