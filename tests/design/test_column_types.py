"""A fitted column's levels, order and time zone apply to new data."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from numpy.testing import assert_allclose

from bayeskit.design import Design, Formula, as_frame, complete_rows

DOSES = ["low", "mid", "high"]
TIMES = pd.to_datetime(["2020-02-29 20:00", "2020-03-01 03:00", "2020-03-01 12:00"])
TOKYO_TIMES = TIMES.tz_localize("Asia/Tokyo")


def learn_design(terms, values, **options):
    return Design.learn(Formula.parse(f"~ {terms}"), as_frame({"x": values}), **options)


def encode_column(design, values):
    return design.encode(as_frame({"x": values})).X[:, 0].tolist()


@pytest.mark.parametrize(
    "training",
    [
        pd.Categorical(DOSES, DOSES, ordered=True),
        pd.Categorical(["low", "high"], DOSES, ordered=True),
        pl.Series(DOSES, dtype=pl.Enum(DOSES)),
        pa.chunked_array([pa.DictionaryArray.from_arrays([0, 1, 2], DOSES, ordered=True)]),
    ],
)
def test_comparison_uses_fitted_order(training):
    design = learn_design("I(x >= 'mid')", training)
    for values in (DOSES, pd.Categorical(DOSES), pd.Categorical(DOSES, ordered=True)):
        assert encode_column(design, values) == [0, 1, 1]
    with pytest.raises(ValueError, match="never saw, such as 'max'"):
        encode_column(design, ["max"])


def test_comparison_requires_order():
    for values in (DOSES, pd.Categorical(DOSES)):
        with pytest.raises(ValueError, match="has no order"):
            learn_design("I(x >= 'mid')", values)
    with pytest.raises(ValueError, match="no level 'med'"):
        learn_design("I(x >= 'med')", pd.Categorical(DOSES, DOSES, ordered=True))
    reversed_order = pd.Categorical(list("ABC"), list("CBA"), ordered=True)
    assert encode_column(learn_design("I(x <= 'B')", list("ABC")), reversed_order) == [1, 1, 0]


@pytest.mark.parametrize(
    "training",
    [
        TOKYO_TIMES,
        TIMES.tz_localize(tz.gettz("Asia/Tokyo")),
        TIMES.tz_localize("+09:00"),
        pd.array(TOKYO_TIMES, dtype="timestamp[us, tz=Asia/Tokyo][pyarrow]"),
        pd.Series(list(TOKYO_TIMES), dtype=object),
        pl.Series(TOKYO_TIMES),
    ],
)
def test_times_use_fitted_zone(training):
    design = learn_design("x + I(x >= '2020-03-01')", training)
    days = (TIMES - pd.Timedelta(hours=9) - pd.Timestamp(0)) / pd.Timedelta(days=1)
    new_york_times = TOKYO_TIMES.tz_convert("America/New_York")
    for values in (training, TIMES, new_york_times, TIMES.astype(str), new_york_times.astype(str)):
        X = design.encode(as_frame({"x": values})).X
        assert_allclose(X, np.column_stack([days, [0, 1, 1]]), rtol=1e-14)


@pytest.mark.parametrize(
    ("training", "values", "message"),
    [
        (TIMES, TOKYO_TIMES, "fitted with no time zone"),
        (TIMES, ["2020-03-01T00:00+09:00"], "fitted with no time zone"),
        (TIMES, ["01/03/2020"], "not ISO 8601 in row 0"),
        (TIMES, ["now"], "not ISO 8601 in row 0"),
        (TOKYO_TIMES, ["2020-03-01", "2020-03-01T00:00Z"], "with and without a time zone"),
        (TIMES.tz_localize("Europe/Paris"), ["2020-10-25 02:30"], "skips or repeats"),
        ([TOKYO_TIMES[0], TOKYO_TIMES[1].tz_convert("UTC")], TIMES, "one named zone"),
        (TIMES - TIMES[0], [1.5], "must hold durations"),
        ([1.5, 2.5], TIMES - TIMES[0], "holds durations, but did not"),
        ([1.5, 2.5], pd.Categorical(TIMES), "holds dates, but did not"),
    ],
)
def test_incompatible_new_column_error(training, values, message):
    with pytest.raises(ValueError, match=message):
        encode_column(learn_design("x", training), values)


def test_date_labels_match_across_dtypes():
    months = pd.period_range("2020-01", periods=3, freq="M")
    starts = months.to_timestamp()
    for training in (months, starts, starts.date):
        data = {"x": training, "g": list("aab")}
        design = Design.learn(Formula.parse("~ C(x) + (1 | x) + (1 | x:g)"), as_frame(data))
        for values in (months, starts, starts.date, starts.astype(str)):
            encoded = design.encode(as_frame(data | {"x": values})[1:])
            assert encoded.X.tolist() == [[1, 0], [0, 1]]
            assert [rows.codes.tolist() for rows in encoded.groups] == [[1, 2], [1, 2]]


@pytest.mark.parametrize("first_id", [10**18, 10**19])
@pytest.mark.parametrize(
    "build_table",
    [
        lambda ids: {"x": ids},
        lambda ids: [{"x": value} for value in ids],
        lambda ids: pl.DataFrame({"x": pl.Series(ids, dtype=pl.UInt64)}),
        lambda ids: {"x": pl.Series(ids, dtype=pl.UInt64)},
        lambda ids: pa.table({"x": pa.array(ids, pa.uint64())}),
        lambda ids: pd.DataFrame({"x": pd.array(ids, "UInt64")}),
        lambda ids: pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(pa.array(ids, pa.uint64()))}),
    ],
)
def test_large_integer_labels_stay_exact(build_table, first_id):
    ids = [first_id + k for k in range(6)]
    frame = complete_rows(as_frame(build_table([*ids, None])), ["x"], missing="drop")
    (term,) = Design.learn(Formula.parse("~ (1 | x)"), frame).groups
    assert term.levels.tolist() == ids
    new_rows = as_frame({"x": [str(ids[1]), str(first_id + 7), "other"]})
    assert term.codes(new_rows).tolist() == [1, 6, 7]


def test_rounded_float_labels_error():
    for values in (np.array([1e18, 2e18]), np.float32([2e7, 3e7])):
        with pytest.raises(ValueError, match="too large for float"):
            learn_design("(1 | x)", values)
    with pytest.raises(ValueError, match="too large for float"):
        learn_design("(1 | x)", [10**18, 10**18 + 1]).encode(as_frame({"x": [1e18]}))


def test_find_new_labels():
    data = as_frame({"firm": ["US Steel", "IBM"], "dose": [1.0, 1.5]})
    firm, nested = Design.learn(Formula.parse("~ (1 | firm/dose)"), data).groups
    new_rows = as_frame({"firm": ["us steel", "US Steel", "us steel"], "dose": 1})
    assert firm.find_new_labels(data) == []
    assert firm.find_new_labels(new_rows) == ["us steel"]
    assert nested.find_new_labels(new_rows) == ["us steel:1.0"]


@pytest.mark.parametrize("categories", ["contrasts", "codes"])
def test_date_text_is_refused(categories):
    times = pd.date_range("2019-01-15 08:20", periods=3, freq="9601h").repeat(4)
    formats = [
        *("%d-%b-%y", "%b-%y", "%B %Y", "%m/%Y", "%d%b%Y", "%YM%m", "%YQ1", "Q1 %Y", "%G-W%V"),
        *("%Y-%m", "%H:%M", "%I:%M %p", "%B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT", "%c", "%b %d"),
    ]
    for values in (*map(times.strftime, formats), times.time):
        with pytest.raises(ValueError, match="dates stored as text"):
            learn_design("x", values, categories=categories)
        assert learn_design("C(x) + (1 | x)", values, categories=categories).names


@pytest.mark.parametrize("categories", ["contrasts", "codes"])
def test_row_identifier_text_is_refused(categories):
    labels = [f"site {letter}" for letter in "abcdefghijj"]
    with pytest.raises(ValueError, match="10 distinct labels in 11 rows"):
        learn_design("x", labels, categories=categories)


@pytest.mark.parametrize(
    "labels",
    [
        ["control", "aspirin", "statin", "diet", "exercise", "control"],
        [datetime.date(2020, month, 1).strftime("%b") for month in range(1, 13)],
        ["0-9", "10-19", "20-29"],
        ["Q1", "Q2", "Q3"],
        ["1:1", "1:2", "1:4"],
        [f"pair {letter}" for letter in "abcdefghijkl"] * 2,
    ],
)
def test_small_factors_are_accepted(labels):
    assert len(learn_design("x", labels).names) == len(set(labels)) - 1
