"""The interpreter of expressions. It learns nothing from the rows that it evaluates."""

import ast
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.design import frames
from bayeskit.design.column_types import ColumnType
from bayeskit.design.expression import (
    Expression,
    get_column_name,
    get_function_name,
    split_operation,
)
from bayeskit.design.functions import ARITHMETIC_OPERATORS, BOOLEAN_OPERATORS, ELEMENTWISE


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Evaluates expressions with the column types, centers and scales of the training rows.

    Parameters
    ----------
    column_types : dict
        The type of each column, by name.
    standardizers : dict
        The center and scale of each call of center() or scale(), by its text.
    """

    column_types: dict[str, ColumnType] = field(default_factory=dict)
    standardizers: dict[str, tuple[float, float]] = field(default_factory=dict)

    def evaluate(self, expression: Expression, frame: pd.DataFrame) -> np.ndarray:
        """Return a finite float for each row."""
        if expression.column:
            return frames.numeric_column(frame, expression.column)
        with np.errstate(all="ignore"):
            values = np.broadcast_to(self.evaluate_node(expression.tree, frame), len(frame))
        problem = f"{expression.text} is not finite"
        advice = "Look for a division by zero, or the log or root of a number that is too small."
        frames.refuse_rows(~np.isfinite(values), frame.index, problem, advice)
        return values

    def evaluate_labels(self, expression: Expression, frame: pd.DataFrame) -> pd.Series:
        """Return a label for each row."""
        if expression.column:
            return frames.get_complete_column(frame, expression.column)
        dtype = bool if expression.is_boolean else float
        return pd.Series(self.evaluate(expression, frame), frame.index, dtype, expression.text)

    def evaluate_node(self, node: ast.expr, frame: pd.DataFrame) -> Any:
        """Compute in floats, so that 9**9**9 overflows immediately. NaN marks undefined rows."""
        match node:
            case ast.Name():
                name = get_column_name(node)
                return frames.numeric_column(frame, name) if name else np.float64(np.pi)
            case ast.Constant(int(number) | float(number)):
                return np.float64(number)
            case ast.Compare(left, [op], [ast.Constant(str(literal))]):
                name, comparator = str(get_column_name(left)), BOOLEAN_OPERATORS[type(op)]
                values = frames.get_complete_column(frame, name)
                return self.column_types[name].compare(values, comparator, literal)
            case ast.Call(args=argument_nodes):
                arguments = [self.evaluate_node(child, frame) for child in argument_nodes]
                if (name := get_function_name(node)) in ELEMENTWISE:
                    return ELEMENTWISE[str(name)][1](*arguments)
                center, scale = self.standardizers[ast.unparse(node)]
                return (arguments[0] - center) / scale
        operator_type, operand_nodes = split_operation(node)
        operands = [self.evaluate_node(child, frame) for child in operand_nodes]
        if operator_type in ARITHMETIC_OPERATORS:
            return ARITHMETIC_OPERATORS[operator_type](*operands)
        # A comparison with an undefined value is undefined, not false.
        is_undefined = reduce(np.logical_or, map(np.isnan, operands))
        return np.where(is_undefined, np.nan, BOOLEAN_OPERATORS[operator_type](*operands))


def evaluate_constant(node: ast.expr) -> float | None:
    """Return the value of arithmetic on numbers alone, or None if it reads a column."""
    if Expression.from_tree(node).columns:
        return None
    with np.errstate(all="ignore"):
        return float(Evaluator().evaluate_node(node, pd.DataFrame()))
