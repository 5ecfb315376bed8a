"""The number of points that a fitted curve needs, so that a fast cycle is not aliased."""

from collections.abc import Callable

import numpy as np

MIN_GRID_POINTS, SMOOTH_GRID_POINTS, MAX_GRID_POINTS = 120, 1000, 20_000
PROBE_COUNT = 24
MAX_INTERPOLATION_ERROR = 0.01  # of the curve's range


def count_grid_points(
    value_count: int, compute_curve: Callable[[int, np.ndarray], np.ndarray]
) -> int:
    """Two points for each distinct value, unless a coarser grid interpolates the curve well.

    `compute_curve` takes the size of an even grid, and gives the curve at some of its indices.
    """
    point_count = int(np.clip(2 * value_count, MIN_GRID_POINTS, MAX_GRID_POINTS))
    if point_count <= SMOOTH_GRID_POINTS:
        return point_count
    stride, rng = -(-point_count // SMOOTH_GRID_POINTS), np.random.default_rng(0)
    starts, offsets = rng.integers([[0], [1]], [[point_count - stride], [stride]], (2, PROBE_COUNT))
    indices = np.concatenate([starts, starts + offsets, starts + stride])
    left, inner, right = curve = compute_curve(point_count, indices).reshape(3, -1)
    errors = np.abs(left + (right - left) * offsets / stride - inner)
    is_aliased = errors.max() > MAX_INTERPOLATION_ERROR * np.ptp(curve)
    return point_count if is_aliased else SMOOTH_GRID_POINTS
