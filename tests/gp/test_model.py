import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayeskit as bk
from bayeskit import priors
from bayeskit.kernels import RBF, Categorical, Linear, Matern
from bayeskit.likelihoods import Normal
from bayeskit.sklearn import GPRegressor

pytestmark = pytest.mark.filterwarnings("error")

GRID = np.linspace(0, 3, 30)
DEGENERATE_DATA = {
    "no noise": {"x": GRID, "y": np.sin(GRID)},
    "duplicates without noise": {"x": GRID.repeat(2), "y": np.sin(GRID).repeat(2)},
    "timestamps": {"x": 1.7e9 + GRID, "y": np.sin(GRID)},
    "dates": {"x": pd.date_range("2020-01-01", periods=30), "y": np.sin(GRID)},
    "a straight line": {"x": GRID, "y": 2 * GRID},
    "a constant response": {"x": GRID, "y": np.full(30, 7.0)},
    "a constant input": {"x": np.ones(30), "y": np.sin(GRID)},
    "two rows": {"x": [0.0, 1.0], "y": [1.0, 2.0]},
}


@pytest.mark.parametrize("inference", ["map", "auto"])
@pytest.mark.parametrize("case", DEGENERATE_DATA)
def test_degenerate_data(case, inference):
    kernel = RBF() if inference == "map" else Matern()
    fit = bk.GP("y ~ x", kernel).fit(DEGENERATE_DATA[case], inference=inference, draws=100, seed=0)
    function, y = fit.predict_mean(), np.array(DEGENERATE_DATA[case]["y"])
    assert np.isfinite(function.to_frame()).all(axis=None) and (function.sd > 0).all()
    assert np.isfinite(function.sample(3, seed=0)).all()
    assert np.isfinite(fit.summary()).all(axis=None) and np.isfinite(fit.loo().elpd)
    if case not in ("a constant input", "two rows"):
        np.testing.assert_allclose(function.mean, y, atol=2e-3)


def test_column_vector_response(simulate_sine_data):
    data, formula = simulate_sine_data(20)
    column = {"x0": data.x0.to_numpy(), "y": data[["y"]].to_numpy()}
    a, b = (bk.GP(formula).fit(d, inference="map", seed=0) for d in (data, column))
    assert a.mode == b.mode


def test_seed_reproducibility_and_global_state(simulate_sine_data):
    data, formula = simulate_sine_data(20)

    def get_global_state():
        numpy_state = np.random.get_state()[1].tobytes()  # noqa: NPY002
        return numpy_state, bytes(torch.get_rng_state()), torch.get_num_threads()

    before = get_global_state()
    a, b = (bk.GP(formula).fit(data, draws=100, seed=3) for _ in range(2))
    pd.testing.assert_frame_equal(a.summary(), b.summary(), check_exact=True)
    np.testing.assert_array_equal(a.predict().sample(5, seed=1), b.predict().sample(5, seed=1))
    assert a.loo().elpd == b.loo().elpd and get_global_state() == before


@pytest.mark.parametrize(
    "options", [{"draws": 100}, {"inference": "map"}, {"inducing": 25}], ids=str
)
def test_save_and_pickle_round_trip(simulate_sine_data, tmp_path, options):
    data, formula = simulate_sine_data(40)
    fit = bk.GP(formula, Matern() + Linear()).fit(data, seed=0, **options)
    pickled = pickle.dumps(fit)
    fit.save(tmp_path / "fit.bayeskit")
    for restored in (bk.load(tmp_path / "fit.bayeskit"), pickle.loads(pickled)):
        pd.testing.assert_frame_equal(restored.predict().to_frame(), fit.predict().to_frame())
        np.testing.assert_allclose(restored.loo().elpd_i, fit.loo().elpd_i)
        assert repr(restored) == repr(fit)
    assert fit.idata["posterior_predictive"]["y"].shape[-1] == 40


def test_categorical_correlation_is_learned(simulate_sine_data, rng):
    data, _ = simulate_sine_data(90, noise=0.1)
    data["g"] = rng.choice(list("abc"), 90)
    opposed = data.assign(y=data.y * np.where(data.g == "a", -1, 1))
    same, apart = (bk.GP("y ~ x0 + g").fit(d, inference="map", seed=0) for d in (data, opposed))
    assert same.mode["correlation[g]"] > 0.95 > 0.5 > apart.mode["correlation[g]"]
    assert apart.mode["sigma"] < 0.15 and 0.3 < apart.mode["amplitude"] < 3
    with pytest.raises(ValueError, match="'z'"):
        same.predict({"x0": [0.0], "g": ["z"]})


def test_implicit_categorical_factor(simulate_sine_data):
    data = simulate_sine_data(12)[0].assign(g=list("abc") * 4).assign(y=lambda d: 1000 * d.y)
    stated = Matern() * Categorical(columns="g")
    a, b = (bk.GP("y ~ x0 + g", k).fit(data, inference="map", seed=0) for k in (Matern(), stated))
    np.testing.assert_allclose(a.summary(), b.summary())
    assert bk.GP("y ~ g").fit(data, inference="map").kernel == Categorical()


