"""Information measures estimated from observations.

Floats are continuous. Integers, booleans, strings and other objects are discrete labels. A matrix
has a row for each observation of several variables.
"""

from math import e

import numpy as np
from numpy.typing import ArrayLike

from bayeskit._internal.labels import factorise
from bayeskit._internal.validation import as_numbers, check_choice, check_count, check_rows, warn
from bayeskit.entropy import continuous, discrete
from bayeskit.entropy.alignment import align_columns
from bayeskit.entropy.counts import COUNT_METHODS, estimate_by_extrapolation, from_counts
from bayeskit.entropy.distributions import get_nats_per_unit
from bayeskit.entropy.estimate import Bound, Estimate, SparseDataWarning

MIN_SAMPLES_PER_CELL = 5
MAX_PLUGIN_BIAS = 0.005
MAX_UNSEEN_FRACTION = 0.02
"""The largest fraction of p's draws whose labels q's sample may lack, for an estimate of KL."""


def _preserve_integers(values: ArrayLike) -> ArrayLike:
    """Return a sequence of integers as objects if NumPy would round them to floats."""
    if isinstance(values, list | tuple) and np.asarray(values).dtype.kind == "f":
        objects = np.asarray(values, dtype=object)
        if objects.size and all(isinstance(value, int | np.integer) for value in objects.flat):
            return objects
    return values


def _is_continuous(values: ArrayLike) -> bool:
    dtypes = (
        getattr(values, "dtypes", ()) if np.ndim(values) == 2 else [getattr(values, "dtype", "")]
    )
    if {str(dtype) for dtype in dtypes} == {"category"}:
        return False
    array = np.asarray(values)
    if array.dtype == object:
        return all(isinstance(value, float) for value in array.flat)
    return array.dtype.kind == "f"


def _has_few_values(values: ArrayLike) -> bool:
    """Whether floats, such as 0.0 and 1.0, repeat so often that counting them is more accurate."""
    array = np.atleast_1d(np.asarray(values, dtype=float))
    required_rows = 2 * MIN_SAMPLES_PER_CELL * len(np.unique(array)) ** 2
    return 0 < required_rows <= len(array) == array.size


def _encode_rows(values: ArrayLike, name: str) -> np.ndarray:
    """Return one integer for each distinct value, or for each distinct row of a matrix."""
    if np.ndim(values) != 2:
        return factorise(values, name)[1]
    columns = [factorise(column, name)[1] for column in np.asarray(values).T]
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1]


def _as_points(values: ArrayLike, name: str, k: int) -> np.ndarray:
    check_count(k, "k")
    points = as_numbers(values, name)
    if points.ndim not in (1, 2) or len(points) <= k:
        raise ValueError(f"{name} must have more than k={k} rows, but its shape is {points.shape}.")
    return points.reshape(len(points), -1)


def _report_bound(is_bound: bool, bound: Bound, measure: str, cause: str) -> Bound | None:
    if not is_bound:
        return None
    warn(f"The result is only the {bound} bound of the {measure}: {cause}.", SparseDataWarning)
    return bound


def from_samples(
    values: ArrayLike,
    method: str = "auto",
    *,
    base: float = e,
    outcomes: int | None = None,
    k: int = 4,
) -> Estimate:
    """Estimate the entropy −E log p(x) of the distribution behind independent observations.

    Parameters
    ----------
    values : array_like of shape (n,) or (n, d)
        Labels, or floats for a differential entropy.
    method : {"auto", "extrapolated", "nsb", "plugin", "miller_madow", "knn"}
        A method of `from_counts`, or "knn" for nearest neighbours. "auto" is "knn" for floats and
        "extrapolated" for labels.
    base : float
        The base of the logarithm.
    outcomes : int, optional
        The number of possible labels, if it is known. Booleans have 2.
    k : int
        The rank of the neighbour for "knn".

    Returns
    -------
    Estimate
        A named bound if the sample cannot resolve the distribution.

    Examples
    --------
    >>> from_samples([0, 0, 1, 1, 1, 1], method="plugin")
    0.6365 (plugin)
    >>> round(from_samples(np.random.default_rng(0).normal(size=5000)), 1)  # ½ log 2πe
    1.4
    """
    check_choice(method, ("auto", *COUNT_METHODS, "knn"), "method")
    values = _preserve_integers(values)
    if method == "auto":
        method = "knn" if _is_continuous(values) else "extrapolated"
    if method == "knn":
        nats, is_saturated = continuous.estimate_entropy(_as_points(values, "values", k), k)
        cause = "the density of values varies within the distance between neighbours"
        bound = _report_bound(is_saturated, "upper", "entropy", cause)
        return Estimate(nats / get_nats_per_unit(base), method, bound=bound)
    if outcomes is None and np.ndim(values) == 1 and np.asarray(values).dtype == bool:
        outcomes = 2
    counts = np.bincount(_encode_rows(values, "values"))
    return from_counts(counts, method, base=base, outcomes=outcomes)


