"""`fit.idata` in ArviZ's own functions."""

import arviz as az
import numpy as np
import pytest

import bayeskit as bk

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
MODELS = {
    "regression": bk.Regression("volume ~ I(year / 100)"),
    "multilevel": bk.Regression("volume ~ year + (1 | decade)"),
    "gp": bk.GP("volume ~ year"),
}


@pytest.fixture(scope="module", params=MODELS)
def fit(request):
    nile = bk.datasets.load("nile").head(60)
    return MODELS[request.param].fit(nile.assign(decade=nile["year"] // 10), seed=1)


def test_summary_matches_arviz(fit):
    actual = fit.summary().rename(lambda name: name.replace("/", "÷"))
    expected = az.summary(fit.idata, round_to="none").loc[actual.index]
    np.testing.assert_allclose(expected["mean"], actual["mean"])


def test_loo_and_pit_match_arviz(fit):
    assert az.loo(fit.idata).elpd == pytest.approx(fit.loo().elpd, abs=0.3)
    expected = az.loo_pit(fit.idata)["volume"]
    np.testing.assert_allclose(expected, bk.workflow.loo_pit(fit).values, atol=0.05)


@pytest.mark.parametrize("group", ["prior", "likelihood"])
def test_psense_matches_prior_sensitivity(fit, group):
    expected = bk.workflow.prior_sensitivity(fit).table.loc["sigma", group]
    actual = az.psense(fit.idata, var_names="sigma", group=group)["sigma"]
    assert float(actual) == pytest.approx(expected, rel=0.02)


def test_gp_at_mode_raises():
    idata = MODELS["gp"].fit(bk.datasets.load("nile"), inference="map", seed=1).idata
    with pytest.raises(TypeError, match="log likelihood not found"):
        az.loo(idata)
    for group in ("prior", "likelihood"):
        with pytest.raises(TypeError, match=f"log {group} not found"):
            az.psense(idata, group=group)


def test_arviz_plots(fit):
    assert "sigma" in az.plot_trace(fit.idata, var_names="sigma").viz["plot"]
    assert "volume" in az.plot_ppc_dist(fit.idata, num_samples=5).viz["plot"]
