"""The kernels of an infinitely wide network, as a fold over its layers.

    K⁰ = w² x·x′ / d + b²          Kˡ = w² E[φ(u) φ(v)] + b²,  (u, v) ~ N(0, Kˡ⁻¹)
    Θ⁰ = K⁰                        Θˡ = Kˡ + w² E[φ′(u) φ′(v)] Θˡ⁻¹

Once each row's variance at each layer is known, every entry folds on its own. So the matrix is
made in tiles that stay in cache through all the layers, and that are made again for gradients.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskit._internal.validation import check_count
from bayeskit.kernels.mlp.activations import Activation
from bayeskit.kernels.mlp.primitives import Array
from bayeskit.kernels.tensors import limit_threads, to_numpy

MAX_DEPTH = 10_000
TILE_ENTRIES = 320**2  # entries at once on a processor; a GPU takes GPU_FACTOR times as many
GPU_FACTOR = 64
MAX_TAPE_SIZE = 2**21  # entries times layers that autograd may hold at once

type Tile = tuple[slice, slice]


@dataclass(frozen=True)
class InfiniteNetwork:
    """A network's shape. Its scales come with each call, as tensors that broadcast over batches."""

    depth: int
    activation: Activation
    tangent: bool = False

    def __post_init__(self) -> None:
        check_count(self.depth, "depth")
        if self.depth > MAX_DEPTH:
            raise ValueError(f"depth may be at most {MAX_DEPTH:,}, not {self.depth:,}.")

    def compute_variances(self, cov: Array, w_var: Array, b_var: Array) -> list[Array]:
        """Each row's variance going into each hidden layer, from its mean square."""
        variances = [w_var * cov + b_var]
        for _ in range(self.depth - 1):
            mean_square = next(self.activation.compute_mean_squares(variances[-1]))
            variances.append(w_var * mean_square + b_var)
        return variances

    def propagate_layers(
        self, product: Array, vars1: Array, vars2: Array, w_var: Array, b_var: Array, size: Array
    ) -> Array:
        """The kernel from x·x′ / d, with w_var = w², b_var = b² and size = amplitude²."""
        cov = tangent = w_var * product + b_var
        for var1, var2 in zip(vars1, vars2, strict=True):
            moments = self.activation.compute_moments(cov, var1, var2)
            cov = w_var * next(moments)
            cov += b_var
            if self.tangent:
                tangent = w_var * next(moments) * tangent
                tangent += cov
        return size * (tangent if self.tangent else cov)

    def compute_matrix(self, x1: Tensor, x2: Tensor, *scales: Tensor) -> Tensor:
        """k from (..., n, d) and (..., m, d) to (..., n, m).

        The scales are weight_sd, bias_sd and the amplitude, each of shape () or (..., 1, 1).
        """
        # Equal inputs are interchangeable unless each needs a separate gradient.
        symmetric = x1 is x2 or (not _requires_grad(x1, x2) and torch.equal(x1, x2))
        dtype = x1.dtype
        x1, x2 = _broadcast_inputs(scales, x1, x2)
        squares = _square_scales(scales)
        vars1 = self._stack_variances(x1, squares)
        vars2 = vars1 if symmetric else self._stack_variances(x2, squares)
        parts = x1 / x1.shape[-1], x2.mT, vars1, vars2.mT, *squares
        entries = x1[..., 0].numel() * x2.shape[-2]
        if _requires_grad(*parts) and entries <= self.get_tile_size(x1, taped=True):
            return self.compute_tile(*parts).to(dtype)
        return _Tiled.apply(self, symmetric, *parts).to(dtype)

    def compute_pairs(self, x1: Tensor, x2: Tensor, *scales: Tensor) -> Tensor:
        """k of each row of x1 with the same row of x2: (..., n)."""
        dtype = x1.dtype
        x1, x2 = _broadcast_inputs(scales, x1, x2)
        squares = _square_scales(scales)
        vars1, vars2 = (self._stack_variances(x, squares) for x in (x1, x2))
        return self.propagate_layers((x1 * x2).mean(-1, keepdim=True), vars1, vars2, *squares)[
            ..., 0
        ].to(dtype)

    def _stack_variances(self, x: Tensor, squares: Sequence[Tensor]) -> Tensor:
        return torch.stack(self.compute_variances(x.square().mean(-1, keepdim=True), *squares[:2]))

    def compute_tile(self, left: Array, right: Array, *parts: Array) -> Array:
        return self.propagate_layers(left @ right, *parts)

    def get_tile_size(self, like: Tensor, taped: bool) -> int:
        cost = self.activation.cost
        size = TILE_ENTRIES // cost
        if taped:
            size = min(2 * TILE_ENTRIES, MAX_TAPE_SIZE // (self.depth * cost))
        return size if like.is_cpu else size * GPU_FACTOR


def _requires_grad(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _square_scales(scales: Sequence[Tensor]) -> list[Tensor]:
    return [scale.double().square() for scale in scales]


def _broadcast_inputs(scales: Sequence[Tensor], *inputs: Tensor) -> list[Tensor]:
    """The inputs with the result's batch shape, in the float64 that an arcsine needs near ±1."""
    batch = np.broadcast_shapes(*(tensor.shape[:-2] for tensor in (*scales, *inputs)))
    return [x.double().expand(*batch, -1, -1) for x in inputs]


def _split_tiles(left: Tensor, right: Tensor, size: int, symmetric: bool) -> list[Tile]:
    """Tiles of about `size` entries that cover the matrix, or its upper triangle."""
    n, m = left.shape[-2], right.shape[-1]
    area = max(1, size // max(1, left.shape[:-2].numel()))
    height = max(1, min(n, max(isqrt(area), area // max(m, 1))))
    width = height if symmetric else area // height
    return [
        (slice(i, i + height), slice(j, j + width))
        for i in range(0, n, height)
        for j in range(i if symmetric else 0, m, width)
    ]


def _slice_tile(parts: Sequence[Array], rows: slice, columns: slice) -> list[Array]:
    """Views of what one tile reads."""
    left, right, vars1, vars2, *scales = parts
    inputs = left[..., rows, :], right[..., columns]
    return [*inputs, vars1[..., rows, :], vars2[..., columns], *scales]


class _Tiled(torch.autograd.Function):
    """The whole matrix, keeping nothing for the backward pass but its arguments."""

    @staticmethod
    def forward(ctx: Any, network: InfiniteNetwork, symmetric: bool, *parts: Tensor) -> Tensor:
        ctx.network, ctx.symmetric = network, symmetric
        ctx.save_for_backward(*parts)
        left, right = parts[:2]
        tiles = _split_tiles(left, right, network.get_tile_size(left, taped=False), symmetric)
        shape = (*left.shape[:-1], right.shape[-1])
        arrays = [to_numpy(part) for part in parts] if left.is_cpu else parts
        result = np.empty(shape) if left.is_cpu else left.new_empty(shape)

        def fill_tile(tile: Tile) -> None:
            rows, columns = tile
            block = network.compute_tile(*_slice_tile(arrays, rows, columns))
            if symmetric:
                block = (block + block.mT) / 2 if rows == columns else block
                result[..., columns, rows] = block.mT
            result[..., rows, columns] = block

        workers = min(torch.get_num_threads(), len(tiles)) if left.is_cpu else 1
        if workers > 1:
            with limit_threads(isqrt(TILE_ENTRIES)), ThreadPoolExecutor(workers) as pool:
                list(pool.map(fill_tile, tiles))
        else:
            list(map(fill_tile, tiles))
        return torch.as_tensor(result)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        parts, create_graph = ctx.saved_tensors, torch.is_grad_enabled()
        input_indices = [i for i, part in enumerate(parts) if part.requires_grad]
        totals = [torch.zeros_like(part) for part in parts]
        size = ctx.network.get_tile_size(gradient, taped=True)
        for rows, columns in _split_tiles(parts[0], parts[1], size, ctx.symmetric):
            weight = gradient[..., rows, columns]
            if ctx.symmetric and rows != columns:
                weight = weight + gradient[..., columns, rows].mT
            with torch.enable_grad():
                # Fresh views end the differentiation here, though the parts depend on each other.
                views = [part.view_as(part) for part in _slice_tile(parts, rows, columns)]
                block = ctx.network.compute_tile(*views)
            gradients = torch.autograd.grad(
                block, [views[i] for i in input_indices], weight, create_graph=create_graph
            )
            for i, part_gradient in zip(input_indices, gradients, strict=True):
                _slice_tile(totals, rows, columns)[i].add_(part_gradient)
        return None, None, *totals