def kl_from_samples(p: ArrayLike, q: ArrayLike, *, base: float = e, k: int = 4) -> Estimate:
    """Estimate KL(p ‖ q) = E log(p(x) / q(x)) from independent samples of each distribution.

    Parameters
    ----------
    p, q : array_like of shapes (n,) and (m,), or (n, d) and (m, d)
        Floats, which are compared by nearest neighbours, or labels, which are counted.
    base : float
        The base of the logarithm.
    k : int
        The rank of the neighbour.

    Returns
    -------
    Estimate
        Never negative. A named lower bound if the sample of q does not cover that of p.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> round(kl_from_samples(rng.normal(0, 1, 5000), rng.normal(0, 2, 5000)), 1)
    0.3
    """
    p, q = _preserve_integers(p), _preserve_integers(align_columns(p, q))
    p_width, q_width = (np.shape(values)[1] if np.ndim(values) == 2 else 1 for values in (p, q))
    if p_width != q_width:
        raise ValueError(f"p has {p_width} columns but q has {q_width}.")
    if {np.asarray(values).dtype.name for values in (p, q)} == {"float32", "float64"}:
        p, q = (np.asarray(values, dtype=np.float32) for values in (p, q))  # so that 0.1 equals 0.1
    float_samples = [values for values in (p, q) if _is_continuous(values)]
    nats, is_bound, method = 0.0, True, "extrapolated"
    cause = "p has labels that q lacks. Pass floats if the values are measurements"
    if all(map(_has_few_values, float_samples)):
        nats, is_bound = _estimate_label_divergence(*_count_shared_labels(p, q, p_width))
    if float_samples and is_bound:  # floats that are unequal may still be neighbours
        method, cause = "knn", "q has too few samples near those of p"
        points = _as_points(p, "p", k), _as_points(q, "q", k)
        nats, is_bound = continuous.estimate_kl_divergence(*points, k)
    bound = _report_bound(is_bound, "lower", "KL divergence", cause)
    return Estimate(max(nats, 0) / get_nats_per_unit(base), method, bound=bound)


def _count_shared_labels(p: ArrayLike, q: ArrayLike, width: int) -> list[np.ndarray]:
    """Return the counts in p and in q of each label that occurs in either."""
    samples = [np.asarray(values, dtype=object) for values in (p, q)]
    for sample, name in zip(samples, "pq", strict=True):
        if sample.ndim not in (1, 2) or not sample.size:
            raise ValueError(f"{name} must have rows of labels, but its shape is {sample.shape}.")
    pooled = np.vstack([sample.reshape(-1, width) for sample in samples])
    codes = np.split(_encode_rows(pooled, "p or q"), [len(samples[0])])
    return [np.bincount(part, minlength=max(map(np.max, codes)) + 1) for part in codes]


def _estimate_label_divergence(p_counts: np.ndarray, q_counts: np.ndarray) -> tuple[float, bool]:
    """Return the cross-entropy less the entropy, and whether that is only a lower bound."""
    entropy = estimate_by_extrapolation(p_counts[p_counts > 0])
    unseen_counts = p_counts[q_counts == 0]
    # A label whose absence from q is improbable under p = q may make the divergence infinite.
    p_fraction = p_counts.sum() / (p_counts.sum() + q_counts.sum())
    is_bound = bool(
        entropy.bound
        or unseen_counts.sum() > MAX_UNSEEN_FRACTION * p_counts.sum()
        or p_fraction ** unseen_counts.max(initial=0) < 0.001
    )
    cross_entropy = discrete.estimate_cross_entropy(p_counts, q_counts)
    return cross_entropy - (entropy.interval()[1] if is_bound else entropy), is_bound


