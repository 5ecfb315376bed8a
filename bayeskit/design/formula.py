"""Formula text as terms: Wilkinson's algebra, with lme4's group terms."""

import ast
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate
from math import prod

from bayeskit.design.bases import Basis
from bayeskit.design.column_types import Comparator
from bayeskit.design.expression import CallInput, Expression, get_column_name, is_name, tokenize
from bayeskit.design.functions import BASES, BOOLEAN_OPERATORS, SMOOTH_FUNCTIONS, STANDARDIZERS
from bayeskit.design.response import Response

MAX_LENGTH = 50_000
MAX_NESTING = 20
MAX_WIDTH = 5_000
MAX_ORDER = 8
_MAX_PRODUCTS = 10 * MAX_WIDTH  # duplicates included, so that parsing is always fast

type Term = tuple[Expression, ...]


@dataclass(frozen=True)
class Grouping:
    """One group term as written: `terms` vary by the combinations of the columns `by`."""

    intercept: bool
    terms: tuple[Term, ...]
    by: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A parsed formula. It needs no data, and holds nothing that can run as code.

    >>> formula = Formula.parse("log(y) ~ x * z + (1 | g)")
    >>> formula.response.column, formula.columns
    ('y', ('x', 'z', 'g'))
    """

    text: str
    response: Response | None = field(repr=False)
    intercept: bool = field(repr=False)
    terms: tuple[Term, ...] = field(repr=False)
    groupings: tuple[Grouping, ...] = field(repr=False)
    smooths: tuple[Expression, ...] = field(repr=False)
    offsets: tuple[Expression, ...] = field(repr=False)

    @staticmethod
    def parse(text: str) -> Formula:
        if not isinstance(text, str):
            raise ValueError(f'A formula is text such as "y ~ x", not {type(text).__name__}.')
        try:
            return _parse(text)
        except ValueError as error:
            shown = text if len(text) <= 80 else f"{text[:77]}..."
            raise ValueError(f"In the formula {shown!r}: {error}") from None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that the right side reads."""
        names = [name for factor in self._factors for name in factor.columns]
        return tuple(dict.fromkeys([*names, *self.group_columns]))

    @cached_property
    def group_columns(self) -> tuple[str, ...]:
        """The columns whose labels are groups, in group terms and in the options of calls."""
        names = [name for grouping in self.groupings for name in grouping.by]
        names += [factor.text for _, kind, factor in self.call_inputs if kind == "group"]
        return tuple(dict.fromkeys(names))

    @cached_property
    def call_inputs(self) -> tuple[CallInput, ...]:
        return tuple(call_input for call in self.smooths for call_input in call.inputs)

    @property
    def labels(self) -> set[str]:
        """The columns that are labels whatever they hold: groups, and those inside C()."""
        inside = (f.arguments[0].column for f in self.term_factors if f.function == "C")
        return {*filter(None, inside), *self.group_columns}

    @cached_property
    def term_factors(self) -> tuple[Expression, ...]:
        """The distinct factors of the fixed terms, the group terms' slopes and the calls."""
        terms = [*self.terms, *(term for grouping in self.groupings for term in grouping.terms)]
        factors = [factor for term in terms for factor in term]
        factors += [factor for _, kind, factor in self.call_inputs if kind in ("factor", "ordered")]
        return tuple(dict.fromkeys(factors))

    @cached_property
    def standardizer_calls(self) -> tuple[Expression, ...]:
        """The distinct calls of center() and scale(), each after those in its argument."""
        return tuple(part for part in self._subexpressions if part.function in STANDARDIZERS)

    @cached_property
    def text_comparisons(self) -> dict[str, list[tuple[Comparator, str]]]:
        """The operator and the literal of each comparison with text, by column name."""
        comparisons: dict[str, list[tuple[Comparator, str]]] = {}
        for part in self._subexpressions:
            match part.tree:
                case ast.Compare(left, [op], [ast.Constant(str(literal))]):
                    comparison = BOOLEAN_OPERATORS[type(op)], literal
                    comparisons.setdefault(str(get_column_name(left)), []).append(comparison)
        return comparisons

    @cached_property
    def _subexpressions(self) -> tuple[Expression, ...]:
        parts = (part for factor in self._factors for part in factor.iterate_subexpressions())
        return tuple(dict.fromkeys(parts))

    @property
    def _factors(self) -> list[Expression]:
        terms = [*self.terms, self.smooths, self.offsets]
        terms += [term for grouping in self.groupings for term in grouping.terms]
        return list(dict.fromkeys(factor for term in terms for factor in term))


