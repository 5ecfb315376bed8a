"""Smoothing splines as columns whose weights are independent under the roughness penalty."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from bayeskit._internal.chunking import split_rows
from bayeskit.design.scales import Weights, compute_column_scales

BLOCK_ROWS = 4_096

RESOLUTION = 1e-7
"""Inputs that differ by less than this fraction of their sd, or of the period, are one value."""


@dataclass(frozen=True, eq=False)
class Spline:
    """A natural or periodic cubic spline of one input, or a thin-plate spline of two.

    With weights w, the integral of the squared second derivatives is proportional to |w|². The
    columns are in Demmler-Reinsch form: over the training rows they are orthogonal to each other
    and to the unpenalised functions, and their mean squares decrease and sum to 1. So dropping the
    last columns removes the roughest functions, and leaves the others' prior as it is.

    Parameters
    ----------
    centre, scale : ndarray of shape (inputs,)
        They standardise the inputs. The scale of a periodic spline is its period.
    knots : ndarray of shape (knots, inputs)
        In standardised units.
    coefficients : ndarray of shape (functions, columns)
        For one input, the values at the knots. For two, the weights of 1, of the inputs and of
        each knot's radial function.
    is_periodic : bool
    """

    centre: np.ndarray
    scale: np.ndarray
    knots: np.ndarray
    coefficients: np.ndarray
    is_periodic: bool

    @classmethod
    def learn(
        cls,
        inputs: np.ndarray,
        column_count: int,
        period: float | None = None,
        weights: Weights = None,
    ) -> Self:
        """Build at most `column_count` columns; the number of distinct inputs also limits them."""
        is_periodic, input_count = period is not None, inputs.shape[1]
        centre = inputs.min(axis=0) if is_periodic else np.average(inputs, 0, weights)
        scale = np.array([float(period)]) if period else compute_column_scales(inputs, weights)
        points = _standardise_inputs(inputs, centre, scale, is_periodic)
        # Rounding makes the knots independent of the inputs' units, and merges near ties.
        points = np.round(points / RESOLUTION) * RESOLUTION
        points = points % 1 if is_periodic else points
        points = points[order := np.lexsort(points.T)]
        starts = np.flatnonzero(np.diff(points, axis=0, prepend=np.inf).any(axis=1))
        weights = np.ones(len(points)) if weights is None else weights[order]
        distinct, counts = points[starts], np.add.reduceat(weights, starts)
        null_size = 1 if is_periodic else 1 + input_count
        if len(distinct) <= null_size:
            values = "values within a period" if is_periodic else "values"
            raise ValueError(f"it needs over {null_size} distinct {values}, not {len(distinct)}")
        knot_count = column_count * 3 // 2 + 10
        if input_count == 1:
            knots = _select_spaced_knots(distinct, knot_count)
            root = _compute_cubic_root(knots[:, 0], is_periodic)
            unpenalised = _prepend_ones(knots)[:, :null_size]
        else:
            knots = _select_farthest_knots(distinct, knot_count)
            root = _compute_thin_plate_root(knots)
            unpenalised = np.eye(len(root), null_size)
        functions, weights = np.hstack([unpenalised, root]), np.sqrt(counts / counts.sum())
        upper = np.empty((0, functions.shape[1]))
        for start in range(0, len(distinct), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            block = (
                _evaluate_basis(distinct[rows], knots, functions, is_periodic) * weights[rows, None]
            )
            upper = np.linalg.qr(np.vstack([upper, block]), mode="r")
        root -= unpenalised @ np.linalg.solve(
            upper[:null_size, :null_size], upper[:null_size, null_size:]
        )
        _, sds, directions = np.linalg.svd(upper[null_size:, null_size:], full_matrices=False)
        coefficients = root @ directions[:column_count].T / np.linalg.norm(sds)
        return cls(centre, scale, knots, coefficients, is_periodic)

    @property
    def column_count(self) -> int:
        return self.coefficients.shape[1]

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        """Return the penalised columns, as (rows, columns)."""
        points = _standardise_inputs(inputs, self.centre, self.scale, self.is_periodic)
        return _evaluate_basis(points, self.knots, self.coefficients, self.is_periodic)

    def evaluate_trends(self, inputs: np.ndarray) -> np.ndarray:
        """Return the unpenalised columns other than the constant: the standardised inputs."""
        return inputs[:, :0] if self.is_periodic else (inputs - self.centre) / self.scale


def _standardise_inputs(
    inputs: np.ndarray, centre: np.ndarray, scale: np.ndarray, is_periodic: bool
) -> np.ndarray:
    points = (inputs - centre) / scale
    return points % 1 if is_periodic else points


def _prepend_ones(points: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(points)), points])


def _evaluate_basis(
    points: np.ndarray, knots: np.ndarray, coefficients: np.ndarray, is_periodic: bool
) -> np.ndarray:
    if knots.shape[1] == 2:
        columns = _prepend_ones(points) @ coefficients[:3]
        for rows in split_rows(len(points), len(knots)):
            columns[rows] += _compute_radial_functions(points[rows], knots) @ coefficients[3:]
        return columns
    x, spline = points[:, 0], _interpolate_knots(knots[:, 0], coefficients, is_periodic)
    if is_periodic:
        return spline(x)
    nearest = x.clip(knots[0, 0], knots[-1, 0])
    columns, is_outside = spline(nearest), x != nearest
    columns[is_outside] += (x - nearest)[is_outside, None] * spline(nearest[is_outside], 1)
    return columns


def _interpolate_knots(
    knots: np.ndarray, values: np.ndarray, is_periodic: bool
) -> scipy.interpolate.CubicSpline:
    if is_periodic:
        knots, values = np.append(knots, knots[0] + 1), np.vstack([values, values[:1]])
    boundary = "periodic" if is_periodic else "natural"
    return scipy.interpolate.CubicSpline(knots, values, bc_type=boundary)


def _select_spaced_knots(distinct: np.ndarray, knot_count: int) -> np.ndarray:
    """Knots with the square root of the values' density, since quantiles leave long tails bare."""
    if len(distinct) <= knot_count:
        return distinct
    # A gap holds no knot, however wide it is.
    steps = np.sqrt(np.diff(distinct[:, 0]))
    while steps.max() > 1.01 * (limit := steps.sum() / (knot_count - 1)):
        steps = np.minimum(steps, limit)
    positions = np.append(0, steps.cumsum())
    indices = np.interp(np.linspace(0, positions[-1], knot_count), positions, range(len(distinct)))
    return distinct[np.unique(np.floor(indices + 0.5 + RESOLUTION).astype(int))]


