"""Categorical arguments and column-valued options of registered calls."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayeskit.design import Design, Formula, functions

FRAME = pd.DataFrame(
    {
        "x": [1.0, 2.0, 4.0, 8.0],
        "g": ["b", "a", "b", "c"],
        "id": [7, 3, 7, 5],
        "grade": pd.Categorical(["low", "high", "mid", "low"], ["low", "mid", "high"], True),
    }
)


@pytest.fixture(autouse=True, scope="module")
def declare_functions():
    functions.declare_smooth_function("curve", ("k",), {"by": "factor", "within": "group"})
    functions.declare_smooth_function("steps", (), {"*": "ordered"})
    yield
    for name in ("curve", "steps"):
        del functions.TERM_OPTIONS[name], functions.SMOOTH_FUNCTIONS[name]


def learn_and_restore(text):
    formula = Formula.parse(text)
    return Design.restore(formula, Design.learn(formula, FRAME).state())


@pytest.mark.parametrize(
    ("option", "levels", "expected"),
    [
        ("g", ["a", "b", "c"], [1, 0, 1, 2]),
        ("C(id)", [3, 5, 7], [2, 0, 2, 1]),
        ("x > 3", [False, True], [0, 0, 1, 1]),
        ("id", [], [7, 3, 7, 5]),
        ("center(id)", [], [1.5, -2.5, 1.5, -0.5]),
    ],
)
def test_factor_option_follows_column_type(option, levels, expected):
    design = learn_and_restore(f"~ curve(x, by={option}, k=4)")
    assert list(design.smooths[0].levels.get("by", [])) == levels
    assert (design.names, design.smooths[0].options) == ((), {"k": 4})
    assert_array_equal(design.encode(FRAME).column_options[0]["by"], expected)


def test_group_option_gives_new_labels_new_codes():
    design = learn_and_restore("~ curve(x, within=id)")
    assert (design.formula.columns, design.formula.labels) == (("x", "id"), {"id"})
    encoded = design.encode(pd.DataFrame({"x": np.zeros(3), "id": [9, 3, 7]}))
    assert_array_equal(encoded.column_options[0]["within"], [3, 0, 2])


@pytest.mark.parametrize(("column", "expected"), [("grade", [0, 2, 1, 0]), ("id", [2, 0, 2, 1])])
def test_ordered_argument_is_encoded_as_ranks(column, expected):
    encoded = learn_and_restore(f"~ steps({column})").encode(FRAME)
    assert_array_equal(encoded.smooths[0][:, 0], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("~ steps(g)", "'g' has no order.*ordered=True"),
        ("~ steps(log(x))", "must be a column's name"),
        ("~ curve(x, by='g')", "by must be a column's name, without quotes"),
        ("~ curve(x, by=h)", "no column 'h'"),
        ("~ curve(x, by=bs(x, df=3))", "makes a whole term"),
        ("~ curve(C(g))", "makes a whole term"),
        ("~ curve(x, df=3)", "options of curve.. are: by, within, k"),
    ],
)
def test_invalid_input_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        learn_and_restore(text)


@pytest.mark.parametrize("text", ["~ curve(x, by=g)", "~ steps(grade)"])
def test_unseen_level_is_named(text):
    with pytest.raises(ValueError, match="never saw, such as 'z'"):
        learn_and_restore(text).encode(FRAME.assign(g="z", grade="z"))
