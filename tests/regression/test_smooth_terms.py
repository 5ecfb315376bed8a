"""The columns, priors and errors of s(), gp(by=) and mo(), without sampling."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeskit as bk
from bayeskit import priors
from bayeskit.regression.bound_model import bind_regression
from bayeskit.regression.terms.hsgp import Basis
from bayeskit.regression.terms.smooth_sum import SmoothSum


@pytest.fixture
def data(rng):
    x, z, y = rng.normal(size=(3, 90))
    grade = pd.Categorical.from_codes(np.arange(90) % 4, ["low", "mid", "high", "top"], True)
    frame = pd.DataFrame({"x": x + 50, "z": z, "y": y, "g": list("abc") * 30, "grade": grade})
    return frame.assign(day=pd.date_range("2020-01-01", periods=90), binary=np.arange(90) % 2)


def draw_prior(formula, data, given=None):
    return bk.Regression(formula, priors=given).prior_draws(data, draws=200, seed=1)


@pytest.mark.parametrize(
    ("terms", "trend_count"),
    [
        ("s(x)", 1),
        ("x + s(x)", 0),
        ("scale(x) + s(x, z)", 1),
        ("s(day, period=7)", 0),
        ("s(x, by=g)", 5),
        ("g + s(x, by=g)", 3),
        ("(1|g) + s(x, by=g)", 3),
        ("0 + s(x, by=g)", 6),
        ("g * x + s(x, by=g)", 0),
        ("g + s(x, by=g) + s(x)", 3),
        ("s(x, by=z)", 2),
        ("z + s(x, by=z)", 1),
    ],
)
def test_trends_complete_the_other_terms(terms, trend_count, data):
    bound_model, frame = bind_regression(bk.Regression(f"y ~ {terms}"), data)
    [term], design = bound_model.select_terms(SmoothSum), bound_model.linear[0].design
    trends = bound_model.encode_data(frame).features[term].X[:, term.curve_indices < 0]
    matrix = np.hstack([np.ones((90, int(design.intercept))), design.encode(frame).X, trends])
    assert trends.shape[1] == trend_count
    assert np.linalg.matrix_rank(matrix) == matrix.shape[1]


def test_level_with_one_row_keeps_its_slope(data):
    data.loc[0, "g"] = "single"
    [term] = bind_regression(bk.Regression("y ~ g + s(x, by=g)"), data)[0].latent_terms
    assert np.sum(term.curve_indices < 0) == 4


@pytest.mark.parametrize(
    ("terms", "column_count"), [("s(x, k=7)", 7), ("s(x, z, k=7)", 7), ("s(day, period=7)", 6)]
)
def test_basis_size_follows_k_and_distinct_values(terms, column_count, data):
    [term] = bind_regression(bk.Regression(f"y ~ {terms}"), data)[0].latent_terms
    assert term.latent.size == column_count


def test_any_smooths_share_one_structure(data):
    formulas = ["y ~ s(x)", "y ~ g + s(x, by=g) + s(x, z) + s(day, period=7)"]
    assert len({bind_regression(bk.Regression(f), data)[0].structure for f in formulas}) == 1


def test_sd_is_the_rms_of_the_nonlinear_part(data):
    given = {"sd(s(x))": priors.Uniform(2.999, 3.001), "trend(s(x))": priors.Normal(0, 1e-9)}
    fit = bk.Regression("y ~ 0 + s(x)", priors=given).prior_draws(data, draws=4000, seed=1)
    assert np.sqrt(np.mean(fit.predict_mean().sd ** 2)) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("name", ["sd(s(x, by=g))", "amplitude(gp(x, by=g))"])
def test_prior_applies_to_its_level(name, data):
    given = {name: priors.LogNormal(-12, 0.1), f"{name}[b]": priors.Uniform(1, 2)}
    call = name.partition("(")[2][:-1]
    if call.startswith("s"):
        given[f"trend({call})"] = priors.Normal(0, 1e-9)
    fit = draw_prior(f"y ~ 0 + {call}", data, given)
    assert list(fit.predict_mean().sd > 1e-3) == list(data.g == "b")


@pytest.mark.parametrize("function", ["s", "gp"])
def test_numeric_by_multiplies_the_curve(function, data):
    fit = draw_prior(f"y ~ 0 + {function}(x, by=z)", data)
    once, twice = (fit.predict_mean(data.assign(z=z)).mean for z in (1.0, 2.0))
    assert_allclose(twice, 2 * once)


def test_monotonic_steps_are_slope_times_shares(data):
    fit = draw_prior("y ~ mo(grade)", data)
    draws, levels = fit.posterior, list(data.grade.cat.categories)
    steps = [3 * draws["mo(grade)"] * draws[f"share(mo(grade))[{k}]"] for k in levels[1:]]
    effect = fit.effect("grade")["mean"]
    assert list(effect.index) == levels
    assert_allclose(np.diff(effect), np.mean(steps, axis=(1, 2)))
    assert fit.predict_mean().mean.mean() == pytest.approx(draws["Intercept"].mean())


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(binary)", "over 2 distinct values, not 2. Use a linear term"),
        ("s(x, 2 * x)", "inputs lie on one line"),
        ("s(x, z, day)", "one or two inputs"),
        ("s(x, k=1)", "k must be an integer from 2 to 250"),
        ("s(x, period=0)", "period must be a positive number"),
        ("s(x, z, period=1)", "only to a smooth of one input"),
        ("s(x, by=C(z), k=50)", "90 levels, past the limit of 2,000"),
        ("s(x, bs='cc')", "options of s.. are: by, k, period"),
        ("s(g)", "'g' should hold numbers"),
        ("s(x):g", "can only be added"),
        ("mo(g)", "'g' has no order"),
        ("mo(grade, binary)", "must have one column"),
    ],
)
def test_invalid_term_is_named(terms, message, data):
    with pytest.raises(ValueError, match=message):
        draw_prior(f"y ~ {terms}", data)


@pytest.mark.parametrize("terms", ["s(x, by=g)", "gp(x, by=g)", "mo(grade)"])
def test_unseen_level_is_named(terms, data):
    with pytest.raises(ValueError, match="never saw, such as 'new'"):
        draw_prior(f"y ~ {terms}", data).predict(data.assign(g="new", grade="new"))


def test_gp_model_rejects_regression_terms():
    with pytest.raises(ValueError, match=r"not s\(x\)"):
        bk.GP("y ~ s(x)")


@pytest.mark.parametrize(
    ("current", "required_size", "expected_size"),
    [
        (Basis((50,), (2.0,)), 32, 40),  # frequencies are dropped, so there is a margin
        (Basis((46,), (4.1,)), 28, 46),
        (Basis((30,), (4.1,)), 46, 46),
        (Basis((30,), (4.1,)), 500, 60),
    ],
)
def test_process_basis_shrinks_with_margin(current, required_size, expected_size):
    assert current.step_towards(Basis((required_size,), (4.1,))).sizes == (expected_size,)


@pytest.mark.parametrize(
    ("term", "has_trend"), [("s(x, period=2)", False), ("s(x, period=2, by=g)", True)]
)
def test_trend_prior_is_listed_only_with_a_trend(term, has_trend, data):
    assert (f"trend({term})" in draw_prior(f"y ~ {term}", data).priors) == has_trend
