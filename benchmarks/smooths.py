"""s(), mo() and gp(by=) against the same models in plain PyMC."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pymc as pm

import bayeskit as bk
from bayeskit.regression.basis_selection import resolve_bases
from bayeskit.regression.bound_model import bind_regression
from benchmarks.efficiency import compare_with_pymc
from benchmarks.harness import Row

GRADE_EFFECTS = np.array([0, 0.1, 0.8, 1, 1.6, 1.7])
PROCESS_OPTIONS = {1_000: {"chains": 2}, 10_000: {"chains": 2, "draws": 400}}
"""One chain for each core, since the peer of gp(by=) is slow at the default length."""


def simulate_data(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, level = rng.uniform(0, 10, row_count), rng.integers(3, size=row_count)
    grade, noise = rng.integers(6, size=row_count), rng.normal(0, 0.5, row_count)
    return pd.DataFrame(
        {
            "x": x,
            "g": np.array(list("abc"))[level],
            "grade": grade,
            "curve": np.sin(x) + noise,
            "curves": np.sin(x * (level + 1) / 3) + level / 2 + noise,
            "steps": GRADE_EFFECTS[grade] + noise,
        }
    )


def build_smooth_peer(model: bk.Regression, data: pd.DataFrame) -> pm.Model:
    """The non-centred form, on our own orthogonal basis at the size that we select."""
    bound_model, frame = bind_regression(model, data)
    bound_model = resolve_bases(bound_model, frame, progress=False)
    [term], model_data = bound_model.latent_terms, bound_model.encode_data(frame)
    matrix, y = model_data.features[term].X, model_data.y  # the last column is the trend
    with pm.Model() as peer:
        raw = pm.Normal("raw", shape=matrix.shape[1] - 1)
        weights = pm.HalfStudentT("sd", 3, 2 * y.std()) * raw
        mean = pm.Normal("Intercept", y.mean(), 2.5 * y.std()) + matrix[:, :-1] @ weights
        mean += matrix[:, -1] * pm.Normal("trend")
        pm.Normal("y", mean, pm.HalfStudentT("sigma", 3, y.std()), observed=y)
    return peer


def build_monotonic_peer(data: pd.DataFrame) -> pm.Model:
    y, grade, step_count = data.steps.to_numpy(), data.grade.to_numpy(), len(GRADE_EFFECTS) - 1
    with pm.Model() as peer:
        shares = pm.Dirichlet("shares", np.ones(step_count))
        slope = pm.Normal("slope", 0, 2.5 * y.std() / grade.std())
        effects = slope * step_count * pm.math.concatenate([[0], shares.cumsum()])
        mean = pm.Normal("Intercept", y.mean(), 2.5 * y.std()) + effects[grade]
        pm.Normal("y", mean, pm.HalfStudentT("sigma", 3, y.std()), observed=y)
    return peer


def build_process_peer(data: pd.DataFrame) -> pm.Model:
    """PyMC's HSGP for each level, since Bambi's hsgp() does not build with this PyMC."""
    with pm.Model() as peer:
        sigma = pm.HalfStudentT("sigma", 3, 1)
        for level, rows in data.groupby("g"):
            lengthscale = pm.LogNormal(f"lengthscale_{level}", np.log(2.5), 1)
            amplitude = pm.HalfStudentT(f"amplitude_{level}", 3, 2)
            kernel = amplitude**2 * pm.gp.cov.Matern52(1, ls=lengthscale)
            process = pm.gp.HSGP(m=[40], c=4.1, cov_func=kernel)
            mean = pm.Normal(f"mean_{level}", 0, 2.5) + process.prior(level, rows[["x"]].to_numpy())
            pm.Normal(f"y_{level}", mean, sigma, observed=rows.curves.to_numpy())
    return peer


def compare_smooth(data: pd.DataFrame) -> Row:
    model, case = bk.Regression("curve ~ s(x)"), f"s(x), {len(data):,} rows"
    return compare_with_pymc(case, model, data, build_smooth_peer(model, data))


def compare_monotonic(data: pd.DataFrame) -> Row:
    model, case = bk.Regression("steps ~ mo(grade)"), f"mo(grade), {len(data):,} rows"
    return compare_with_pymc(case, model, data, build_monotonic_peer(data))


def compare_processes(data: pd.DataFrame, **options: int) -> Row:
    model, case = bk.Regression("curves ~ g + gp(x, by=g)"), f"gp(x, by=g), {len(data):,} rows"
    return compare_with_pymc(case, model, data, build_process_peer(data), **options)


def rows() -> Iterator[Row]:
    for row_count, options in PROCESS_OPTIONS.items():
        data = simulate_data(row_count)
        yield compare_smooth(data)
        yield compare_monotonic(data)
        yield compare_processes(data, **options)
