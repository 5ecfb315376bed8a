"""The encoded arrays are invariant to storage details, and packed values round-trip."""

import copy
import datetime
import json
from decimal import Decimal

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from numpy.testing import assert_allclose, assert_array_equal

from bayeskit.design import Design, Formula, as_frame, complete_rows, pack_levels, unpack_levels
from bayeskit.storage.columns import pack_frame, unpack_frame
from bayeskit.storage.format1_design import Format1Learner, parse_format1_times

FORMULA = Formula.parse(
    "~ scale(center(x)**2) * g + poly(x, 3) + bs(tied, df=5) + cr(x, df=3) + cc(k, df=2) + flag"
    " + C(k, reference=2) + I(dose >= 'mid') + time + I(time > '2020-03-29 12:00') + lag"
    " + offset(k) + gp(scale(x)) + (x | g/k) + (1 | id)"
)
TIMES = pd.to_datetime(["2020-01-01 03:00", "2020-07-01 04:00"])


def serialize_and_parse(value):
    """Pass through JSON, with arrays held separately as an archive holds them."""
    arrays = []

    def store_array(array):
        assert array.dtype != object
        arrays.append(array.copy())
        return {"array_index": len(arrays) - 1}

    return json.loads(
        json.dumps(value, default=store_array),
        object_hook=lambda node: arrays[node["array_index"]] if "array_index" in node else node,
    )


@pytest.fixture
def frame(rng):
    row_count = 80
    hours = pd.to_timedelta(rng.integers(0, 200, row_count), unit="h")
    columns = {
        "x": rng.integers(-200, 200, row_count) / 8,  # exact in float16
        "tied": np.maximum(rng.integers(-50, 50, row_count), 0),
        "k": rng.integers(0, 5, row_count),
        "g": rng.choice(list("pqr"), row_count),
        "flag": rng.random(row_count) < 0.5,
        "dose": pd.Categorical.from_codes(
            rng.choice([0, 2], row_count), ["low", "mid", "high"], ordered=True
        ),
        "time": pd.Timestamp("2020-03-25", tz="Europe/Paris") + hours,
        "lag": hours[::-1],
        "id": 10**18 + rng.integers(0, 9, row_count),
    }
    return pd.DataFrame(columns)


def encode_to_matrix(design, frame):
    encoded = design.encode(as_frame(frame))
    groups = [array for rows in encoded.groups for array in (rows.codes, rows.Z)]
    return np.column_stack([encoded.X, encoded.offset, *encoded.smooths, *groups])


CONVERSIONS = {
    "polars": lambda frame: pl.from_pandas(frame).with_columns(
        pl.col("dose").cast(pl.Enum(list(frame.dose.cat.categories)))
    ),
    "arrow_table": pa.Table.from_pandas,
    "arrow_dtypes": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "nullable": pd.DataFrame.convert_dtypes,
    "object": lambda frame: frame.astype(dict.fromkeys(frame.columns.drop("dose"), object)),
    "narrow": lambda frame: frame.astype({"x": "float16", "k": "float16", "tied": "int8"}),
    "decimal": lambda frame: frame.assign(x=frame.x.map(Decimal), k=frame.k.map(Decimal)),
    "category": lambda frame: frame.astype({"g": "category", "id": "category"}),
    "dateutil": lambda frame: frame.assign(time=frame.time.dt.tz_convert(tz.gettz("Europe/Paris"))),
    "row_order": lambda frame: frame.sample(frac=1, random_state=1),
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_encoding_is_invariant(conversion, frame):
    reference = Design.learn(FORMULA, frame)
    expected = encode_to_matrix(reference, frame)
    converted = as_frame(CONVERSIONS[conversion](frame))
    design = Design.learn(FORMULA, converted)
    restored = Design.restore(FORMULA, serialize_and_parse(design.state()))
    reloaded = unpack_frame(serialize_and_parse(pack_frame(converted)))
    assert restored.names == design.names == reference.names
    assert_allclose(encode_to_matrix(design, frame), expected, atol=1e-11)
    assert_array_equal(encode_to_matrix(restored, frame), encode_to_matrix(design, frame))
    for rows in (converted, reloaded, converted[:1]):
        assert_allclose(encode_to_matrix(reference, rows), expected[rows.index], atol=1e-11)


def test_state_size_is_independent_of_row_count(frame):
    states = (Design.learn(FORMULA, rows).state() for rows in (frame, pd.concat([frame] * 9)))
    shapes = [json.loads(json.dumps(state, default=np.shape)) for state in states]
    for key in ("columns", "factors", "bases", "groups"):
        assert shapes[0][key] == shapes[1][key]


@pytest.mark.parametrize(
    ("key", "change"),
    [
        *((key, None) for key in ("columns", "standardizers", "factors", "bases", "groups")),
        ("columns", {"kind": "other"}),
        ("columns", {"time_zone": "Nowhere/City"}),
        ("standardizers", {"scale": 0}),
        ("bases", {"knots": np.arange(1000.0)}),
        ("factors", {"levels": {"labels": ["p", "p"]}}),
        ("factors", {"levels": {"array": np.arange(10_000)}}),
        ("groups", {"levels": {"labels": ["p"], "codes": np.zeros(9, int)}}),
        ("groups", {"levels": {"array": 10**12}}),
    ],
)
def test_invalid_state_error(key, change, frame):
    state = copy.deepcopy(Design.learn(FORMULA, frame).state())
    state[key] = [entry | change for entry in state[key] if change]
    with pytest.raises(ValueError, match="state is invalid|past the limit"):
        Design.restore(FORMULA, state)


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a"],
        [True, False],
        [2**63 + 1, 2**63],
        [10**30, 1],
        [0.1, np.inf],
        [1, "a", 2.5],
        [Decimal("0.10"), Decimal(2)],
        [(1, "a"), (2, "b")],
        [b"a", b"\xff"],
        TIMES,
        TIMES.tz_localize("Asia/Tokyo"),
        TIMES.date,
        TIMES.time,
        TIMES - TIMES[0],
        TIMES.to_period("Q"),
        pd.IntervalIndex.from_breaks([0, 1.5, 3]),
    ],
)
def test_levels_round_trip(labels):
    levels = pd.Index(labels, tupleize_cols=False)
    pd.testing.assert_index_equal(unpack_levels(serialize_and_parse(pack_levels(levels))), levels)


