import numpy as np
import pandas as pd
import pytest

import bayeskit as bk
from bayeskit.gp.target import Target
from bayeskit.gp.warm_start import propose_refit_start
from bayeskit.kernels import Matern, Periodic

MODEL = bk.GP("y ~ x", Periodic(lengthscale=1.0))


@pytest.fixture(scope="module")
def two_cycles():
    """A strong cycle of period 7 and a weaker one of period 17."""
    x, rng = np.arange(80.0), np.random.default_rng(0)
    mean = 2 * np.sin(2 * np.pi * x / 7) + np.sin(2 * np.pi * x / 17)
    return pd.DataFrame({"x": x, "y": rng.normal(mean, 0.2)})


@pytest.fixture(scope="module")
def weaker_fit(two_cycles):
    start = {"amplitude": 1, "period": 17, "sigma": 1.4}
    return MODEL.fit(two_cycles, inference="map", start=start, seed=0)


def test_complete_start_selects_its_mode(weaker_fit):
    assert weaker_fit.mode["period[x]"] == pytest.approx(17, rel=0.05)


def test_partial_start_keeps_global_search(two_cycles):
    fit = MODEL.fit(two_cycles, inference="map", start={"period[x]": 17}, seed=0)
    assert fit.mode["period[x]"] == pytest.approx(7, rel=0.01)


def test_fit_of_other_rows_saves_evaluations(two_cycles, weaker_fit, monkeypatch):
    calls, evaluate = [], Target.__call__
    monkeypatch.setattr(Target, "__call__", lambda *a, **k: calls.append(1) or evaluate(*a, **k))
    fit = MODEL.fit(two_cycles[:76], inference="map", start=weaker_fit, seed=0)
    assert fit.mode["period[x]"] == pytest.approx(17, rel=0.05) and len(calls) < 10


def test_fit_in_other_units_gives_same_mode(two_cycles):
    fit = MODEL.fit(two_cycles, inference="map", seed=0)
    rescaled = MODEL.fit(two_cycles * [24, 1e4], inference="map", start=fit, seed=0)
    assert rescaled.mode["period[x]"] == pytest.approx(24 * fit.mode["period[x]"], rel=1e-3)
    assert rescaled.mode["sigma"] == pytest.approx(1e4 * fit.mode["sigma"], rel=0.01)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"perod": 7}, "start names 'perod'"),
        ({"sigma": -1}, "start of sigma must be a number between 0 and inf"),
        ({"period": "7"}, "must be a number"),
        ([1, 2, 3], "not list"),
    ],
)
def test_invalid_start_is_rejected(two_cycles, start, message):
    with pytest.raises(ValueError, match=message):
        MODEL.fit(two_cycles, start=start)


def test_fit_without_shared_names_is_rejected(two_cycles, weaker_fit):
    model = bk.GP("y ~ x", Matern() + Matern(), bk.likelihoods.Normal(sigma=1))
    with pytest.raises(ValueError, match="none of this model's"):
        model.fit(two_cycles, start=weaker_fit)


def test_refit_without_few_rows_starts_cold(weaker_fit):
    mode = weaker_fit.backend.result.modes[0]
    assert propose_refit_start(mode, 1000, 999) is None
    assert not propose_refit_start(mode, 1000, 900).is_exclusive
