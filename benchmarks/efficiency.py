"""Least bulk ESS per second, beside a Bambi model or a plain PyMC model under nutpie.

Compilation is timed for neither side: ours is fitted once beforehand, and the peer is compiled
before its timer starts. Our time is the whole of `fit`; the peer's is `nutpie.sample` alone. Both
run 4 chains of 1,000 draws. A row's times are the seconds per 1,000 effective draws, so its ratio
is the gain in ESS per second.
"""

import warnings
from functools import partial
from typing import Any

import bambi
import nutpie
import pandas as pd
import pymc as pm

import bayeskit as bk
from benchmarks.bambi_peer import least_ess
from benchmarks.harness import Row, time_call


def compare_with_pymc(
    case: str,
    model: bk.Regression,
    data: pd.DataFrame,
    peer_model: pm.Model,
    peer_name: str = "PyMC",
    **sampler_options: Any,
) -> Row:
    """`sampler_options` go to `nutpie.sample`. The least ESS is over our whole posterior group,
    and over the peer's free variables, so its deterministics cost it nothing."""
    model.fit(data, draws=100, chains=1, seed=0, progress=False)
    seconds, fit = time_call(partial(model.fit, data, seed=1, progress=False))
    with warnings.catch_warnings(action="ignore"):
        names = [variable.name for variable in peer_model.free_RVs]
        compiled = nutpie.compile_pymc_model(peer_model, var_names=names)
        options = {"chains": 4, "draws": 1000, "seed": 1, "progress_bar": False} | sampler_options
        peer_seconds, trace = time_call(partial(nutpie.sample, compiled, **options))
    ess, peer_ess = least_ess(fit.idata), least_ess(trace)
    note = f"fit {seconds:.2f} and {peer_seconds:.2f} s; least ESS {ess:.0f} and {peer_ess:.0f}"
    if divergences := int(trace.sample_stats.diverging.sum()):
        note += f"; {peer_name} has {divergences} divergences"
    if not fit.diagnostics.ok:
        note += "; our diagnostics fail"
    times = 1000 * seconds / ess, 1000 * peer_seconds / peer_ess
    return Row(f"1,000 effective draws, {case}", *times, peer_name, note)


def compare_with_bambi(
    case: str,
    model: bk.Regression,
    data: pd.DataFrame,
    peer_model: bambi.Model,
    **sampler_options: Any,
) -> Row:
    """As `compare_with_pymc`, for the PyMC model that Bambi builds."""
    with warnings.catch_warnings(action="ignore"):
        peer_model.build()
    pymc_model = peer_model.backend.model
    return compare_with_pymc(case, model, data, pymc_model, "Bambi", **sampler_options)
