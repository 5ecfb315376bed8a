"""exp, log and special functions as plain arithmetic, so that the compiler can vectorise them.

Numba calls the C library for each row, and those calls are most of the cost of a logistic or count
model's gradient. exp and log agree with it to a few units in the last place, and the others to
about 1e-14.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.scalar as ps
import scipy.special
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise

_inlined = numba.njit(fastmath={"contract"}, forceinline=True, error_model="numpy")

_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(19, 0, -2))
_PI_HIGH, _PI_LOW = 3.1415926534682512, 1.2154201013012384e-10
_COS_SERIES, _SIN_SERIES = (
    tuple((-1) ** k / math.factorial(2 * k + odd) for k in range(10, -1, -1)) for odd in (0, 1)
)
_BERNOULLI_NUMBERS = {k: float(scipy.special.bernoulli(k)[k]) for k in range(16, 0, -2)}
_GAMMALN_SERIES = tuple(b / (k * (k - 1)) for k, b in _BERNOULLI_NUMBERS.items())
_PSI_SERIES = tuple(b / k for k, b in _BERNOULLI_NUMBERS.items())
_STIRLING_START = 8
_ERFCX_CENTRE = 4.0


def _interpolate_erfcx() -> tuple[float, ...]:
    """(1 + 2x) erfcx(x) as a polynomial in t = (x - c) / (x + c), in which it is nearly flat."""

    def evaluate(t: Any) -> Any:
        x = _ERFCX_CENTRE * (1 + t) / (1 - t)
        return (1 + 2 * x) * scipy.special.erfcx(x)

    chebyshev = np.polynomial.chebyshev
    return tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(evaluate, 22))[::-1].tolist())


_ERFCX_SERIES = _interpolate_erfcx()
_ERFCX_EVEN, _ERFCX_ODD = _ERFCX_SERIES[::2], _ERFCX_SERIES[1::2]


@_inlined
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for k in range(len(coefficients)):
        total = total * x + coefficients[k]
    return total


@_inlined
def exp(x: float) -> float:
    """2ᵏ eʳ, with |r| ≤ log(2) / 2."""
    k = np.floor(x * (1 / math.log(2)) + 0.5) if abs(x) < 709 else 0.0
    power = np.int64((np.int64(np.int32(k)) + 1023) << 52).view(np.float64)
    result = power * _evaluate_polynomial(_EXP_SERIES, x - k * _LOG_2_HIGH - k * _LOG_2_LOW)
    return 0.0 if x <= -708 else (math.inf if x >= 709 else result)


@_inlined
def log(x: float) -> float:
    """k log(2) + 2 atanh((m - 1) / (m + 1)), where x = 2ᵏ m and m is within √2 of 1."""
    bits = np.float64(x).view(np.int64)
    k = (bits - _SQRT_HALF_BITS) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    result = np.int32(k) * math.log(2) + s * _evaluate_polynomial(_ATANH_SERIES, s * s)
    special_value = -math.inf if x == 0 else (x if x > 0 else math.nan)
    return result if (x > 0) & (x < math.inf) else special_value


@_inlined
def log1p(x: float) -> float:
    u = 1 + x
    rounding_error = (x - (u - 1)) / u
    return log(u) + (rounding_error if abs(x) < 1 else 0.0)


@_inlined
def softplus(x: float) -> float:
    return (0.0 if x < 0 else x) + log1p(exp(-abs(x)))


@_inlined
def sigmoid(x: float) -> float:
    decay = exp(-abs(x))
    return (decay if x < 0 else 1.0) / (1 + decay)


@_inlined
def _reduce_angle(x: float) -> tuple[float, float]:
    """(-1)ᵏ and r, where x = kπ + r and |r| ≤ π / 2."""
    k = np.floor(x * (1 / math.pi) + 0.5)
    return 1 - 2 * (k - 2 * np.floor(k / 2)), x - k * _PI_HIGH - k * _PI_LOW


@_inlined
def cos(x: float) -> float:
    sign, r = _reduce_angle(x)
    return sign * _evaluate_polynomial(_COS_SERIES, r * r)


@_inlined
def sin(x: float) -> float:
    sign, r = _reduce_angle(x)
    return sign * r * _evaluate_polynomial(_SIN_SERIES, r * r)


@_inlined
def _shift_argument(x: float) -> tuple[float, float, float]:
    """z = x + n, large enough for Stirling's series, with Γ(z) / Γ(x) and its derivative in x."""
    product, derivative = 1.0, 0.0
    for k in range(_STIRLING_START):
        product, derivative = product * (x + k), derivative * (x + k) + product
    if x < _STIRLING_START:
        return (x + _STIRLING_START if x >= 0 else math.nan), product, derivative
    return x, 1.0, 0.0


@_inlined
def gammaln(x: float) -> float:
    """For x of at least 0, as is `psi`. No density has another argument inside its support."""
    z, ratio, _ = _shift_argument(x)
    series = _evaluate_polynomial(_GAMMALN_SERIES, 1 / (z * z)) / z
    return (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series - log(ratio)


@_inlined
def psi(x: float) -> float:
    z, ratio, derivative = _shift_argument(x)
    w = 1 / z
    return log(z) - w / 2 - w * w * _evaluate_polynomial(_PSI_SERIES, w * w) - derivative / ratio


@_inlined
def _erfcx_of_magnitude(x: float) -> float:
    t = 1 - 2 * _ERFCX_CENTRE / (abs(x) + _ERFCX_CENTRE)
    # Two short loops are unrolled, and one long one is not.
    even, odd = _evaluate_polynomial(_ERFCX_EVEN, t * t), _evaluate_polynomial(_ERFCX_ODD, t * t)
    return (even + t * odd) / (1 + 2 * abs(x))


@_inlined
def erfcx(x: float) -> float:
    value, growth = _erfcx_of_magnitude(x), exp(x * x)
    return 2 * growth - value if x < 0 else value


@_inlined
def erfc(x: float) -> float:
    tail = exp(-x * x) * _erfcx_of_magnitude(x)
    return 2 - tail if x < 0 else tail


_IMPLEMENTATIONS = {
    ps.exp: exp,
    ps.log: log,
    ps.log1p: log1p,
    ps.softplus: softplus,
    ps.sigmoid: sigmoid,
    ps.cos: cos,
    ps.sin: sin,
    ps.gammaln: gammaln,
    ps.psi: psi,
    ps.erfcx: erfcx,
    ps.erfc: erfc,
}


class _VectorizedOp(ps.UnaryScalarOp):
    """Replaces a scalar op once the graph has been differentiated and simplified."""

    def __init__(self, original: Any) -> None:
        self.original, self.name = original, f"simd_{original}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _VectorizedOp) and self.original == other.original

    def __hash__(self) -> int:
        return hash(self.name)

    def impl(self, x: float) -> float:
        return self.original.impl(x)

    def supports_c_code(self, *_: Any) -> bool:
        return False  # prevents fusion: a fused loop is too long to vectorise


@register_funcify_and_cache_key(_VectorizedOp)
def _get_numba_function(op: _VectorizedOp, **_: Any) -> tuple[Callable, str]:
    return _IMPLEMENTATIONS[op.original], op.name


@node_rewriter([Elemwise])
def use_vectorized_ops(_: Any, node: Any) -> list | None:
    is_float_array = node.inputs[0].type.dtype == "float64" and not all(
        node.inputs[0].type.broadcastable
    )
    if is_float_array and node.op.scalar_op in _IMPLEMENTATIONS:
        return [Elemwise(_VectorizedOp(node.op.scalar_op))(*node.inputs)]
    return None
