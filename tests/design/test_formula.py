import contextlib

import numpy as np
import pandas as pd
import pytest

from bayeskit.design import Design, Formula


def terms(text):
    return [":".join(factor.text for factor in term) for term in Formula.parse(text).terms]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ a*b", ["a", "b", "a:b"]),
        ("y ~ a:b + b:a + a + a", ["a", "a:b"]),
        ("y ~ a*b:c", ["a", "b:c", "a:b:c"]),
        ("y ~ a/b/c", ["a", "a:b", "a:b:c"]),
        ("y ~ (a + b + c)^2 - a:c", ["a", "b", "c", "a:b", "b:c"]),
        ("y ~ I(x^2) +\n I( x**2 )", ["I(x ** 2)"]),
        ("y ~ `x` + x + `a b` + log(`a b`)", ["x", "a b", "log(`a b`)"]),
    ],
)
def test_wilkinson_algebra(text, expected):
    assert terms(text) == expected


def test_default_intercept():
    assert all(Formula.parse(text).intercept for text in ("y ~ x", "~ 1", "y ~ 0 + x + 1"))
    assert not any(Formula.parse(text).intercept for text in ("y ~ 0 + x", "y~x-1", "y ~ -1 + x"))


def test_right_side_columns():
    formula = Formula.parse("log(y) ~ bs(a, df=4) + offset(log(b)) + gp(c, d) + (e | f/g)")
    assert set(formula.columns) == set("abcdefg")
    assert Formula.parse("~ x").response is None


@pytest.mark.parametrize(
    "term",
    [
        "__import__('os')",
        "I(open('f'))",
        "x.sum()",
        "np.load(x)",
        "I((x).real)",
        "I(x[0])",
        "I(lambda: x)",
        "I([v for v in x])",
        "I(f'{x}')",
        "I(x if x else x)",
        "I('a' * x)",
        "I(log(x)(x))",
        "I(*x)",
        "log(x, out=x)",
        "bs(x, **x)",
        "bs(x, df=len(x))",
        "bs(x, df=4, _state=x)",
        "C(x, reference=print(1))",
        "{x}",
        "x; x",
    ],
)
def test_python_syntax_is_refused(term):
    with pytest.raises(ValueError, match="In the formula"):
        Formula.parse(f"y ~ {term}")


def many(prefix, count):
    return "(" + " + ".join(f"{prefix}{i}" for i in range(count)) + ")"


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + " * 20_000 + "x", "50,000 characters"),
        ("(" * 21 + "x" + ")" * 21, "nest deeper"),
        ("I(" + "-" * 300 + "x)", "limit of 200"),
        ("*".join("abcdefghijklmnopqrstuvwxz"), "at most 8"),
        (f"{many('a', 1000)}:{many('b', 1000)}", "5,000 columns"),
        (f"{many('a', 40)}^8", "5,000 columns"),
        (f"({many('a', 1000)} | {many('b', 1000)})", "5,000 columns"),
        ("bs(a, df=100):bs(b, df=100)", "5,000 columns"),
        ("poly(x, 10**9)", "literals"),
        ("poly(x, 1000000000)", "from 1 to 15"),
        ("bs(x, df=1000000000)", "from 1 to 100"),
    ],
    ids=lambda value: value[:20],
)
def test_size_limits(right, message):
    with pytest.raises(ValueError, match=message):
        Formula.parse(f"y ~ {right}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = x", 'one "~"'),
        ("y ~ x +", "missing at the end"),
        ("y ~ (x", "brackets don't match"),
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ x / 100", r"in I\(...\)"),
        ("y ~ body mass", "backticks"),
        ("y ~ .", "List the columns"),
        ("y ~ x + 1 | g", "own brackets"),
        ("y ~ x:(1 | g)", "only be added"),
        ("y ~ (1 | log(g))", "come columns"),
        ("y ~ (0 | g)", "1 or slopes"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ log(bs(x, df=4))", "whole term"),
        ("y ~ bs(x)", "df or knots"),
        ("y ~ I(2)", "uses no column"),
        ("log(y) ~ x + y", "also be a predictor"),
        ("y | trials(n) ~ x", "Binomial"),
        (None, "is text"),
    ],
)
def test_syntax_error_advice(text, message):
    with pytest.raises(ValueError, match=message):
        Formula.parse(text)


def test_large_power_overflows():
    with pytest.raises(ValueError, match="not finite"):
        Design.learn(Formula.parse("~ I(x * 9**9**9)"), pd.DataFrame({"x": [1]}))


@pytest.mark.parametrize("formula_count", [1500, pytest.param(6000, marks=pytest.mark.slow)])
def test_fuzzed_formulas(formula_count, rng):
    frame = pd.DataFrame(
        {
            "y": rng.random(12),
            "x": rng.normal(size=12),
            "k": np.arange(12) % 3,
            "g": list("ab") * 6,
            "d": pd.date_range("2020", periods=12),
        }
    )
    seeds = [
        "log ( y + 1 ) ~ x * g + ( 1 + x | g / k )",
        "1 / y ~ bs ( x , df = 4 ) + C ( k , reference = 1 ) : d - 1",
        "y ^ 2 ~ gp ( x , d ) + offset ( log ( k + 1 ) ) + ( 0 + g || k )",
        "y ~ I ( g == 'a' & ! x > 0 ) + cr ( x , knots = [ -0.1 , 0.1 ] ) + poly ( k , 2 )",
        "y ~ ( scale ( x ) + where ( d > '2020-01-05' , k , 0 ) + cc ( d , 3 ) ) ^ 2",
    ]
    pieces = [*" ".join(seeds).split(), "1e999", "`", "'", "True", "np.pi", "09", "é", "\0", "**"]
    built_count = 0
    for _ in range(formula_count):
        tokens = rng.choice(seeds).split()
        for _ in range(rng.integers(1, 3)):
            start = rng.integers(len(tokens))
            tokens[start : start + rng.integers(2)] = rng.choice(pieces, rng.integers(2))
        with contextlib.suppress(ValueError):
            formula = Formula.parse(" ".join(tokens))
            design = Design.learn(formula, frame)
            X = design.encode(frame).X
            assert X.shape == (12, len(design.names))
            assert np.isfinite(X).all()
            built_count += 1
    assert built_count > formula_count / 12
