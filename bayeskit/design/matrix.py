"""A formula learned on training rows, and the arrays it makes from any rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.design import frames
from bayeskit.design.bases import Basis
from bayeskit.design.expression import CallInput, Expression
from bayeskit.design.factors import CategoricalFactor, Factor, NumericFactor
from bayeskit.design.formula import Formula, Grouping
from bayeskit.design.functions import BASES
from bayeskit.design.groups import GroupTerm
from bayeskit.design.layout import Layout
from bayeskit.design.learning import DesignLearner
from bayeskit.design.state import DesignState


@dataclass(frozen=True)
class SmoothTerm:
    """A call such as gp(x, z, by=g).

    `Encoded.smooths[index]` holds its positional inputs, which `names` lists, and
    `Encoded.column_options[index]` the options that name a column. A categorical input is encoded
    as indices into `levels[key]`, where the key is its position or its option's name.
    """

    label: str
    names: tuple[str, ...]
    function: str
    options: dict[str, Any]
    index: int
    levels: dict[int | str, pd.Index]
    reads_dates: bool


@dataclass(frozen=True, eq=False)
class GroupRows:
    """Row i gets Z[i] · effects[codes[i]]."""

    codes: np.ndarray
    Z: np.ndarray


@dataclass(frozen=True, eq=False)
class Encoded:
    """Rows as arrays. X has no intercept column."""

    X: np.ndarray
    offset: np.ndarray
    smooths: tuple[np.ndarray, ...] = ()
    groups: tuple[GroupRows, ...] = ()
    column_options: tuple[dict[str, np.ndarray], ...] = ()
    row_labels: pd.Index | None = None
    weights: np.ndarray | None = None
    """For weighted training rows, the number of times that each counts in a learned statistic."""


@dataclass(frozen=True, eq=False)
class Design:
    """A formula with the levels, knots and centres of its training rows.

    >>> frame = pd.DataFrame({"x": [1.0, 2.0, 3.0], "g": ["a", "b", "a"]})
    >>> design = Design.learn(Formula.parse("~ center(x) + g"), frame)
    >>> design.names
    ('center(x)', 'g[T.b]')
    >>> design.encode(pd.DataFrame({"x": [5], "g": ["b"]})).X
    array([[3., 1.]])
    """

    formula: Formula
    groups: tuple[GroupTerm, ...]
    _factors: tuple[Factor, ...] = field(repr=False)
    _layouts: tuple[Layout, ...] = field(repr=False)  # X, then each group term's Z
    _state: DesignState = field(repr=False)

    @classmethod
    def learn(
        cls,
        formula: Formula,
        frame: pd.DataFrame,
        *,
        categories: str = "contrasts",
        weights: np.ndarray | None = None,
    ) -> Design:
        """Learn the column types, levels, knots, centers and scales of the training rows.

        Parameters
        ----------
        formula : Formula
            The parsed formula.
        frame : pandas.DataFrame
            The training rows.
        categories : {"contrasts", "codes"}
            With "codes", a category is one column of integer codes, which a kernel needs.
        weights : ndarray of shape (rows,), optional
            The number of times that each row counts.

        Returns
        -------
        Design
        """
        learner = DesignLearner(formula, frame, weights)
        state = learner.learn_state()
        learner.check_columns()
        for label, levels in state.factor_levels.items():
            if len(levels) < 2 and categories == "contrasts":
                raise ValueError(
                    f"{label} has the single level {str(levels[0])!r}, so it has no contrasts. "
                    "Remove it from the formula."
                )
        return cls._from_state(formula, state, categories)

    @classmethod
    def restore(
        cls, formula: Formula, state: Mapping[str, Any], *, categories: str = "contrasts"
    ) -> Design:
        """Rebuild a design without its training rows.

        Parameters
        ----------
        formula : Formula
            The formula that the design was learned with.
        state : mapping
            The result of `Design.state`.
        categories : {"contrasts", "codes"}
            As given to `Design.learn`.

        Returns
        -------
        Design
            A design that encodes rows exactly as the original does.
        """
        try:
            unpacked = DesignState.unpack(formula, state)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"The design state is invalid: {error!r}.") from error
        return cls._from_state(formula, unpacked, categories)

    def state(self) -> dict[str, Any]:
        """Serialize everything that was learned from the training rows.

        Returns
        -------
        dict
            JSON values and NumPy arrays under the keys "columns", "standardizers", "factors",
            "bases" and "groups".
        """
        return self._state.pack()

    @classmethod
    def _from_state(cls, formula: Formula, state: DesignState, categories: str) -> Design:
        if categories not in ("contrasts", "codes"):
            raise ValueError(f'categories must be "contrasts" or "codes", not {categories!r}.')
        factors = {f: _build_factor(f, state, categories == "codes") for f in formula.term_factors}
        layouts, groups = [Layout.from_terms(formula.terms, formula.intercept, factors)], []
        for grouping in formula.groupings:
            layout = Layout.from_terms(grouping.terms, grouping.intercept, factors)
            layouts.append(layout.prepend_constant("1") if grouping.intercept else layout)
            groups.append(_build_group_term(grouping, layouts[-1].names, state))
        effects = Counter((name, frozenset(g.columns)) for g in groups for name in g.names)
        for (name, by), count in effects.items():
            if count > 1:
                raise ValueError(
                    f"The effect ({name} | {':'.join(sorted(by))}) appears twice. (x | g) has an "
                    "intercept of its own; (0 + x | g) has none."
                )
        return cls(formula, tuple(groups), tuple(factors.values()), tuple(layouts), state)

    @property
    def dates(self) -> frozenset[str]:
        """The names of the columns that hold dates."""
        column_types = self._state.evaluator.column_types
        return frozenset(name for name in column_types if column_types[name].kind == "date")

    @property
    def intercept(self) -> bool:
        return self.formula.intercept

    @property
    def names(self) -> tuple[str, ...]:
        return self._layouts[0].names

    @property
    def smooths(self) -> tuple[SmoothTerm, ...]:
        return tuple(
            SmoothTerm(
                call.text,
                tuple(argument.text for argument in call.arguments),
                str(call.function),
                call.options,
                index,
                {
                    call_input.key: encoder.levels
                    for call_input in call.inputs
                    if not isinstance(encoder := self._build_encoder(call_input), NumericFactor)
                },
                any(argument.column in self.dates for argument in call.arguments),
            )
            for index, call in enumerate(self.formula.smooths)
        )

    def _build_encoder(self, call_input: CallInput) -> Factor | GroupTerm:
        _, kind, factor = call_input
        if kind == "group":
            return _build_group_term(Grouping(True, (), (factor.text,), False), (), self._state)
        if kind == "number":
            return NumericFactor(factor.text, factor)
        return _build_factor(factor, self._state, as_codes=True)

    @property
    def levels(self) -> dict[str, pd.Index]:
        """The levels behind each design column of integer codes."""
        categorical = (f for f in self._factors if isinstance(f, CategoricalFactor))
        return {factor.label: factor.levels for factor in categorical if factor.as_codes}

    def encode(self, frame: pd.DataFrame) -> Encoded:
        """Convert rows to arrays. A row's values do not depend on the other rows.

        Parameters
        ----------
        frame : pandas.DataFrame
            Rows with every column of the formula's right side.

        Returns
        -------
        Encoded
        """
        evaluator, converted = self._state.evaluator, frame.copy(deep=False)
        for name, column_type in evaluator.column_types.items():
            values = frames.get_column(frame, name)
            if (converted_values := column_type.convert(values)) is not values:
                converted[name] = converted_values

        def encode_input(call_input: CallInput) -> np.ndarray:
            if isinstance(encoder := self._build_encoder(call_input), GroupTerm):
                return encoder.codes(frame)
            return encoder.encode(converted, evaluator)(0)

        with np.errstate(all="ignore"):
            columns = {factor: factor.encode(converted, evaluator) for factor in self._factors}
            X, *slopes = [layout.build_matrix(columns, frame.index) for layout in self._layouts]
        offset = np.zeros(len(frame))
        for call in self.formula.offsets:
            offset += evaluator.evaluate(call.arguments[0], converted)
        inputs = [{i.key: encode_input(i) for i in call.inputs} for call in self.formula.smooths]
        return Encoded(
            X,
            offset,
            tuple(np.column_stack([x for k, x in c.items() if isinstance(k, int)]) for c in inputs),
            tuple(GroupRows(g.codes(frame), Z) for g, Z in zip(self.groups, slopes, strict=True)),
            tuple({k: x for k, x in c.items() if isinstance(k, str)} for c in inputs),
            frame.index,
        )


def _build_factor(factor: Expression, state: DesignState, as_codes: bool) -> Factor:
    label, (source,) = factor.text, factor.arguments
    if factor.function in BASES:
        basis = Basis(factor.function, factor.options)
        return NumericFactor(label, source, basis, state.basis_parameters[label])
    if label in state.factor_levels:
        return CategoricalFactor(label, source, state.factor_levels[label], as_codes)
    return NumericFactor(label, source)


def _build_group_term(grouping: Grouping, names: tuple[str, ...], state: DesignState) -> GroupTerm:
    return GroupTerm(
        ":".join(grouping.by),
        names,
        grouping.correlated and len(names) > 1,
        state.group_levels[grouping.by],
        grouping.by,
        tuple(state.evaluator.column_types[name] for name in grouping.by),
        tuple(state.group_levels[name,] for name in grouping.by),
    )
