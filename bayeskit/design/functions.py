"""Every operator and function that a formula may use."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Literal

import numpy as np

ARITHMETIC_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
BOOLEAN_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Not: np.logical_not,
    ast.And: lambda *values: reduce(np.logical_and, values),
    ast.Or: lambda *values: reduce(np.logical_or, values),
}

# Each name maps to its argument count and its implementation.
ELEMENTWISE: dict[str, tuple[int, Callable[..., Any]]] = {
    **{
        name: (1, getattr(np, name))
        for name in (
            *("log", "log1p", "log2", "log10", "exp", "expm1", "sqrt"),
            *("abs", "sign", "floor", "ceil", "sin", "cos", "tan", "tanh"),
        )
    },
    "I": (1, lambda x: x),
    "logit": (1, lambda p: np.log(p) - np.log1p(-p)),
    "expit": (1, lambda x: 1 / (1 + np.exp(-x))),
    "minimum": (2, np.minimum),
    "maximum": (2, np.maximum),
    "where": (3, lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no))),
}

# These use the center and scale of the training rows.
STANDARDIZERS = ("center", "scale")

# These make a whole term, so they can't be nested in a call. Their options, in order:
TERM_OPTIONS: dict[str, tuple[str, ...]] = {
    "C": ("reference",),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree"),
    "cr": ("df", "knots"),
    "cc": ("df", "knots", "lower_bound", "upper_bound"),
    "offset": (),
    "gp": ("by",),
    "s": ("by", "k", "period"),
    "mo": (),
}
BASES = ("poly", "bs", "cr", "cc")

type InputKind = Literal["number", "ordered", "factor", "group"]
"""How a call reads one input. A "factor" is a number or a category, as it would be in a term.
An "ordered" column and a "group" column are always labels; new rows may have new groups."""

POSITIONAL = "*"

# Functions of several inputs that add no column to X; a regression builds a term for each. Each has
# the kind of every option that names a column, and under POSITIONAL that of its other inputs.
# These are listed before their classes are imported, so that a GP, too, can parse and reject them.
SMOOTH_FUNCTIONS: dict[str, Mapping[str, InputKind]] = {
    "gp": {"by": "factor"},
    "s": {"by": "factor"},
    "mo": {POSITIONAL: "ordered"},
}

# How R and NumPy spell some of them.
ALIASES = {
    **{f"np.{name}": name for name in ELEMENTWISE if hasattr(np, name)},
    "factor": "C",
    "ifelse": "where",
    "pmax": "maximum",
    "pmin": "minimum",
}


def declare_smooth_function(
    name: str, options: tuple[str, ...], input_kinds: Mapping[str, InputKind]
) -> None:
    """Let formulas contain `name(x, ..., option=literal, other_option=column)` as a summand."""
    if name in {*ELEMENTWISE, *STANDARDIZERS, *ALIASES, *TERM_OPTIONS} - SMOOTH_FUNCTIONS.keys():
        raise ValueError(f"{name}() is already a function of formulas.")
    SMOOTH_FUNCTIONS[name] = input_kinds
    TERM_OPTIONS[name] = (*(key for key in input_kinds if key != POSITIONAL), *options)
