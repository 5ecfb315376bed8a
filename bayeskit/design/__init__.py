"""From a formula and a data frame to the arrays that both engines fit."""

from bayeskit.design.conversion import as_frame
from bayeskit.design.formula import Formula
from bayeskit.design.frames import complete_rows, name_rows, numeric_column
from bayeskit.design.groups import GroupTerm
from bayeskit.design.matrix import Design, Encoded, GroupRows, SmoothTerm
from bayeskit.design.packing import pack_levels, unpack_levels
from bayeskit.design.response import Response

__all__ = [
    "Design",
    "Encoded",
    "Formula",
    "GroupRows",
    "GroupTerm",
    "Response",
    "SmoothTerm",
    "as_frame",
    "complete_rows",
    "name_rows",
    "numeric_column",
    "pack_levels",
    "unpack_levels",
]
