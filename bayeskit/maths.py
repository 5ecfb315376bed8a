"""Functions that accept NumPy, PyTensor or torch values, so that a density is written once.

The same formula then builds the graph that is sampled and scores the draws that come back.
A library is imported only when one of its values is seen. Unless its docstring says otherwise, a
function is elementwise: it broadcasts its arguments, and returns a value of their library.
"""

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any

import numpy as np

type Value = Any
"""A number, a NumPy array, a PyTensor variable or a torch tensor."""

_resolve = cache(resolve_name)


def _detect_library(*values: Value) -> str:
    return _detect_library_of_types(*map(type, values))


@cache
def _detect_library_of_types(*types: type) -> str:
    libraries = (value_type.__module__.partition(".")[0] for value_type in types)
    return next((name for name in libraries if name in ("pytensor", "torch")), "numpy")


def _create_dispatcher(
    name: str, numpy: str = "numpy", torch: str = "torch"
) -> Callable[..., Value]:
    modules = {"numpy": numpy, "pytensor": "pytensor.tensor", "torch": torch}

    def dispatch(*values: Value) -> Value:
        return _resolve(f"{modules[_detect_library(*values)]}:{name}")(*values)

    dispatch.__name__ = dispatch.__qualname__ = name
    dispatch.__doc__ = f"Elementwise `{numpy}.{name}`, for NumPy, PyTensor or torch values."
    return dispatch


cos = _create_dispatcher("cos")
exp = _create_dispatcher("exp")
expm1 = _create_dispatcher("expm1")
log = _create_dispatcher("log")
log1p = _create_dispatcher("log1p")
maximum = _create_dispatcher("maximum")
minimum = _create_dispatcher("minimum")
sqrt = _create_dispatcher("sqrt")
where = _create_dispatcher("where")
betainc = _create_dispatcher("betainc", numpy="scipy.special")
erfc = _create_dispatcher("erfc", numpy="scipy.special")
erfcx = _create_dispatcher("erfcx", numpy="scipy.special", torch="torch.special")
gammainc = _create_dispatcher("gammainc", numpy="scipy.special", torch="torch.special")
gammaincc = _create_dispatcher("gammaincc", numpy="scipy.special", torch="torch.special")
gammaln = _create_dispatcher("gammaln", numpy="scipy.special", torch="torch.special")
ndtri = _create_dispatcher("ndtri", numpy="scipy.special", torch="torch.special")

HALF_LOG_2PI = 0.5 * float(np.log(2 * np.pi))


def softplus(x: Value) -> Value:
    """log(1 + eˣ), without overflow."""
    match _detect_library(x):
        case "pytensor":
            return _resolve("pytensor.tensor:softplus")(x)
        case "torch":
            return x.logaddexp(x.new_zeros(()))
    # Several times faster than np.logaddexp, which has no SIMD loop.
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def sigmoid(x: Value) -> Value:
    """1 / (1 + e⁻ˣ)."""
    return exp(-softplus(-x))


def logaddexp(a: Value, b: Value) -> Value:
    """log(eᵃ + eᵇ), for finite a."""
    return a + softplus(b - a)


def log1mexp(x: Value) -> Value:
    """log(1 - eˣ), for x below 0."""
    return log_positive(-expm1(x))


def log_positive(p: Value) -> Value:
    """The log of a probability that may have underflowed, with a finite value and gradient."""
    return log(p.clamp(min=1e-300) if _detect_library(p) == "torch" else maximum(p, 1e-300))


def log_ndtr(x: Value) -> Value:
    """log Φ(x), accurate far into both tails."""
    if _detect_library(x) == "numpy":
        return _resolve("scipy.special:log_ndtr")(x)
    below, above = -minimum(x, 0) / np.sqrt(2), maximum(x, 0) / np.sqrt(2)
    return where(x < 0, log(erfcx(below) / 2) - below**2, log1p(-erfc(above) / 2))


def i0e(x: Value) -> Value:
    """I₀(x) e⁻ˣ, the scaled modified Bessel function of order 0, for x of at least 0."""
    match _detect_library(x):
        case "pytensor":
            return _resolve("pytensor.tensor:ive")(0.0, x)
        case "torch":
            return _resolve("torch.special:i0e")(x)
    return _resolve("scipy.special:i0e")(x)


def betaln(a: Value, b: Value) -> Value:
    """log B(a, b)."""
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def take(table: Value, codes: Value) -> Value:
    """Look up the first axis of `table`; in NumPy it is (codes, draws) and `codes` is (rows, 1)."""
    if _detect_library(table, codes) == "pytensor":
        return table[codes.astype("int64")]
    return np.take_along_axis(table, np.atleast_2d(codes).astype(int), axis=0)


def student_t_log_density(x: Value, nu: Value, mu: Value, sigma: Value) -> Value:
    """The log density that Student's t priors, Cauchy priors and the t likelihood share."""
    constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - log(nu * np.pi) / 2 - log(sigma)
    return constant - (nu + 1) / 2 * log1p(((x - mu) / sigma) ** 2 / nu)


def normal_log_density(x: Value, mu: Value, sigma: Value) -> Value:
    """The log density that normal priors and the normal likelihood share."""
    return -0.5 * ((x - mu) / sigma) ** 2 - (log(sigma) + HALF_LOG_2PI)


def log_mean_exp(x: np.ndarray) -> np.ndarray:
    """log mean(eˣ) along the last axis, in NumPy."""
    maximum_value = np.nan_to_num(x.max(axis=-1), neginf=0.0)
    with np.errstate(divide="ignore"):
        return maximum_value + np.log(np.exp(x - maximum_value[..., None]).mean(axis=-1))