@pytest.mark.parametrize(
    "values",
    [
        np.float16([0.1, 2]),
        pd.array([10**18 + 1, None], "Int64"),
        pd.array([0.1, None], "Float32"),
        pd.array([True, None], "boolean"),
        pd.array(["a", None], "string"),
        pd.array([10**18 + 1, 2], "int64[pyarrow]"),
        pd.array(TIMES.tz_localize("Asia/Tokyo"), "timestamp[us, tz=Asia/Tokyo][pyarrow]"),
        pd.array(TIMES.date, "date32[pyarrow]"),
        [Decimal("1000000000000000000.1"), Decimal(2)],
        [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 12)],
        pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True),
    ],
)
def test_column_round_trip(values):
    frame = as_frame(pd.DataFrame({"x": values}))
    pd.testing.assert_frame_equal(unpack_frame(serialize_and_parse(pack_frame(frame))), frame)


def test_unused_unordered_levels_are_not_saved():
    frame = pd.DataFrame({"x": pd.Categorical(["a", "b"], ["a", "private", "b"])})
    for packed in (pack_frame(frame), Design.learn(Formula.parse("~ x + (1|x)"), frame).state()):
        assert "private" not in repr(packed)


def test_attrs_of_saved_columns_are_kept():
    frame = pd.DataFrame({"x": [1, None], "other": 2})
    frame.attrs = {"units": {"x": "kg"}, "formats": {"x": {"decimal": ","}, "other": {}}}
    rows = complete_rows(as_frame(frame), ["x"], missing="drop")[["x"]]
    expected = {"units": {"x": "kg"}, "formats": {"x": {"decimal": ","}}}
    assert unpack_frame(serialize_and_parse(pack_frame(rows))).attrs == expected


@pytest.mark.parametrize(
    ("zone", "expected"),
    [
        ("tzfile('/usr/share/zoneinfo/Europe/Paris')", "Europe/Paris"),
        ("tzoffset(None, -12600)", "UTC-03:30"),
        ("tzutc()", "UTC"),
        ("JST", "UTC"),
    ],
)
def test_format1_zone_text_is_read(zone, expected):
    packed = pack_frame(pd.DataFrame({"x": TIMES.tz_localize("UTC")}))
    packed["columns"][0]["zone"] = zone
    times = unpack_frame(packed).x
    assert str(times.dt.tz) == expected
    assert list(times) == list(TIMES.tz_localize("UTC"))


def test_format1_arrow_times_are_parsed():
    times = TIMES.tz_localize("Europe/Paris")
    saved = pd.DataFrame({"x": times.astype(str), "g": times.astype(str)})
    frame = parse_format1_times(Formula.parse("~ x + (1 | g)"), saved)
    assert list(frame.x) == list(times)
    assert list(frame.g) == list(saved.g)


def test_format1_design_keeps_released_encoding(frame):
    frame = frame[:48].assign(name=[f"row {chr(65 + i)}" for i in range(48)], constant=14.66)
    formula = Formula.parse("~ bs(tied, df=5) + I(time > '2020-03-27') + scale(constant) + name")
    state = Format1Learner(formula, frame).learn_state().pack()
    X = Design.restore(formula, state).encode(frame).X
    splines = formulaic.model_matrix("0 + bs(tied, df=5, extrapolation='extend')", frame)
    constant = frame.constant.to_numpy()
    assert_array_equal(X[:, :5], splines)
    assert_array_equal(X[:, 5], frame.time > pd.Timestamp("2020-03-27", tz="UTC"))
    assert_array_equal(X[:, 6], (constant - constant.mean()) / constant.std(ddof=1))
