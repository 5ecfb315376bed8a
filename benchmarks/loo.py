"""Cross-validation of a finished fit, beside Bambi's log-likelihood and ArviZ's `loo`."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import bayeskit as bk
from bayeskit.elpd import Loo
from benchmarks import bambi_peer
from benchmarks.harness import REFERENCE, Row, time_call

PEER = "Bambi and ArviZ"

LARGE = """
import sys, time, numpy as np, bayeskit as bk
from benchmarks.harness import peak_gigabytes
x, noise = np.random.default_rng(0).normal(size=(2, int(sys.argv[1])))
fit = bk.Regression("y ~ x").fit({"x": x, "y": x + noise}, seed=1)
start = time.perf_counter()
fit.loo()
print(time.perf_counter() - start, peak_gigabytes())
"""


def compute_uncached_loo(fit: bk.Fit) -> Loo:
    return type(fit)(fit.backend).loo()


def time_loo(case: str, formula: str, data: pd.DataFrame, likelihood: str) -> Row:
    """The best of two runs of each, so that neither is charged for compiling."""
    fit = bk.Regression(formula, likelihood).fit(data, seed=1)
    _, model, idata = bambi_peer.fit(formula, data, bambi_peer.family(likelihood))
    ours, result = time_call(partial(compute_uncached_loo, fit), repeats=2)
    peer, expected = time_call(partial(bambi_peer.loo, model, idata), repeats=2)
    return Row(case, ours, peer, PEER, f"elpd {result.elpd:.1f} and {expected.elpd:.1f}")


def simulate_data(n: int, likelihood: str) -> pd.DataFrame:
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    eta = data @ [0.5, -0.3, 0.1]
    return data.assign(y=rng.poisson(np.exp(eta)) if likelihood == "poisson" else rng.normal(eta))


def rows(sizes: tuple[int, int] = (1000, 10_000), large: int = 200_000) -> Iterator[Row]:
    for n, likelihood in zip(sizes, ("normal", "poisson"), strict=True):
        case = f"LOO, {likelihood}, {n:,} rows"
        yield time_loo(case, "y ~ a + b + c", simulate_data(n, likelihood), likelihood)

    wells, formula = pd.read_csv(REFERENCE / "loo/wells.csv"), "switch ~ dist + arsenic"
    wells["dist"] /= 100
    yield time_loo("LOO, wells, 3,020 rows", formula, wells, "bernoulli")

    published = json.loads((REFERENCE / "loo/published.json").read_text())["roaches_poisson"]
    roaches = pd.read_csv(REFERENCE / "loo/roaches.csv")
    priors = {k: bk.priors.Normal(v["mu"], v["sigma"]) for k, v in published["priors"].items()}
    fit = bk.Regression(published["formula"], "poisson", priors).fit(roaches, seed=1)
    seconds, result = time_call(partial(compute_uncached_loo, fit))
    note = f"elpd {result.elpd:.1f}, exactly {published['exact_loo']['elpd_loo']:.1f}"
    yield Row("Repaired LOO, roaches", seconds, note=f"{note}; {result.methods}")

    once, fit = time_call(partial(bk.Regression(formula, "bernoulli").fit, wells, seed=1), 3)
    seconds, _ = time_call(fit.kfold, 3)
    yield Row("Ten folds, wells", seconds, note=f"{seconds / once:.1f} times one compiled fit")

    command = [sys.executable, "-c", LARGE, str(large)]
    seconds, gigabytes = map(float, subprocess.check_output(command).split())
    note = f"the process peaks at {gigabytes:.2f} GB, fitting included"
    yield Row(f"LOO, normal, {large:,} rows", seconds, note=note)
