import os
import signal
import subprocess
import sys
import time
import warnings
from functools import partial

import joblib
import psutil
import pytest

import bayeskit as bk
from bayeskit._internal import parallel

MODELS = ["y ~ x", "log(y) ~ x"]


def test_jobs_run_serially_by_default():
    assert parallel.run([partial(pow, n, 2) for n in range(5)]) == [0, 1, 4, 9, 16]
    assert parallel.run([os.getpid, parallel.cores]) == [os.getpid(), joblib.cpu_count()]


def test_workers_share_cores_and_forward_warnings():
    def nested():
        return parallel.run([os.getpid] * 2, n_jobs=2) == [os.getpid()] * 2

    jobs = [os.getpid, parallel.cores, nested, partial(warnings.warn, "from worker")]
    with joblib.parallel_config(n_jobs=2), pytest.warns(UserWarning, match="from worker"):
        pid, cores, is_nested_serial, _ = parallel.run(jobs)
    assert pid != os.getpid()
    assert cores == max(1, joblib.cpu_count() // 2)
    assert is_nested_serial


def test_long_jobs_move_to_workers(monkeypatch):
    monkeypatch.setattr(parallel, "_get_cpu_count", lambda: 8)
    assert set(parallel.run([os.getpid] * 3)) == {os.getpid()}
    monkeypatch.setattr(parallel, "MIN_PARALLEL_SECONDS", 0.0)
    assert parallel.run([parallel.cores] * 3) == [8, 4, 4]


def test_interrupt_terminates_workers(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, pathlib, signal, time\n"
        "from bayeskit._internal import parallel\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def job():\n"
        "    pathlib.Path(f'{os.getpid()}.pid').touch()\n"
        "    time.sleep(200)\n"
        "parallel.run([job, job], n_jobs=2)\n"
    )
    with subprocess.Popen([sys.executable, script], cwd=tmp_path, stderr=subprocess.DEVNULL) as run:
        while len(started := list(tmp_path.glob("*.pid"))) < 2 and run.poll() is None:
            time.sleep(0.1)
        workers = [psutil.Process(int(path.stem)) for path in started]
        run.send_signal(signal.SIGINT)
        run.wait(60)
    assert len(workers) == 2
    assert not psutil.wait_procs(workers, timeout=10)[1]


@pytest.mark.slow
def test_dask_matches_serial(comparison, data):
    from distributed import Client, LocalCluster

    settings = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", **settings) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        pid, cores = parallel.run([os.getpid, parallel.cores])
        actual = bk.compare(MODELS, data, seed=1, cv="kfold", k=2)
    assert (pid != os.getpid(), cores) == (True, 2)
    assert actual.table.equals(bk.compare(MODELS, data, seed=1, cv="kfold", k=2).table)


@pytest.mark.slow
def test_processes_match_serial(data):
    models = [*MODELS, bk.GP("log(y) ~ x")]
    actual, expected = (bk.compare(models, data, seed=1, n_jobs=n) for n in (2, 1))
    assert actual.table.equals(expected.table)
    assert actual.predict(data[:3]).to_frame().equals(expected.predict(data[:3]).to_frame())


def test_notebook_progress_has_no_cursor_movement(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    parallel.run([partial(parallel.run, [int], description="Inner", progress=True)], progress=True)
    output = capsys.readouterr().err
    assert "Inner" in output
    assert "\x1b[A" not in output
