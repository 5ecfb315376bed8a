"""Every likelihood, fitted to a large sample, against statsmodels or the truth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayeskit as bk
from bayeskit import likelihoods as lk
from bayeskit import maths, priors

N = 3000
X = stats.norm(1).ppf((np.arange(N) * 0.618034 + 0.5) % 1)  # evenly spread, in no order
ETA = 0.3 + 0.5 * X
MU, P = np.exp(ETA), special.expit(ETA)


@dataclass(frozen=True)
class Logistic(lk.Likelihood):
    scale: lk.Setting = lk.parameter("log", priors.HalfNormal)

    def log_density(self, y, eta, scale):
        z = (y - self.transform.inverse(eta)) / scale
        return -z - 2 * maths.softplus(-z) - maths.log(scale)

    def distribution(self, eta, scale):
        return stats.logistic(self.transform.inverse(eta), scale)


def sample_truncated(distribution, lower, upper, rng):
    return distribution.ppf(rng.uniform(distribution.cdf(lower), distribution.cdf(upper)))


def make_binary_simulator(cdf):
    return lambda rng: rng.random(N) < cdf(ETA)


SIMULATED = [
    (lk.Normal(link="log"), lambda rng: rng.normal(MU, 2), [2]),
    (lk.Normal(sigma="~ x"), lambda rng: rng.normal(ETA, np.exp(1 - 0.4 * X)), [1, -0.4]),
    (lk.StudentT(), lambda rng: ETA + 2 * rng.standard_t(4, N), [2, 4]),
    (lk.LogNormal(), lambda rng: rng.lognormal(ETA, 0.7), [0.7]),
    (lk.Gamma(), lambda rng: rng.gamma(3, MU / 3), [3]),
    (lk.Weibull(), lambda rng: MU * rng.weibull(1.5, N), [1.5]),
    (lk.Beta(), lambda rng: rng.beta(9 * P, 9 * (1 - P)), [9]),
    (lk.Bernoulli(link="probit"), make_binary_simulator(stats.norm.cdf), []),
    (lk.Binomial(7), lambda rng: rng.binomial(7, P), []),
    (lk.NegativeBinomial(), lambda rng: rng.poisson(rng.gamma(2, MU / 2)), [2]),
    (lk.ZeroInflated("poisson"), lambda rng: rng.poisson(MU) * (rng.random(N) > 0.3), [0.3]),
    (lk.Censored("normal", 0, 2), lambda rng: rng.normal(ETA).clip(0, 2), [1]),
    (Logistic(), lambda rng: rng.logistic(ETA, 2), [2]),
]
SLOW_CASES = [
    (lk.Bernoulli(link="cloglog"), make_binary_simulator(stats.gumbel_l.cdf), []),
    (lk.BetaBinomial(7), lambda rng: rng.binomial(7, rng.beta(5 * P, 5 * (1 - P))), [5]),
    (
        lk.Hurdle("negative_binomial", zero="~ x"),
        lambda rng: (
            sample_truncated(stats.nbinom(2, 2 / (2 + MU)), 0, np.inf, rng) * (rng.random(N) > P)
        ),
        [2, 0.3, 0.5],
    ),
    (lk.Truncated("normal", 0), lambda rng: sample_truncated(stats.norm(ETA), 0, np.inf, rng), [1]),
    (lk.Truncated("poisson", 2, 6), lambda rng: sample_truncated(stats.poisson(MU), 1, 6, rng), []),
    (lk.Censored("gamma", upper=4), lambda rng: rng.gamma(3, MU / 3).clip(max=4), [3]),
    (lk.Censored("student_t", 0), lambda rng: (ETA + rng.standard_t(4, N)).clip(0), [1, 4]),
    (
        lk.Truncated("negative_binomial", 1),
        lambda rng: sample_truncated(stats.nbinom(2, 2 / (2 + MU)), 0, np.inf, rng),
        [2],
    ),
]


def assert_recovers(fit, true_values):
    actual = fit.summary()
    assert fit.diagnostics.ok
    assert (abs(actual["mean"] - true_values) < 4 * actual["sd"]).all(), actual


@pytest.mark.parametrize(
    ("likelihood", "simulate", "further"),
    [pytest.param(*case, id=repr(case[0])) for case in SIMULATED]
    + [pytest.param(*case, id=repr(case[0]), marks=pytest.mark.slow) for case in SLOW_CASES],
)
def test_simulated_parameters_are_recovered(likelihood, simulate, further, rng):
    data = pd.DataFrame({"x": X, "y": simulate(rng)})
    fit = bk.Regression("y ~ x", likelihood).fit(data, draws=500, seed=1)
    assert_recovers(fit, [0.3, 0.5, *further])
    errors = (data.y - fit.predict(data.head(300)).mean.mean()).head(300)
    assert abs(errors.mean()) < 4 * errors.sem()


def test_censoring_indicator_column(rng):
    time, limit = MU * rng.weibull(1.5, N), rng.exponential(3, N)
    data = {"x": X, "y": np.minimum(time, limit), "cut": time > limit}
    fit = bk.Regression("y ~ x", lk.Censored("weibull", right="cut")).fit(data, seed=1)
    assert_recovers(fit, [0.3, 0.5, 1.5])
    assert fit.predict({"x": [0]}).quantile(1 - 1 / np.e) == pytest.approx(np.exp(0.3), rel=0.1)


def assert_near_maximum(model, data, estimate, se):
    actual = model.fit(data, seed=1).summary().iloc[: len(se)]
    np.testing.assert_allclose(model.maximum_likelihood(data)[: len(se)], estimate, atol=2e-4)
    assert (abs(actual["mean"] - estimate) < 0.2 * se).all()
    np.testing.assert_allclose(actual["sd"], se, rtol=0.1)


@pytest.mark.parametrize(
    ("likelihood", "reference", "simulate"),
    [
        ("normal", sm.OLS, lambda rng: rng.normal(ETA)),
        ("bernoulli", sm.Logit, make_binary_simulator(special.expit)),
        ("poisson", sm.Poisson, lambda rng: rng.poisson(MU)),
        (
            "categorical",
            sm.MNLogit,
            lambda rng: (rng.gumbel(size=(3, N)) + np.outer([0, 1, -1], ETA)).argmax(0),
        ),
    ],
)
def test_agreement_with_statsmodels(likelihood, reference, simulate, rng):
    y = simulate(rng) * 1.0
    result = reference(y, sm.add_constant(X)).fit()
    model = bk.Regression("y ~ x", likelihood)
    assert_near_maximum(model, {"x": X, "y": y}, result.params.T.ravel(), result.bse.T.ravel())


def test_ordered_agrees_with_statsmodels(rng):
    y = np.digitize(rng.logistic(ETA), [0, 1, 2.5]) + 1
    reference = OrderedModel(y, X[:, None], distr="logit")
    result = reference.fit(method="bfgs", gtol=1e-8, disp=False)
    fit = bk.Regression("y ~ x", "ordered").fit({"x": X, "y": y}, seed=1)
    actual = fit.summary()
    estimate = [result.params[0], *reference.transform_threshold_params(result.params)[1:-1]]
    assert list(actual.index) == ["x", "cutpoint[1]", "cutpoint[2]", "cutpoint[3]"]
    assert (abs(actual["mean"] - estimate) < 0.2 * actual["sd"]).all()
    new, expected = fit.predict({"x": [2.0]}), result.predict([[2.0]])
    np.testing.assert_allclose(new.probabilities, expected, atol=0.005)
    np.testing.assert_allclose(new.mean, expected @ [1, 2, 3, 4], atol=0.01)


def test_quantile_regression_agrees_with_statsmodels(rng):
    y = rng.normal(ETA, np.exp(0.2 * X))
    actual = bk.Regression("y ~ x", lk.Quantile(0.9)).fit({"x": X, "y": y}, seed=1).summary()[:2]
    estimate = sm.QuantReg(y, sm.add_constant(X)).fit(q=0.9).params
    assert (abs(actual["mean"] - estimate) < actual["sd"]).all()


def test_fractional_count_limit_is_rejected():
    with pytest.raises(ValueError, match="limits that are whole numbers"):
        bk.Regression("y ~ 1", lk.Truncated("poisson", lower=1.5)).fit({"y": [2, 3, 5]})


@pytest.mark.slow
@pytest.mark.parametrize(("base", "limits"), [("beta", (0, 1)), ("gamma", (-1,))])
def test_inactive_truncation_matches_base(base, limits, rng):
    data = {"y": rng.beta(2, 3, 40)}
    plain, truncated = (
        bk.Regression("y ~ 1", likelihood).fit(data, seed=1).summary()
        for likelihood in (base, lk.Truncated(base, *limits))
    )
    assert (abs(truncated["mean"] - plain["mean"]) < 0.1 * plain["sd"]).all()


@pytest.mark.slow
def test_truncated_count_matches_grid():
    y, prior = np.array([6] * 18 + [5] * 2), priors.Normal(3, 1)
    model = bk.Regression("y ~ 1", lk.Truncated("poisson", 2, 6), {"Intercept": prior})
    eta = np.linspace(0, 8, 801)
    log_p = stats.poisson(np.exp(eta)[:, None]).logpmf(np.arange(2, 7))
    log_posterior = special.log_softmax(log_p, axis=1)[:, y - 2].sum(axis=1) - (eta - 3) ** 2 / 2
    draws = model.fit({"y": y}, seed=1).posterior["Intercept"]
    assert draws.mean() == pytest.approx(special.softmax(log_posterior) @ eta, abs=0.06)