def _select_farthest_knots(distinct: np.ndarray, knot_count: int) -> np.ndarray:
    """Each knot is the point farthest from those before it."""
    indices = [np.square(distinct).sum(axis=1).argmax()]
    distances = np.full(len(distinct), np.inf)
    while len(indices) < min(knot_count, len(distinct)):
        offsets = distinct - distinct[indices[-1]]
        distances = np.minimum(distances, np.einsum("ij,ij->i", offsets, offsets))
        indices.append(distances.argmax())
    return distinct[indices]


def _compute_cubic_root(knots: np.ndarray, is_periodic: bool) -> np.ndarray:
    """The values at the knots of splines that are orthonormal under the penalty.

    Two-point Gauss quadrature integrates the square of the piecewise linear f'' exactly.
    """
    spline = _interpolate_knots(knots, np.eye(len(knots)), is_periodic)
    widths = np.diff(spline.x)
    nodes = spline.x[:-1] + widths * (1 + np.array([[-1], [1]]) / np.sqrt(3)) / 2
    penalty_root = spline(nodes, 2) * np.sqrt(widths / 2)[:, None]
    _, roots, directions = np.linalg.svd(penalty_root.reshape(-1, len(knots)), full_matrices=False)
    rank = len(knots) - (1 if is_periodic else 2)
    return directions[:rank].T / roots[:rank]


def _compute_thin_plate_root(knots: np.ndarray) -> np.ndarray:
    """The coefficients of thin-plate splines that are orthonormal under the penalty."""
    polynomials = _prepend_ones(knots)
    constrained = scipy.linalg.null_space(polynomials.T, rcond=100 * RESOLUTION)
    if constrained.shape[1] > len(knots) - 3:
        raise ValueError("its inputs lie on one line")
    penalty = constrained.T @ _compute_radial_functions(knots, knots) @ constrained
    energies, directions = np.linalg.eigh(penalty)
    is_resolved = energies > 1e-12 * energies[-1]
    root = constrained @ directions[:, is_resolved] / np.sqrt(energies[is_resolved])
    return np.pad(root, [(3, 0), (0, 0)])


def _compute_radial_functions(points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    squared = scipy.spatial.distance.cdist(points, knots, "sqeuclidean")
    return squared * np.log(np.maximum(squared, 1e-300))
