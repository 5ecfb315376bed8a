"""ar() against dense Gaussian formulas and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.tsa.arima_process import arma_acf

import bayeskit as bk
from bayeskit import likelihoods, priors
from bayeskit.elpd.refits import compute_in_sample_scores
from bayeskit.regression.coefficient_scaling import scale_coefficients
from bayeskit.regression.compression import compress_rows
from bayeskit.regression.sampling import find_significant_modes
from bayeskit.regression.series.process import compute_coefficients, regress_on_neighbours

DRAW_COUNT = 3
CASES = [
    ("y ~ x + ar(t, by=id)", "normal"),
    ("y ~ x + ar(t, by=id, p=2)", "normal"),
    ("y ~ x + ar(t, by=id, p=3)", "lognormal"),
    ("y ~ x + (1|id) + ar(t, by=id)", "normal"),
    ("log(y) ~ x + (1|id) + ar(t, by=id, p=2)", "normal"),
    ("y ~ x + (1|block) + ar(t, by=id)", "normal"),
]


def make_panel(series_count=3, length=14, seed=0):
    """Shuffled rows with gaps."""
    rng = np.random.default_rng(seed)
    ids, times = np.divmod(np.arange(series_count * length), length)
    x, noise = rng.normal(size=(2, len(ids)))
    residuals = scipy.signal.lfilter([0.3], [1, -0.6], noise)
    y = np.exp(2 + 0.2 * (x + residuals + rng.normal(size=series_count)[ids]))
    data = pd.DataFrame({"id": ids, "t": 2000 + times, "x": x, "y": y, "block": times % 4})
    return data[(times * 7 + ids) % 11 != 3].sample(frac=1, random_state=seed)


PANEL = make_panel()
FUTURE = pd.DataFrame({"id": [0, 0, 1, 0, 9, 9], "t": [2016, 2014, 2015, 2002, 2001, 2002]}).assign(
    x=0.5, y=7.0, block=1
)


def build_dense(fit, rows, draw, integrated_levels=()):
    """The mean and covariance of the modelled response under one draw."""
    values = {name: draws.ravel()[draw] for name, draws in fit.posterior.items()}
    coefficients = np.array([value for name, value in values.items() if name.startswith("rho")])
    lags = np.abs(np.subtract.outer(*[rows["t"].to_numpy()] * 2))
    covariance = values["sigma"] ** 2 * arma_acf(np.r_[1, -coefficients], [1], 40)[lags]
    covariance *= np.equal.outer(*[rows["id"].to_numpy()] * 2)
    mean = values["Intercept"] + values["x"] * rows["x"].to_numpy()
    for factor in (name[5:-1] for name in values if name.startswith("sd(")):
        levels, is_free = rows[factor].to_numpy(), rows[factor].isin(integrated_levels).to_numpy()
        mean = mean + ~is_free * fit.backend._values[f"(1|{factor})"][levels * ~is_free, draw]
        covariance += values[f"sd(1|{factor})"] ** 2 * np.equal.outer(levels, levels) * is_free
    return mean, covariance


def evaluate_dense(fit, rows, draw, integrated_levels=()):
    is_log = "log" in fit.model.formula or fit.likelihood.link == "log"
    y = rows["y"].to_numpy()
    density = scipy.stats.multivariate_normal(*build_dense(fit, rows, draw, integrated_levels))
    return density.logpdf(np.log(y)) - np.log(y).sum() if is_log else density.logpdf(y)


def draw_prior(formula, likelihood, draws=DRAW_COUNT):
    return bk.Regression(formula, likelihood).prior_draws(PANEL, draws=draws, seed=1)


@pytest.fixture(scope="module")
def huron():
    data = bk.datasets.load("lake_huron")
    return bk.Regression("level ~ year + ar(year)").fit(data.sample(frac=1, random_state=0), seed=1)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(-0.95, 0.95), min_size=1, max_size=6))
def test_partial_autocorrelations_give_stationary_process(partials):
    coefficients, correlations = compute_coefficients(partials)
    polynomial = np.r_[1, -np.array(coefficients)]
    assert (np.abs(np.roots(polynomial)) < 1).all()
    assert_allclose(correlations, arma_acf(polynomial, [1], len(partials) + 1)[1:], atol=1e-6)


@pytest.mark.parametrize(("formula", "likelihood"), CASES)
def test_densities_match_dense_gaussian(formula, likelihood):
    fit, factor = draw_prior(formula, likelihood), "block" if "block" in formula else "id"
    posterior, rows = fit.backend, np.arange(0, len(PANEL), 3)
    actual = posterior.log_likelihood(rows), posterior.loo_log_likelihood(rows)
    for draw in range(DRAW_COUNT):
        assert posterior.joint_log_likelihood()[draw] == pytest.approx(
            evaluate_dense(fit, PANEL, draw)
        )
        for index, row in enumerate(rows):
            others = PANEL.drop(PANEL.index[row])
            for scores, levels in zip(actual, ((), [PANEL[factor].iloc[row]]), strict=True):
                joint, marginal = (evaluate_dense(fit, d, draw, levels) for d in (PANEL, others))
                assert scores[index, draw] == pytest.approx(joint - marginal, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(("formula", "likelihood"), CASES)
def test_forecasts_match_dense_gaussian(formula, likelihood):
    fit = draw_prior(formula, likelihood)
    scores = fit.predict(FUTURE).log_densities(FUTURE["y"].to_numpy())
    for draw in range(DRAW_COUNT):
        base = evaluate_dense(fit, PANEL, draw)
        expected = evaluate_dense(fit, pd.concat([PANEL, FUTURE]), draw, [9]) - base
        assert fit.backend.held_out_log_likelihood(FUTURE)[draw] == pytest.approx(expected)
        for row in range(len(FUTURE)):
            joint = evaluate_dense(fit, pd.concat([PANEL, FUTURE.iloc[[row]]]), draw, [9])
            assert scores[row, draw] == pytest.approx(joint - base, rel=1e-5)


@pytest.mark.parametrize("formula", [formula for formula, _ in CASES[:2]])
def test_forecast_samples_are_joint(formula):
    fit = draw_prior(formula, "normal", draws=1)
    mean, covariance = build_dense(fit, pd.concat([PANEL, FUTURE]), 0)
    old, new = slice(len(PANEL)), slice(len(PANEL), None)
    gain = np.linalg.solve(covariance[old, old], covariance[old, new]).T
    root = np.linalg.cholesky(covariance[new, new] - gain @ covariance[old, new])
    errors = (
        fit.predict(FUTURE).sample(20_000, seed=0) - mean[new] - gain @ (PANEL["y"] - mean[old])
    )
    whitened = np.linalg.solve(root, errors.T)
    assert_allclose(whitened @ whitened.T / 20_000, np.eye(len(FUTURE)), atol=0.04)
    # Fitted times are replicated with their correlation, and without their residuals.
    replicates = fit.predict().sample(20_000, seed=0) - mean[old]
    assert_allclose(
        replicates.T @ replicates / 20_000, covariance[old, old], atol=0.05 * covariance[0, 0]
    )


@pytest.mark.parametrize("is_joint", [False, True])
@pytest.mark.parametrize(("formula", "likelihood"), [CASES[0], CASES[4]])
def test_in_sample_scores_condition_on_rows_outside_fold(formula, likelihood, is_joint):
    fit, folds = draw_prior(formula, likelihood, draws=1), (PANEL["t"] // 3 % 2).to_numpy()
    scores = compute_in_sample_scores(fit.backend, folds, is_joint)[folds == 0]
    training, held_out = PANEL[folds == 1], PANEL[folds == 0]
    parts = [held_out] if is_joint else [held_out.iloc[[i]] for i in range(len(held_out))]
    joint = np.array([evaluate_dense(fit, pd.concat([training, part]), 0) for part in parts])
    expected = joint - evaluate_dense(fit, training, 0)
    assert_allclose(scores.sum() if is_joint else scores, expected, rtol=1e-5)


@pytest.mark.slow
def test_lfo_and_kfold_count_only_parameters(huron):
    assert abs(huron.lfo(start=88).p) < 1.5 and abs(huron.kfold(2).p) < 8


def test_sampler_is_efficient_at_high_rho(huron):
    assert huron.diagnostics.ess_bulk > 2000


def test_scaled_coordinates_have_exact_gradient_and_jacobian(huron):
    [mode] = find_significant_modes(huron.backend._bound_model, huron.backend._model_data, False)
    scaled = scale_coefficients(plain := mode.target)
    z, steps = np.array([0.8, -1.1, 1.5, 0.4]), 1e-5 * np.vstack([np.eye(4), -np.eye(4)])
    [value], [gradient] = scaled.density.gradients(z[None])
    above, below = np.split(scaled.density.gradients(z + steps)[0], 2)
    assert_allclose(gradient, (above - below) / 2e-5, atol=1e-5)

    def invert(points):
        """The points with the same values in the plain coordinates."""
        deviations, (shares, slopes) = points @ plain.basis.T, scaled.scaling
        deviations /= np.sqrt(1 - shares + shares * np.exp(deviations @ slopes.T))
        return np.linalg.solve(plain.basis, deviations.T).T

    log_jacobian = np.linalg.slogdet(np.subtract(*np.split(invert(z + steps), 2)) / 2e-5)[1]
    assert abs(log_jacobian) > 0.1
    assert value == pytest.approx(plain.density.gradients(invert(z[None]))[0][0] + log_jacobian)


@pytest.mark.parametrize(("formula", "likelihood"), [*CASES[:2], *CASES[3:5]])
def test_compression_keeps_likelihood(formula, likelihood):
    data = make_panel(20, 200)
    fit = bk.Regression(formula, likelihood).prior_draws(data, draws=3, seed=0)
    bound_model = fit.backend._bound_model
    compressed = compress_rows(bound_model, bound_model.encode_data(data))
    assert len(compressed.y) < len(data) / 4
    actual = bound_model.compute_log_likelihood(compressed, fit.backend._values, 3)
    jacobian = np.log(data["y"]).sum() * formula.startswith("log")
    assert_allclose(actual - jacobian, fit.backend.joint_log_likelihood(), rtol=1e-9)


@pytest.mark.parametrize("frequency", ["h", "D", "W", "MS", "ME", "QS", "YS"])
def test_dates_give_the_lags_of_their_calendar(frequency):
    dates = pd.date_range("2021-02-01", periods=400, freq=frequency, tz="Europe/Paris", unit="s")
    data, model = make_panel(1, 400), bk.Regression("y ~ x + ar(t, p=2)")
    expected, actual = (
        model.prior_draws(frame, draws=2, seed=0).backend.joint_log_likelihood()
        for frame in (data, data.assign(t=dates[data["t"] - 2000]))
    )
    assert_allclose(actual, expected)


def test_irregular_times_give_continuous_time_process():
    data = PANEL[PANEL["id"] == 0]
    data = data.assign(t=np.random.default_rng(0).uniform(0, 50, len(data)))
    fit = bk.Regression("y ~ 1 + ar(t)").prior_draws(data, draws=1, seed=0)
    intercept, rho, sigma = (draws.item() for draws in fit.posterior.values())
    lags = np.abs(np.subtract.outer(*[data["t"].to_numpy()] * 2)) / np.median(
        np.diff(np.sort(data["t"]))
    )
    expected = scipy.stats.multivariate_normal(cov=sigma**2 * rho**lags).logpdf(
        data["y"] - intercept
    )
    assert fit.backend.joint_log_likelihood() == pytest.approx(expected)
    with pytest.raises(ValueError, match="multiples of the smallest"):
        bk.Regression("y ~ ar(t, p=2)").prior_draws(data)


def test_lake_huron_matches_statsmodels(huron):
    data = huron.data.sort_values("year")
    y, design = (
        data["level"].to_numpy(),
        sm.add_constant(data["year"] - data["year"].mean()).to_numpy(),
    )
    reference = sm.tsa.ARIMA(y, design[:, 1], (1, 0, 0), trend="c").fit(method="innovations_mle")
    summary = huron.summary()
    assert huron.diagnostics.ok
    assert_allclose(summary["mean"][["year", "rho"]], reference.params[1:3], atol=0.03, rtol=0)
    estimates = huron.model.maximum_likelihood(data)
    assert_allclose(estimates[["year", "rho"]], reference.params[1:3], rtol=2e-3)
    # The posterior also averages over rho, so it is wider than the error at the maximum.
    assert 1 < summary.loc["year", "sd"] / reference.bse[1] < 1.5
    assert summary.loc["year", "sd"] > 2.5 * sm.OLS(y, design).fit().bse[1]
    forecast, expected = (
        huron.predict({"year": [1973, 1974]}),
        reference.get_forecast(2, exog=[49.5, 50.5]),
    )
    assert_allclose(forecast.mean, expected.predicted_mean, atol=0.08)
    # statsmodels leaves out the uncertainty of the parameters.
    assert ((forecast.sd > expected.se_mean) & (forecast.sd < 1.2 * expected.se_mean)).all()


def test_loo_matches_dense_conditionals(huron):
    draws = {name: values.ravel()[::4] for name, values in huron.posterior.items()}
    year, y = huron.data["year"].to_numpy(), huron.data["level"].to_numpy()
    ratios = []
    for intercept, slope, rho, sigma in zip(*draws.values(), strict=True):
        precision = np.linalg.inv(sigma**2 * rho ** np.abs(year[:, None] - year))
        errors = precision @ (y - intercept - slope * year) / precision.diagonal()
        ratios.append(
            np.sqrt(2 * np.pi / precision.diagonal()) * np.exp(errors**2 * precision.diagonal() / 2)
        )
    assert_allclose(huron.loo().elpd_i, -np.log(np.mean(ratios, axis=0)), atol=0.04)


def test_saved_fit_forecasts_identically(huron, tmp_path):
    huron.save(tmp_path / "fit.bk")
    loaded, new = bk.load(tmp_path / "fit.bk"), {"year": [1973, 1980]}
    assert_allclose(loaded.predict(new).sample(5, seed=0), huron.predict(new).sample(5, seed=0))
    assert loaded.loo().elpd == pytest.approx(huron.loo().elpd)


def test_effects_ignore_residuals():
    fit = draw_prior("y ~ x + ar(t, by=id)", "normal", draws=200)
    slope = fit.posterior["x"].mean()
    assert fit.contrast({"x": 1}, {"x": 0})["mean"].item() == pytest.approx(slope)
    assert np.diff(fit.predict_mean({"x": [0, 1]}).mean) == pytest.approx(slope)
    with pytest.raises(ValueError, match="no predictor 't'"):
        fit.effect("t")
    with pytest.raises(ValueError, match="off its grid of step 1 in row 0"):
        fit.predict({"x": [0], "t": [2020.5], "id": [0]})


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ ar(t)", {}, "duplicate times within a series in rows"),
        ("y ~ ar(t, by=id, p=0)", {}, "p must be"),
        ("y ~ ar(t, x)", {}, "one time"),
        ("y ~ ar(t, by=x)", {}, "at least two rows"),
        ("y ~ ar(t) + ar(x)", {}, "goes once"),
        ("y ~ x", {"likelihood": likelihoods.Normal(sigma="~ ar(t)")}, "main formula"),
        ("y ~ ar(t)", {"likelihood": "gamma"}, "additive normal residuals"),
        ("y ~ ar(t)", {"weights": "id"}, "can't be combined with weights"),
    ],
)
def test_invalid_models_are_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        bk.Regression(formula, **options).prior_draws(PANEL, draws=1)


@pytest.mark.slow
@pytest.mark.parametrize("partials", [[0.9, -0.4], [0.0, 0.0], [0.5, 0.3, -0.6, 0.2]])
def test_graph_regression_matches_numpy(partials):
    import pytensor.tensor as pt

    from bayeskit.regression.series.graph import NeighbourRegression

    offsets = np.array([[0.0, 0, 0, 0], [-1, -2, 0, 0], [-3, -5, -6, -900]])
    cotangent, steps = np.arange(15.0), 1e-6 * np.eye(len(partials))
    points = np.vstack([partials, partials + steps, partials - steps]).T
    expected = np.zeros((3, 5, points.shape[1]))
    for table, row in zip(expected, offsets, strict=True):
        coefficients, sds = regress_on_neighbours(points, row[row != 0])
        table[: len(coefficients) + 1] = [sds**2, *coefficients]
    values = NeighbourRegression()(inputs := pt.constant(partials, dtype="float64"), offsets)
    assert_allclose(values.eval(mode="FAST_COMPILE"), expected[..., 0].ravel(), atol=1e-12)
    above, below = np.split(cotangent @ expected.reshape(15, -1)[:, 1:], 2)
    gradient = pt.grad(values @ cotangent, inputs).eval(mode="FAST_COMPILE")
    assert_allclose(gradient, (above - below) / 2e-6, atol=1e-5)


@pytest.mark.slow
def test_cross_validations_match_refits(huron):
    quick, exact = (huron.lfo(start=86, exact=exact) for exact in (False, True))
    assert "psis" in quick.methods
    assert_allclose(quick.elpd_i, exact.elpd_i, atol=0.1)
    past = huron.data[huron.data["year"] < 1972]
    forecast = huron.model.fit(past, seed=2).predict({"year": [1972]})
    assert exact.elpd_i[-1] == pytest.approx(forecast.log_density(579.96)[0], abs=0.05)
    folds = huron.kfold(folds=huron.data["year"] % 7)  # no fold holds two neighbours
    assert folds.elpd == pytest.approx(huron.loo().elpd, abs=2)
    assert huron.check()["LOO-PIT"].ok and huron.plot().get_xlabel().startswith("year")


@pytest.mark.slow
def test_second_order_matches_statsmodels_with_gaps():
    data = bk.datasets.load("lake_huron")
    data.loc[[10, 30, 31, 33, 70], "level"] = np.nan
    reference = sm.tsa.ARIMA(data["level"], data["year"] - 1920, (2, 0, 0), trend="c").fit()
    model = bk.Regression("level ~ year + ar(year, p=2)")
    summary = model.fit(data, seed=1, missing="drop").summary().iloc[1:4]
    assert (abs(summary["mean"] - reference.params[1:4].to_numpy()) < 0.5 * summary["sd"]).all()
    estimates = model.maximum_likelihood(data, missing="drop")
    assert_allclose(estimates[1:4], reference.params[1:4], rtol=5e-3)


@pytest.mark.slow
def test_panel_scores_new_series():
    data = make_panel(12, 6)
    fit = bk.Regression("y ~ x + (1|id) + ar(t, by=id)").fit(data, seed=1)
    assert fit.diagnostics.ok and set(fit.loo().method) == {"integrated"}
    refit = fit.refit(np.flatnonzero(data["id"] != 0), seed=3)
    scores = [evaluate_dense(refit, data[data["id"] == 0], draw, [0]) for draw in range(0, 4000, 4)]
    expected = scipy.special.logsumexp(scores) - np.log(len(scores))
    assert fit.logo("id").elpd_i[0] == pytest.approx(expected, abs=0.2)


@pytest.mark.slow
def test_pymc_model_has_the_joint_density():
    import pymc as pm

    model = bk.Regression("y ~ x + ar(t, by=id, p=2)", priors={"Intercept": priors.Normal(7, 1)})
    fit, exported = model.prior_draws(PANEL, draws=1, seed=0), model.to_pymc(PANEL)
    point = {name: draws[..., 0] for name, draws in fit.backend._values.items()}
    conditioned = pm.do(exported, point)
    actual = conditioned.compile_logp(conditioned.observed_RVs)({})
    assert actual == pytest.approx(evaluate_dense(fit, PANEL, 0))
    variance = pm.draw(conditioned["y"], 400, random_seed=0).var(axis=0).mean()
    assert variance == pytest.approx(fit.posterior["sigma"].item() ** 2, rel=0.1)
