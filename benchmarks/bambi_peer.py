"""Bambi at its best: nutpie, 4 chains of 1,000 draws, and its compiled code already on disk."""

import logging
import warnings
from typing import Any

import arviz as az
import bambi
import pandas as pd

from benchmarks.harness import time_call

for library in ("bambi", "pymc"):
    logging.getLogger(library).setLevel(logging.ERROR)


def family(likelihood: str) -> str:
    return {"normal": "gaussian", "negative_binomial": "negativebinomial"}.get(
        likelihood, likelihood
    )


def fit(formula: Any, data: pd.DataFrame, family: str, **options: Any) -> tuple[float, Any, Any]:
    """The seconds to state and sample a model, with the model and its draws."""

    def run(**sizes: int) -> tuple[Any, Any]:
        with warnings.catch_warnings(action="ignore"):
            model = bambi.Model(formula, data, family=family, **options)
            settings = {"inference_method": "nutpie", "random_seed": 1, "progressbar": False}
            return model, model.fit(chains=4, **settings, **sizes)

    run(draws=5, tune=5)
    seconds, (model, idata) = time_call(run)
    return seconds, model, idata


def loo(model: Any, idata: Any) -> az.ELPDData:
    with warnings.catch_warnings(action="ignore"):
        return az.loo(model.compute_log_likelihood(idata, inplace=False), pointwise=True)


def least_ess(idata: Any) -> float:
    return min(float(ess.min()) for ess in az.ess(idata.posterior.dataset).values())
