import json
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pytest

import bayeskit as bk
from bayeskit import kernels, likelihoods, priors, specs

MODELS = [
    *(bk.Regression("y ~ x", name) for name in likelihoods.NAMES if "binomial" not in name),
    bk.Regression("y ~ x", likelihoods.BetaBinomial(trials="n", link="probit")),
    bk.Regression("y ~ x", likelihoods.Censored(likelihoods.Normal(sigma="~ `it's`"), right="c")),
    bk.Regression(
        "y ~ x + (x | g)",
        priors={
            "Intercept": priors.StudentT(3, np.float64(-0.1), 1 / 3),
            "coefficients": priors.Horseshoe(2),
            "cor(1,x|g)": priors.LKJ(4),
            "sigma": priors.HalfFlat(),
        },
    ),
    bk.GP("y ~ x"),
    bk.GP("y ~ x", kernels.MLP(depth=2, tangent=True), "lognormal", mean="linear"),
    bk.GP(
        "y ~ x + t",
        (kernels.RBF(np.array([1e-7, 2.0])) + kernels.Linear(columns="x"))
        * kernels.Periodic(period=timedelta(days=7), columns=[1])
        + kernels.Matern(0.5, [priors.LogNormal(0, 1), None], name="rough"),
    ),
]


@pytest.mark.parametrize("model", MODELS, ids=range(len(MODELS)))
def test_json_round_trip(model):
    assert specs.build(json.loads(json.dumps(specs.describe(model)))) == model


def test_spec_matches_constructor():
    spec = {
        "formula": "y ~ x",
        "kernel": "Matern(nu=1.5, lengthscale=Gamma(2, 1)) + Linear",
        "likelihood": "Normal(sigma='se')",
        "priors": {"Intercept": "Normal(-0.5, 0.25)"},
    }
    assert specs.build(spec) == bk.GP(
        "y ~ x",
        kernels.Matern(1.5, priors.Gamma(2, 1)) + kernels.Linear(),
        likelihoods.Normal(sigma="se"),
        priors={"Intercept": priors.Normal(-0.5, 0.25)},
    )


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"likelyhood": "poisson"}, "Did you mean 'likelihood'"),
        ({"likelihood": "poison"}, "not a likelihood"),
        ({"likelihood": "Normal(sd=1)"}, "no setting 'sd'"),
        ({"likelihood": "ZeroInflated(3)"}, "In the likelihood"),
        ({"likelihood": "Normal() + Normal()"}, "only kernels"),
        ({"kernel": "Matern(lenghtscale=1)"}, "Did you mean 'lengthscale'"),
        ({"kernel": "Matern("}, "as a call"),
        ({"kernel": "GPyTorch(1)"}, "not known here"),
        ({"kernel": "Normal()"}, "kernel"),
        ({"kernel": "RBF()" + " + RBF()" * 10_000}, "too deeply"),
        ({"priors": {"x": "Normal(0, 9**9**9)"}}, "only numbers"),
        ({"priors": {"x": "print('hello')"}}, "not known here"),
        ({"priors": {"x": "Normal().sample(1)"}}, "only numbers"),
        ({"priors": {"x": "Normal(0, -1)"}}, "sigma"),
        ({"priors": "Normal()"}, "must be a table"),
        ({"engine": "stan"}, "engine must be"),
    ],
)
def test_invalid_spec_error(entries, message):
    with pytest.raises(ValueError, match=message):
        specs.build({"formula": "y ~ x", **entries})


def test_user_class_error():
    @dataclass(frozen=True)
    class Poisson(likelihoods.Poisson):
        pass

    with pytest.raises(ValueError, match="files hold no code"):
        specs.describe(bk.Regression("y ~ x", Poisson()))
    with pytest.raises(ValueError, match="files hold no code"):
        specs.describe(bk.GP("y ~ x", kernels.MLP(activation=np.tanh)))
