from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from bayeskit.cli import main

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    """The directory of real data with published answers, which is kept beside the checkout."""
    if not REFERENCE.is_dir():
        pytest.skip("the reference data is not at ../shared/reference")
    return REFERENCE


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=60), np.resize(["007", "A", "=B"], 60)
    frame = pd.DataFrame({"x": x, "g": g, "y": 2 * x + (g == "A") + rng.normal(size=60)})
    frame.to_csv("data.csv", index=False)

    def run_command(*arguments):
        status = main(arguments)
        return status, *capsys.readouterr()

    return run_command