def check_width(width: int, advice: str = "Use fewer interactions or smaller bases.") -> None:
    if width > MAX_WIDTH:
        raise ValueError(f"The terms expand past the limit of {MAX_WIDTH:,} columns. {advice}")


@lru_cache(maxsize=128)
def _parse(text: str) -> Formula:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"It is longer than the limit of {MAX_LENGTH:,} characters.")
    tokens = tokenize(text)
    depths = list(accumulate((token in "([") - (token in ")]") for token in tokens))
    if tokens.count("~") != 1:
        raise ValueError('It needs one "~" between the response and the terms, as in "y ~ x".')
    tilde = tokens.index("~")
    if min(depths) < 0 or depths[tilde] or depths[-1]:
        raise ValueError("Its brackets don't match.")
    if max(depths) > MAX_NESTING:
        raise ValueError(f"Its brackets nest deeper than the limit of {MAX_NESTING}.")
    response = _parse_response(tokens[:tilde])
    parser = _Parser(tokens[tilde + 1 :])
    right = parser.parse_sum()
    parser.expect_token("")
    formula = Formula(
        text,
        response,
        right.intercept is not False,
        right.sort_terms(),
        tuple(part for part in right.extras if isinstance(part, Grouping)),
        right.find_calls(*SMOOTH_FUNCTIONS),
        right.find_calls("offset"),
    )
    terms = [*formula.terms, *(term for group in formula.groupings for term in group.terms)]
    widths = {factor: _compute_min_width(factor) for factor in formula.term_factors}
    check_width(sum(prod(widths[factor] for factor in term) for term in terms))
    if response and response.column in formula.columns:
        raise ValueError(f"The response {response.column!r} can't also be a predictor.")
    return formula


def _parse_response(tokens: list[str]) -> Response | None:
    if not tokens:
        return None
    if "|" in tokens or tokens[:2] == ["cbind", "("]:
        raise ValueError(
            "Trials, known errors and censoring belong to the likelihood, as in "
            'Binomial(trials="n") or Normal(sigma="se"); the left side is one column.'
        )
    return Response.from_expression(Expression.parse(tokens))


def _compute_min_width(factor: Expression) -> int:
    return Basis(factor.function, factor.options).width if factor.function in BASES else 1


@dataclass
class _Sum:
    """Part of a right side. Group terms, gp() and offset() are extras: they only add."""

    terms: dict[frozenset[Expression], Term] = field(default_factory=dict)
    extras: dict[Grouping | Expression, None] = field(default_factory=dict)
    intercept: bool | None = None

    def add(self, other: _Sum) -> _Sum:
        for key, term in other.terms.items():
            self.terms.setdefault(key, term)
        self.extras |= other.extras
        if other.intercept is not None:
            self.intercept = other.intercept
        check_width(len(self.terms) + len(self.extras))
        return self

    def remove(self, other: _Sum) -> None:
        for key in other.terms:
            self.terms.pop(key, None)
        for extra in other.extras:
            self.extras.pop(extra, None)
        if other.intercept is not None:
            self.intercept = not other.intercept

    def sort_terms(self) -> tuple[Term, ...]:
        return tuple(sorted(self.terms.values(), key=len))

    def find_calls(self, *names: str) -> tuple[Expression, ...]:
        return tuple(e for e in self.extras if isinstance(e, Expression) and e.function in names)


