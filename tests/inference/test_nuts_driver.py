"""The NUTS driver: initial points, reproducibility, exceptions and interrupts."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import bayeskit as bk
from bayeskit._internal import parallel
from bayeskit.inference.nuts import SamplerConfig, sample_python_density

CONFIG = SamplerConfig(tune=30)
CENTRES = np.array([[-300.0], [-100.0], [100.0], [300.0]])


def evaluate_mixture(point):
    offset = min(point - CENTRES, key=np.linalg.norm)
    return -offset @ offset / 2, -offset


@pytest.mark.parametrize("seed", range(5))
def test_each_chain_uses_its_start(seed):
    points, diverging = sample_python_density(evaluate_mixture, CENTRES + 0.5, CONFIG, 20, seed)
    np.testing.assert_allclose(points.mean(axis=1), CENTRES, atol=3)
    assert diverging.shape == (4, 20)


def test_draws_depend_only_on_seed(rng, monkeypatch):
    data = {"x": rng.normal(size=30), "y": rng.normal(size=30)}

    def sample_slope(seed, cores):
        monkeypatch.setattr(parallel, "cores", lambda: cores)
        return bk.Regression("y ~ x").fit(data, seed=seed).posterior["x"]

    expected = sample_slope(seed=1, cores=1)
    np.testing.assert_array_equal(sample_slope(seed=1, cores=3), expected)
    assert len(np.unique([*expected[:, -1], *sample_slope(seed=2, cores=1)[:, -1]])) == 8


@pytest.mark.parametrize("error_type", [ZeroDivisionError, MemoryError, KeyboardInterrupt])
@pytest.mark.parametrize("failing_call", [0, 2, 100])
def test_density_exception_propagates(error_type, failing_call, capfd):
    calls = itertools.count()

    def evaluate(point):
        if next(calls) == failing_call:
            raise error_type("in the density")
        return evaluate_mixture(point)

    with pytest.raises(error_type, match="in the density"):
        sample_python_density(evaluate, CENTRES + 0.5, CONFIG, 100, seed=0)
    assert next(calls) == failing_call + 1
    assert capfd.readouterr().err == ""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_sigint_stops_sampling():
    calls, thread_count = itertools.count(), threading.active_count()

    def evaluate(point):
        if next(calls) == 50:
            os.kill(os.getpid(), signal.SIGINT)
        return evaluate_mixture(point)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sample_python_density(evaluate, CENTRES + 0.5, CONFIG, 1_000_000, seed=0)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    call_count = next(calls)
    time.sleep(0.1)
    assert next(calls) == call_count + 1 < 1_000_000
    assert threading.active_count() <= thread_count


INTERRUPTED_COMMAND = """
import os, signal, sys, threading
from bayeskit import cli
from bayeskit.gp import target
from bayeskit.inference import importance

signal.signal(signal.SIGINT, signal.default_int_handler)
importance.MAX_PARETO_K, importance.MAX_PROPOSALS = -float("inf"), 0  # forces NUTS
evaluate, sent = target.Target.__call__, threading.Event()

def interrupt_in_sampler(*arguments, **options):
    if threading.current_thread() is not threading.main_thread() and not sent.is_set():
        sent.set()
        assert "pymc" not in sys.modules and "pytensor" not in sys.modules
        os.kill(os.getpid(), signal.SIGINT)
    return evaluate(*arguments, **options)

target.Target.__call__ = interrupt_in_sampler
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_interrupted_gp_command_keeps_saved_file(tmp_path):
    data_path, saved_path = tmp_path / "nile.csv", tmp_path / "fit.bk"
    bk.datasets.load("nile").to_csv(data_path, index=False)
    saved_path.write_bytes(b"earlier fit")
    arguments = ["fit", data_path, "volume ~ year", "--kernel", "RBF()", "--save", saved_path]
    result = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_COMMAND, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 130, result.stderr
    assert saved_path.read_bytes() == b"earlier fit"
