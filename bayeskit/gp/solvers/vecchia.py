"""The nearest-neighbour solver of Vecchia (1988), on batches of small matrices."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from bayeskit.gp.solvers.base import (
    LOG_2PI,
    NOISE_FLOOR,
    Evaluation,
    GPSolver,
    LooRows,
    apply_noise_floor,
    build_loo_rows,
    compute_noise_floor,
)
from bayeskit.gp.solvers.conditionals import (
    PADDING_VARIANCE,
    Coefficients,
    LowRankTerm,
    build_sparse_rows,
    compute_whitening_weights,
    factorise_batch,
    map_batches,
)
from bayeskit.gp.solvers.neighbours import NeighbourPool, NeighbourRule
from bayeskit.gp.solvers.vecchia_solution import VecchiaSolution
from bayeskit.kernels.covariance import split_evenly
from bayeskit.kernels.tensors import to_numpy

CHUNK_ROWS = 2**14  # results of batches are summed this often, which bounds their memory


class _Pass(NamedTuple):
    coefficients: Coefficients
    log_evidence: float


@dataclass(frozen=True, eq=False)
class VecchiaSolver(GPSolver):
    """p(y) as the product of each row's density given its neighbours among the earlier rows.

    The order is random, so early rows have distant neighbours and inform the long scales. The
    trend's coefficients are integrated out over all rows. Predictions and leave-one-out treat the
    kernel's values at the `anchors` likewise. Time grows with rows × neighbours³.

    With `sample_size` the product covers only that many rows, which keep their neighbours among
    all rows: a cheap surrogate that, unlike a subset of the data, resolves short scales.
    """

    rule: NeighbourRule
    anchors: Tensor
    sample_size: int | None = None
    order_keys: np.ndarray | None = None
    """Set by `select_rows`, so that the remaining rows keep their order."""
    _last_pass: dict[tuple[bytes, int], _Pass] = field(default_factory=dict, init=False)
    """The latest pass over the rows, by its values and its number of anchors."""

    name = "vecchia"
    has_joint_row_limit = False

    @classmethod
    def restore(cls, exact: GPSolver, state: Mapping[str, Any]) -> Self | None:
        """The inverse of `capture_state`, or None if another solver wrote `state`."""
        if "anchor_inputs" not in state:
            return None
        rule = NeighbourRule(*(state[f"neighbour_{key.name}"] for key in fields(NeighbourRule)))
        return exact.convert_to(cls, rule=rule, anchors=exact.x.new_tensor(state["anchor_inputs"]))

    def capture_state(self) -> dict[str, Any]:
        rule = {f"neighbour_{key}": value for key, value in vars(self.rule).items()}
        return rule | {"anchor_inputs": to_numpy(self.anchors)}

    @property
    def supports_information_matrix(self) -> bool:
        return self.kernel.root.has_row_gradients

    def select_rows(self, row_indices: np.ndarray) -> Self:
        keys = self._get_order_keys()[row_indices]
        return replace(super().select_rows(row_indices), order_keys=keys)

    def with_anchors(self, anchors: Tensor) -> Self:
        """A copy with other anchors, which shares the neighbours and the latest pass."""
        solver = replace(self, anchors=anchors)
        vars(solver)["blocks"] = self.blocks
        solver._last_pass.update(item for item in self._last_pass.items() if not item[0][1])
        return solver

    def _get_order_keys(self) -> np.ndarray:
        if self.order_keys is None:
            return np.random.default_rng(0).random(len(self.y))
        return self.order_keys

    @cached_property
    def pool(self) -> NeighbourPool:
        noise = self.compute_noise_variance(
            self.x.new_tensor(self.rule.values), self.x, self.known_sd
        )
        return NeighbourPool(self, self.rule, self.x, noise)

    @cached_property
    @torch.no_grad()
    def blocks(self) -> Tensor:
        """For each row of the product, the indices of its neighbours and then its own."""
        row_count = len(self.y)
        order, positions = self._get_order_keys().argsort(), np.arange(row_count)
        if self.sample_size is not None and self.sample_size < row_count:
            positions = np.linspace(0, row_count, 2 * self.sample_size + 1)[1::2].astype(int)
        neighbours = self.pool.find_earlier(order, positions, self.rule.count)
        return torch.cat([neighbours, neighbours.new_tensor(order[positions, None])], 1)

    @cached_property
    def columns(self) -> Tensor:
        """The response beside the trend's features."""
        return torch.cat([self.y[:, None], self.trend.compute_features(self.x)], 1)

    @torch.no_grad()
    def evaluate(
        self,
        values: np.ndarray,
        *,
        gradient: bool = False,
        information: bool = False,
        loo: bool = False,
    ) -> Evaluation:
        theta, has_row_gradients = self.x.new_tensor(values), self.supports_information_matrix
        is_single_pass = gradient and has_row_gradients
        sums = self._sum_batches(lambda batch: batch.compute_sums(is_single_pass), theta)
        log_sd, gram, *derivative_sums = sums
        coefficients, log_evidence = self._record_pass(
            (values.tobytes(), 0), Coefficients.from_gram(gram), float(log_sd)
        )
        gradients, curvature, moments = torch.zeros_like(theta), None, coefficients.second_moments
        if is_single_pass:
            by_columns, constant, mean_gram, variance_gram = derivative_sums
            gradients = torch.einsum("ab,abj->j", moments, by_columns) + constant
            if information:
                weights = coefficients.residual_weights
                fisher = (
                    torch.einsum("a,ajbk,b->jk", weights, mean_gram, weights) + variance_gram / 2
                )
                curvature = to_numpy(fisher)
        elif gradient:
            [gradients] = self._sum_batches(lambda batch: [batch.compute_gradient(moments)], theta)
        loo_rows = self._compute_loo(theta) if loo else None
        return Evaluation(log_evidence, to_numpy(gradients), loo_rows, curvature)

    @torch.no_grad()
    def solve(self, values: np.ndarray) -> VecchiaSolution:
        theta = self.x.new_tensor(values)
        low_rank = LowRankTerm(self, theta, self.anchors)
        columns = low_rank.compute_columns(self.y, self.x, self.kernel)
        noise = self.compute_noise_variance(theta, self.x, self.known_sd)
        key = values.tobytes(), len(self.anchors)
        if not (result := self._last_pass.get(key)):
            weights, coefficients = self._whiten_columns(low_rank, columns, noise)
            result = self._record_pass(key, coefficients, -float(weights[:, -1].log().sum()))
        return VecchiaSolution(theta, self.pool, low_rank, columns, noise, *result)

    def compute_log_evidence(self, values: np.ndarray) -> float:
        """Unlike `evaluate`, this includes the anchors."""
        return self.solve(values).log_evidence

    def compute_anchor_deficit(self, values: np.ndarray) -> float:
        """The nats a row by which the anchors lower the likelihood of the observed response.

        They bring it closer to the exact one, so for data that the kernel describes this is
        negative on average. A positive deficit is a misfit that neighbours alone conceal.
        """
        if not len(self.anchors):
            return 0.0
        local = self._last_pass.get((values.tobytes(), 0)) or self.evaluate(values)
        return (local.log_evidence - self.compute_log_evidence(values)) / len(self.blocks)

    def _record_pass(
        self, key: tuple[bytes, int], coefficients: Coefficients, log_sd: float
    ) -> _Pass:
        log_evidence = coefficients.log_integral - log_sd - len(self.blocks) * LOG_2PI / 2
        self._last_pass.clear()
        self._last_pass[key] = result = _Pass(coefficients, log_evidence)
        return result

    def _sum_batches(
        self, compute: Callable[[_Batch], list[Tensor]], theta: Tensor
    ) -> list[Tensor]:
        def sum_chunk(blocks: Tensor) -> list[Tensor]:
            results = map_batches(
                lambda rows: compute(_Batch(self, theta, blocks[rows], median)),
                self,
                len(blocks),
                blocks.shape[1] ** 2,
            )
            return _sum_lists(results)

        median = self.find_median_row(theta)
        return _sum_lists([sum_chunk(blocks) for blocks in self.blocks.split(CHUNK_ROWS)])

    def _whiten_columns(
        self, low_rank: LowRankTerm, columns: Tensor, noise: Tensor
    ) -> tuple[Tensor, Coefficients]:
        """The entries of the sparse W for which Wᵀ W is the remainder's precision, and z."""
        weights = self.x.new_empty(self.blocks.shape)
        gram = columns.new_zeros(columns.shape[1], columns.shape[1])

        def whiten_chunk(blocks: Tensor, out: Tensor) -> Tensor:
            def whiten_batch(rows: slice) -> Tensor:
                indices = blocks[rows]
                x, block_columns = self.x[indices], columns[indices]
                matrices = low_rank.subtract_from(self.kernel(low_rank.values, x, x), block_columns)
                diagonal = noise[indices].masked_fill_(indices < 0, PADDING_VARIANCE)
                out[rows] = compute_whitening_weights(factorise_batch(matrices, diagonal))
                return (out[rows, None] @ block_columns)[:, 0]

            cells = blocks.shape[1] * max(blocks.shape[1], columns.shape[1] // 4)
            return torch.cat(map_batches(whiten_batch, self, len(blocks), cells))

        for chunk in split_evenly(len(weights), CHUNK_ROWS):
            whitened = whiten_chunk(self.blocks[chunk], weights[chunk])
            gram.addmm_(whitened.mT, whitened)
        return weights, Coefficients.from_gram(gram)

    def _compute_loo(self, theta: Tensor) -> LooRows:
        """With the precision P, row i has error (P y)ᵢ / Pᵢᵢ and variance 1 / Pᵢᵢ."""
        low_rank = LowRankTerm(self, theta, self.anchors)
        columns = low_rank.compute_columns(self.y, self.x, self.kernel)
        noise = self.compute_noise_variance(theta, self.x, self.known_sd)
        weights, coefficients = self._whiten_columns(low_rank, columns, noise)
        whitening = build_sparse_rows(weights, self.blocks, len(self.y))

        def multiply_precision(combinations: Tensor) -> np.ndarray:
            return whitening.T @ (whitening @ to_numpy(columns @ combinations))

        alpha = multiply_precision(coefficients.residual_weights)
        precision = np.bincount(whitening.indices, whitening.data**2, len(self.y))
        for rows in torch.nn.functional.pad(coefficients.root, (1, 0)).split(16):
            precision -= np.square(multiply_precision(rows.mT)).sum(axis=1)
        error, variance = map(self.y.new_tensor, (alpha / precision, 1 / precision))
        return build_loo_rows(self.y, error, variance)


class _Batch:
    """The conditionals of some rows, and their derivatives (Guinness, 2021).

    In a block with covariance S, let the weights a give the last row's standardised residual ρ, and
    let w = S⁻¹ y over the neighbours alone. Then with g = ∂S a, the log variance changes by a·g,
    the mean by w·g sds, and the log density by ρ w·g + ½ (ρ² − 1) a·g. As y is a combination of
    the columns, so are ρ and w.
    """

    def __init__(
        self, solver: VecchiaSolver, theta: Tensor, indices: Tensor, median: tuple[Tensor, Tensor]
    ) -> None:
        self.theta, self.is_noise_learned = theta, solver.known_sd is None
        self._kernel, (median_variance, self._median_row) = solver.kernel, median
        x, columns = solver.x[indices], solver.columns[indices]
        matrices, self._accumulate_kernel = solver.kernel.root.with_slopes(theta, x, x)
        mean_variance = columns[..., 1:].square().sum(-1)
        self.floor = compute_noise_floor(median_variance, mean_variance)
        known_sd = None if solver.known_sd is None else solver.known_sd[indices]
        self.noise = apply_noise_floor(self.floor, theta, known_sd)
        self.noise.masked_fill_(indices < 0, PADDING_VARIANCE)
        self.factors = factorise_batch(matrices, self.noise)
        self.whitened = torch.linalg.solve_triangular(self.factors, columns, upper=False)
        self.rho = self.whitened[:, -1]

    def compute_sums(self, with_derivatives: bool) -> list[Tensor]:
        """The sums of log sds and of ρ ρᵀ, then those behind the gradient and the information."""
        rho = self.rho
        sums = [self.factors[:, -1, -1].log().sum(), rho.mT @ rho]
        if not with_derivatives:
            return sums
        weights = self._solve_weights()
        changes = weights.mT @ self._sum_derivatives(
            weights[:, None, :, -1].expand(self.factors.shape)
        )
        means, variances = changes[:, :-1], changes[:, -1]
        combined = means.addcmul(rho[..., None], variances[:, None], value=0.5)
        return [
            *sums,
            torch.tensordot(rho, combined, ([0], [0])),
            -variances.sum(0) / 2,
            torch.tensordot(means, means, ([0], [0])),
            variances.mT @ variances,
        ]

    def compute_gradient(self, moments: Tensor) -> Tensor:
        """For a kernel without row gradients, given the second moments of the combination."""
        weights, weighted_rho = self._solve_weights(), self.rho @ moments
        excess = ((weighted_rho * self.rho).sum(1, keepdim=True) - 1) / 2
        left = weights @ torch.cat([weighted_rho, excess], 1)[..., None]
        return self._sum_derivatives(left * weights[:, None, :, -1]).sum((0, 1))

    def _solve_weights(self) -> Tensor:
        """w for each column, and then a: (rows, block, columns + 1)."""
        right = torch.nn.functional.pad(self.whitened[:, :-1], (0, 1, 0, 1))
        right[:, -1, -1] = 1
        return torch.linalg.solve_triangular(self.factors.mT, right, upper=True)

    def _sum_derivatives(self, weights: Tensor) -> Tensor:
        """Σₖ wᵢₖ ∂Sᵢₖ, as (rows, block, values)."""
        total = weights.new_zeros(*weights.shape[:2], len(self.theta))
        diagonal, floor_share = weights.diagonal(dim1=-2, dim2=-1), self.floor / self.noise
        if self.is_noise_learned:
            total[..., -1] = diagonal / self.noise * (2 * self.theta[-1] ** 3)
        if floor_share.max() > 1e-3:  # the kernel's median variance sets the floor
            floor_gradient = floor_share if self.is_noise_learned else floor_share >= 1
            by_value, x = total.new_zeros(1, len(self.theta)), self._median_row
            self._kernel.root.with_slopes(self.theta, x, x)[1](x.new_ones(1, 1), by_value)
            total.addcmul_((diagonal * floor_gradient)[..., None], by_value, value=NOISE_FLOOR)
        self._accumulate_kernel(weights, total)
        return total


def _sum_lists(lists: list[list[Tensor]]) -> list[Tensor]:
    return [torch.stack(terms).sum(0) for terms in zip(*lists, strict=True)]
