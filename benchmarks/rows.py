"""Weights beside Bambi, and autocorrelated residuals beside the same models in plain PyMC.

Predictors are continuous, so no rows are merged. For sampling weights Bambi samples the
pseudo-posterior only, while our time includes the sandwich adjustment.
"""

from collections.abc import Iterator

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.signal import lfilter

import bayeskit as bk
from benchmarks.efficiency import compare_with_bambi, compare_with_pymc
from benchmarks.harness import Row

PREDICTORS = ["x0", "x1", "x2", "x3"]
SLOPES = np.array([0.5, -0.3, 0.2, 0.0])
TERMS = " + ".join(PREDICTORS)
PANEL_LENGTH = 20


def simulate_predictors(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Columns with a correlation of 0.5."""
    columns = rng.normal(size=(row_count, len(PREDICTORS))) + rng.normal(size=(row_count, 1))
    return pd.DataFrame(columns, columns=PREDICTORS)


def compare_weighted(row_count: int, argument: str, family: str) -> Row:
    rng = np.random.default_rng(0)
    data = simulate_predictors(row_count, rng)
    eta, weights = data @ SLOPES, 1 + rng.poisson(2, row_count)
    is_count = family == "poisson"
    data["y"] = rng.poisson(np.exp(eta)) if is_count else rng.normal(eta)
    data["w"] = weights / (1 if argument == "weights" else weights.mean())
    model = bk.Regression(f"y ~ {TERMS}", family, **{argument: "w"})
    peer = bambi.Model(f"weighted(y, w) ~ {TERMS}", data, family=family if is_count else "gaussian")
    return compare_with_bambi(f"{argument}, {family}, {row_count:,} rows", model, data, peer)


def compare_autocorrelated(row_count: int, is_panel: bool) -> Row:
    rng, length = np.random.default_rng(0), PANEL_LENGTH if is_panel else row_count
    data, shape = simulate_predictors(row_count, rng), (row_count // length, length)
    mean = data.to_numpy().reshape(*shape, -1) @ SLOPES + is_panel * rng.normal(size=(shape[0], 1))
    y = mean + lfilter([1], [1, -0.7], rng.normal(size=(shape[0], length + 50)))[:, 50:]
    with pm.Model() as peer:
        mu = pm.Normal("intercept", 0, 5) + data.to_numpy() @ pm.Normal("slopes", 0, 3, shape=4)
        residuals = y - mu.reshape(shape)
        if is_panel:
            effects = pm.Normal("effects", shape=shape[0])
            residuals -= pm.HalfStudentT("sd", 3, 2) * effects[:, None]
        rho, sigma = 2 * pm.Beta("rho", 2, 2) - 1, pm.HalfStudentT("sigma", 3, 2)
        first = pm.logp(pm.Normal.dist(0, sigma / pt.sqrt(1 - rho**2)), residuals[:, 0])
        later = pm.logp(pm.Normal.dist(rho * residuals[:, :-1], sigma), residuals[:, 1:])
        pm.Potential("y", first.sum() + later.sum())
    data["id"], data["t"] = np.divmod(np.arange(row_count), length)
    terms = "(1|id) + ar(t, by=id)" if is_panel else "ar(t)"
    model = bk.Regression(f"y ~ {TERMS} + {terms}")
    return compare_with_pymc(f"{terms}, {row_count:,} rows", model, data.assign(y=y.ravel()), peer)


def rows() -> Iterator[Row]:
    for row_count in (1_000, 10_000):
        yield compare_weighted(row_count, "weights", "poisson")
        yield compare_weighted(row_count, "sampling_weights", "normal")
        yield compare_autocorrelated(row_count, is_panel=False)
        yield compare_autocorrelated(row_count, is_panel=True)
