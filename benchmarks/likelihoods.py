"""Survival models and further likelihoods, beside Bambi or the same model in plain PyMC.

`python -m benchmarks.likelihoods ROWS [word ...]` prints the cases whose names have a word.
"""

import sys
from collections.abc import Callable, Iterator

import bambi
import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import bayeskit as bk
from bayeskit import likelihoods as lk
from benchmarks.efficiency import compare_with_bambi, compare_with_pymc
from benchmarks.harness import Row

ROW_COUNTS = (1000, 10_000)
PREDICTORS = ["age", "dose", "treated"]
TERMS = " + ".join(PREDICTORS)


def simulate_data(row_count: int) -> pd.DataFrame:
    """The predictors are in raw units, as an analyst would have them."""
    rng = np.random.default_rng(row_count)
    age, dose = rng.normal(60, 10, row_count), rng.gamma(4, 5, row_count)
    treated = rng.integers(2, size=row_count)
    eta = 0.03 * (age - 60) + 0.02 * (dose - 20) - 0.5 * treated
    event_time = 300 * np.expm1(np.sqrt(rng.exponential(np.exp(-eta))))
    censoring_time, uniform = rng.uniform(100, 1500, row_count), rng.random(row_count)
    mean = special.expit(eta)
    columns = {
        "time": np.minimum(event_time, censoring_time),
        "event": 1 * (event_time <= censoring_time),
        "wait": rng.exponential(np.exp(3 + eta)),
        "cost": (uniform > 0.3) * rng.gamma(3, np.exp(3 + eta)),
        "share": np.where(uniform < 0.2, uniform < 0.05, rng.beta(8 * mean, 8 * (1 - mean))),
        "skewed": 10 + eta + stats.skewnorm.rvs(4, size=row_count, random_state=rng),
        "angle": rng.vonmises(eta, 3),
        "success": 1 * (uniform < np.exp(eta / 2 - 1.5)),
    }
    return pd.DataFrame({"age": age, "dose": dose, "treated": treated, **columns})


def scale_predictors(data: pd.DataFrame) -> pd.DataFrame:
    """Give the peer predictors with an sd of 0.1, since nutpie starts slopes between -1 and 1.

    In raw units a chain of Bambi's hurdle gamma starts at a log density near -1e25, does not reach
    the posterior in its warmup, and then takes hundreds of steps for each draw.
    """
    return data.assign(**{name: stats.zscore(data[name].to_numpy()) / 10 for name in PREDICTORS})


def declare_predictor(data: pd.DataFrame, centre: float = 0.0) -> pm.Deterministic:
    X = data[PREDICTORS].to_numpy()
    slopes = pm.Normal("slopes", 0, 25, shape=len(PREDICTORS))
    return pm.Normal("intercept", centre, 2.5) + pm.math.dot(X, slopes)


def declare_cox(data: pd.DataFrame) -> None:
    """Our model, with its spline bases computed beforehand."""
    times, events = data["time"].to_numpy(), data["event"].to_numpy()
    hazard = lk.Cox(**lk.Cox("event").learn_settings(times, event=events)).base
    basis, size = hazard.encode_times(times), len(hazard.knots) - 1
    log_weights = pm.math.concatenate([[0], pm.Normal("steps", shape=size - 1).cumsum()])
    weights = pm.LogNormal("shape", 0, 1.5) * pm.math.exp(log_weights - log_weights.mean())
    log_cumulative = declare_predictor(data) + pm.math.dot(basis.integrals, weights)
    log_hazard = log_cumulative + pm.math.log(pm.math.dot(basis.splines, weights))
    pm.Potential("time", (events * log_hazard - pm.math.exp(log_cumulative)).sum())


def declare_skew_normal(data: pd.DataFrame) -> None:
    y = data["skewed"]
    sigma, alpha = pm.HalfStudentT("sigma", 3, y.std()), pm.StudentT("alpha", 3, sigma=4)
    pm.SkewNormal("y", mu=declare_predictor(data, y.mean()), sigma=sigma, alpha=alpha, observed=y)


def declare_inflated_beta(data: pd.DataFrame) -> None:
    y = data["share"].to_numpy()
    is_inside = (y > 0) & (y < 1)
    pm.Binomial("boundary", len(y), pm.Beta("zoi", 1, 1), observed=(~is_inside).sum())
    pm.Binomial("ones", (~is_inside).sum(), pm.Beta("coi", 1, 1), observed=(y == 1).sum())
    mu, phi = pm.math.sigmoid(declare_predictor(data[is_inside])), pm.LogNormal("phi", 2, 2)
    pm.Beta("y", mu * phi, (1 - mu) * phi, observed=y[is_inside])


def declare_log_risk(data: pd.DataFrame) -> None:
    pm.Bernoulli("y", pm.math.exp(declare_predictor(data, -1.5)), observed=data["success"])


type Peer = str | Callable[[pd.DataFrame], None]
"""Bambi's family, or a function that declares the PyMC model."""

CASES: list[tuple[str, str, lk.Likelihood | str, Peer]] = [
    ("Cox", "time", lk.Cox(event="event"), declare_cox),
    ("exponential", "wait", "exponential", "exponential"),
    ("hurdle lognormal", "cost", "hurdle_lognormal", "hurdle_lognormal"),
    ("hurdle gamma", "cost", "hurdle_gamma", "hurdle_gamma"),
    ("zero-one-inflated beta", "share", "zero_one_inflated_beta", declare_inflated_beta),
    ("skew-normal", "skewed", "skew_normal", declare_skew_normal),
    ("von Mises", "angle", "von_mises", "vonmises"),
    ("Bernoulli with the log link", "success", lk.Bernoulli(link="log"), declare_log_risk),
]


def rows(row_counts: tuple[int, ...] = ROW_COUNTS, words: tuple[str, ...] = ("",)) -> Iterator[Row]:
    for row_count in row_counts:
        data = simulate_data(row_count)
        peer_data = scale_predictors(data)
        # One chain for each of two cores gives the peer the same ESS per second in half the time.
        options = {"chains": 2} if row_count > 1000 else {}
        for name, response, likelihood, peer in CASES:
            if not any(word in name for word in words):
                continue
            case, formula = f"{name}, {row_count:,} rows", f"{response} ~ {TERMS}"
            model = bk.Regression(formula, likelihood)
            if isinstance(peer, str):
                peer_model = bambi.Model(formula, peer_data, family=peer)
                yield compare_with_bambi(case, model, data, peer_model, **options)
            else:
                with pm.Model() as pymc_model:
                    peer(peer_data)
                yield compare_with_pymc(case, model, data, pymc_model, **options)


if __name__ == "__main__":
    for row in rows((int(sys.argv[1]),), tuple(sys.argv[2:]) or ("",)):
        print(f"{row.case}: {row.peer / row.ours:.1f} times {row.peer_name}; {row.note}")
