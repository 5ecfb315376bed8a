"""Arithmetic on columns, parsed and checked against an allow-list, never run as Python."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bayeskit.design import frames
from bayeskit.design.functions import (
    ALIASES,
    ARITHMETIC_OPERATORS,
    BOOLEAN_OPERATORS,
    ELEMENTWISE,
    POSITIONAL,
    SMOOTH_FUNCTIONS,
    STANDARDIZERS,
    TERM_OPTIONS,
    InputKind,
)

MAX_EXPRESSION_TOKENS = 200

_WORD = r"[^\W\d][\w.]*"
_NAME = re.compile(rf"{_WORD}|`[^`]+`")
_TOKEN = re.compile(
    rf"""{_NAME.pattern}
    | (?:[0-9]{{1,30}}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?
    | '[^'\\\n]*' | "[^"\\\n]*"
    | \*\* | // | \|\| | [<>=!]= | [-+*/%^:~|&!<>=(),\[\]]
    | (?P<stray>\S)""",
    re.VERBOSE,
)
# R's operators are read with R's precedence, so that `x > 0 & z > 0` means what it seems to.
_AS_PYTHON = {"^": "**", "&": "and", "|": "or", "!": "not", "TRUE": "True", "FALSE": "False"}
_AS_PYTHON |= {word: word for word in _AS_PYTHON.values()}
_PI = "np.pi"


def tokenize(text: str) -> list[str]:
    tokens = []
    for match in _TOKEN.finditer(text):
        if match["stray"]:
            raise ValueError(
                f"{match[0]!r} at position {match.start() + 1} is not allowed. List the columns by "
                "name, and put backticks around a name that has spaces or signs."
            )
        tokens.append(match[0])
    return tokens


def is_name(token: str) -> bool:
    return _NAME.fullmatch(token) is not None


class CallInput(NamedTuple):
    """An argument of a call such as gp(x, by=g). `key` is its position, or its option's name."""

    key: int | str
    kind: InputKind
    factor: Expression
    """As written, except that an ordered column is inside C()."""


@dataclass(frozen=True)
class Expression:
    """A column, or a call or sum of columns, identified by its normalized text."""

    text: str
    tree: ast.expr = field(compare=False, repr=False)

    @classmethod
    def parse(cls, tokens: Sequence[str]) -> Expression:
        if len(tokens) == 1 and is_name(tokens[0]):
            return cls.from_tree(ast.Name(_normalize_name(tokens[0])))
        if len(tokens) > MAX_EXPRESSION_TOKENS:
            raise ValueError(
                f"One call holds more than the limit of {MAX_EXPRESSION_TOKENS} names, numbers "
                "and signs. Compute it as a column of the data."
            )
        # Python sees placeholders for the names, so that `class` and Sepal.Length can be columns.
        source = [
            _AS_PYTHON.get(token, f"_{index}" if is_name(token) else token)
            for index, token in enumerate(tokens)
        ]
        try:
            tree = ast.parse(" ".join(source), mode="eval").body
        except SyntaxError:
            raise ValueError(f"{' '.join(tokens)!r} is not valid arithmetic.") from None
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = _normalize_name(tokens[int(node.id[1:])])
            elif isinstance(node, ast.keyword) and node.arg:
                node.arg = tokens[int(node.arg[1:])]
        expression = cls.from_tree(tree)
        for part in expression._operands:
            _check_node(part.tree)
        return expression

    @classmethod
    def from_tree(cls, tree: ast.expr) -> Expression:
        return cls(get_column_name(tree) or ast.unparse(tree), tree)

    @property
    def column(self) -> str | None:
        """The column's name, if this is a bare column."""
        return get_column_name(self.tree)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, other than as groups."""
        return tuple(
            dict.fromkeys(n for part in self._operands for n in _iterate_column_names(part.tree))
        )

    @property
    def function(self) -> str | None:
        """The name of the outermost call."""
        return get_function_name(self.tree)

    @property
    def is_boolean(self) -> bool:
        """Whether the values are true or false."""
        match self.tree:
            case ast.Call(args=[inner]) if self.function == "I":
                return Expression.from_tree(inner).is_boolean
        return isinstance(self.tree, ast.Compare | ast.BoolOp) or (
            isinstance(self.tree, ast.UnaryOp) and isinstance(self.tree.op, ast.Not)
        )

    @property
    def is_categorical(self) -> bool:
        """Whether the values are labels whatever the columns hold."""
        return self.is_boolean or self.function == "C"

    @property
    def arguments(self) -> tuple[Expression, ...]:
        """What a term function such as C() or bs() is applied to; for others, the expression."""
        if not isinstance(self.tree, ast.Call) or self.function not in TERM_OPTIONS:
            return (self,)
        if not self.tree.args:
            raise ValueError(f"{self.text} needs a column, as in {self.function}(x).")
        argument_nodes = self.tree.args if self.function in SMOOTH_FUNCTIONS else self.tree.args[:1]
        return tuple(map(Expression.from_tree, argument_nodes))

    @property
    def inputs(self) -> tuple[CallInput, ...]:
        """The arguments of a smooth function that read columns, the positional ones first."""
        if not isinstance(self.tree, ast.Call) or self.function not in SMOOTH_FUNCTIONS:
            return ()
        kinds = SMOOTH_FUNCTIONS[self.function]
        inputs = [
            CallInput(index, kinds.get(POSITIONAL, "number"), argument)
            for index, argument in enumerate(self.arguments)
        ]
        inputs += [
            CallInput(option.arg, kinds[option.arg], Expression.from_tree(option.value))
            for option in self.tree.keywords
            if option.arg and option.arg in kinds
        ]
        return tuple(map(self._normalize_input, inputs))

    def _normalize_input(self, call_input: CallInput) -> CallInput:
        key, kind, factor = call_input
        is_label = kind in ("ordered", "group")
        if not (factor.column if is_label else factor.columns):
            name = key if isinstance(key, str) else "the argument"
            raise ValueError(f"In {self.text}, {name} must be a column's name, without quotes.")
        if kind == "ordered":
            factor = Expression.from_tree(ast.Call(ast.Name("C"), [factor.tree], []))
        return CallInput(key, kind, factor)

    @property
    def _operands(self) -> tuple[Expression, ...]:
        """The arithmetic inside a term function."""
        if self.function not in SMOOTH_FUNCTIONS:
            return self.arguments
        return tuple(
            factor.arguments[0] if kind != "number" and factor.function == "C" else factor
            for _, kind, factor in self.inputs
            if kind != "group"
        )

    @property
    def options(self) -> dict[str, Any]:
        """The further arguments of a term function, which are literals."""
        if not isinstance(self.tree, ast.Call) or self.function not in TERM_OPTIONS:
            return {}
        valid_names = TERM_OPTIONS[self.function]
        positional = self.tree.args[len(self.arguments) :]
        argument_nodes = dict(zip(valid_names, positional, strict=False))
        argument_nodes |= {str(keyword.arg): keyword.value for keyword in self.tree.keywords}
        if len(argument_nodes) < len(positional) + len(self.tree.keywords) or not set(
            argument_nodes
        ) <= set(valid_names):
            raise ValueError(
                f"The options of {self.function}() are: {', '.join(valid_names) or 'none'}."
            )
        input_kinds = SMOOTH_FUNCTIONS.get(self.function, {})
        literals = {key: node for key, node in argument_nodes.items() if key not in input_kinds}
        try:
            return {option: ast.literal_eval(node) for option, node in literals.items()}
        except ValueError:
            raise ValueError(f"The options in {self.text} must be literals.") from None

    def iterate_subexpressions(self) -> Iterator[Expression]:
        """Yield each call and comparison in the arguments, innermost first."""
        for argument in self._operands:
            for node in reversed(list(ast.walk(argument.tree))):
                if isinstance(node, ast.Call | ast.Compare):
                    yield Expression.from_tree(node)


def get_function_name(node: ast.expr) -> str | None:
    match node:
        case ast.Call(func=ast.Name(name)):
            return ALIASES.get(name, name)
    return None


def quote_name(name: str) -> str:
    """A column's name as a formula writes it, with backticks only where it needs them."""
    is_plain = re.fullmatch(_WORD, name) and name != _PI and name not in _AS_PYTHON
    return name if is_plain else f"`{name}`"


