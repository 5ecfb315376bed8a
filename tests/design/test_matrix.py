import pickle
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from bayeskit.design import Design, Formula, as_frame


@pytest.fixture
def frame(rng):
    n = 300
    return pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.gamma(3, size=n),
            "a": rng.choice(list("pqr"), n),
            "b": rng.choice(list("uv"), n),
            "k": rng.integers(0, 3, n),
        }
    )


def learn_design(right, data, **options):
    return Design.learn(Formula.parse(f"~ {right}"), as_frame(data), **options)


def encode_rows(right, data):
    return learn_design(right, data).encode(as_frame(data))


@pytest.mark.parametrize(
    "right",
    [
        "x * a",
        "0 + a * b",
        "a:b",
        "a / b",
        "x:a + b",
        "0 + x:a:b",
        "(x + a + C(k))^3",
        "I(z / 100) + log(z) + scale(x) + center(z):b",
        "bs(x, df=5) * b + poly(z, 3)",
    ],
)
def test_design_matches_formulaic(right, frame):
    design = learn_design(right, frame)
    spec = formulaic.model_matrix(right, frame).model_spec
    expected = spec.get_model_matrix(frame[:7]).drop(columns="Intercept", errors="ignore")
    assert design.names == tuple(expected.columns)
    assert_allclose(design.encode(frame[:7]).X, expected, atol=1e-12)


def test_interactions_have_full_rank(frame, rng):
    for _ in range(40):
        picks = [rng.choice(["a", "b", "C(k)", "x"], rng.integers(1, 4), False) for _ in range(3)]
        right = " + ".join([rng.choice(["0", "1"]), *map(":".join, picks)])
        design = learn_design(right, frame)
        X = np.column_stack([np.ones((300, int(design.intercept))), design.encode(frame).X])
        every = formulaic.model_matrix(right, frame, ensure_full_rank=False)
        ranks = {np.linalg.matrix_rank(m) for m in (X, every, np.column_stack([X, every]))}
        assert ranks == {X.shape[1]}, right


def test_b_splines_match_scipy():
    design = learn_design("bs(x, knots=[0.3, 0.6])", {"x": np.linspace(0, 1, 20)})
    new = np.array([-0.2, 0.5, 1.0, 1.3])
    expected = BSpline([0] * 4 + [0.3, 0.6] + [1] * 4, np.eye(6), 3)(new)[:, 1:]
    assert_allclose(design.encode(as_frame({"x": new})).X, expected, atol=1e-12)


@pytest.mark.parametrize("right", ["cr(x, df=4)", "cc(x, df=4)", "cr(x, knots=[-1, 0, 1])"])
def test_cubic_splines_exclude_constant(right, frame):
    design = learn_design(right, frame)
    X = design.encode(frame).X
    assert np.linalg.matrix_rank(np.column_stack([np.ones(300), X])) == 5
    assert_allclose(design.encode(frame[:1]).X, X[:1])


def test_level_order_is_kept():
    values, order = ["high", "low", "mid"], ["low", "unused", "mid", "high"]
    ordered = ("g[T.mid]", "g[T.high]")
    assert learn_design("g", {"g": pd.Categorical(values, order)}).names == ordered
    assert (
        learn_design("g", pl.DataFrame({"g": pl.Series(values, dtype=pl.Enum(order))})).names
        == ordered
    )
    unordered = pl.DataFrame({"g": pl.Series(values[::-1], dtype=pl.Categorical)})
    assert learn_design("g", unordered).names == ("g[T.low]", "g[T.mid]")


def test_reference_level_option():
    assert encode_rows("C(g, reference='b')", {"g": list("abc")}).X.tolist() == [
        [1, 0],
        [0, 0],
        [0, 1],
    ]


def test_boolean_factors_and_precedence():
    data = {"on": [True, False, True], "x": [1, 2, 3], "g": list("aab")}
    design = learn_design("on + I(x > 1 & g == 'a')", data)
    assert design.names[0] == "on[T.True]"
    assert design.encode(as_frame(data | {"on": [1, 0, 1]})).X.tolist() == [[1, 0], [0, 1], [1, 0]]


def test_unusual_column_names():
    data = {"log": [1.0, np.e], "class": [2, 3], "Sepal.Length": [4, 5], "a (b) ~|": [6, 7]}
    X = encode_rows("log + log(log) + I(class * Sepal.Length) + I(-`a (b) ~|`)", data).X
    assert_allclose(X, [[1, 0, 8, -6], [np.e, 1, 15, -7]])


def test_integer_arithmetic_has_no_overflow():
    assert encode_rows("I(x**2) + x:z", {"x": np.int8([100]), "z": np.int8([50])}).X.tolist() == [
        [10_000, 5_000]
    ]


def test_dates_encode_as_days():
    data = {"d": pd.to_datetime(["1970-01-02", "1970-01-11"])}
    design = learn_design("d + I(d > '1970-01-05')", data)
    assert design.dates == {"d"}
    assert design.encode(as_frame(data)).X.tolist() == [[1, 0], [10, 1]]
    with pytest.raises(ValueError, match="'d' must hold dates"):
        design.encode(as_frame({"d": [1970]}))


