"""Compression, whitening and recentring must preserve the posterior of the PyMC model."""

import numba
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import bayeskit as bk
from bayeskit import likelihoods as lk
from bayeskit import priors
from bayeskit.regression import target
from bayeskit.regression.bound_model import bind_regression
from bayeskit.regression.compiler import vector_math
from bayeskit.regression.model_data import list_arrays
from bayeskit.regression.preconditioning import whiten_target
from bayeskit.regression.pymc_model import build_pymc_model


@pytest.fixture
def data(rng):
    n = 60
    frame = pd.DataFrame({name: rng.integers(0, 3, n) for name in "ghk"})
    frame["x"], frame["w"] = rng.integers(0, 4, n) + 10.0, rng.normal(size=n)
    frame["count"] = rng.poisson(np.exp(0.3 * frame.g + 0.1 * frame.x))
    frame["y"] = np.exp(rng.normal(0.2 * frame.x + frame.h, 0.5))
    return frame.assign(cell=np.arange(n) % 32)


# Each model, and the most rows that compression may leave of the 60.
MAX_ROW_COUNTS = [
    (bk.Regression("y ~ x + w + offset(k)"), 8),
    (bk.Regression("y ~ x + w", "lognormal"), 6),
    (bk.Regression("y ~ x + w", priors={"x": priors.Laplace(), "w": priors.Uniform(-1, 3)}), 6),
    (bk.Regression("count ~ x", "negative_binomial"), 40),
    (bk.Regression("g ~ x", "ordered"), 12),
    (bk.Regression("count ~ x + (1|g) + (1|h)", "poisson"), 59),
    (bk.Regression("y ~ x + (x|g)"), 20),
    (bk.Regression("y ~ x + (x + w|g)"), 30),
    (bk.Regression("y ~ gp(w)"), 60),
    (bk.Regression("y ~ C(cell)"), 60),
    (bk.Regression("y ~ x + w + k", priors={"coefficients": priors.Horseshoe()}), 8),
]
MODELS = [
    pytest.param(model, marks=[pytest.mark.slow] if "w|g" in model.formula else [])
    for model, _ in MAX_ROW_COUNTS
] + [
    pytest.param(bk.Regression(f"y ~ {terms}"), marks=pytest.mark.slow)
    for terms in ("s(w, k=8) + s(w, by=C(g), k=5) + s(x)", "gp(w, by=C(g))")
]


def format_model(value):
    return f"{value.formula}, {value.likelihood}" if isinstance(value, bk.Regression) else None


@pytest.mark.parametrize("model", MODELS, ids=format_model)
def test_sampled_density_matches_pymc(model, data, rng):
    bound_model, frame = bind_regression(model, data)
    fast = whiten_target(target.Target.from_data(bound_model, bound_model.encode_data(frame)))
    plain = build_pymc_model(bound_model, frame)
    log_density = plain.compile_logp(mode="FAST_COMPILE")

    def compute_plain_values(z):
        """The plain model's value variables at z; weights are linear in their latents."""
        values = {name: array[..., 0] for name, array in fast.compute_values(z[None]).items()}
        for term in bound_model.latent_terms:
            names = [v.name for v in term.variables if v.kind == "latent"]
            origin, *units = (
                np.array(
                    [
                        *term.compute_weights(
                            values | dict(zip(names, row, strict=True)), term.constants
                        ).values()
                    ]
                )
                for row in np.eye(len(names) + 1)[:, 1:]
            )
            factor, weights = (
                np.array(units) - origin,
                np.array([values[n] for n in term.weight_shapes]),
            )
            single = len(names) == 1
            latents = (
                (weights - origin) / factor[0] if single else np.linalg.solve(factor.T, weights)
            )
            values |= dict(zip(names, latents, strict=True))
        return {
            plain.rvs_to_values[plain[v.name]].name: v.prior.unconstrain(values[v.name])
            for v in bound_model.variables
            if v.size
        }

    def flatten_values(z):
        return np.hstack(list(compute_plain_values(z).values()))

    differences, steps = [], 1e-4 * np.eye(fast.dim)
    for z in 0.5 * rng.normal(size=(3, fast.dim)):
        jacobian = (
            np.array([flatten_values(z + step) - flatten_values(z - step) for step in steps]) / 2e-4
        )
        [total], [gradient] = fast.density.gradients(z[None])
        differences.append(
            total - log_density(compute_plain_values(z)) - np.linalg.slogdet(jacobian)[1]
        )
        changes = fast.density.gradients(z + steps)[0] - fast.density.gradients(z - steps)[0]
        np.testing.assert_allclose(gradient, changes / 2e-4, atol=1e-4)
    assert np.ptp(differences) < 1e-4


