"""The left side of a formula: a column, or an invertible transform of one."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayeskit.design import frames
from bayeskit.design.evaluation import evaluate_constant
from bayeskit.design.expression import Expression, get_function_name
from bayeskit.design.functions import ELEMENTWISE

type _Map = Callable[[np.ndarray, float], np.ndarray]
type _Steps = tuple[tuple[str, float], ...]


class _Step(NamedTuple):
    forward: _Map
    inverse: _Map
    log_derivative: _Map


def _compute_power(y: np.ndarray, exponent: float) -> np.ndarray:
    """A power is monotone only on one side of zero."""
    return np.where(y >= 0, y, np.nan) ** exponent


_STEPS = {
    "add": _Step(lambda y, c: y + c, lambda z, c: z - c, lambda y, c: np.zeros_like(y)),
    "multiply": _Step(
        lambda y, c: y * c, lambda z, c: z / c, lambda y, c: np.full_like(y, np.log(abs(c)))
    ),
    "power": _Step(
        _compute_power,
        lambda z, c: np.maximum(z, 0) ** (1 / c),
        lambda y, c: np.log(abs(c)) + (c - 1) * np.log(y),
    ),
    "log": _Step(lambda y, _: np.log(y), lambda z, _: np.exp(z), lambda y, _: -np.log(y)),
    "log1p": _Step(lambda y, _: np.log1p(y), lambda z, _: np.expm1(z), lambda y, _: -np.log1p(y)),
    "exp": _Step(lambda y, _: np.exp(y), lambda z, _: np.log(np.maximum(z, 0)), lambda y, _: y),
    "logit": _Step(
        lambda y, _: ELEMENTWISE["logit"][1](y),
        lambda z, _: ELEMENTWISE["expit"][1](z),
        lambda y, _: -np.log(y) - np.log1p(-y),
    ),
}
_FUNCTIONS: dict[str | None, _Steps] = {
    **{name: ((name, 1.0),) for name in ("log", "log1p", "exp", "logit")},
    "I": (),
    "sqrt": (("power", 0.5),),
    "log2": (("log", 1.0), ("multiply", float(1 / np.log(2)))),
    "log10": (("log", 1.0), ("multiply", float(1 / np.log(10)))),
}


@dataclass(frozen=True)
class Response:
    """z = g(y) for a monotone g. A density of z becomes one of y by adding log|dz/dy|."""

    column: str
    text: str
    steps: _Steps = ()

    @classmethod
    def from_expression(cls, expression: Expression) -> Response:
        steps = _parse_steps(expression.tree)
        if steps is None or not all(np.isfinite(c) and (c or op == "add") for op, c in steps):
            raise ValueError(
                f"The response {expression.text} can't be turned back into one column, so its "
                "predictions and scores would have no scale. Use a column, once, with log, log1p, "
                "log2, log10, sqrt, logit, a power or arithmetic with numbers; or compute the "
                "response as a column of the data."
            )
        return cls(expression.columns[0], expression.text, steps)

    @property
    def is_identity(self) -> bool:
        return not self.steps

    @property
    def is_log(self) -> bool:
        return self.steps == _FUNCTIONS["log"]

    @property
    def increasing(self) -> bool:
        return sum(c < 0 for op, c in self.steps if op != "add") % 2 == 0

    def forward(self, y: ArrayLike) -> np.ndarray:
        z = np.asarray(y, dtype=float)
        with np.errstate(all="ignore"):
            for op, c in self.steps:
                z = _STEPS[op].forward(z, c)
        return z

    def inverse(self, z: ArrayLike) -> np.ndarray:
        """y for each z. A z beyond the range of g, as a negative root is, gives y's bound."""
        y = np.asarray(z, dtype=float)
        with np.errstate(all="ignore"):
            for op, c in reversed(self.steps):
                y = _STEPS[op].inverse(y, c)
        return y

    def log_jacobian(self, y: ArrayLike) -> np.ndarray:
        """log|dz/dy|, which is NaN outside the transform's domain and on its boundary."""
        z = np.asarray(y, dtype=float)
        total = np.zeros_like(z)
        with np.errstate(all="ignore"):
            for op, c in self.steps:
                total = total + _STEPS[op].log_derivative(z, c)
                z = _STEPS[op].forward(z, c)
        return np.where(np.isfinite(total) & np.isfinite(z), total, np.nan)

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        """The column on its own scale."""
        if frames.holds_dates(frames.get_complete_column(frame, self.column)):
            raise ValueError(f"The response {self.column!r} holds dates. Use a number of days.")
        y = frames.numeric_column(frame, self.column)
        if self.steps:
            frames.refuse_rows(
                np.isnan(self.log_jacobian(y)),
                frame.index,
                f"Column {self.column!r} is outside the domain of {self.text}",
                "Logs, roots and powers need values above 0, and logit values between 0 and 1. "
                "Shift the column, as in log(y + 1), or choose a likelihood that suits it.",
            )
        return y


def _parse_steps(node: ast.expr) -> _Steps | None:
    """The steps from the column outward, or None if they are not invertible."""
    outer: _Steps | None = None
    match node:
        case ast.Name():
            return () if Expression.from_tree(node).column else None
        case ast.Call(args=[inner]):
            outer = _FUNCTIONS.get(get_function_name(node))
        case ast.UnaryOp(ast.USub(), inner):
            outer = (("multiply", -1.0),)
        case ast.BinOp(inner, op, right) if (c := evaluate_constant(right)) is not None:
            outer = {
                ast.Add: (("add", c),),
                ast.Sub: (("add", -c),),
                ast.Mult: (("multiply", c),),
                ast.Div: (("multiply", 1 / c if c else np.inf),),
                ast.Pow: (("power", c),) if c != 1 else (),
            }.get(type(op))
        case ast.BinOp(left, op, inner) if (c := evaluate_constant(left)) is not None:
            outer = {
                ast.Add: (("add", c),),
                ast.Sub: (("multiply", -1.0), ("add", c)),
                ast.Mult: (("multiply", c),),
                ast.Div: (("power", -1.0), ("multiply", c)),
            }.get(type(op))
    if outer is None or (steps := _parse_steps(inner)) is None:
        return None
    return steps + outer
