"""`to_pymc` and `fit.idata` together, in PyMC's own functions."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayeskit as bk
from bayeskit import likelihoods as lk
from bayeskit import priors
from bayeskit.regression.pymc_model import build_pymc_model

slow = pytest.mark.slow
OPTIONS = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
HORSESHOE, R2D2 = {"coefficients": priors.Horseshoe()}, {"coefficients": priors.R2D2()}
FAST_MODELS = [
    bk.Regression("log(y) ~ I(x / 2) + w + offset(k)"),
    bk.Regression("count ~ x + (1|g) + (1|h)", "poisson"),
    bk.Regression("grade ~ x", "ordered"),
]
SLOW_MODELS = [
    bk.Regression("y ~ 1"),
    bk.Regression("2 - 1 / sqrt(y + 1) ~ 0 + x"),
    bk.Regression("y ~ x + (x|g)"),
    bk.Regression("y ~ x + (x + w|g:h)"),
    bk.Regression("y ~ (x||day)"),
    bk.Regression("y ~ gp(w)"),
    bk.Regression("y ~ C(cell)"),
    bk.Regression("y ~ x + w + k", priors=HORSESHOE),
    bk.Regression("y ~ x + w + k", priors=R2D2),
    bk.Regression("y ~ x + w", priors={"x": priors.Laplace(), "w": priors.Uniform(-1, 3)}),
    bk.Regression("y ~ x", lk.Normal(sigma="~ w")),
    bk.Regression("y ~ x", lk.Normal(sigma="x")),
    *(bk.Regression("y ~ x", name) for name in ("student_t", "lognormal", "gamma", "weibull")),
    bk.Regression("y ~ x", lk.Quantile(0.9)),
    bk.Regression("y ~ x", lk.Censored("lognormal", right="flag")),
    bk.Regression("y ~ x", lk.Truncated("normal", lower=0)),
    bk.Regression("share ~ x", "beta"),
    bk.Regression("flag ~ x", "bernoulli"),
    bk.Regression("label ~ x", "categorical"),
    bk.Regression("g ~ x", lk.Binomial(trials=2)),
    bk.Regression("g ~ x", lk.BetaBinomial(trials="x")),
    bk.Regression("count ~ x", "negative_binomial"),
    bk.Regression("count ~ x", lk.ZeroInflated("poisson")),
    bk.Regression("count ~ x", lk.Hurdle("poisson")),
]
MODELS = [*FAST_MODELS, *(pytest.param(model, marks=slow) for model in SLOW_MODELS)]


def format_model(model):
    return f"{model.formula}, {model.likelihood}"


@pytest.fixture
def data(rng):
    frame = pd.DataFrame({name: rng.integers(0, 3, 60) for name in "ghk"})
    frame["x"], frame["w"] = rng.integers(0, 4, 60) + 10.0, rng.normal(size=60)
    frame["count"] = rng.poisson(np.exp(0.3 * frame.g + 0.1 * frame.x))
    frame["y"] = np.exp(rng.normal(0.2 * frame.x + frame.h, 0.5))
    return frame.assign(
        cell=np.arange(60) % 32,
        day=pd.to_datetime(frame.g, unit="D"),
        flag=frame.k % 2,
        grade=2 * frame.g + 1,
        label=np.array(list("abc"))[frame.g],
        share=rng.beta(2, 3, 60),
    )


def compute_log_likelihood(idata, model, name):
    result = pm.compute_log_likelihood(idata, model=model, extend_inferencedata=False, **OPTIONS)
    return result[name].to_numpy()


@pytest.mark.parametrize("model", MODELS, ids=format_model)
def test_pymc_matches_fit(model, data):
    fit = model.prior_draws(data, draws=20, seed=0)
    bound_model = fit.backend._bound_model
    for variable in bound_model.variables:  # a sampled fit holds weights rather than latents
        if variable.kind == "latent":
            del fit.backend._values[variable.name]
    exported, idata, name = build_pymc_model(bound_model, data), fit.idata, fit.observed.name
    for variable in exported.free_RVs:
        dims = exported.named_vars_to_dims.get(variable.name, ())
        assert idata["posterior"][variable.name].dims == ("chain", "draw", *dims)
    expected = idata["log_likelihood"][name].to_numpy()
    np.testing.assert_allclose(compute_log_likelihood(idata, exported, name), expected, rtol=1e-6)
    assert np.isfinite(exported.compile_logp(mode="FAST_COMPILE")(exported.initial_point()))

    pm.set_data(exported.encode_data(data[5:12]), model=exported)
    actual = compute_log_likelihood(idata, exported, name)
    np.testing.assert_allclose(actual, expected[..., 5:12], rtol=1e-6)
    tree = pm.sample_posterior_predictive(idata, exported, random_seed=0, **OPTIONS)
    assert tree["posterior_predictive"][name].shape == (1, 20, 7)
    for source in (tree, idata):
        for group in ("observed_data", "posterior_predictive"):
            assert source[group][name].dtype.kind == ("i" if model.likelihood.discrete else "f")


@pytest.mark.parametrize(
    "model",
    [FAST_MODELS[1], *(pytest.param(model, marks=slow) for model in FAST_MODELS[::2])],
    ids=format_model,
)
def test_posterior_predictive_uses_posterior(model, data):
    fit, exported = model.fit(data, seed=0), model.to_pymc(data)
    name, new = fit.observed.name, data[:4].assign(x=[9.0, 10.5, 12.0, 14.0])
    pm.set_data(exported.encode_data(new.drop(columns=name)), model=exported)
    idata = fit.idata.sel(chain=[0])
    tree = pm.sample_posterior_predictive(
        idata, exported, predictions=True, random_seed=0, **OPTIONS
    )
    actual, expected = tree["predictions"][name][0].to_numpy(), fit.predict(new)
    assert (np.abs(actual.mean(axis=0) - expected.mean) < 0.15 * expected.sd).all()


@slow
def test_gp_term_has_the_fitted_basis(rng):
    x = rng.uniform(0, 10, 100)
    data, model = {"x": x, "y": rng.normal(np.sin(x), 0.2)}, bk.Regression("y ~ gp(x)")
    idata = model.fit(data, seed=5).idata.isel(draw=slice(5))
    actual = compute_log_likelihood(idata, model.to_pymc(data), "y")
    np.testing.assert_allclose(actual, idata["log_likelihood"]["y"], rtol=1e-6)


def test_pymc_sampler_matches_linear_fit(rng):
    x = rng.normal(size=40)
    data, model = {"x": x, "y": rng.normal(1 + x)}, bk.Regression("y ~ x")
    with model.to_pymc(data):
        idata = pm.sample(
            500,
            tune=300,
            chains=1,
            random_seed=0,
            nuts_sampler="pymc",
            compute_convergence_checks=False,
            **OPTIONS,
        )
    for name, expected in model.fit(data, seed=0).summary().iterrows():
        actual = idata["posterior"]["coefficients" if name == "x" else name].to_numpy()
        assert actual.mean() == pytest.approx(expected["mean"], abs=0.2 * expected["sd"])
        assert actual.std() == pytest.approx(expected["sd"], rel=0.2)


@slow
@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_pymc_sampler_matches_fit(data):
    model = bk.Regression("count ~ x + (1|cell)", "poisson")
    with model.to_pymc(data):
        idata = pm.sample(chains=2, cores=1, random_seed=0, progressbar=False, target_accept=0.9)
        assert pm.sample_posterior_predictive(idata, progressbar=False)["posterior_predictive"]
    expected = model.fit(data, seed=0).summary()
    for name in ("Intercept", "sd(1|cell)"):
        actual = float(idata["posterior"][name].mean())
        assert actual == pytest.approx(expected["mean"][name], abs=0.2 * expected["sd"][name])


def test_new_group_is_refused(data):
    with pytest.raises(ValueError, match="no effect for the level of 'g'"):
        FAST_MODELS[1].to_pymc(data).encode_data(data.assign(g=7))
