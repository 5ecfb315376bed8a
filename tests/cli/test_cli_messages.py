import errno
import json
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayeskit as bk


@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_compare_reports_dropped_rows(output_format, run_command):
    Path("data.csv").write_text(Path("data.csv").read_text() + ",A,1\n")
    options = ["--missing", "drop", "--seed", "1", "--jobs", "1", "--format", output_format]
    status, stdout, stderr = run_command("compare", "data.csv", "y ~ x", "y ~ 1", *options)
    assert status == 0 and "1 of 61 rows" in stderr
    if output_format == "json":
        assert "1 of 61 rows" in json.loads(stdout)["notes"][0]


def test_predict_reports_failed_diagnostics(run_command):
    options = ["--draws", "20", "--seed", "1", "--save", "fit.bk"]
    assert run_command("fit", "data.csv", "y ~ x", *options)[0] == 3
    status, stdout, stderr = run_command("predict", "fit.bk", "data.csv", "--format", "json")
    document = json.loads(stdout)
    assert (status, len(document["table"])) == (3, 60)
    assert "effective draws" in document["problems"][0] and document["problems"][0] in stderr


def test_predict_uses_fitted_decimal_mark(run_command):
    frame = pd.read_csv("data.csv").assign(x=lambda data: (500 * data["x"] + 2500).round())
    frame.to_csv("data.csv", sep=";", decimal=",", index=False)
    run_command("fit", "data.csv", "y ~ x", "--seed", "1", "--save", "fit.bk")
    Path("new.csv").write_text("x\n1.500\n")
    (row,) = json.loads(run_command("predict", "fit.bk", "new.csv", "--format", "json")[1])["table"]
    assert row["mean"] == pytest.approx(bk.load("fit.bk").predict({"x": 1500}).mean[0])


@pytest.mark.parametrize(
    "arguments", [["data.csv", "y ~ x + g", "--levels", 'g=A, "=B",007'], ["study.toml"]]
)
def test_levels_set_factor_order(arguments, run_command):
    study = 'data = "data.csv"\nlevels = { g = ["A", "=B", "007"] }\n[models]\na = "y ~ x + g"'
    Path("study.toml").write_text(study)
    assert run_command("fit", *arguments, "--seed", "1", "--save", "fit.bk")[0] == 0
    fit = bk.load("fit.bk")
    assert [name for name in fit.summary().index if "g[" in name] == ["g[T.=B]", "g[T.007]"]
    Path("new.csv").write_text("x,g\n0,007\n")
    (row,) = json.loads(run_command("predict", "fit.bk", "new.csv", "--format", "json")[1])["table"]
    assert row["mean"] == pytest.approx(fit.predict({"x": 0, "g": "007"}).mean[0])


@pytest.mark.slow
def test_levels_order_a_response(run_command):
    frame = pd.read_csv("data.csv")
    grades = np.array(["low", "mid", "high"])[pd.qcut(frame["y"], 3, labels=False)]
    frame.assign(y=grades).to_csv("data.csv", index=False)
    options = ["--likelihood", "ordered", "--levels", "y=low,mid,high", "--seed", "1"]
    run_command("fit", "data.csv", "y ~ x", *options, "--save", "fit.bk")
    assert bk.load("fit.bk").summary().loc["x", "lower"] > 0
    stdout = run_command("predict", "fit.bk", "data.csv", "--format", "csv")[1]
    assert stdout.startswith('"row","low","mid","high"')


def test_study_and_command_set_read_options(run_command):
    frame = pd.read_csv("data.csv")
    with pd.ExcelWriter("data.xlsx") as workbook:
        frame.to_excel(workbook, sheet_name="all")
        frame[:40].to_excel(workbook, sheet_name="some")
    Path("study.toml").write_text('data = "data.xlsx"\nsheet = "all"\n[models]\na = "y ~ x"')
    for options, row_count in (([], 60), (["--sheet", "some"], 40)):
        stdout = run_command("fit", "study.toml", "--seed", "1", "--format", "json", *options)[1]
        assert json.loads(stdout)["rows"] == row_count


@pytest.mark.parametrize(
    ("command", "option"), [("fit", "--save"), ("compare", "--save"), ("compare", "--report")]
)
def test_result_precedes_write_error(command, option, run_command, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("bayeskit._internal.atomic_write.os.fsync", raise_disk_full)
    status, stdout, stderr = run_command(command, "data.csv", "y ~ x", "--seed", "1", option, "out")
    assert status == 1 and "y ~ x" in stdout
    assert stderr == "bayeskit: error: Can't write out: No space left on device.\n"
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


@pytest.mark.parametrize(
    "target",
    ["bayeskit.cli.commands.fit_with_settings", "bayeskit._internal.atomic_write.os.fsync"],
)
def test_sigint_keeps_saved_file(target, run_command, monkeypatch):
    Path("fit.bk").write_text("earlier fit")
    monkeypatch.setattr(target, lambda *_: signal.default_int_handler(signal.SIGINT, None))
    assert run_command("fit", "data.csv", "y ~ x", "--seed", "1", "--save", "fit.bk")[0] == 130
    assert Path("fit.bk").read_text() == "earlier fit"
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "fit.bk"]


def test_terminal_escapes_are_spelled_out(run_command):
    Path("data.csv").write_text(Path("data.csv").read_text().replace(",A,", ",A\x1b[31m,"))
    stdout = run_command("fit", "data.csv", "y ~ x + g", "--seed", "1")[1]
    assert "\x1b" not in stdout and "A\\x1b[31m" in stdout


def test_csv_fit_reports_notes(run_command, monkeypatch):
    fit = bk.Regression("y ~ x").fit(pd.read_csv("data.csv"), seed=1)
    fit.backend.diagnostics = replace(fit.diagnostics, notes=("An approximation.",))
    monkeypatch.setattr("bayeskit.cli.commands.fit_with_settings", lambda *_: fit)
    assert "An approximation." in run_command("fit", "data.csv", "y ~ x", "--format", "csv")[2]


def test_predict_names_new_groups(run_command):
    run_command("fit", "data.csv", "y ~ x + (1 | g)", "--seed", "1", "--save", "fit.bk")
    Path("new.csv").write_text("x,g\n0,A\n0,us steel\n")
    _, stdout, stderr = run_command("predict", "fit.bk", "new.csv", "--format", "json")
    assert "us steel" in stderr and "us steel" in json.loads(stdout)["notes"][0]
