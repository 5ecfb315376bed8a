"""Default fits of large data in many inputs, beside GPyTorch's inducing-point methods."""

import json
import subprocess
import sys
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.gp import (
    Split,
    compare_with_peers,
    measure_with_loo,
    run_bayeskit,
    run_peer,
    split_data,
)
from benchmarks.harness import Row, peak_gigabytes, time_call


def simulate_data(inputs_used: int) -> Split:
    """100,000 rows by 8 inputs, and 10,000 more to test on. The noise has sd 1."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(110_000, 8))
    a, b, c, d, e, f, g, _ = x.T
    if inputs_used == 5:  # the first function of Friedman (1991)
        mean = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    else:
        waves = np.sin(4 * x).sum(axis=1) + np.sin(6 * a * b) + np.cos(5 * f + 3 * g)
        mean = 5 * waves + 10 * c * d * e
    data = pd.DataFrame(x, columns=[f"x{j}" for j in range(8)]).assign(y=rng.normal(mean))
    return data[:100_000], data[100_000:]


def measure_large_fit(inputs_used: int) -> None:
    """In its own process, prints one fit's costs and accuracy, and then a prediction's costs."""
    with warnings.catch_warnings(action="ignore"):
        seconds, (fit, score) = time_call(partial(run_bayeskit, *simulate_data(inputs_used)))
    print(
        json.dumps([seconds, peak_gigabytes(), score, fit.solver, fit.inducing, fit.diagnostics.ok])
    )
    new = pd.DataFrame(np.random.default_rng(1).uniform(size=(1_000_000, 8))).add_prefix("x")
    print(json.dumps([time_call(lambda: fit.predict(new).to_frame())[0], peak_gigabytes()]))


def rows() -> Iterator[Row]:
    from benchmarks import gp_peers  # not above, where it would count towards our memory

    run_bayeskit(*split_data("yacht", 0, 40))[0].loo()  # so that no timing includes an import
    sparse = {
        "GPyTorch SGPR": partial(gp_peers.predict_gpytorch, inducing=512),
        "GPyTorch SVGP": partial(gp_peers.predict_svgp, inducing=512),
    }
    yield compare_with_peers(sparse, "power", 1, "auto")
    yield measure_with_loo("power")

    for used in (5, 8):
        command = [
            sys.executable,
            "-c",
            f"from benchmarks.gp_inducing import measure_large_fit as f; f({used})",
        ]
        fitting, predicting = map(json.loads, subprocess.check_output(command).splitlines())
        seconds, gigabytes, score, solver, inducing, ok = fitting
        peer = partial(gp_peers.predict_svgp, inducing=inducing or 512)
        peer_seconds, peer_score = time_call(partial(run_peer, peer, *simulate_data(used)))
        note = (
            f"{gigabytes:.1f} GB; `{solver}`{', with a warning' * (not ok)}; "
            f"log density {score:.2f} and {peer_score:.2f} (best -1.42)"
        )
        case = f"Simulated, 100,000 rows, {used} of 8 inputs used"
        yield Row(case, seconds, peer_seconds, "GPyTorch SVGP", note)
        seconds, gigabytes = predicting
        yield Row("Then predict 1,000,000 rows", seconds, note=f"{gigabytes:.1f} GB")
