"""A formula whose right side is arithmetic on columns and on named parameters."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayeskit.design.evaluation import evaluate_constant
from bayeskit.design.expression import (
    Expression,
    get_function_name,
    quote_name,
    split_operation,
    tokenize,
)
from bayeskit.design.formula import Formula
from bayeskit.design.functions import (
    ARITHMETIC_OPERATORS,
    BOOLEAN_OPERATORS,
    ELEMENTWISE,
    TERM_OPTIONS,
)

_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_LEARNED_POWER = "power with a parameter in its exponent"


@dataclass(frozen=True)
class Operation:
    """A node of the expression. `function` is the name of an elementwise function or the type of an
    operator; or "operand", whose index is `value`; or "constant"."""

    function: str | type
    operands: tuple[Operation, ...] = ()
    value: float = 0
    text: str = field(default="", compare=False)

    def evaluate(self, operands: Sequence[Any]) -> Any:
        """Compute the value from NumPy arrays or from graph variables. NaN marks undefined."""
        is_numeric = isinstance(operands[0], np.ndarray | np.generic)
        if self.function == "operand":
            return operands[int(self.value)]
        if self.function == "constant":
            return np.float64(self.value)
        arguments = [operand.evaluate(operands) for operand in self.operands]
        return self._apply_operator(arguments) if is_numeric else self._build_graph(arguments)

    def find_undefined_rows(
        self, operands: Sequence[np.ndarray], is_selected: Any = True
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each node's text, after its operands', with the rows in which it is not finite. A
        branch of `where` counts only in the rows that select it."""
        masks = [True] * len(self.operands)
        if self.function == "where":
            test = self.operands[0].evaluate(operands) != 0
            masks = [True, test, ~test]
        for operand, mask in zip(self.operands, masks, strict=True):
            yield from operand.find_undefined_rows(operands, is_selected & mask)
        yield self.text, is_selected & ~np.isfinite(self.evaluate(operands))

    def _apply_operator(self, arguments: list[Any]) -> Any:
        if self.function == _LEARNED_POWER:
            return arguments[0] ** arguments[1]
        if isinstance(self.function, str):
            return ELEMENTWISE[self.function][1](*arguments)
        if self.function in _ORDERINGS:
            return BOOLEAN_OPERATORS[self.function](*arguments).astype("float64")
        return ARITHMETIC_OPERATORS[self.function](*arguments)

    def _build_graph(self, arguments: list[Any]) -> Any:
        import pytensor.tensor as pt

        function, arguments = self.function, list(map(pt.as_tensor, arguments))
        last = self.operands[-1]
        is_smooth_power = function is ast.Pow and last.function == "constant" and last.value >= 1
        if is_smooth_power or function not in (ast.Pow, _LEARNED_POWER, "sqrt"):
            is_call, library = isinstance(function, str), pt.special if function == "logit" else pt
            return (
                getattr(library, str(function))(*arguments)
                if is_call
                else self._apply_operator(arguments)
            )
        # At a base of 0, such as a control dose, the plain gradient is 0 times infinity.
        base, exponent = (arguments[0], 0.5) if function == "sqrt" else arguments
        is_zero = pt.eq(base, 0)
        base = pt.where(is_zero, 1.0, base)
        # exp and log are vectorised and pow is not, but a known exponent allows a negative base.
        power = pt.exp(exponent * pt.log(base)) if function == _LEARNED_POWER else base**exponent
        return pt.where(is_zero, pt.where(pt.gt(exponent, 0), 0.0, np.inf), power)


@dataclass(frozen=True)
class NonlinearFormula(Formula):
    """`terms` has one numeric factor for each maximal subexpression that reads only columns. The
    operands of `root` are the `parameters`, and then those factors.

    >>> formula = parse_nonlinear("y ~ a * exp(-b * log(x))", {"a": "~ g", "b": "~ 1"})
    >>> formula.columns, formula.terms[0][0].text
    (('x',), 'log(x)')
    """

    root: Operation = field(repr=False)
    parameters: Mapping[str, Formula] = field(repr=False, hash=False)


