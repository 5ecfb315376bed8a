"""Nearest-neighbour estimators for continuous samples of shape (n, d), in nats.

They assume that the density is constant out to a point's kth neighbour. Where it is not, they
saturate: entropy is too high, and KL divergence and mutual information are too low. The estimate
then still changes with k, so each estimator also evaluates a rank four times as large.
"""

from typing import NamedTuple

import numpy as np

# Normal scores are far smaller than this, so rows with different labels are never neighbours.
LABEL_GAP = 100.0
RANK_RATIO = 4
GAP_WINDOW = 5
BIAS_TOLERANCE = 0.2
"""In nats. An estimate whose bias appears to be larger is only a bound."""


class NeighbourEstimate(NamedTuple):
    """An estimate in `nats`, and whether it `is_saturated`, which makes it only a bound."""

    nats: float
    is_saturated: bool


def _find_distinct(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values, and each row's index among them."""
    ordered = np.sort(column)
    is_distinct = np.diff(ordered) > 4 * np.spacing(np.abs(ordered[1:]))  # 0.1 + 0.2 ties with 0.3
    values = ordered[np.append(True, is_distinct)]
    return values, values.searchsorted(column, "right") - 1


def _estimate_local_gaps(values: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Return the median gap between the sorted `values` around each row of `column`."""
    from scipy.ndimage import median_filter

    gaps = median_filter(np.diff(values), GAP_WINDOW, mode="mirror")
    return gaps[values[1:-1].searchsorted(column)]


def _estimate_rounding_steps(column: np.ndarray, default_steps: np.ndarray) -> np.ndarray:
    """Return each row's rounding step: the local gap between values of comparable frequency.

    Rarer values between them were recorded with more digits. A point mass has too few comparable
    values, and keeps its entry of `default_steps`.
    """
    values, codes = _find_distinct(column)
    counts, steps = np.bincount(codes), default_steps.copy()
    exponents = np.log2(counts).astype(int)
    for exponent in np.unique(exponents):
        comparable, rows = values[exponents >= exponent - 1], exponents[codes] == exponent
        if len(comparable) > GAP_WINDOW:
            steps[rows] = _estimate_local_gaps(comparable, column[rows])
    return steps


def _dequantise_samples(*samples: np.ndarray) -> np.ndarray:
    """Stack the samples, each jittered over its rounding steps, since a zero distance gives −∞."""
    rng, points = np.random.default_rng(0), np.vstack(samples)
    boundaries = np.cumsum([len(sample) for sample in samples])[:-1]
    for column in points.T:
        values = _find_distinct(column)[0]
        if len(values) == 1:
            raise ValueError("A column is constant, so it has no density. Remove that column.")
        if len(values) < len(column):
            # Pooled gaps give a point mass the same width in every sample.
            pooled_gaps = np.split(_estimate_local_gaps(values, column), boundaries)
            steps = map(
                _estimate_rounding_steps, np.split(column, boundaries), pooled_gaps, strict=True
            )
            column += np.concatenate(list(steps)) * rng.uniform(-0.5, 0.5, len(column))
    return points


def _compute_whitening(points: np.ndarray) -> np.ndarray:
    """Return the matrix that gives the points unit covariance, which removes their units."""
    scale = points.std(0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(points.T)))
    if variances[0] < 1e-14:
        raise ValueError("A column is a linear function of the others, so there is no density.")
    return axes / np.sqrt(variances) / scale[:, None]


def _choose_ranks(k: int, max_rank: int) -> np.ndarray:
    """Return k, and the fine and coarse ranks that test for saturation."""
    coarse = min(RANK_RATIO * k, max_rank)
    return np.array([k, max(coarse // RANK_RATIO, 1), coarse])


def _exceeds_tolerance(drift: float, dimension: int) -> bool:
    """Whether a change of `drift` from the coarse to the fine rank implies a material bias."""
    # The bias grows as k^(2 / d), so in many dimensions the drift is only a fraction of it.
    return bool(drift > BIAS_TOLERANCE * min(1, RANK_RATIO ** (2 / dimension) - 1))


def _query_neighbour_distances(points: np.ndarray, ranks: np.ndarray, norm: float) -> np.ndarray:
    """Return each point's distance to the other points of these ranks, as (ranks, n)."""
    from scipy.spatial import KDTree

    return KDTree(points).query(points, ranks + 1, p=norm)[0].T


def estimate_entropy(points: np.ndarray, k: int) -> NeighbourEstimate:
    """Return Kozachenko and Leonenko's estimate, from the distance r to each kth neighbour.

        ψ(n) − ψ(k) + log(volume of the unit ball) + d · mean log r

    Parameters
    ----------
    points : ndarray of shape (n, d)
    k : int
        The rank of the neighbour, less than n.

    Returns
    -------
    NeighbourEstimate
    """
    from scipy.special import digamma, gammaln

    (n, d), points = points.shape, _dequantise_samples(points)
    whitening, ranks = _compute_whitening(points), _choose_ranks(k, n - 1)
    distances = _query_neighbour_distances((points - points.mean(0)) @ whitening, ranks, 2)
    log_volume = d / 2 * np.log(np.pi) - gammaln(d / 2 + 1) - np.linalg.slogdet(whitening)[1]
    nats, fine, coarse = digamma(n) - digamma(ranks) + log_volume + d * np.log(distances).mean(1)
    return NeighbourEstimate(nats, _exceeds_tolerance(coarse - fine, d))


def estimate_kl_divergence(p: np.ndarray, q: np.ndarray, k: int) -> NeighbourEstimate:
    """Return Wang, Kulkarni and Verdú's estimate, from each point of p's neighbours in p and q.

        d · mean log(s / r) + ψ(kp) − ψ(kq) + log(m / (n − 1))

    The radii r and s reach the kp-th neighbour in p and the kq-th in q. One rank is k and the other
    grows until the radii are similar, so that both densities are taken over the same region.

    Parameters
    ----------
    p, q : ndarray of shapes (n, d) and (m, d)
    k : int
        The smaller rank, less than n and m.

    Returns
    -------
    NeighbourEstimate
    """
    from scipy.spatial import KDTree
    from scipy.special import digamma

    (n, d), pooled = p.shape, _dequantise_samples(p, q)
    pooled = (pooled - pooled[:n].mean(0)) @ _compute_whitening(pooled)
    p, q = pooled[:n], pooled[n:]
    p_distances, q_distances = (
        KDTree(points).query(p, np.arange(1, min(8 * k, len(points) - skip) + 1) + skip)[0]
        for points, skip in ((p, 1), (q, 0))
    )
    radius = np.maximum(p_distances[:, k - 1], q_distances[:, k - 1])[:, None]

    def average_log_density(distances: np.ndarray, size: int) -> float:
        rank = np.sum(distances <= radius, axis=1)
        return np.mean(digamma(rank) - d * np.log(distances[np.arange(n), rank - 1])) - np.log(size)

    nats = average_log_density(p_distances, n - 1) - average_log_density(q_distances, len(q))
    columns = _choose_ranks(k, min(n - 1, len(q)))[1:] - 1
    fine, coarse = d * np.log(q_distances[:, columns] / p_distances[:, columns]).mean(0)
    # The drift misses a bias that every rank shares, as when p's tails extend beyond q's sample.
    shortfall = _estimate_normal_kl_divergence(p, q) - max(nats, 0)
    return NeighbourEstimate(
        nats, _exceeds_tolerance(fine - coarse, d) or bool(shortfall > BIAS_TOLERANCE)
    )


def _estimate_normal_kl_divergence(p: np.ndarray, q: np.ndarray) -> float:
    """Return the KL divergence between fitted normals, less its first-order bias."""
    d = p.shape[1]
    p_covariance, q_covariance = (
        np.atleast_2d(np.cov(points.T)) + 1e-14 * np.eye(d) for points in (p, q)
    )
    shift = p.mean(0) - q.mean(0)
    quadratic = np.trace(np.linalg.solve(q_covariance, p_covariance + np.outer(shift, shift)))
    log_ratio = np.linalg.slogdet(q_covariance)[1] - np.linalg.slogdet(p_covariance)[1]
    return (quadratic - d + log_ratio) / 2 - d * (d + 3) / 4 * (1 / len(p) + 1 / len(q))


def compute_normal_scores(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each column's ranks as normal quantiles, with ties ordered at random by `rng`."""
    from scipy.special import ndtri

    ranks = np.lexsort((rng.random(points.shape), points), axis=0).argsort(0)
    return ndtri((ranks + rng.uniform(0.25, 0.75, points.shape)) / len(points))


def estimate_mutual_information(x: np.ndarray, y: np.ndarray, k: int) -> NeighbourEstimate:
    """Return Kraskov, Stögbauer and Grassberger's estimate; with labels for x or y, Ross's.

        ψ(k) + ψ(n) − mean(ψ(nx) + ψ(ny))

    nx and ny count the rows that are nearer, in x or y alone, than a row's kth neighbour in both.

    Parameters
    ----------
    x, y : ndarray of shapes (n, dx) and (n, dy)
        Normal scores, or label codes times `LABEL_GAP`.
    k : int
        The rank of the neighbour, less than n.

    Returns
    -------
    NeighbourEstimate
    """
    from scipy.special import digamma

    joint, ranks = np.hstack([x, y]), _choose_ranks(k, len(x) - 1)
    distinct_ranks = np.unique(ranks)
    distances = _query_neighbour_distances(joint, distinct_ranks, np.inf)
    radii = np.minimum(distances * (1 - 1e-9), LABEL_GAP / 2)
    x_counts, y_counts = _count_within(x, radii), _count_within(y, radii)
    # A rare label has fewer rows than the rank.
    joint_counts = np.minimum(distinct_ranks[:, None], np.minimum(x_counts, y_counts))
    terms = digamma(joint_counts) - digamma(x_counts) - digamma(y_counts)
    nats, fine, coarse = digamma(len(x)) + terms.mean(1)[distinct_ranks.searchsorted(ranks)]
    return NeighbourEstimate(nats, _exceeds_tolerance(fine - coarse, joint.shape[1]))


def _count_within(points: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Count the points within `radii`, of shape (ranks, n), of each point."""
    from scipy.spatial import KDTree

    if points.shape[1] > 1:
        tree = KDTree(points)
        return np.array(
            [tree.query_ball_point(points, r, np.inf, return_length=True) for r in radii]
        )
    values, ordered = points[:, 0], np.sort(points[:, 0])
    return ordered.searchsorted(values + radii, "right") - ordered.searchsorted(values - radii)
