"""The rows on which the Vecchia solver conditions a row. A missing neighbour has the index −1."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from bayeskit._internal.parallel import cores
from bayeskit.gp.solvers.base import GPSolver
from bayeskit.gp.solvers.conditionals import map_batches
from bayeskit.kernels.tensors import to_numpy

PREFIX_GROWTH = 1.5  # between the sizes of consecutive trees over the first rows
QUERY_ROWS = 2**14
MAX_SCANNED_ROWS = 2**15
MAX_EXACT_QUERY_INPUTS = 3  # in more inputs an exact query visits most of the tree


@dataclass(frozen=True, eq=False)
class NeighbourRule:
    """`count` neighbours, nearest in the inputs times `weights`.

    If there are `lags`, the rows nearest to x + lag are candidates too, and the neighbours are
    the candidates that most reduce the row's variance under the hyperparameters' `values`.
    """

    count: int
    weights: np.ndarray
    lags: np.ndarray
    values: np.ndarray

    @property
    def prediction_count(self) -> int:
        """A new row is conditioned once, so it can afford more neighbours than a training row."""
        return 2 * self.count + 10


@dataclass(frozen=True, eq=False)
class NeighbourPool:
    """Rows from which `rule` selects: their inputs `x` and their `noise` variances."""

    solver: GPSolver
    rule: NeighbourRule
    x: Tensor
    noise: Tensor

    @cached_property
    def _points(self) -> np.ndarray:
        return to_numpy(self.x) * self.rule.weights

    @cached_property
    def _tree(self) -> KDTree:
        return _build_tree(self._points)

    def find_nearest(self, x: Tensor, count: int) -> Tensor:
        """The neighbours of new rows, the most useful first: (rows, count)."""
        points = to_numpy(x) * self.rule.weights
        if not len(self.rule.lags):
            return self._to_indices(_query_tree(self._tree, points, count))
        candidates = [
            self._to_indices(_query_tree(self._tree, points, 2 * count)),
            self._to_indices(self._query_lags(self._tree, points)),
            self.find_most_correlated(x, 2 * count),  # in a forecast no row lies at a lag
        ]
        return self.select_greedily(x, torch.cat(candidates, 1), count)

    def find_earlier(self, order: np.ndarray, positions: np.ndarray, count: int) -> Tensor:
        """For each of the sorted `positions` in `order`, neighbours that come before it."""
        points, is_greedy = self._points[order], len(self.rule.lags) > 0
        nearest_count, lookup = count * (1 + is_greedy), np.append(order, -1)
        result = self._to_indices(np.empty((len(positions), count), np.int32))
        start, stop = 0, 2 * nearest_count
        while start < len(order):
            first, last = np.searchsorted(positions, [start, stop])
            tree = _build_tree(points[:stop]) if last > first else None
            earlier_tree = _build_tree(points[: start or stop]) if tree and is_greedy else None
            query_count = int(PREFIX_GROWTH * nearest_count) + 3 if start else stop
            for begin in range(first, last, QUERY_ROWS):
                chunk = positions[begin : min(begin + QUERY_ROWS, last)]
                nearest = _query_tree(tree, points[chunk], query_count)
                earlier = _keep_earlier(nearest, chunk, nearest_count)
                if earlier_tree:
                    lagged = self._query_lags(earlier_tree, points[chunk])
                    earlier = np.hstack([earlier, np.where(lagged < chunk[:, None], lagged, -1)])
                indices = self._to_indices(lookup[earlier])
                if is_greedy:
                    indices = self.select_greedily(self.x[order[chunk]], indices, count)
                result[begin : begin + len(chunk)] = indices
            start, stop = stop, int(PREFIX_GROWTH * stop)
        return result

    def find_most_correlated(self, x: Tensor, count: int) -> Tensor:
        """By brute force, among at most `MAX_SCANNED_ROWS` rows."""
        kernel, values = self.solver.kernel, x.new_tensor(self.rule.values)
        scanned = self._to_indices(np.random.default_rng(0).permutation(len(self.x)))
        scanned = scanned[:MAX_SCANNED_ROWS]
        inputs = self.x[scanned]
        variance = kernel.compute_variance(values, inputs) + self.noise[scanned]

        def scan_batch(rows: slice) -> Tensor:
            scores = kernel(values, x[rows], inputs).square() / variance
            return scanned[scores.topk(min(count, len(scanned))).indices]

        return torch.cat(map_batches(scan_batch, self.solver, len(x), len(scanned)))

    def select_greedily(self, x: Tensor, candidates: Tensor, count: int) -> Tensor:
        """In turn, the candidate that most reduces the row's variance given those selected."""
        kernel, values = self.solver.kernel, x.new_tensor(self.rule.values)
        variances = kernel.compute_variance(values, self.x) + self.noise

        def select_batch(rows: slice) -> Tensor:
            indices = candidates[rows]
            inputs, variance, is_excluded = self.x[indices], variances[indices], indices < 0
            cross = kernel(values, x[rows, None], inputs)[:, 0].clone()
            batch, floor = torch.arange(len(indices), device=x.device), self.noise[indices]
            factor = x.new_empty(len(indices), count, indices.shape[1])  # a partial Cholesky factor
            selected = indices.new_empty(len(indices), count)
            for j in range(count):
                gain, best = (cross.square() / variance).masked_fill_(is_excluded, -1).max(1)
                selected[:, j] = indices[batch, best].masked_fill(gain < 0, -1)
                is_excluded |= indices == selected[:, j, None]
                column = kernel(values, inputs[batch, best, None], inputs)
                column = (column - factor[batch, :j, best][:, None] @ factor[:, :j])[:, 0]
                sd = variance[batch, best, None].sqrt()
                factor[:, j] = column = (column / sd).masked_fill_(is_excluded, 0)
                cross -= column * (cross[batch, best, None] / sd)
                variance = (variance - column.square()).maximum(floor)
            return selected

        return torch.cat(map_batches(select_batch, self.solver, len(x), 4 * candidates.shape[1]))

    def _query_lags(self, tree: KDTree, points: np.ndarray) -> np.ndarray:
        shifted = points[:, None] + self.rule.lags * self.rule.weights
        return _query_tree(tree, shifted.reshape(-1, points.shape[1]), 1).reshape(len(points), -1)

    def _to_indices(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(indices.astype(np.int32, copy=False)).to(self.x.device)


def _build_tree(points: np.ndarray) -> KDTree:
    return KDTree(points, leafsize=16, balanced_tree=False, compact_nodes=False)


def _query_tree(tree: KDTree, points: np.ndarray, count: int) -> np.ndarray:
    tolerance = 0.0 if tree.m <= MAX_EXACT_QUERY_INPUTS else 0.7
    workers = cores() if len(points) * count > 20_000 else 1
    indices = tree.query(points, count, tolerance, workers=workers)[1].reshape(-1, count)
    return np.where(indices < tree.n, indices, -1)


def _keep_earlier(nearest: np.ndarray, positions: np.ndarray, count: int) -> np.ndarray:
    """The first `count` entries in each row of `nearest` that precede its position."""
    is_earlier = (nearest >= 0) & (nearest < positions[:, None])
    ranks = is_earlier.cumsum(axis=1, dtype=np.int16)
    result = np.full((len(nearest), count), -1)
    result[np.arange(count) < ranks[:, -1:]] = nearest[is_earlier & (ranks <= count)]
    return result
