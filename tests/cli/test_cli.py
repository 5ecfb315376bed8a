import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeskit as bk


def test_compare_output_formats(run_command):
    formulas = ["y ~ 1", "y ~ x"]
    expected = bk.compare(formulas, pd.read_csv("data.csv"), seed=1, n_jobs=1)
    command = ["compare", "data.csv", "--seed", "1", *formulas, "--jobs", "1"]
    assert run_command(*command) == (0, f"{expected}\n", "")
    document = json.loads(run_command(*command, "--format", "json")[1])
    table = pd.read_csv(io.StringIO(run_command(*command, "--format", "csv")[1]))
    assert document["verdict"] == expected.verdict
    for actual in (pd.DataFrame(document["table"]), table):
        assert list(actual["model"]) == ["y ~ x", "y ~ 1"]
        assert_allclose(actual["elpd"], expected.table["elpd"])


def test_fit_save_predict(run_command):
    prior = ["--prior", "x=Normal(mu=5, sigma=0.001)"]
    status, stdout, stderr = run_command("fit", "data.csv", "y ~ x + g", *prior, "--save", "fit.bk")
    fit = bk.load("fit.bk")
    assert (status, stdout) == (0, f"{fit}\n")
    assert f"--seed {fit.seed}" in stderr
    assert fit.summary().loc["x", "mean"] == pytest.approx(5, abs=0.01)

    Path("new.csv").write_text("x;g\n0,5;007\n\n1,5;007\n")
    for flags, predict in (([], fit.predict), (["--mean"], fit.predict_mean)):
        stdout = run_command(
            "predict", "fit.bk", "new.csv", "--format", "csv", "--prob", "0.5", *flags
        )[1]
        actual = pd.read_csv(io.StringIO(stdout), index_col="row")
        assert list(actual.index) == [2, 4]
        assert_allclose(actual, predict({"x": [0.5, 1.5], "g": "007"}).to_frame(0.5))


def test_study_save_report_predict(run_command):
    Path("s.toml").write_text('data = "data.csv"\nseed = 1\n[models]\na = "y ~ x"\nb = "y ~ g"')
    assert (
        run_command("compare", "s.toml", "--jobs", "1", "--save", "s.bk", "--report", "s.html")[0]
        == 0
    )
    assert "<table" in Path("s.html").read_text(encoding="utf-8")
    saved, data = bk.load("s.bk"), pd.read_csv("data.csv")
    for flags, source in (([], saved), (["--model", "b"], saved.fits["b"])):
        document = json.loads(
            run_command("predict", "s.bk", "data.csv", "--format", "json", *flags)[1]
        )
        assert_allclose([row["mean"] for row in document["table"]], source.predict(data).mean)
    assert "one of: a, b" in run_command("fit", "s.toml")[2]


def test_failed_model_exit_status(run_command):
    status, stdout, stderr = run_command(
        "compare", "data.csv", "y ~ x", "y ~ log(x)", "--seed", "1"
    )
    assert status == 3
    assert "y ~ x" in stdout
    assert stderr.startswith("bayeskit: warning: 'y ~ log(x)' failed")


@pytest.mark.parametrize("term", ["(1 | g)", "C(g)"])
def test_numeric_labels_stay_distinct(term, run_command):
    pd.read_csv("data.csv").assign(g=["1.1", "1.10", "01", "1"] * 15).to_csv("data.csv")
    run_command("fit", "data.csv", f"y ~ x + {term}", "--seed", "1", "--save", "fit.bk")
    fit = bk.load("fit.bk")
    assert sorted(set(fit.data["g"])) == ["01", "1", "1.1", "1.10"]
    Path("new.csv").write_text("x,g\n0,1.10\n")
    (row,) = json.loads(run_command("predict", "fit.bk", "new.csv", "--format", "json")[1])["table"]
    assert row["mean"] == pytest.approx(fit.predict({"x": 0, "g": "1.10"}).mean[0])


def test_header_case_insensitive(run_command):
    assert run_command("fit", "data.csv", "Y ~ X", "--seed", "1", "--save", "fit.bk")[0] == 0
    assert run_command("predict", "fit.bk", "data.csv")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "absent.csv", "y ~ x"], "no file absent.csv"),
        (["compare", "data.csv"], "Give a formula"),
        (["compare", "data.csv", "y ~ x +"], "In the formula"),
        (["compare", "data.csv", "y ~ x", "--report", "no/out.html"], "does not exist"),
        (["compare", "data.csv", "y ~ x", "--seed", "-1"], "seed must be"),
        (["compare", "data.csv", "y ~ x", "--cv", "logo"], "needs the column"),
        (["compare", "s.toml", "y ~ x"], "states its own"),
        (["fit", "penguins", "body_mass_g ~ sex"], "missing values"),
        (["fit", "data.csv", "y ~ xx"], "Did you mean 'x'"),
        (["compare", "data.csv", "y ~ x", "y ~ z"], "Model 'y ~ z': The data has no column 'z'"),
        (["fit", "data.csv", "y ~ x", "--likelihood", "gauss"], "not a likelihood"),
        (["fit", "data.csv", "y ~ x", "--prior", "Normal(mu=0)"], "NAME=PRIOR"),
        (["fit", "data.csv", "y ~ x", "--save", "data.csv"], "Won't overwrite"),
        (["predict", "data.csv", "data.csv", "--prob", "90"], "between 0 and 1"),
        (["predict", "data.csv", "data.csv"], "not a file that bayeskit saved"),
    ],
)
def test_input_error_message(arguments, message, run_command):
    status, stdout, stderr = run_command(*arguments)
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert message in stderr


def test_help_imports_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayeskit", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "compare" in process.stdout
    assert "numpy" not in process.stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_sigint_during_sampling(tmp_path):
    fit = ["fit", "anes96", "vote ~ age + (1 | educ)", "--likelihood", "bernoulli"]
    command = [sys.executable, "-m", "bayeskit", *fit, "--draws", "500000", "--save", "fit.bk"]
    (saved_path := tmp_path / "fit.bk").write_text("earlier fit")
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(30)
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, stderr) == (130, "bayeskit: interrupted\n")
    assert list(tmp_path.iterdir()) == [saved_path] and saved_path.read_text() == "earlier fit"