def mutual_information(
    x: ArrayLike, y: ArrayLike, method: str = "auto", *, base: float = e, k: int = 4
) -> Estimate:
    """Estimate I(X; Y) = H(X) + H(Y) − H(X, Y) from paired observations.

    Parameters
    ----------
    x, y : array_like of shape (n,) or (n, d)
        Labels or floats.
    method : {"auto", "knn", "plugin", "extrapolated", "adjusted"}
        "knn" uses nearest neighbours. "plugin" and "extrapolated" combine three entropies by that
        method of `from_counts`. "adjusted" is "plugin" less its mean over all permutations of y.
        "auto" is "knn" if x or y holds floats, "plugin" if its bias is at most 0.005 nats, and
        otherwise "extrapolated".
    base : float
        The base of the logarithm.
    k : int
        The rank of the neighbour for "knn".

    Returns
    -------
    Estimate
        Never negative. A named lower bound if the sample cannot resolve the dependence.

    Examples
    --------
    >>> mutual_information(["a", "b"] * 50, [1, 0] * 50, base=2)
    1.0000 (plugin)
    """
    check_choice(method, ("auto", "plugin", "extrapolated", "adjusted", "knn"), "method")
    x, y = _preserve_integers(x), _preserve_integers(y)
    are_floats = [_is_continuous(values) and not _has_few_values(values) for values in (x, y)]
    if method == "knn" or (method == "auto" and any(are_floats)):
        rng, points, is_sparse = np.random.default_rng(0), {}, False
        for values, name, is_float in zip((x, y), "xy", are_floats, strict=True):
            if is_float or not any(are_floats):
                points[name] = continuous.compute_normal_scores(_as_points(values, name, k), rng)
            else:
                codes = _encode_rows(values, name)
                is_sparse = _report_if_sparse(len(codes), int(codes.max()) + 1)
                points[name] = continuous.LABEL_GAP * codes[:, None]
        check_rows(**points)
        nats, is_saturated = continuous.estimate_mutual_information(points["x"], points["y"], k)
        cause = f"{len(points['x']):,} rows are too few to resolve the dependence"
        bound = _report_bound(is_saturated and not is_sparse, "lower", "mutual information", cause)
        method, is_bound = "knn", is_sparse or bool(bound)
    else:
        codes_x, codes_y = _encode_rows(x, "x"), _encode_rows(y, "y")
        nats, method, is_bound = _estimate_table_information(codes_x, codes_y, method)
    value = max(nats, 0) / get_nats_per_unit(base)
    return Estimate(value, method, bound="lower" if is_bound else None)


def _estimate_table_information(
    x: np.ndarray, y: np.ndarray, method: str
) -> tuple[float, str, bool]:
    """Return the estimate in nats, its method, and whether it is only a lower bound."""
    check_rows(x=x, y=y)
    row_totals, column_totals = np.bincount(x), np.bincount(y)
    cell_counts = np.unique(x * len(column_totals) + y, return_counts=True)[1]
    tables = row_totals, column_totals, cell_counts
    is_sparse = _report_if_sparse(len(x), len(row_totals) * len(column_totals))
    plugin = np.dot([1, 1, -1], [discrete.compute_plugin_entropy(counts) for counts in tables])
    plugin_bias = (len(row_totals) - 1) * (len(column_totals) - 1) / (2 * len(x))
    if method == "plugin" or (method == "auto" and plugin_bias <= MAX_PLUGIN_BIAS):
        return plugin, "plugin", False
    if method == "adjusted":
        return plugin - discrete.compute_chance_information(*tables[:2]), method, False
    x_entropy, y_entropy = (estimate_by_extrapolation(totals) for totals in tables[:2])
    joint_entropy = estimate_by_extrapolation(cell_counts)
    if not is_sparse or joint_entropy.sd <= continuous.BIAS_TOLERANCE:
        nats = min(x_entropy + y_entropy - joint_entropy, x_entropy, y_entropy)
        return nats, "extrapolated", False
    # Dependence lowers the plug-in estimate's bias, so subtracting the bias under none undershoots.
    return plugin - discrete.compute_chance_information(*tables[:2]), "adjusted", True


def _report_if_sparse(sample_count: int, cell_count: int) -> bool:
    if is_sparse := sample_count < MIN_SAMPLES_PER_CELL * cell_count:
        warn(
            f"Too few samples per cell to measure mutual information well: {sample_count:,} in "
            f"{cell_count:,} cells. Merge labels, or pass floats if the values are measurements.",
            SparseDataWarning,
        )
    return is_sparse