def _normalize_name(token: str) -> str:
    """One spelling for each name, so that a term has one label."""
    return quote_name(token.strip("`")) if token.startswith("`") else token


def get_column_name(node: ast.AST) -> str | None:
    return node.id.strip("`") if isinstance(node, ast.Name) and node.id != _PI else None


def _iterate_column_names(node: ast.AST) -> Iterator[str]:
    if name := get_column_name(node):
        yield name
    elif not isinstance(node, ast.Name):
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from _iterate_column_names(child)


def split_operation(node: ast.expr) -> tuple[type, list[ast.expr]]:
    match node:
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return type(op), [left, right]
        case ast.UnaryOp(op, operand):
            return type(op), [operand]
        case ast.BoolOp(op, operands):
            return type(op), operands
    return type(node), []


def _check_node(node: ast.expr) -> None:
    """Refuse everything that `Evaluator` does not interpret."""
    op, operands = split_operation(node)
    match node:
        case ast.Name() | ast.Constant(int() | float()):
            return
        case ast.Compare(left, [_], [ast.Constant(str())]) if get_column_name(left):
            return
        case ast.Call(args=operands, keywords=keywords) if name := get_function_name(node):
            if name in TERM_OPTIONS:
                raise ValueError(f"{name}() makes a whole term, so it can't be part of a call.")
            if name not in ELEMENTWISE and name not in STANDARDIZERS:
                valid_names = [*ELEMENTWISE, *STANDARDIZERS, *TERM_OPTIONS]
                raise ValueError(
                    f"A formula can't call {name}(). {frames.suggest_names(name, valid_names)}"
                )
            count = ELEMENTWISE[name][0] if name in ELEMENTWISE else 1
            if keywords or len(operands) != count:
                raise ValueError(f"{name}() takes {count} argument{'s' * (count > 1)}, unnamed.")
            if name in STANDARDIZERS and not any(_iterate_column_names(node)):
                raise ValueError(f"{ast.unparse(node)} uses no column.")
        case _ if op not in ARITHMETIC_OPERATORS and op not in BOOLEAN_OPERATORS:
            raise ValueError(
                f"{ast.unparse(node)} is not allowed: a formula may use only columns, numbers, "
                "arithmetic, comparisons of two values and the listed functions."
            )
    for operand in operands:
        _check_node(operand)
