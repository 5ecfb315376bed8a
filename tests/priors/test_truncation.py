"""Truncation to a parameter's range, and the key for all group sds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayeskit as bk
from bayeskit import kernels, priors

Y = np.array([0.3, -0.5, 0.1, 0.9, -0.2])
DATA = pd.DataFrame({"y": Y, "x": [0.0, 1, 2, 3, 5], "g": list("aabbb"), "h": list("cdcdc")})
GIVEN = {"sigma": priors.Normal(0.2, 0.4)}
TRUNCATED = priors.Truncated(priors.Normal(0.2, 0.4), lower=0)


def test_truncation_is_shown_and_saved(tmp_path):
    prior = bk.Regression("y ~ x", priors=GIVEN).prior_draws(DATA, seed=0)
    assert "sigma ~ Truncated(Normal(mu=0.2, sigma=0.4), lower=0)" in str(prior)
    reference = stats.truncnorm(-0.5, np.inf, 0.2, 0.4)
    assert_allclose(prior.backend.log_prior()["sigma"], reference.logpdf(prior.posterior["sigma"]))
    prior.save(tmp_path / "fit.bk")
    assert bk.load(tmp_path / "fit.bk").priors["sigma"] == TRUNCATED


@pytest.mark.slow
def test_both_engines_match_quadrature():
    grid = np.linspace(1e-3, 3, 3000)
    weights = stats.norm.pdf(grid, 0.2, 0.4) * stats.norm.pdf(Y[:, None], 0, grid).prod(axis=0)
    regression = bk.Regression("y ~ 1", priors=GIVEN | {"Intercept": priors.Normal(0, 1e-4)})
    gp = bk.GP("y ~ 0 + x", kernels.RBF(lengthscale=1.0, amplitude=1e-4), priors=GIVEN)
    for fit in (regression.fit(DATA, seed=1), gp.fit(DATA, seed=1, inference="bayes")):
        assert fit.priors["sigma"] == TRUNCATED
        expected = np.average(grid, weights=weights)
        assert fit.posterior["sigma"].mean() == pytest.approx(expected, abs=0.015)


def test_slopes_keep_their_own_limits():
    given = {
        "x": priors.Truncated(priors.Normal(), upper=0),
        "g": priors.Truncated(priors.Normal(), lower=1),
        "h": priors.Truncated(priors.Normal(1, 2), lower=2),
    }
    draws = bk.Regression("y ~ x + g + h", priors=given).prior_draws(DATA, seed=0).posterior
    limits = [draws["x"].max(), draws["g[T.b]"].min(), draws["h[T.d]"].min()]
    assert_allclose(limits, [0, 1, 2], atol=0.02)


def test_sd_key_covers_group_sds_without_their_own():
    shared, own, further = priors.Exponential(1), priors.HalfNormal(2), priors.HalfNormal(0.3)
    model = bk.Regression(
        "y ~ (x|g) + (1|h)",
        bk.likelihoods.Normal(sigma="~ (1|g)"),
        {"sd": shared, "sd(1|h)": own, "sigma_sd": further},
    )
    in_force = model.prior_draws(DATA, draws=1).priors
    names = ["sd(1|g)", "sd(x|g)", "sd(1|h)", "sigma_sd(1|g)"]
    assert [in_force[name] for name in names] == [shared, shared, own, further]


def test_sd_key_prefers_a_column_of_that_name():
    model = bk.Regression("y ~ sd + (1|g)", priors={"sd": priors.Normal(5, 1)})
    in_force = model.prior_draws(DATA.assign(sd=DATA["x"]), draws=1).priors
    assert in_force["sd"] == priors.Normal(5, 1)
    assert isinstance(in_force["sd(1|g)"], priors.HalfStudentT)
