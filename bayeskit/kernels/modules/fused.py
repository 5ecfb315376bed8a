"""The fast path of GPyTorch's stationary kernels: subclasses that fuse value and gradient.

Each equals its parent, with one pass for `outputscale` too and no autograd tape. The distances also
keep their precision for inputs far from 0, and the values never underflow to denormal numbers.
"""

import math
from collections.abc import Callable
from typing import Any

import gpytorch
import torch
from torch import Tensor

from bayeskit.kernels.links import read_parameter
from bayeskit.kernels.nodes import RowGradients, Values

MAX_EXPONENT = 100.0  # avoids denormal numbers, which slow a factorisation many times over
MAX_PRODUCT_SQUARE = 1e3  # of a row's distance in lengthscales, for distances by matrix products


class FusedKernel(gpytorch.kernels.Kernel):
    """A correlation function that takes its parameters and an `outputscale` as arguments."""

    def with_slopes(self, x1: Tensor, x2: Tensor, values: Values) -> tuple[Tensor, RowGradients]:
        """As `Term.with_slopes`, for batches too, with GPyTorch's names and parameterisation."""
        raise NotImplementedError

    def compute_variance(self, x: Tensor, values: Values) -> Tensor:
        return values["outputscale"].expand(x.shape[:-1])

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        if diag or self.batch_shape or params.get("last_dim_is_batch") or not x2.numel():
            return super().forward(x1, x2, diag=diag, **params)
        values = {
            name.removeprefix("raw_"): read_parameter(self, name).to(x1).ravel()
            for name, _ in self.named_parameters(recurse=False)
        }
        return self.with_slopes(x1, x2, values | {"outputscale": x1.new_ones(())})[0]


class FusedRBFKernel(FusedKernel, gpytorch.kernels.RBFKernel):
    def with_slopes(self, x1: Tensor, x2: Tensor, values: Values) -> tuple[Tensor, RowGradients]:
        scale, lengthscale = values["outputscale"], values["lengthscale"]
        half_square, sum_by_column = _compute_squared_distance(x1, x2, lengthscale * 2**0.5)
        k = _compute_decay(scale, _clamp_in_place(half_square, 0, MAX_EXPONENT))

        def compute_gradients(weights: Tensor) -> Values:
            return {
                "outputscale": _sum_rows(weights, k) / scale,
                "lengthscale": sum_by_column(weights, k) / (lengthscale / 2),
            }

        return k, compute_gradients


class FusedMaternKernel(FusedKernel, gpytorch.kernels.MaternKernel):
    def with_slopes(self, x1: Tensor, x2: Tensor, values: Values) -> tuple[Tensor, RowGradients]:
        scale, lengthscale, nu = values["outputscale"], values["lengthscale"], self.nu
        # With nu = 0.5 the kernel has a corner at 0, where a root would magnify rounding.
        square, sum_by_column = _compute_squared_distance(
            x1, x2, lengthscale / (2 * nu) ** 0.5, exact=nu == 0.5
        )
        s = _clamp_in_place(square, 1e-25, MAX_EXPONENT**2).rsqrt() * square  # faster than sqrt
        first = _compute_decay(scale, s)
        second = first if nu == 0.5 else first.addcmul(first, s)
        k = second.addcmul(first, square, value=1 / 3) if nu == 2.5 else second
        # −k′(s) / s is the kernel of the order below, over max(1, 2 nu − 2).
        operand = s if nu == 0.5 else first if nu == 1.5 else second  # the closure retains no other

        def compute_gradients(weights: Tensor) -> Values:
            lower_order = k / operand if nu == 0.5 else operand
            divisor = lengthscale * max(1, 2 * nu - 2)
            return {
                "outputscale": _sum_rows(weights, k) / scale,
                "lengthscale": sum_by_column(weights, lower_order) / divisor,
            }

        return k, compute_gradients


class FusedRQKernel(FusedKernel, gpytorch.kernels.RQKernel):
    def with_slopes(self, x1: Tensor, x2: Tensor, values: Values) -> tuple[Tensor, RowGradients]:
        scale, lengthscale, alpha = values["outputscale"], values["lengthscale"], values["alpha"]
        ratio, sum_by_column = _compute_squared_distance(x1, x2, lengthscale * (2 * alpha).sqrt())
        log = ratio.log1p()
        k = _compute_decay(scale, _clamp_in_place(alpha * log, 0, MAX_EXPONENT))

        def compute_gradients(weights: Tensor) -> Values:
            by_column = sum_by_column(weights, k / (1 + ratio))
            return {
                "outputscale": _sum_rows(weights, k) / scale,
                "lengthscale": 2 * alpha * by_column / lengthscale,
                "alpha": by_column.sum(-1) - _sum_rows(weights, k * log),
            }

        return k, compute_gradients


