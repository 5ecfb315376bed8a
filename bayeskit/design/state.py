"""Everything that a design learns from its training rows, and its serialized form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.design.bases import Basis, BasisParameters
from bayeskit.design.column_types import KINDS, ColumnType
from bayeskit.design.dates import parse_time_zone
from bayeskit.design.evaluation import Evaluator
from bayeskit.design.formula import Formula
from bayeskit.design.functions import BASES
from bayeskit.design.packing import pack_levels, unpack_levels


@dataclass(frozen=True, eq=False)
class DesignState:
    """The learned part of a design. It holds no training rows.

    Parameters
    ----------
    evaluator : Evaluator
        The column types, centers and scales.
    factor_levels : dict
        The levels of each categorical factor, reference first, by the factor's text.
    basis_parameters : dict
        The knots or recurrence coefficients of each basis, by the factor's text.
    group_levels : dict
        The levels of each grouping column and of each combination of them, by column names.
    """

    evaluator: Evaluator = field(default_factory=Evaluator)
    factor_levels: dict[str, pd.Index] = field(default_factory=dict)
    basis_parameters: dict[str, BasisParameters] = field(default_factory=dict)
    group_levels: dict[tuple[str, ...], pd.Index] = field(default_factory=dict)

    def pack(self) -> dict[str, Any]:
        """Convert to JSON values and arrays. Names from the data are values, never keys."""
        return {
            "columns": [
                {"name": name, **_pack_column_type(column_type)}
                for name, column_type in self.evaluator.column_types.items()
            ],
            "standardizers": [
                {"call": call, "center": center, "scale": scale}
                for call, (center, scale) in self.evaluator.standardizers.items()
            ],
            "factors": [
                {"factor": factor, "levels": pack_levels(levels)}
                for factor, levels in self.factor_levels.items()
            ],
            "bases": [{"factor": text, **arrays} for text, arrays in self.basis_parameters.items()],
            "groups": [
                {"columns": list(columns), "levels": pack_levels(levels)}
                for columns, levels in self.group_levels.items()
            ],
        }

    @classmethod
    def unpack(cls, formula: Formula, packed: Mapping[str, Any]) -> DesignState:
        """Read and validate the entries of `packed` that `formula` needs."""
        columns = {entry["name"]: entry for entry in packed["columns"]}
        standardizers = {entry["call"]: entry for entry in packed["standardizers"]}
        factors = {entry["factor"]: entry["levels"] for entry in packed["factors"]}
        bases = {entry["factor"]: entry for entry in packed["bases"]}
        groups = {tuple(entry["columns"]): entry["levels"] for entry in packed["groups"]}
        state = cls()
        for name in formula.columns:
            literals = [literal for _, literal in formula.text_comparisons.get(name, ())]
            state.evaluator.column_types[name] = _unpack_column_type(columns[name], literals)
        for call in formula.standardizer_calls:
            center, scale = (float(standardizers[call.text][key]) for key in ("center", "scale"))
            if not (np.isfinite(center) and 0 < scale < np.inf):
                raise ValueError(f"{call.text} has center {center} and scale {scale}")
            state.evaluator.standardizers[call.text] = center, scale
        for factor in formula.term_factors:
            if factor.function in BASES:
                basis = Basis(factor.function, factor.options)
                state.basis_parameters[factor.text] = _unpack_basis(bases[factor.text], basis)
            elif factor.is_categorical or (factor.column and factor.text in factors):
                state.factor_levels[factor.text] = _unpack_nonempty_levels(factors[factor.text])
        for key in list_group_keys(formula):
            state.group_levels[key] = _unpack_nonempty_levels(groups[key])
        return state


def list_group_keys(formula: Formula) -> list[tuple[str, ...]]:
    """Return the keys of `DesignState.group_levels`."""
    keys = [(name,) for name in formula.group_columns]
    return list(dict.fromkeys([*keys, *(grouping.by for grouping in formula.groupings)]))


def _pack_column_type(column_type: ColumnType) -> dict[str, Any]:
    return {
        "kind": column_type.kind,
        "is_zone_aware": column_type.is_zone_aware,
        "time_zone": column_type.time_zone,
        "order": None if column_type.order is None else pack_levels(column_type.order),
        "date_literals": [[text, days] for text, days in column_type.date_literals.items()],
    }


def _unpack_column_type(packed: Mapping[str, Any], literals: list[str]) -> ColumnType:
    kind, zone = packed["kind"], packed["time_zone"]
    if kind not in KINDS or (zone is not None and parse_time_zone(zone) is None):
        raise ValueError(f"column {packed['name']!r} has kind {kind!r} and time zone {zone!r}")
    order = None if packed["order"] is None else _unpack_nonempty_levels(packed["order"])
    days = dict(packed["date_literals"])
    date_literals = {text: float(days[text]) for text in literals if kind == "date"}
    return ColumnType(kind, bool(packed["is_zone_aware"]), zone, order, date_literals)


def _unpack_basis(packed: Mapping[str, Any], basis: Basis) -> BasisParameters:
    parameters = {}
    for name, size in basis.parameter_sizes.items():
        values = parameters[name] = np.asarray(packed[name], dtype=float)
        if values.shape != (size,) or not np.isfinite(values).all():
            raise ValueError(f"{name} of {packed['factor']} must be {size} finite numbers")
        if name == "knots" and (np.diff(values) < 0).any():
            raise ValueError(f"knots of {packed['factor']} must be sorted")
    return parameters


def _unpack_nonempty_levels(packed: Mapping[str, Any]) -> pd.Index:
    if (levels := unpack_levels(packed)).empty:
        raise ValueError("a list of levels is empty")
    return levels
