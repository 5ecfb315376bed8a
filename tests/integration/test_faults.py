"""Limits, interrupts, threads and shared state, each tested in a separate process."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bayeskit as bk

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")

SETUP = """
import numpy as np
import bayeskit as bk

def simulate_data(n):
    x, noise = np.random.default_rng(0).normal(size=(2, n))
    return {"x": x, "y": np.sin(x) + noise / 3}
"""

# Ctrl-C arrives once the main thread is inside a named file, so no test depends on a clock.
INTERRUPT = """
import os, signal, sys, threading, time, traceback
import psutil

signal.signal(signal.SIGINT, signal.default_int_handler)

def interrupt(file, work):
    def watch():
        main = threading.main_thread().ident
        frames = lambda: traceback.walk_stack(sys._current_frames()[main])
        while not any(file in frame.f_code.co_filename for frame, _ in frames()):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()
    try:
        work()
    except KeyboardInterrupt:
        time.sleep(1)
        used = time.process_time()
        time.sleep(1)
        assert time.process_time() - used < 0.1, "the work goes on"
    else:
        raise AssertionError("the interrupt was swallowed")
"""


def start_script(*parts, **environment):
    code = "\n".join(map(textwrap.dedent, (SETUP, *parts)))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], env=os.environ | environment, **pipes)


def read_output(process):
    """The standard output of a script, which must exit with 0 and an empty standard error."""
    with process:
        try:
            out, err = process.communicate(timeout=240)
        finally:
            process.kill()
    assert (process.returncode, err) == (0, "")
    return out


@linux
def test_oversized_input_is_rejected():
    script = """
    import resource, sys
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    names, n = [f"x{i}" for i in range(100)], 200_000
    data = simulate_data(n) | {"a": np.arange(n) % 3000, "b": np.arange(n) % 2999}
    for formula in (
        "y ~ " + "x + " * 10**7 + "x",
        "y ~ " + "(" * 20_000 + "x" + ")" * 20_000,
        "y ~ I(" + "-" * 40_000 + "x)",
        "y ~ " + " * ".join(names),
        f"y ~ ({' + '.join(names)})^8",
        "y ~ bs(x, df=1000000000)",
        "y ~ C(a):C(b)",
        "y ~ (C(a):C(b) | a)",
    ):
        try:
            bk.Regression(formula).fit(data)
        except ValueError as error:
            print(error)
    try:
        bk.GP("y ~ x").fit(data, inducing=None)
    except ValueError as error:
        print(error)
    assert not {"torch", "pymc"} & set(sys.modules)
    """
    messages = read_output(
        start_script(script, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    ).splitlines()
    assert len(messages) == 9
    assert all(
        any(item in message for item in ("limit", "at most", "1 to 100")) for message in messages
    )


@pytest.mark.slow
def test_concurrent_fits_match_serial():
    data = bk.datasets.load("engel")[:80]
    models = [
        bk.Regression("foodexp ~ income"),
        bk.GP("foodexp ~ income"),
        bk.Regression("log(foodexp) ~ log(income)"),
        bk.GP("log(foodexp) ~ log(income)", bk.kernels.RBF()),
    ]

    def compute_results(model):
        fit = model.fit(data, seed=1)
        return [*fit.summary()["mean"], *fit.predict(data[:3]).sd, fit.loo().elpd]

    with ThreadPoolExecutor(len(models)) as pool:
        concurrent = list(pool.map(compute_results, models))
    for model, actual in zip(models, concurrent, strict=True):
        np.testing.assert_allclose(actual, compute_results(model), rtol=1e-9)


def test_global_settings_are_unchanged(tmp_path):
    script = f"""
    import random, warnings
    from concurrent.futures import ThreadPoolExecutor
    import arviz, gpytorch, matplotlib, matplotlib.pyplot, nutpie, pymc, threadpoolctl, torch

    EXEMPT = ("numba", "sympy")  # on import, these add filters for their warning classes

    def read_settings():
        kinds = [item for item in vars(gpytorch.settings).values() if isinstance(item, type)]
        kinds += [item for item in vars(gpytorch.settings.fast_computations).values()
                  if isinstance(item, type)]
        return {{
            "torch": (torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled()),
            "torch in a new thread": ThreadPoolExecutor().submit(torch.get_num_threads).result(),
            "torch's generator": torch.get_rng_state().tolist(),
            "gpytorch": [[getattr(item, key, None) for key in ("_state", "_global_value",
                         "_global_double_value")] for item in kinds],
            "numpy": (np.geterr(), np.get_printoptions()),
            "generators": (np.random.get_state()[1].tolist(), np.random.get_state()[2:],
                           random.getstate()),
            "threads": {{item["filepath"]: item["num_threads"] for item in pools.info()}},
            "matplotlib": dict(matplotlib.rcParams),
            "arviz": dict(arviz.rcParams),
            "warnings": [f for f in warnings.filters if not f[2].__module__.startswith(EXEMPT)],
        }}

    pools = threadpoolctl.ThreadpoolController()
    before = read_settings()
    models = [bk.Regression("y ~ x"), bk.GP("y ~ x")] * 2
    data = simulate_data(40)
    data["y"][0] = 4  # so that a row needs repair

    def fit_and_score(model):
        fit = model.fit(data, seed=1)
        fit.loo()
        return fit

    with ThreadPoolExecutor(4) as pool:
        comparison = bk.compare(list(pool.map(fit_and_score, models)))
    assert "moment_match" in comparison.table.method["y ~ x (Normal)"]
    comparison.predict(simulate_data(3)).sample(5)
    comparison.plot()
    comparison.save({str(tmp_path / "saved.bk")!r})
    for fit in list(bk.load({str(tmp_path / "saved.bk")!r}).fits.values())[::2]:
        fit.plot(), fit.idata
    print([name for name, value in read_settings().items() if value != before[name]])
    """
    threads = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    assert read_output(start_script(script, MPLBACKEND="agg", **threads)) == "[]\n"


@linux
@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "work"),
    [
        ("nutpie/sample.py", "bk.Regression('y ~ x').fit(simulate_data(50), draws=2_000_000)"),
        ("_internal/parallel.py", "large.loo()"),
        ("inference/optimization.py", "bk.GP('y ~ x').fit(simulate_data(3000))"),
    ],
    ids=["sampling", "loo", "gp"],
)
def test_sigint_stops_work(file, work):
    script = f"""
    large = bk.Regression("y ~ x").fit(simulate_data(200_000), seed=1)
    interrupt({file!r}, lambda: {work})
    assert large.model.fit(simulate_data(200_000), seed=1).summary().equals(large.summary())
    """
    read_output(start_script(INTERRUPT, script))


@linux
@pytest.mark.slow
def test_sigint_leaves_valid_cache(tmp_path):
    script = """
    import bayeskit.regression.sampling
    fit = lambda: bk.Regression("y ~ x").fit(simulate_data(50), seed=1)
    interrupt("llvmlite/binding", fit)
    assert fit().diagnostics.ok
    """
    read_output(start_script(INTERRUPT, script, PYTENSOR_FLAGS=f"base_compiledir={tmp_path}"))


@linux
@pytest.mark.parametrize(
    "calls",
    [
        ["_raw_object_cache_notify", "_find_module_ptr"],
        pytest.param(["link_modules", "__call__"], marks=pytest.mark.slow),
    ],
    ids=["in a callback", "before a freed module is marked"],
)
def test_sigint_inside_llvm_is_deferred(tmp_path, calls):
    script = f"""
    import gc, bayeskit.regression.sampling
    def send_sigint(frame, event, _):
        names = [item.f_code.co_name for item in (frame.f_back, frame) if item]
        if event == "return" and names == {calls!r}:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    fit = lambda: bk.Regression("y ~ x").fit(simulate_data(50), seed=1)
    sys.setprofile(send_sigint)
    try:
        fit()
    except KeyboardInterrupt:
        print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    gc.collect()
    assert fit().diagnostics.ok
    """
    process = start_script(INTERRUPT, script, PYTENSOR_FLAGS=f"base_compiledir={tmp_path}")
    assert read_output(process) == "True\n"


@linux
@pytest.mark.slow
def test_sigint_stops_workers():
    script = """
    models = ["y ~ x", "y ~ 1"]
    bk.compare(models, simulate_data(50), n_jobs=2)
    workers = [p for p in psutil.Process().children() if "popen_loky" in " ".join(p.cmdline())]
    assert len(workers) == 2
    threading.Timer(2, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        bk.compare(models, simulate_data(50), n_jobs=2, draws=2_000_000)
    except KeyboardInterrupt:
        print(psutil.wait_procs(workers, timeout=10)[1])
    """
    assert read_output(start_script(INTERRUPT, script)) == "[]\n"


@pytest.mark.slow
def test_processes_share_cold_cache(tmp_path):
    script = 'print(*bk.Regression("y ~ x").fit(simulate_data(50), seed=1).summary()["mean"])'
    cache = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(
            read_output, [start_script(script, **cache), start_script(script, **cache)]
        )
    assert any(tmp_path.rglob("*.nbc"))
    later = read_output(start_script(script, **cache))
    assert first == second == later
