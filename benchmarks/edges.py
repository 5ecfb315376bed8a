"""What surrounds a fit: design matrices, reading files, saving, and starting the command."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import formulae
import formulaic
import numpy as np
import pandas as pd
import xarray as xr

import bayeskit as bk
from bayeskit.design import Design, Formula, as_frame, complete_rows
from bayeskit.tables import read_table
from benchmarks.harness import Row, time_call

WIDE = " + ".join(f"x{j}" for j in range(20))


def simulate_table(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(n)
    frame = pd.DataFrame(rng.normal(size=(n, 20))).add_prefix("x")
    labels = {"a": rng.choice(list("pqrst"), n), "g": rng.integers(max(n // 20, 2), size=n)}
    return frame.assign(**labels, y=frame["x0"] + rng.normal(size=n))


def encode(text: str, data: pd.DataFrame) -> None:
    formula = Formula.parse(text)
    frame = complete_rows(as_frame(data), formula.columns)
    Design.learn(formula, frame).encode(frame)


def time_designs(small: int, medium: int, large: int) -> Iterator[Row]:
    for label, right, n in (
        ("x * category", "x0 * a + x1", small),
        ("spline by category", "bs(x0, df=8) * a", medium),
        ("20 columns", WIDE, large),
        ("group slopes", "x0 + (x0 | g)", medium),
    ):
        text, data = f"y ~ {right}", simulate_table(n)
        name, peer = "formulaic", formulaic.model_matrix
        if "|" in right:
            name, peer = "formulae", formulae.design_matrices
        # The best of three, as the first also pays for memory that the other side then reuses.
        # Each run spells the formula anew, or it would find our parse in its cache.
        ours, theirs = (
            min(time_call(partial(job, text + " " * run, data))[0] for run in range(3))
            for job in (encode, peer)
        )
        yield Row(f"Design, {label}, {n:,} rows", ours, theirs, name)


def time_files(n: int, output_directory: Path) -> Iterator[Row]:
    data, csv, saved, store = (
        simulate_table(n),
        output_directory / "a.csv",
        output_directory / "a.bk",
        output_directory / "a.zarr",
    )
    data.to_csv(csv, index=False)
    ours, theirs = (time_call(partial(read, csv), 3)[0] for read in (read_table, pd.read_csv))
    note = "pandas finds no separator, header, decimal mark or dates"
    yield Row(f"Read CSV, {n:,} by 23", ours, theirs, "pandas", note)

    fit = bk.Regression(f"y ~ {WIDE}").fit(data, seed=1)
    tree = xr.DataTree.from_dict({"posterior": fit.idata["posterior"], "data": data.to_xarray()})
    ours = time_call(lambda: (fit.save(saved), bk.load(saved)), 3)[0]
    theirs = time_call(lambda: (tree.to_zarr(store, mode="w"), xr.load_datatree(store)), 3)[0]
    note = "the peer's draws and data can't predict without rebuilding the model"
    yield Row(f"Save and load a fit, {n:,} by 20", ours, theirs, "xarray with Zarr", note)


def rows(small: int = 200, medium: int = 20_000, large: int = 1_000_000) -> Iterator[Row]:
    yield from time_designs(small, medium, large)
    with tempfile.TemporaryDirectory() as output_directory:
        yield from time_files(medium, Path(output_directory))
    command = [sys.executable, "-m", "bayeskit", "--help"]
    yield Row(
        "bayeskit --help", time_call(partial(subprocess.run, command, capture_output=True), 3)[0]
    )
