import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayeskit.design import as_frame, complete_rows, numeric_column


def test_table_types_convert_equally():
    columns = {"x": [1.5, 2.5], "g": ["b", "a"]}
    rows = [{"x": 1.5, "g": "b"}, {"x": 2.5, "g": "a"}]
    for data in (columns, rows, pl.DataFrame(columns), pl.LazyFrame(columns)):
        pd.testing.assert_frame_equal(as_frame(data), pd.DataFrame(columns))


def test_index_kept_and_names_stringified():
    frame = as_frame(pd.DataFrame([[1], [2]], index=["p", "q"]))
    assert list(frame.index) == ["p", "q"]
    assert list(frame.columns) == ["0"]


def test_column_vectors_and_scalars():
    assert as_frame({"y": np.ones((2, 1)), "g": "a"}).to_dict("list") == {
        "y": [1, 1],
        "g": ["a", "a"],
    }
    assert as_frame({"x": 3}).shape == (1, 1)


@pytest.mark.parametrize("wrap", [lambda x: {"x": x}, lambda x: pd.DataFrame({"x": x}, copy=False)])
def test_as_frame_copies_input(wrap):
    x = np.zeros(3)
    frame = as_frame(wrap(x))
    x[:] = 9
    assert frame["x"].sum() == 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("data.csv", "not str"),
        (np.ones((2, 2)), "not ndarray"),
        ({"x": np.ones((2, 2))}, "'x' has shape"),
        ({"x": [1], "y": [1, 2]}, "differ in length"),
    ],
)
def test_non_table_input_error(data, message):
    with pytest.raises(ValueError, match=message):
        as_frame(data)


def test_missing_values_raise_or_drop():
    frame = pd.DataFrame({"x": [1, None, 3], "g": ["a", "b", None], "unused": None}, [7, 8, 9])
    with pytest.raises(ValueError, match=r"'x' has missing values in row 8.*drop"):
        complete_rows(frame, ["x", "g"])
    assert list(complete_rows(frame, ["x", "g"], missing="drop").index) == [7]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"Income": [1]}), "Did you mean 'Income'"),
        (pd.DataFrame({"income": [1, np.inf]}), "infinite in row 1"),
        (pd.DataFrame({"income": []}), "no rows"),
        (pd.DataFrame({"income": [np.nan]}), "No rows are left"),
        (pd.DataFrame([[1, 2]], columns=["income"] * 2), "2 columns named"),
    ],
)
def test_invalid_column_errors(frame, message):
    with pytest.raises(ValueError, match=message):
        complete_rows(frame, ["income"], missing="drop")


@pytest.mark.parametrize(
    "values",
    [
        pd.array([0, 1], dtype="Int8"),
        pd.array([0, 1], dtype="float32[pyarrow]"),
        [False, True],
        [Decimal(0), Decimal(1)],
        pd.Categorical([0, 1]),
        [datetime.date(1970, 1, 1), datetime.date(1970, 1, 2)],
        pd.date_range("1970-01-01", periods=2),
        pd.date_range("1970-01-01 01:00", periods=2, tz="Europe/Paris"),
        pd.period_range("1970-01-01", periods=2, freq="D"),
        pd.to_timedelta([0, 24], unit="h"),
    ],
)
def test_numeric_column_dtypes(values):
    numbers = numeric_column(pd.DataFrame({"x": values}), "x")
    assert numbers.dtype == np.float64
    assert numbers.tolist() == [0, 1]