def test_offsets_and_smooth_inputs(frame):
    design = learn_design("offset(log(z)) + offset(k) + gp(x, log(z))", frame)
    encoded = design.encode(frame)
    assert (design.names, design.smooths[0].names) == ((), ("x", "log(z)"))
    assert_allclose(encoded.offset, np.log(frame.z) + frame.k)
    assert_allclose(encoded.smooths[0], np.column_stack([frame.x, np.log(frame.z)]))


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("(x | a)", [("a", ("1", "x"), True)]),
        ("(x || a)", [("a", ("1", "x"), False)]),
        ("(1 | k) + (0 + x | k)", [("k", ("1",), False), ("k", ("x",), False)]),
        ("(1 | a/b)", [("a", ("1",), False), ("a:b", ("1",), False)]),
        ("(b | a) + (0 + b | k)", [("a", ("1", "b[T.v]"), True), ("k", ("b[u]", "b[v]"), True)]),
    ],
)
def test_group_terms_match_lme4(right, expected, frame):
    assert [
        (g.factor, g.names, g.correlated) for g in learn_design(right, frame).groups
    ] == expected


def test_group_codes_index_levels(frame):
    design = learn_design("(x | a:k)", frame)
    (rows,) = design.encode(frame[50:90]).groups
    assert list(design.groups[0].levels[rows.codes]) == list(
        (frame.a + ":" + frame.k.astype(str))[50:90]
    )
    assert_array_equal(rows.Z, np.column_stack([np.ones(40), frame.x[50:90]]))


def test_new_group_codes():
    design = learn_design("(1 | g)", {"g": [10, 20]})
    for labels in ([20, 30, 40, 30], [20.0, 30.0, 40.0, 30.0], ["020", "new", "other", "new"]):
        assert design.encode(as_frame({"g": labels})).groups[0].codes.tolist() == [1, 2, 3, 2]


def test_categories_as_codes(frame):
    design = learn_design("x + a", frame, categories="codes")
    assert design.names == ("x", "a")
    assert list(design.levels["a"][design.encode(frame).X[:, 1].astype(int)]) == list(frame.a)


def test_pickle_round_trip(frame):
    design = learn_design("bs(x, df=4) * a + scale(z) + (x | b)", frame)
    copy = pickle.loads(pickle.dumps(design))
    assert_array_equal(copy.encode(frame[:5]).X, design.encode(frame).X[:5])


def test_unseen_level_error():
    with pytest.raises(ValueError, match=r"Column 'g' .* 'z', in row 1"):
        learn_design("g", {"g": ["a", "b"]}).encode(as_frame({"g": ["a", "z"]}))


@pytest.mark.parametrize(
    ("right", "values", "message"),
    [
        ("x", ["1.5", "2.5", "oops", "4"], "'oops' in row 2"),
        ("x", [1.5, 2.5, "oops", 4], "'oops' in row 2"),
        ("x", ["1.5", "2.5"], "stored as text"),
        ("x", [1.5 + 0j, 2 + 1j], "complex numbers"),
        ("x", ["$1.50", "-$1,200"], "amounts stored as text"),
        ("x", ["12 kg", "7.5kg"], "amounts stored as text"),
        ("x", ["15%", "20%", "5%", "unknown"], "amounts stored as text, such as '15%'"),
        ("x", [f"{i} kg" for i in range(30)], "'0 kg'"),
        ("x", ["2020-01-01", "2020-01-02"], "dates stored as text"),
        ("log(x)", ["a", "b"], "should hold numbers"),
        ("log(x)", [1, 0], r"log\(x\) is not finite in row 1"),
        ("I(log(x) > 0)", [2, -1], "not finite in row 1"),
        ("I(x == '1')", [1, 2], "can't be compared"),
        ("poly(x, 2, raw=True)", [1e153, 2e153, 1e160], r"\[2\] is not finite in row 2"),
        ("x:I(x)", [1, 1e200], "not finite in row 1"),
        ("x", [1, None], "missing values in row 1"),
        ("x", ["a", "a"], "single level"),
        ("poly(x, 2)", [1, 2, 1, 2], "only 2 distinct"),
        ("(1 | x) + (x | x)", [1, 2], "appears twice"),
        ("C(x)", range(6000), "6,000 levels"),
    ],
)
def test_invalid_data_errors(right, values, message):
    with pytest.raises(ValueError, match=message):
        encode_rows(right, {"x": values})


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "2", "3"],
        ["10 mg", "20 mg", "placebo"],
        ["4th", "5th", "6th"],
        ["1 low", "2 mid", "3 high"],
    ],
)
def test_numeric_looking_labels_are_categories(labels):
    assert len(learn_design("x", {"x": labels}).names) == 2


def test_peak_memory(rng):
    n = 100_000
    frame = pd.DataFrame(rng.normal(size=(n, 20))).add_prefix("x").assign(g=np.arange(n) % 30_000)
    formula = Formula.parse(f"~ {' + '.join(frame.columns[:20])} + (1 | g)")
    tracemalloc.start()
    encoded = Design.learn(formula, frame).encode(frame)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * encoded.X.nbytes


def test_mixed_number_and_text_labels():
    frame = pd.DataFrame({"g": [1, "1", "b", 2]})
    design = Design.learn(Formula.parse("~ (1 | g)"), frame)
    assert list(design.groups[0].levels) == ["1", "2", "b"]
    assert design.encode(frame).groups[0].codes.tolist() == [0, 0, 2, 1]


@pytest.mark.parametrize(
    ("text", "values", "message"),
    [
        ("~ `a b`", ["USD 15", "USD 25"], r"amounts .* write C\(`a b`\)"),
        ("~ log(`a b`)", ["low", "high"], "only labels such as 'low'"),
    ],
)
def test_text_error_advice(text, values, message):
    with pytest.raises(ValueError, match=message):
        Design.learn(Formula.parse(text), pd.DataFrame({"a b": values}))
