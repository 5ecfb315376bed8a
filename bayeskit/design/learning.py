"""Learning a design's state from training rows, with the checks that apply only when fitting."""

import ast
from dataclasses import replace

import numpy as np
import pandas as pd

from bayeskit.design import dates, frames
from bayeskit.design.bases import Basis, BasisParameters
from bayeskit.design.column_types import ColumnType
from bayeskit.design.expression import Expression
from bayeskit.design.formula import Formula
from bayeskit.design.functions import BASES
from bayeskit.design.levels import (
    factorise,
    factorise_jointly,
    match_levels,
    refuse_rounded_labels,
    refuse_unordered_labels,
)
from bayeskit.design.scales import Weights, compute_sd, is_constant
from bayeskit.design.state import DesignState, list_group_keys
from bayeskit.design.text_checks import check_text_is_categorical


class DesignLearner:
    """Builds the `DesignState` of a formula.

    Parameters
    ----------
    formula : Formula
        The parsed formula.
    frame : pandas.DataFrame
        The training rows.
    weights : ndarray of shape (rows,), optional
        The number of times that each row counts.
    """

    def __init__(self, formula: Formula, frame: pd.DataFrame, weights: Weights = None) -> None:
        if len(frame) == 0:
            raise ValueError("The data has no rows.")
        self.formula, self.frame, self.state = formula, frame, DesignState()
        self.weights = weights

    @np.errstate(all="ignore")
    def learn_state(self) -> DesignState:
        """Learn each entry after those that it depends on, and return the state."""
        formula, frame, state, evaluator = (
            self.formula,
            self.frame,
            self.state,
            self.state.evaluator,
        )
        for name in formula.columns:
            evaluator.column_types[name] = self._learn_column_type(name)
        for call in formula.standardizer_calls:
            assert isinstance(call.tree, ast.Call)
            x = evaluator.evaluate(Expression.from_tree(call.tree.args[0]), frame)
            evaluator.standardizers[call.text] = self.learn_standardizer(call, x)
        for factor in formula.term_factors:
            if factor.function in BASES:
                x = evaluator.evaluate(factor.arguments[0], frame)
                try:
                    parameters = self.learn_basis(Basis(factor.function, factor.options), x)
                except ValueError as error:
                    raise ValueError(f"Can't build {factor.text}: {error}.") from None
                state.basis_parameters[factor.text] = parameters
            elif factor.is_categorical or (
                factor.column
                and not frames.holds_quantities(frames.get_column(frame, factor.column))
            ):
                state.factor_levels[factor.text] = self._learn_levels(factor)
        for key in list_group_keys(formula):
            _, state.group_levels[key] = factorise_jointly(
                [frames.get_complete_column(frame, n) for n in key]
            )
        return state

    def check_columns(self) -> None:
        """Raise if the learned state reads a training column in a way that was not intended."""
        for name, comparisons in self.formula.text_comparisons.items():
            for comparator, literal in comparisons:
                self.state.evaluator.column_types[name].check_comparison(name, comparator, literal)
        for name in sorted(self.formula.labels):
            refuse_rounded_labels(frames.get_column(self.frame, name))
        for _, kind, factor in self.formula.call_inputs:
            if kind == "number":
                self.state.evaluator.evaluate(factor, self.frame)
            elif kind == "ordered":
                refuse_unordered_labels(frames.get_column(self.frame, factor.columns[0]))
        for factor in (*self.formula.term_factors, *self.formula.offsets):
            if not factor.column and factor.function not in (*BASES, "C"):
                for argument in factor.arguments:
                    self.state.evaluator.evaluate(argument, self.frame)
            if factor.column and (levels := self.state.factor_levels.get(factor.text)) is not None:
                check_text_is_categorical(frames.get_column(self.frame, factor.column), levels)

    def learn_standardizer(self, call: Expression, x: np.ndarray) -> tuple[float, float]:
        """Return the center and scale of center(x) or scale(x)."""
        if not is_constant(x):
            scale = compute_sd(x, self.weights, ddof=1) if call.function == "scale" else 1.0
            return float(np.average(x, weights=self.weights)), scale
        if call.function == "center" and x.min() == x.max():
            return float(x[0]), 1.0  # the mean can have rounding error
        raise ValueError(
            f"Can't compute {call.text}: its argument is {x[0]:g} in every row, up to rounding "
            "error. Remove it from the formula."
        )

    def learn_basis(self, basis: Basis, x: np.ndarray) -> BasisParameters:
        """Return the knots or recurrence coefficients of a basis."""
        basis.check_support(x)
        return basis.learn_parameters(x, weights=self.weights)

    def parse_date_literal(self, column_type: ColumnType, literal: pd.Series) -> pd.Series:
        """Return the time that a literal in the formula denotes, in its column's zone."""
        return column_type.convert(literal)

    def _learn_column_type(self, name: str) -> ColumnType:
        comparisons = self.formula.text_comparisons.get(name, [])
        values = frames.get_column(self.frame, name)
        column_type = ColumnType.learn(values, [comparator for comparator, _ in comparisons])
        if column_type.kind != "date":
            return column_type
        date_literals = {}
        for _, text in comparisons:
            try:
                time = self.parse_date_literal(column_type, pd.Series([text], [text], name=name))
            except ValueError:
                offset = "with a UTC offset" if column_type.is_zone_aware else "with no UTC offset"
                raise ValueError(
                    f"Column {name!r} can't be compared with {text!r}. Write an ISO 8601 date or "
                    f"time, {offset}."
                ) from None
            date_literals[text] = float(dates.to_epoch_days(time)[0])
        return replace(column_type, date_literals=date_literals)

    def _learn_levels(self, factor: Expression) -> pd.Index:
        _, levels = factorise(self.state.evaluator.evaluate_labels(factor.arguments[0], self.frame))
        if (reference := factor.options.get("reference")) is None:
            return levels
        (index,) = match_levels(pd.Index([reference]), levels)
        if index < 0:
            hint = frames.suggest_names(str(reference), map(str, levels))
            raise ValueError(f"The reference in {factor.text} is not a level. {hint}")
        return levels[[index]].append(levels.delete(index))
