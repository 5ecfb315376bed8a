"""A term that is defined in one class works in formulas, fits, predictions and PyMC models."""

import numpy as np
import pandas as pd
import pytest

import bayeskit as bk
from bayeskit import priors
from bayeskit.design import functions
from bayeskit.regression.model_data import Regressor
from bayeskit.regression.terms.base import TERM_REGISTRY, FormulaTerm, FreeVariable


@pytest.fixture(autouse=True, scope="module")
def register_hinge():
    class Hinge(FormulaTerm, function="hinge", options=("knot",)):
        def __init__(self, call, context):
            super().__init__(call, context)
            prior = context.resolver.resolve(self.name, priors.Normal(0, context.spread))
            self.variables = (FreeVariable(self.name, prior),)

        def encode_features(self, frame, encoded):
            return Regressor((self.get_inputs(encoded)[:, 0] - self.call.options["knot"]).clip(0))

        def compute_contribution(self, values, features, constants):
            return values[self.name] * features.X

    yield
    del TERM_REGISTRY["hinge"], functions.TERM_OPTIONS["hinge"], functions.SMOOTH_FUNCTIONS["hinge"]


def test_registered_term_matches_least_squares(rng):
    x = rng.normal(size=200)
    hinge = (x - 0.5).clip(0)
    data = pd.DataFrame({"x": x, "y": rng.normal(1 + 2 * hinge, 0.3)})
    wide_priors = dict.fromkeys(["hinge(x,knot=0.5)", "Intercept"], priors.Normal(0, 100))
    model = bk.Regression("y ~ hinge(x, knot=0.5)", priors=wide_priors)
    fit, (slope, intercept) = model.fit(data, seed=0), np.polyfit(hinge, data.y, 1)
    assert fit.posterior["hinge(x, knot=0.5)"].mean() == pytest.approx(slope, abs=0.01)
    assert fit.predict({"x": [0.0, 1.5]}).mean == pytest.approx(
        [intercept, intercept + slope], abs=0.01
    )
    assert "hinge(x, knot=0.5).X" in model.to_pymc(data).named_vars


def test_undeclared_option_is_rejected():
    with pytest.raises(ValueError, match=r"options of hinge\(\) are: knot"):
        bk.Regression("y ~ hinge(x, df=3)")


def test_builtin_function_cannot_be_redefined():
    with pytest.raises(ValueError, match=r"log\(\) is already a function"):
        type("Log", (FormulaTerm,), {}, function="log")
