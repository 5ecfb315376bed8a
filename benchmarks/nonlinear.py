"""Nonlinear formulas beside the same models written plainly in PyMC, which Bambi can't state.

Doses and times are all distinct, so no rows are merged. The peer has the same priors, and
centred effects where a group has much data, and non-centred ones otherwise.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import bayeskit as bk
from bayeskit import priors
from benchmarks.efficiency import compare_with_pymc
from benchmarks.harness import Row

type Case = tuple[bk.Regression, pd.DataFrame, pm.Model]

ITEM_COUNT = 20
ROWS_PER_CURVE = 20


def add_group_effects(name: str, codes: np.ndarray, scale: float, is_centred: bool) -> Any:
    sd, size = pm.HalfNormal(f"{name}_sd", scale), int(codes.max()) + 1
    effects = pm.Normal(name, 0, sd, shape=size) if is_centred else sd * pm.Normal(name, shape=size)
    return effects[codes]


def build_dose_response(row_count: int, rng: np.random.Generator) -> Case:
    dose = rng.lognormal(1, 1.5, row_count)
    y = 10 + 90 * expit(1.3 * (np.log(dose) - 1.5)) + rng.normal(0, 8, row_count)
    locations = {"base": (0, 30), "gain": (100, 50), "hill": (1, 0.5), "mid": (1, 2)}
    model = bk.Regression(
        "y ~ base + gain * expit(hill * (log(dose) - mid))",
        parameters=dict.fromkeys(locations, "~ 1"),
        priors={f"{name}_Intercept": priors.Normal(*pair) for name, pair in locations.items()}
        | {"sigma": priors.HalfNormal(30)},
    )
    with pm.Model() as peer:
        base, gain, hill, mid = (pm.Normal(name, *pair) for name, pair in locations.items())
        mu = base + gain * pm.math.sigmoid(hill * (np.log(dose) - mid))
        pm.Normal("y", mu, pm.HalfNormal("sigma", 30), observed=y)
    return model, pd.DataFrame({"dose": dose, "y": y}), peer


def build_growth(row_count: int, rng: np.random.Generator) -> Case:
    tree, age = np.arange(row_count) // ROWS_PER_CURVE, rng.uniform(100, 1600, row_count)
    effects = rng.normal(0, [[30], [80]], (2, tree.max() + 1))[:, tree]
    y = (190 + effects[0]) * expit((age - 720 - effects[1]) / 350) + rng.normal(0, 8, row_count)
    locations = {"top": (200, 100), "mid": (700, 300), "width": (400, 100)}
    model = bk.Regression(
        "y ~ top * expit((age - mid) / width)",
        parameters={"top": "~ (1|tree)", "mid": "~ (1|tree)", "width": "~ 1"},
        priors={f"{name}_Intercept": priors.Normal(*pair) for name, pair in locations.items()}
        | {"sd": priors.HalfNormal(100), "sigma": priors.HalfNormal(30)},
    )
    with pm.Model() as peer:
        top, mid, width = (pm.Normal(name, *pair) for name, pair in locations.items())
        top, mid = (
            pm.Normal(name, mean, pm.HalfNormal(f"{name}_sd", 100), shape=int(tree.max()) + 1)[tree]
            for name, mean in (("tops", top), ("mids", mid))
        )
        mu = top * pm.math.sigmoid((age - mid) / width)
        pm.Normal("y", mu, pm.HalfNormal("sigma", 30), observed=y)
    return model, pd.DataFrame({"tree": tree, "age": age, "y": y}), peer


def build_item_response(row_count: int, rng: np.random.Generator) -> Case:
    person, item = np.divmod(np.arange(row_count), ITEM_COUNT)
    log_slope, easiness = rng.normal(0, [[0.4], [1]], (2, ITEM_COUNT))[:, item]
    ability = rng.normal(0, 1.2, person.max() + 1)[person]
    y = (rng.random(row_count) < expit(np.exp(log_slope) * ability + easiness)).astype(int)
    model = bk.Regression(
        "y ~ easiness + exp(log_slope) * ability",
        "bernoulli",
        parameters={
            "easiness": "~ (1|item)",
            "log_slope": "~ 0 + (1|item)",
            "ability": "~ 0 + (1|person)",
        },
        priors={
            "easiness_Intercept": priors.Normal(0, 2),
            "log_slope_sd": priors.HalfNormal(0.5),
            "sd": priors.HalfNormal(2),
        },
    )
    with pm.Model() as peer:
        is_centred = row_count > 1000
        easiness = pm.Normal("mean", 0, 2) + add_group_effects("easiness", item, 2, True)
        log_slope = add_group_effects("log_slope", item, 0.5, is_centred)
        ability = add_group_effects("ability", person, 2, False)
        pm.Bernoulli("y", logit_p=easiness + pm.math.exp(log_slope) * ability, observed=y)
    return model, pd.DataFrame({"person": person, "item": item, "y": y}), peer


CASES = {
    "dose-response": build_dose_response,
    "growth curves": build_growth,
    "two-parameter item response": build_item_response,
}


def rows() -> Iterator[Row]:
    for name, build_case in CASES.items():
        for row_count in (1_000, 10_000):
            case = build_case(row_count, np.random.default_rng(row_count))
            yield compare_with_pymc(f"{name}, {row_count:,} rows", *case)
