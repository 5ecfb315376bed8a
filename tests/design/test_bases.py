"""Knots, centers and scales of tied or constant columns."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayeskit.design import Design, Formula


def learn_design(term, x):
    return Design.learn(Formula.parse(f"~ {term}"), pd.DataFrame({"x": x}))


def encode_values(design, x):
    return design.encode(pd.DataFrame({"x": x})).X


@pytest.mark.parametrize("term", ["bs(x, df=5)", "bs(x, df=8)", "cr(x, df=5)", "cc(x, df=5)"])
@pytest.mark.parametrize("tied_count", [99, 120, 200, 280])
def test_ties_give_distinct_knots(term, tied_count, rng):
    for tied_value in (0, 0.3, 1):
        x = rng.uniform(size=300)
        x[:tied_count] = tied_value * (1 + rng.integers(0, 4, tied_count) * 2.0**-52)
        design = learn_design(term, x)
        assert np.diff(design.state()["bases"][0]["knots"]).min() > 0.005
        X = encode_values(design, x)
        assert np.linalg.matrix_rank(np.column_stack([np.ones(300), X])) == X.shape[1] + 1
        below, above = encode_values(design, [tied_value - 1e-9, tied_value + 1e-9])
        assert_allclose(below, above, atol=1e-6)


@pytest.mark.parametrize("term", ["bs(x, df=6)", "cr(x, df=4)", "cc(x, df=4)", "poly(x, 4)"])
def test_lightly_tied_basis_matches_formulaic(term, rng):
    x = rng.integers(20, 60, 300).astype(float)
    reference_term = term.replace(")", ", constraints='center')") if term[0] == "c" else term
    expected = formulaic.model_matrix(f"0 + {reference_term}", pd.DataFrame({"x": x}))
    assert_allclose(encode_values(learn_design(term, x), x), expected, atol=1e-12)


@pytest.mark.parametrize(
    "term", ["bs(x, knots=[0])", "cr(x, knots=[9])", "cc(x, knots=[2, 5], lower_bound=2)"]
)
def test_boundary_knot_error(term):
    with pytest.raises(ValueError, match="knots must lie between"):
        learn_design(term, np.arange(10.0))


@pytest.mark.parametrize("term", ["scale(x)", "poly(x, 1)", "cr(x, df=1)", "bs(x, df=1, degree=1)"])
@pytest.mark.parametrize("x", [[14.62] * 48, [0.3, 0.1 + 0.2] * 24])
def test_constant_column_error(term, x):
    with pytest.raises(ValueError, match="in every row|only 1 distinct"):
        learn_design(term, x)


def test_center_of_constant():
    assert encode_values(learn_design("center(x)", [14.66] * 48), [14.66]) == 0
    with pytest.raises(ValueError, match="up to rounding"):
        learn_design("center(x)", [0.3, 0.1 + 0.2])
