import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

from bayeskit.design import Formula

TRANSFORMS = {
    "y": lambda y: y,
    "log(y)": np.log,
    "np.log1p(y)": np.log1p,
    "log10(y)": np.log10,
    "log2(y)": np.log2,
    "sqrt(y)": np.sqrt,
    "logit(y)": logit,
    "exp(-y)": lambda y: np.exp(-y),
    "I(y**2)": np.square,
    "y^(-1/3)": lambda y: y ** (-1 / 3),
    "1/y": lambda y: 1 / y,
    "-2/y": lambda y: -2 / y,
    "y/100": lambda y: y / 100,
    "log(3 - 2*y)": lambda y: np.log(3 - 2 * y),
    "(y**0.3 - 1) / 0.3": lambda y: (y**0.3 - 1) / 0.3,
}


def parse_response(text):
    return Formula.parse(f"{text} ~ 1").response


@pytest.mark.parametrize("text", TRANSFORMS)
def test_inverse_and_jacobian(text, rng):
    y, g, left = rng.uniform(0.1, 0.9, (3, 4)), TRANSFORMS[text], parse_response(text)
    slope = (g(y + 1e-6) - g(y - 1e-6)) / 2e-6
    assert_allclose(left.forward(y), g(y), rtol=1e-12)
    assert_allclose(left.inverse(g(y)), y, rtol=1e-12)
    assert_allclose(left.log_jacobian(y), np.log(abs(slope)), atol=1e-7)
    assert left.increasing == (slope > 0).all()
    assert (left.column, left.is_identity) == ("y", text == "y")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", ["log(y)", "sqrt(y)", "y**2", "1/y", "logit(y)"])
def test_out_of_domain_rows(text):
    left = parse_response(text)
    assert np.isnan([left.forward(-1), left.log_jacobian(-1), left.log_jacobian(0)]).all()
    with pytest.raises(ValueError, match=r"outside the domain .* rows b and c"):
        left.values(pd.DataFrame({"y": [0.5, 0, -1]}, index=list("abc")))


@pytest.mark.parametrize(
    "text", ["y / x", "log(y / (1 - y))", "abs(y)", "scale(y)", "y > 0", "0 * y", "y / 0", "3"]
)
def test_non_invertible_response_error(text):
    with pytest.raises(ValueError, match="can't be turned back"):
        parse_response(text)


def test_inverse_clips_to_range():
    assert parse_response("sqrt(y + 1)").inverse([-3, 2]).tolist() == [-1, 3]
