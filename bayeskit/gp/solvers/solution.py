"""The posterior of the function at fixed hyperparameters, in terms of basis rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bayeskit.gp import linalg
from bayeskit.gp.mean import Trend
from bayeskit.gp.solvers.base import LOG_2PI, Solution, factorise
from bayeskit.kernels.covariance import Covariance, split_evenly
from bayeskit.kernels.tensors import to_numpy

BLOCK_CELLS = 2**18  # in one block of a matrix of rows by basis points
JOINT_ROWS = 2048
TINY = 1e-150


@dataclass(frozen=True, eq=False)
class BasisSolution(Solution):
    """A posterior through the function's values at the `basis` rows.

    Anything whose covariance with those values is c has posterior mean c·weights, and its variance
    falls by |root c|². The matrix `root` is lower triangular.
    """

    basis: Tensor
    weights: Tensor
    root: Tensor

    @property
    def cell_count(self) -> int:
        return self.root.numel()

    def project(self, cross: Tensor) -> tuple[Tensor, Tensor]:
        """The means, and root c, for each row c of `cross`."""
        return cross @ self.weights, linalg.multiply(cross, self.root)

    def compute_marginals(self, covariance: Covariance, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = x.new_empty(len(x)), covariance.compute_variance(self.values, x).clone()
        for rows in split_evenly(len(x), max(256, BLOCK_CELLS // len(self.basis))):
            mean[rows], gain = self._project_rows(covariance, x[rows])
            variance[rows] -= gain.square_().sum(1)
        return mean, variance.clamp_min_(0)

    def compute_joint(self, covariance: Covariance, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, gain = self._project_rows(covariance, x)
        matrix = covariance.compute_matrix(self.values, x, x).contiguous()  # it may be expanded
        return mean, matrix.addmm_(gain, gain.mT, alpha=-1)

    def sample_jointly(
        self, covariance: Covariance, x: Tensor, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw at anchor rows jointly, and at each other row given those.

        Up to `JOINT_ROWS` rows the anchors determine the rest, so the draws are exact.
        """
        values, candidates = self.values, x[rng.permutation(len(x))[:JOINT_ROWS]]
        matrix = self.compute_joint(covariance, candidates)[1]
        rounding = 1e-11 * float(covariance.compute_variance(values, candidates).max()) + TINY
        rounding -= 2 * min(float(matrix.diagonal().min()), 0)  # a negative variance is all error
        matrix.diagonal().add_(rounding / 2)
        order = linalg.find_pivots(matrix.clone(), rounding)
        whiten = linalg.invert_(factorise(lambda: matrix[order][:, order]))
        anchors = candidates[order]
        anchor_gain = self._project_rows(covariance, anchors)[1]

        anchor_normals, result = rng.standard_normal((count, len(order))), np.empty((count, len(x)))
        block_size = max(256, BLOCK_CELLS // max(len(order), len(self.basis)))
        for rows in split_evenly(len(x), block_size):
            mean, gain = self._project_rows(covariance, x[rows])
            cross = covariance.compute_matrix(values, x[rows], anchors) - gain @ anchor_gain.mT
            loadings = linalg.multiply(cross, whiten)
            variance = covariance.compute_variance(values, x[rows]) - gain.square().sum(1)
            residual_sd = (variance - loadings.square().sum(1)).clamp_min(0).sqrt()
            residual = rng.standard_normal((count, len(mean))) * to_numpy(residual_sd)
            result[:, rows] = to_numpy(mean) + anchor_normals @ to_numpy(loadings).T + residual
        return result

    def compute_log_density(
        self, covariance: Covariance, x: Tensor, y: Tensor, noise: Tensor
    ) -> float:
        mean, matrix = self.compute_joint(covariance, x)
        matrix.diagonal().add_(noise)
        factor = factorise(matrix.clone)
        white = linalg.solve(factor, y - mean)
        return -float(white @ white / 2 + factor.diagonal().log().sum()) - len(y) * LOG_2PI / 2

    def compute_coefficients(self, trend: Trend) -> tuple[Tensor, Tensor]:
        mean, gain = self.project(trend.compute_features(self.basis).mT.contiguous())
        return mean, torch.ones_like(mean).diag() - gain @ gain.mT

    def _project_rows(self, covariance: Covariance, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.project(covariance.compute_matrix(self.values, x, self.basis))
