"""The uncertainty of a metric, from a Dirichlet posterior over the confusion matrix.

The prior has the weight of two rows, of any class, that each classifier predicts correctly with
probability ½. With two classes that is Jeffreys' prior; with many it does not dominate the data.
"""

from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.validation import as_weights, check_count, get_interval_levels
from bayeskit.core.class_counts import ClassCounts, Metric
from bayeskit.core.label_metrics import Options

PRIOR_ROWS = 2
PRIOR_ATOMS = 40  # leaves (2/3)^40, or 1e-7, of the prior unassigned
MAX_BLOCK_CELLS = 1_000_000


def credible_interval(
    metric: str,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    prob: float = 0.9,
    *,
    beta: float = 1.0,
    draws: int = 20_000,
    seed: int | None = 0,
    **options: Unpack[Options],
) -> tuple[float, float]:
    """The central posterior interval of a metric on the population behind the rows.

        cell probabilities ~ Dirichlet(counts + prior)

    A `sample_weight` is a frequency: the number of cases that a row represents.

    Parameters
    ----------
    metric : str
        The name of a metric of predicted labels, such as "f1".
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    prob : float
        The interval's probability, in (0, 1).
    beta : float
        The weight of recall relative to precision, for the F-beta score.
    draws : int
        The number of posterior draws.
    seed : int, optional
        The seed of the draws.
    **options
        `positive`, `average`, `undefined` and `sample_weight`; see `Options`.

    Returns
    -------
    lower, upper : float
        NaN if the metric is undefined on the rows.

    Examples
    --------
    >>> lower, upper = credible_interval("recall", [1] * 10 + [0] * 10, [1] * 8 + [0] * 12)
    >>> round(lower, 1), round(upper, 1)
    (0.5, 0.9)
    """
    levels, columns = get_interval_levels(prob), {"y_true": y_true, "y_pred": y_pred}
    (values,) = _sample_metric_posterior(metric, columns, draws, seed, beta=beta, **options)
    lower, upper = np.quantile(values, levels)
    return float(lower), float(upper)


def probability_better(
    metric: str,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    y_other: ArrayLike,
    *,
    beta: float = 1.0,
    draws: int = 20_000,
    seed: int | None = 0,
    **options: Unpack[Options],
) -> float:
    """The probability that the classifier of `y_pred` outperforms that of `y_other`.

        P(metric(first) > metric(other)),  cells (truth, first, other) ~ Dirichlet(counts + prior)

    The rows are paired, so those on which both agree add no noise to the difference. For the false
    positive rate, lower is better.

    Parameters
    ----------
    metric : str
        The name of a metric of predicted labels, such as "f1".
    y_true : array_like of shape (n,)
        The true labels.
    y_pred : array_like of shape (n,)
        The predicted labels.
    y_other : array_like of shape (n,)
        The other classifier's predicted labels.
    beta : float
        The weight of recall relative to precision, for the F-beta score.
    draws : int
        The number of posterior draws.
    seed : int, optional
        The seed of the draws.
    **options
        `positive`, `average`, `undefined` and `sample_weight`; see `Options`.

    Returns
    -------
    float

    Examples
    --------
    >>> truth = [1] * 50 + [0] * 50
    >>> round(probability_better("accuracy", truth, truth, [0] * 6 + truth[6:]), 2)
    1.0
    """
    columns = {"y_true": y_true, "y_pred": y_pred, "y_other": y_other}
    first, other = _sample_metric_posterior(metric, columns, draws, seed, beta=beta, **options)
    difference = other - first if metric == "false_positive_rate" else first - other
    return float(np.mean(np.sign(difference) + 1) / 2)


def _sample_metric_posterior(
    name: str, columns: dict[str, ArrayLike], draws: int, seed: int | None, **options: Any
) -> np.ndarray:
    """Return joint draws of each classifier's metric, shaped (classifiers, draws)."""
    sample_weight = options.pop("sample_weight", None)
    metric = Metric(name, **options)
    check_count(draws, "draws")
    labels, codes = metric.encode(**columns)
    class_count, weights = max(len(labels), 2), as_weights(sample_weight, codes[0])
    shape = (class_count,) * len(codes)
    occupied, cell = np.unique(np.ravel_multi_index(codes, shape), return_inverse=True)
    counts, cells = np.bincount(cell, weights), np.array(np.unravel_index(occupied, shape))
    observed = [ClassCounts.from_rows(cells[0], row, counts, len(labels)) for row in cells[1:]]
    if np.isnan([metric.evaluate_observed(totals, labels) for totals in observed]).any():
        return np.full((len(observed), 1), np.nan)

    rng = np.random.default_rng(seed)
    block_size = max(1, MAX_BLOCK_CELLS // (len(counts) + PRIOR_ATOMS + class_count))
    sizes = np.diff([*range(0, draws, block_size), draws])
    blocks = (_sample_class_counts(cells, counts, class_count, size, rng) for size in sizes)
    return np.hstack([list(map(metric, block)) for block in blocks])


def _sample_class_counts(
    cells: np.ndarray, counts: np.ndarray, class_count: int, draws: int, rng: np.random.Generator
) -> list[ClassCounts]:
    """Draw each classifier's counts as gamma weights, whose total every metric divides out.

    The prior's mass is assigned to random cells by stick-breaking, so that the cost follows the
    occupied cells and not the cube of the classes.
    """
    size = (draws, PRIOR_ATOMS)
    breaks = rng.beta(1, PRIOR_ROWS, size)
    breaks[:, 1:] *= np.cumprod(1 - breaks[:, :-1], axis=1)
    prior = rng.standard_gamma(PRIOR_ROWS, (draws, 1)) * breaks
    weights = np.hstack([rng.standard_gamma(counts, (draws, len(counts))), prior]).ravel()

    prior_cells = [rng.integers(class_count, size=size)]
    for _ in cells[1:]:
        error = rng.integers(2, size=size) * rng.integers(1, class_count, size)
        prior_cells.append((prior_cells[0] + error) % class_count)

    # Giving each draw its own range of codes lets one bincount handle all draws.
    offsets = class_count * np.arange(draws)[:, None]
    true_codes, *predictions = (
        np.hstack([offsets + observed_codes, offsets + prior_codes]).ravel()
        for observed_codes, prior_codes in zip(cells, prior_cells, strict=True)
    )
    flat = (
        ClassCounts.from_rows(true_codes, predicted_codes, weights, draws * class_count)
        for predicted_codes in predictions
    )
    return [
        ClassCounts(*(n.reshape(draws, -1) for n in (t.true_positives, t.actual, t.predicted)))
        for t in flat
    ]