class _Parser:
    """Recursive descent, from the loosest operator to the tightest: + -, * /, :, ^."""

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = [*tokens, ""]
        self.index = 0
        self.product_count = 0

    def accept_token(self, *expected: str) -> str | None:
        token = self.tokens[self.index]
        if token not in expected:
            return None
        self.index += 1
        return token

    def expect_token(self, expected: str) -> None:
        token = self.tokens[self.index]
        if self.accept_token(expected) is None:
            raise _make_token_error(token)

    def parse_sum(self) -> _Sum:
        total = _Sum()
        sign: str | None = self.accept_token("+", "-") or "+"
        while sign:
            (total.add if sign == "+" else total.remove)(self.parse_product())
            sign = self.accept_token("+", "-")
        return total

    def parse_product(self) -> _Sum:
        left = self.parse_interaction()
        while sign := self.accept_token("*", "/"):
            right = self.parse_interaction()
            if sign == "*":
                crossed = self.cross_terms(left, right)
                left.add(right).add(crossed)
            else:
                parents = tuple(dict.fromkeys(f for term in left.terms.values() for f in term))
                whole = _Sum({frozenset(parents): parents}, left.extras, left.intercept)
                left.add(self.cross_terms(whole, right))
        return left

    def parse_interaction(self) -> _Sum:
        left = self.parse_power()
        while self.accept_token(":"):
            left = self.cross_terms(left, self.parse_power())
        return left

    def parse_power(self) -> _Sum:
        base = self.parse_atom()
        if not self.accept_token("^", "**"):
            return base
        order = self.accept_token(*map(str, range(1, MAX_ORDER + 1)))
        if order is None or len(base.terms) < 2:
            raise ValueError(
                f"Between terms, (a + b + c)^2 means their interactions, up to order {MAX_ORDER}. "
                "For a power of a column write I(x**2)."
            )
        total = _Sum().add(base)
        for _ in range(int(order) - 1):
            total.add(self.cross_terms(total, base))
        return total

    def cross_terms(self, left: _Sum, right: _Sum) -> _Sum:
        if any(side.extras or side.intercept is not None for side in (left, right)):
            raise ValueError(
                "0, 1, group terms, offset() and calls such as gp() can only be added, not "
                "interacted. For arithmetic write I(...), and for a curve in each level of g, "
                "gp(x, by=g)."
            )
        self.product_count += len(left.terms) * len(right.terms)
        check_width(self.product_count * MAX_WIDTH // _MAX_PRODUCTS)
        crossed = _Sum()
        for a in left.terms.values():
            for b in right.terms.values():
                term = tuple(dict.fromkeys(a + b))
                if len(term) > MAX_ORDER:
                    raise ValueError(f"An interaction may join at most {MAX_ORDER} factors.")
                crossed.terms.setdefault(frozenset(term), term)
        return crossed

    def parse_atom(self) -> _Sum:
        if number := self.accept_token("0", "1"):
            return _Sum(intercept=number == "1")
        if self.accept_token("("):
            inner = self.parse_sum()
            if bar := self.accept_token("|", "||"):
                inner = _build_group_terms(inner, self.parse_sum(), correlated=bar == "|")
            self.expect_token(")")
            return inner
        factor = self.parse_factor()
        if factor.function in (*SMOOTH_FUNCTIONS, "offset"):
            return _Sum(extras={factor: None})
        return _Sum({frozenset([factor]): (factor,)})

    def parse_factor(self) -> Expression:
        start = self.index
        if not is_name(self.tokens[start]):
            raise _make_token_error(self.tokens[start])
        self.index += 1
        depth = 1 if self.accept_token("(") else 0
        while depth:
            token = self.tokens[self.index]
            if not token:
                raise _make_token_error(token)
            depth += (token == "(") - (token == ")")
            self.index += 1
        factor = Expression.parse(self.tokens[start : self.index])
        if not all(argument.columns for argument in factor.arguments):
            raise ValueError(f"{factor.text} uses no column.")
        if not isinstance(factor.options.get("reference", ""), str | int | float):
            raise ValueError(f"The reference in {factor.text} must be one level.")
        return factor


def _build_group_terms(effects: _Sum, factors: _Sum, correlated: bool) -> _Sum:
    intercept = effects.intercept is not False
    if effects.extras or not (intercept or effects.terms):
        raise ValueError("Before the bar of a group term come 1 or slopes, as in (1 + x | g).")
    groupings = _Sum()
    for term in factors.terms.values():
        parts = [f.arguments[0] if f.function == "C" else f for f in term]
        by = tuple(part.column or "" for part in parts)
        groupings.extras[Grouping(intercept, effects.sort_terms(), by, correlated)] = None
        check_width(len(groupings.extras) * len(effects.terms))
    are_columns = all(isinstance(g, Grouping) and all(g.by) for g in groupings.extras)
    if not are_columns or not factors.terms or factors.extras or factors.intercept is not None:
        raise ValueError("After the bar of a group term come columns: g, a:b or a/b.")
    return groupings


def _make_token_error(token: str) -> ValueError:
    if not token:
        return ValueError("A term is missing at the end.")
    if token in ("|", "||"):
        return ValueError("A group term needs its own brackets, as in (1 | g).")
    if is_name(token):
        return ValueError(
            f"{token!r} needs an operator before it. Put backticks around a name with spaces."
        )
    return ValueError(
        f"{token!r} is not valid among the terms. Put arithmetic and comparisons in I(...), "
        "and backticks around an unusual column name."
    )