def parse_nonlinear(text: str, parameters: Mapping[str, str]) -> NonlinearFormula:
    """Parse `text`, in which each name among `parameters` stands for that linear formula."""
    if not isinstance(text, str) or text.count("~") != 1:
        Formula.parse(text)  # raises, unless the other tilde is quoted
    formulas = {name: _parse_parameter(name, parameters) for name in parameters}
    try:
        tokens = tokenize(text)
        tilde = tokens.index("~")
        response = Formula.parse(f"{' '.join(tokens[:tilde])} ~ 1").response
        end = _find_residual_term(tokens)
        expression = _parse_right_side(tokens[tilde + 1 : end])
        residual = Formula.parse(f"~ 0 {' '.join(tokens[end:])}")
        others = *residual.terms, *residual.groupings, *residual.offsets, *residual.smooths[1:]
        if others or residual.intercept:
            raise ValueError("ar() must be the last summand.")
        for name in parameters:
            if name not in expression.columns:
                raise ValueError(f"It does not use the parameter {name!r}.")
        if response and response.column in (*expression.columns, *residual.columns):
            raise ValueError(f"The response {response.column!r} can't also be on the right.")
        inputs: list[Expression] = []
        root = _convert_node(expression.tree, list(parameters), inputs)
    except ValueError as error:
        raise ValueError(f"In the formula {text[:80]!r}: {error}") from None
    terms = tuple((factor,) for factor in inputs)
    return NonlinearFormula(text, response, False, terms, (), residual.smooths, (), root, formulas)


def _parse_parameter(name: str, parameters: Mapping[str, str]) -> Formula:
    if not isinstance(name, str) or quote_name(name) != name:
        raise ValueError(f"A parameter's name must be one word, not {name!r}.")
    formula = Formula.parse(parameters[name])
    if formula.response:
        raise ValueError(f'The formula of {name!r} takes no left side: write "~ 1" or "~ x".')
    if not (formula.intercept or formula.columns):
        raise ValueError(f"The formula of {name!r} has no terms.")
    for column in formula.columns:
        if column in parameters:
            raise ValueError(
                f"The formula of {name!r} may use only columns, not the parameter {column!r}."
            )
    return formula


def _find_residual_term(tokens: list[str]) -> int:
    """The index of the summand ar(), which describes the residuals; or the number of tokens."""
    indices = (i for i in range(len(tokens)) if tokens[i : i + 3] == ["+", "ar", "("])
    return next(indices, len(tokens))


def _parse_right_side(tokens: list[str]) -> Expression:
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        is_term = token in TERM_OPTIONS and following == "("
        if is_term or (token == "1" and following in ("|", "||")) or token == "||":
            raise ValueError(
                "With parameters= the right side is arithmetic. Put group terms, offset() and "
                'calls such as s() in the formula of a parameter, as in {"a": "~ 1 + (1 | g)"}.'
            )
    return Expression.parse(tokens)


def _convert_node(node: ast.expr, parameters: list[str], inputs: list[Expression]) -> Operation:
    """Appends to `inputs` each new subexpression that reads only columns."""
    expression = Expression.from_tree(node)
    text = expression.text
    if expression.column in parameters:
        return Operation("operand", value=parameters.index(text), text=text)
    if (constant := evaluate_constant(node)) is not None:
        return Operation("constant", value=constant, text=text)
    if set(expression.columns).isdisjoint(parameters):
        if expression.column or expression.is_boolean:  # a design would read these as categories
            expression = Expression.from_tree(ast.UnaryOp(ast.UAdd(), node))
        if expression not in inputs:
            inputs.append(expression)
        return Operation("operand", value=len(parameters) + inputs.index(expression), text=text)
    function: Any
    function, children = split_operation(node)
    if isinstance(node, ast.Call):
        function, children = get_function_name(node), node.args
    if function in ("I", ast.UAdd):
        return _convert_node(children[0], parameters, inputs)
    if function not in (*ELEMENTWISE, *ARITHMETIC_OPERATORS, *_ORDERINGS):
        raise ValueError(
            f"{text} applies only to columns. A parameter takes arithmetic, <, > and elementwise "
            "functions; a group term belongs in its own formula."
        )
    operands = tuple(_convert_node(child, parameters, inputs) for child in children)
    has_learned_exponent = function is ast.Pow and not set(parameters).isdisjoint(
        Expression.from_tree(children[1]).columns
    )
    return Operation(_LEARNED_POWER if has_learned_exponent else function, operands, text=text)
