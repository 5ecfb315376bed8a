"""The metrics beside scikit-learn's, both with their input checks on."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn import metrics

from bayeskit import core
from benchmarks.harness import Row, time_call


def generate_cases(n: int) -> Iterator[tuple[str, Callable, Callable, tuple]]:
    rng = np.random.default_rng(n)
    truth = rng.integers(2, size=n)
    proba = 1 / (1 + np.exp(1 - 2 * truth + rng.normal(size=n)))
    guess = (proba > 0.5).astype(int)
    digit = rng.integers(10, size=n)
    read = np.where(rng.random(n) < 0.8, digit, rng.integers(10, size=n))
    names = np.array([f"class {k}" for k in range(10)])
    macro = partial(core.f1, average="macro"), partial(metrics.f1_score, average="macro")

    yield "F1", core.f1, metrics.f1_score, (truth, guess)
    yield "Macro F1 of 10 classes", *macro, (digit, read)
    yield "Macro F1 of 10 named classes", *macro, (names[digit], names[read])
    yield "MCC", core.mcc, metrics.matthews_corrcoef, (truth, guess)
    yield "ROC AUC", core.roc_auc, metrics.roc_auc_score, (truth, proba)
    yield "ROC AUC with ties", core.roc_auc, metrics.roc_auc_score, (truth, proba.round(2))
    yield (
        "Average precision",
        core.average_precision,
        metrics.average_precision_score,
        (truth, proba),
    )
    yield "Log loss", core.log_loss, metrics.log_loss, (truth, proba)


def time_import(module: str) -> float:
    command = [sys.executable, "-c", f"import {module}"]
    return time_call(partial(subprocess.run, command, check=True), repeats=3)[0]


def rows(sizes: tuple[int, ...] = (100, 1_000_000)) -> Iterator[Row]:
    for n in sizes:
        repeats = 100 if n < 10_000 else 3
        for name, ours, theirs, data in generate_cases(n):
            seconds, value = time_call(partial(ours, *data), repeats)
            peer, expected = time_call(partial(theirs, *data), repeats)
            note = f"differ by {abs(value - expected):.0e}"
            yield Row(f"{name}, {n:,} rows", seconds, peer, "scikit-learn", note)
    yield Row(
        "Start Python and import the metrics",
        time_import("bayeskit.core"),
        time_import("sklearn.metrics"),
        "scikit-learn",
        f"NumPy alone takes {time_import('numpy'):.2g} s",
    )
