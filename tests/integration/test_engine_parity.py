"""A prior key and a known sigma mean the same to a regression and to a GP."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import bayeskit as bk
from bayeskit import kernels, priors
from bayeskit.likelihoods import Normal

X = np.linspace(-1, 1, 12)
DATA = pd.DataFrame({"x": X, "y": X + np.cos(20 * X) / 3, "se": np.linspace(0.2, 0.5, 12)})
LINEAR_GP = partial(bk.GP, kernel=kernels.RBF(1.0, amplitude=1e-6), mean="linear")
ENGINES = pytest.mark.parametrize("engine", [bk.Regression, LINEAR_GP], ids=["regression", "gp"])


@ENGINES
@pytest.mark.parametrize("key", ["I(x/2)", "I(x / 2)", "coefficients"])
def test_prior_key_selects_slope(engine, key):
    prior = priors.Normal(7, 0.5)
    draws = engine("y ~ I(x/2)", priors={key: prior}).prior_draws(DATA, draws=200, seed=1)
    assert draws.priors["I(x / 2)"] == prior
    assert draws.posterior["I(x / 2)"].mean() == pytest.approx(7, abs=0.15)


def test_hyperparameter_key_ignores_spacing():
    prior = priors.Gamma(4, 2)
    model = bk.GP("y ~ I(x/2)", priors={"lengthscale[I(x/2)]": prior})
    assert model.prior_draws(DATA, draws=2).priors["lengthscale[I(x / 2)]"] == prior


@ENGINES
@pytest.mark.parametrize(
    ("sigma", "key", "message"),
    [
        (None, "sigam", "has no parameter 'sigam' for a prior. Did you mean 'sigma'"),
        (0.3, "sigma", "sigma is fixed, so it takes no prior"),
        ("se", "sigma", "sigma is fixed, so it takes no prior"),
    ],
)
def test_unused_prior_key_raises(engine, sigma, key, message):
    with pytest.raises(ValueError, match=message):
        engine("y ~ x", likelihood=Normal(sigma), priors={key: priors.HalfNormal(1)}).fit(DATA)


@ENGINES
def test_negative_sigma_raises(engine):
    data = DATA.assign(se=DATA.se.mask(DATA.index == 3, -0.1))
    with pytest.raises(ValueError, match=r"'se' gives sigma, but is not between 0 and inf.*row 3"):
        engine("y ~ x", likelihood=Normal("se")).fit(data)


@ENGINES
def test_known_sigma_matches_closed_form(engine):
    given = {"Intercept": priors.Normal(0, 2), "x": priors.Normal(0, 2)}
    fit = engine("y ~ x", likelihood=Normal("se"), priors=given).fit(DATA, seed=1)
    basis = np.column_stack([np.ones(len(X)), X])
    weighted = basis.T / DATA.se.to_numpy() ** 2
    covariance = np.linalg.inv(weighted @ basis + np.eye(2) / 4)
    expected_sd = np.sqrt((basis @ covariance * basis).sum(axis=1) + DATA.se**2)
    prediction = fit.predict()
    np.testing.assert_allclose(prediction.mean, basis @ covariance @ weighted @ DATA.y, atol=0.02)
    np.testing.assert_allclose(prediction.sd, expected_sd, rtol=0.02)
    with pytest.raises(ValueError, match="no column 'se', which gives sigma"):
        fit.predict(DATA[["x"]]).to_frame()


def test_zero_sigma_is_valid_only_in_gp(tmp_path):
    """A GP interpolates such a row, whereas a regression has no density there."""
    data = DATA.assign(se=0.0)
    fit = bk.GP("y ~ x", kernels.Matern(0.5, 1.0, amplitude=1.0), Normal("se")).fit(data)
    fit.save(tmp_path / "fit.bk")
    np.testing.assert_allclose(bk.load(tmp_path / "fit.bk").predict().mean, data.y, atol=1e-6)
    with pytest.raises(ValueError, match="not between 0 and inf"):
        bk.Regression("y ~ x", Normal("se")).fit(data)
