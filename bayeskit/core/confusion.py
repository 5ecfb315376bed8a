"""The confusion matrix of true and predicted labels."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.labels import Labels
from bayeskit._internal.validation import as_weights, check_choice
from bayeskit.core.class_counts import RATIOS, ClassCounts, Metric, cross_tabulate
from bayeskit.core.labels import encode_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CLASSES = 10_000
MAX_ANNOTATED_CLASSES = 15


@dataclass(frozen=True, eq=False)
class ConfusionMatrix:
    """Rows counted by true and predicted class.

    Attributes
    ----------
    counts : ndarray of shape (classes, classes)
        counts[i, j] is the number, or weight, of rows of class labels[i] predicted as labels[j].
    labels : tuple
        The label of each class.
    """

    counts: np.ndarray
    labels: Labels

    def per_class(
        self, metric: str, *, beta: float = 1.0, undefined: float | None = None
    ) -> dict[Hashable, float]:
        """Compute a metric for each class against the rest.

        Parameters
        ----------
        metric : str
            The name of a per-class metric, such as "recall".
        beta : float
            The weight of recall relative to precision, for the F-beta score.
        undefined : float, optional
            The value of 0/0, which is otherwise NaN with a warning.

        Returns
        -------
        dict of label to float

        Examples
        --------
        >>> confusion_matrix(["a", "a", "b"], ["a", "b", "b"]).per_class("recall")
        {'a': 0.5, 'b': 1.0}
        """
        check_choice(metric, RATIOS, "metric")
        formula = Metric(metric, undefined=undefined, beta=beta)
        values = formula.evaluate_per_class(ClassCounts.from_matrix(self.counts))
        if undefined is None and np.isnan(values).any():
            formula.warn_undefined_classes(
                [self.labels[i] for i in np.flatnonzero(np.isnan(values))]
            )
        return dict(zip(self.labels, values.tolist(), strict=True))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the counts, shaded by their fraction of the true class.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        from bayeskit._internal.canvas import get_axes, set_tick_labels
        from bayeskit.core.plotting import FIGURE_SIZE

        ax, totals = get_axes(ax, FIGURE_SIZE), self.counts.sum(axis=1, keepdims=True)
        fractions = self.counts / np.where(totals > 0, totals, 1)
        ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        if len(self.counts) <= MAX_ANNOTATED_CLASSES:
            for (row, column), count in np.ndenumerate(self.counts):
                text = f"{count:,.0f}" if count == round(count) else f"{count:.3g}"
                colour = "white" if fractions[row, column] > 0.6 else "black"
                ax.text(column, row, text, ha="center", va="center", color=colour, size="small")
        set_tick_labels(ax.xaxis, self.labels)
        set_tick_labels(ax.yaxis, self.labels)
        ax.set(xlabel="Predicted", ylabel="True")
        return ax

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.counts, dtype=dtype, copy=copy)

    def __str__(self) -> str:
        table = [["true \\ predicted", *map(str, self.labels)]]
        for label, row in zip(self.labels, self.counts, strict=True):
            table.append([str(label), *(f"{count:.10g}" for count in row)])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths, strict=True)) for row in table)


def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> ConfusionMatrix:
    r"""Count rows by true class (axis 0) and predicted class (axis 1).

        C[i, j] = Σ weight · [y_true = i] · [y_pred = j]

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    labels : array_like, optional
        The classes in order; by default all that occur, sorted.
    sample_weight : array_like of shape (n,), optional
        The non-negative weight of each row.

    Returns
    -------
    ConfusionMatrix

    Examples
    --------
    >>> print(confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"]))
    true \ predicted  cat  dog
                 cat    1    1
                 dog    0    1
    """
    classes, (true_codes, predicted_codes) = encode_columns(labels, y_true=y_true, y_pred=y_pred)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"A confusion matrix takes up to {MAX_CLASSES:,} classes, not {len(classes):,}. "
            "The metrics themselves, such as f1, take any number."
        )
    weights = as_weights(sample_weight, true_codes)
    return ConfusionMatrix(
        cross_tabulate(true_codes, predicted_codes, weights, len(classes)), classes
    )