def test_prior_keys_for_entries_and_vectors(simulate_sine_data):
    data, formula = simulate_sine_data(20, 2)
    given_priors = {
        "lengthscale": priors.Uniform(2, 3),
        "lengthscale[x1]": priors.LogNormal(3, 0.01),
    }
    fit = bk.GP(formula, priors=given_priors).fit(data, draws=100, seed=0)
    assert 2 < fit.posterior["lengthscale[x0]"].min() < fit.posterior["lengthscale[x0]"].max() < 3
    assert fit.posterior["lengthscale[x1]"].mean() == pytest.approx(np.exp(3), rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({"formula": "~ x"}, {}, "needs a response"),
        ({"formula": "y ~ 1"}, {}, "needs an input"),
        ({"formula": "y ~ gp(x)"}, {}, "not gp"),
        ({"formula": "y ~ x + (1|g)"}, {}, "group an input"),
        ({"likelihood": "poisson"}, {}, r"gp\(x\)"),
        ({"likelihood": Normal("~ x")}, {}, r"gp\(x\)"),
        ({"likelihood": "lognormal"}, {}, "outside the domain.*row 0"),
        ({"likelihood": Normal("y")}, {}, "gives sigma, but is not between.*row 0"),
        ({"mean": "quadratic"}, {}, "mean must be"),
        ({"kernel": "rbf"}, {}, "not a kernel"),
        ({"kernel": RBF(columns="g"), "formula": "y ~ x + g"}, {}, "g is categorical"),
        ({"kernel": RBF(columns="x"), "formula": "y ~ x + I(x**2)"}, {}, "No part of"),
        ({"priors": {"lenghtscale": priors.Gamma(2, 1)}}, {}, r"lengthscale\[x\]"),
        ({"priors": {"sigma": priors.Normal(-5, 1)}}, {}, "mass outside"),
        ({"priors": {"sigma": 1.0}}, {}, "names to priors"),
        ({"priors": {"Intercept": priors.Cauchy(0, 1)}}, {}, "must be priors.Normal"),
        ({"priors": {"lengthscale": priors.Gamma(2, 1)}, "kernel": RBF(1)}, {}, "is fixed"),
        ({"priors": {"Intercept": priors.Normal(0, 1e9)}}, {}, "Narrow it"),
        ({}, {"inference": "mcmc"}, "inference must be"),
        ({}, {"inducing": 0}, "inducing.*from 1 to 4,000"),
        ({}, {"draws": 3}, "draws must be"),
        ({}, {"device": "tpu"}, "device must be"),
        ({}, {"device": "cuda:99"}, "no GPU"),
    ],
)
def test_invalid_arguments_raise(arguments, options, message):
    data = {"x": [0.0, 1.0, 2.0], "g": list("aba"), "y": [-1.0, 2.0, 1.0]}
    with pytest.raises(ValueError, match=message):
        bk.GP(**{"formula": "y ~ x"} | arguments).fit(data, **options)


def test_slope_name_collision_raises():
    with pytest.raises(ValueError, match="Rename"):
        bk.GP("y ~ sigma", mean="linear").fit({"sigma": [0, 1, 2], "y": [1, 0, 2]})


def test_missing_values(simulate_sine_data):
    data, formula = simulate_sine_data(10)
    data.loc[4, "x0"] = np.nan
    with pytest.raises(ValueError, match=r"'x0'.*row 4"):
        bk.GP(formula).fit(data)
    assert len(bk.GP(formula).fit(data, inference="map", missing="drop").predict()) == 9


@pytest.mark.parametrize("inference", ["map", pytest.param("auto", marks=pytest.mark.slow)])
def test_sklearn_estimator_checks(inference):
    check_estimator(GPRegressor(inference=inference), on_skip=None)


def test_sklearn_pipeline(simulate_sine_data):
    data, _ = simulate_sine_data(90, 2, noise=0.1)
    pipeline = make_pipeline(StandardScaler(), GPRegressor(RBF(), inference="map", random_state=0))
    assert cross_val_score(pipeline, data[["x0", "x1"]], data.y, cv=3).min() > 0.85


def test_torch_grad_modes(simulate_sine_data):
    data, formula = simulate_sine_data(30)
    by_autograd, analytic = bk.GP(formula, bk.kernels.MLP()), bk.GP(formula)
    for model, mode in ((by_autograd, torch.no_grad), (analytic, torch.inference_mode)):
        expected = model.fit(data, inference="map", seed=0).mode
        with mode():
            assert model.fit(data, inference="map", seed=0).mode == pytest.approx(expected)
    with torch.inference_mode(), pytest.raises(ValueError, match="inference_mode"):
        by_autograd.fit(data)