@pytest.mark.parametrize(("model", "max_row_count"), MAX_ROW_COUNTS, ids=format_model)
def test_fast_paths_are_taken(model, max_row_count, data):
    for repeat_count in (1, 20):  # repetition makes gp() and C(cell) compressible too
        bound_model, frame = bind_regression(model, pd.concat([data] * repeat_count))
        compressed = target.compress_rows(bound_model, bound_model.encode_data(frame))
        assert compressed.counts.sum() == pytest.approx(len(frame))
        column_count = np.column_stack(list_arrays((compressed.y, compressed.features))).shape[1]
        limit = max_row_count if repeat_count == 1 else max(max_row_count, 2 * column_count)
        assert len(compressed.y) <= limit


def test_equal_structures_share_graph(data):
    bk.Regression("y ~ x").fit(data, draws=500, seed=1)
    compiled = len(target._COMPILED)
    for formula in ("y ~ 1", "log(y) ~ C(g) * w + bs(w, df=4) + offset(k)"):
        bk.Regression(formula, priors={"sigma": priors.HalfStudentT(5, 2)}).fit(data[:90], seed=1)
    assert len(target._COMPILED) == compiled


def test_known_parameters_distinguish_graphs(data):
    data = data.assign(two=2.0, nine=9.0)
    fit = bk.Regression("y ~ w", lk.StudentT(2, "nine")).fit(data, seed=1)
    swapped = bk.Regression("y ~ w", lk.StudentT("two", 9)).fit(data, seed=1)
    np.testing.assert_allclose(fit.summary()["sd"], swapped.summary()["sd"], rtol=0.1)


def test_pymc_names_and_simulation(data):
    model = bk.Regression("count ~ I(x / 2) + (1|g)", lk.NegativeBinomial()).to_pymc(data)
    assert {"Intercept", "coefficients", "sd(1|g)", "(1|g)", "phi", "count"} <= set(
        model.named_vars
    )
    assert model.coords["coefficients_dim"] == ("I(x / 2)",)
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))
    counts = pm.draw(model["count"], 2, random_seed=1, mode="FAST_COMPILE")
    assert counts.shape == (2, len(data)) and (counts % 1 == 0).all()


def test_hsgp_matches_pymc(data):
    bound_model, frame = bind_regression(bk.Regression("y ~ gp(w, x)"), data)
    [term] = bound_model.latent_terms
    values = dict(zip((v.name for v in term.variables), [2.0, 0.7, 1.3], strict=False))
    kernel = 4 * pm.gp.cov.Matern52(2, ls=[0.7, 1.3])
    process = pm.gp.HSGP(m=list(term.basis.sizes), L=list(term.box), cov_func=kernel)
    basis, scales = process.prior_linearized(frame[["w", "x"]].to_numpy())
    actual = bound_model.encode_data(frame).features[term].X * term.compute_scales(
        values, term.constants
    )
    np.testing.assert_allclose(actual, (basis * scales).eval(mode="FAST_COMPILE"), atol=1e-12)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (vector_math.exp, np.exp),
        (vector_math.log, np.log),
        (vector_math.log1p, np.log1p),
        (vector_math.sigmoid, special.expit),
        (vector_math.softplus, lambda x: np.logaddexp(0, x)),
    ],
)
def test_vector_math_matches_libm(actual, expected, rng):
    sizes = np.concatenate([np.exp(rng.uniform(-40, 6.5, 20_000)), [0, 1, 800, 1e300, np.inf]])
    x = np.concatenate([sizes, -sizes, [np.nan]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(numba.vectorize(lambda v: actual(v))(x), expected(x), rtol=2e-15)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cos", "sin", "gammaln", "psi", "erfc", "erfcx"])
def test_vector_special_functions_match_scipy(name, rng):
    x = np.concatenate([np.exp(rng.uniform(-30, 6, 20_000)), [0, 1, 2, 8, np.inf, np.nan]])
    x = x if name in ("gammaln", "psi") else np.concatenate([x, -x])
    actual, expected = getattr(vector_math, name), getattr(special, name, None) or getattr(np, name)
    tolerances = {"rtol": 5e-14, "atol": 1e-300 if "erfc" in name else 1e-14}
    with np.errstate(all="ignore"):
        values = numba.vectorize(lambda v: actual(v))(x)
        np.testing.assert_allclose(values, expected(x), **tolerances)