class FusedPeriodicKernel(FusedKernel, gpytorch.kernels.PeriodicKernel):
    def with_slopes(self, x1: Tensor, x2: Tensor, values: Values) -> tuple[Tensor, RowGradients]:
        # With angles u and v, log k is Σⱼ (cos(uⱼ − vⱼ) − 1) / lengthscaleⱼ: one matrix product.
        scale, period = values["outputscale"], values["period_length"]
        lengthscale = values["lengthscale"]
        origin, frequency = x2[..., :1, :], 2 * math.pi / period
        v = (x2 - origin) * frequency
        u = v if x1 is x2 else (x1 - origin) * frequency
        cos_u, sin_u, ones = u.cos(), u.sin(), torch.ones_like(v)
        cos_v, sin_v = (cos_u, sin_u) if x1 is x2 else (v.cos(), v.sin())
        left = torch.cat([ones[..., :1, :].expand_as(u), -cos_u, -sin_u], -1)
        right = torch.cat([ones, cos_v, sin_v], -1)
        exponent = (left / lengthscale.expand(u.shape[-1]).repeat(3)) @ right.mT
        k = _compute_decay(scale, _clamp_in_place(exponent, 0, MAX_EXPONENT))

        def compute_gradients(weights: Tensor) -> Values:
            sums = _multiply_weighted(weights, k, torch.cat([right, v * cos_v, v * sin_v], -1))
            total, cos, sin, v_cos, v_sin = sums.chunk(5, -1)
            # ∂log k / ∂period is (u − v) sin(u − v) / (period lengthscale), expanded into sums.
            by_period = sin_u * (u * cos - v_cos) - cos_u * (u * sin - v_sin)
            by_lengthscale = total.addcmul(cos_u, cos, value=-1).addcmul_(sin_u, sin, value=-1)
            return {
                "outputscale": total[..., 0] / scale,
                "period_length": _sum_shared(by_period, period) / (period * lengthscale),
                "lengthscale": _sum_shared(by_lengthscale, lengthscale) / lengthscale**2,
            }

        return k, compute_gradients


FUSED_CLASSES = {
    fused.__bases__[1]: fused
    for fused in (FusedRBFKernel, FusedMaternKernel, FusedRQKernel, FusedPeriodicKernel)
}
"""By their parents."""


def compute_differences(x1: Tensor, x2: Tensor) -> list[Tensor]:
    """xⱼ − x′ⱼ for all pairs of rows, a matrix for each column."""
    return [x1[..., :, j, None] - x2[..., None, :, j] for j in range(x1.shape[-1])]


def _clamp_in_place(tensor: Tensor, lower: float, upper: float) -> Tensor:
    """Clamp in place, hidden from autograd: the gradient is 0 at the limits used here."""
    tensor.detach().clamp_(lower, upper)
    return tensor


def _compute_decay(scale: Tensor, s: Tensor) -> Tensor:
    """scale × exp(−s), in the fewest passes over s."""
    return scale.log2().sub(s, alpha=1 / math.log(2)).exp2_()


def _has_equal_rows(weights: Tensor) -> bool:
    """Whether `weights` is one row expanded, as for the information matrix."""
    return weights.ndim == 2 and weights.stride(0) == 0


def _sum_rows(weights: Tensor, matrix: Tensor) -> Tensor:
    """Σₖ wᵢₖ mᵢₖ."""
    return matrix.mv(weights[0]) if _has_equal_rows(weights) else (weights * matrix).sum(-1)


def _multiply_weighted(weights: Tensor, matrix: Tensor, columns: Tensor) -> Tensor:
    """Σₖ wᵢₖ mᵢₖ cₖⱼ. The transposed product is the faster one."""
    if _has_equal_rows(weights):
        return ((columns.mT * weights[0]) @ matrix.mT).mT
    return (columns.mT @ (weights * matrix).mT).mT


def _sum_shared(by_column: Tensor, parameter: Tensor) -> Tensor:
    """Add up the columns if they share one value of `parameter`."""
    is_shared = by_column.shape[-1] > parameter.shape[-1]
    return by_column.sum(-1, keepdim=True) if is_shared else by_column


def _compute_squared_distance(
    x1: Tensor, x2: Tensor, lengthscale: Tensor, exact: bool = False
) -> tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]:
    """r² for all pairs, and a map from w and m to each lengthscale's part of Σₖ wᵢₖ mᵢₖ r²ᵢₖ.

    Unless `exact`, r² may be wrong by 1e-12 in either direction.
    """
    width = x1.shape[-1]
    if not exact and width > 2:
        # Matrix products are faster, but they cancel digits if rows span many lengthscales.
        origin = x2[..., :1, :]
        b = (x2 - origin) / lengthscale
        a = b if x1 is x2 else (x1 - origin) / lengthscale
        aa, bb = a * a, b * b
        lengths, ones = bb.sum(-1, keepdim=True), torch.ones_like(b[..., :1])
        if lengths.max().item() < MAX_PRODUCT_SQUARE:

            def sum_by_products(weights: Tensor, matrix: Tensor) -> Tensor:
                sums = _multiply_weighted(weights, matrix, torch.cat([bb, b, ones], -1))
                second, first, total = sums.split_with_sizes([width, width, 1], -1)
                by_column = second.addcmul(a, first, value=-2).addcmul_(aa, total)
                return _sum_shared(by_column, lengthscale)

            left = torch.cat([-2 * a, aa.sum(-1, keepdim=True), torch.ones_like(a[..., :1])], -1)
            return left @ torch.cat([b, ones, lengths], -1).mT, sum_by_products
    squares = [difference.square_() for difference in compute_differences(x1, x2)]
    scales = (lengthscale**-2).expand(width)

    def sum_by_differences(weights: Tensor, matrix: Tensor) -> Tensor:
        if _has_equal_rows(weights):
            sums = [_sum_rows(weights, matrix * square) for square in squares]
        else:
            weighted = weights * matrix
            sums = [_sum_rows(weighted, square) for square in squares]
        by_column = torch.stack(sums, -1) * scales
        return _sum_shared(by_column, lengthscale)

    first_scale, *other_scales = scales.unbind()
    result = squares[0] * first_scale
    for square, scale in zip(squares[1:], other_scales, strict=True):
        result.addcmul_(square, scale)
    return result, sum_by_differences
