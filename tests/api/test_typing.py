"""Type checkers and editors see the public API."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
import bayeskit as bk

fit = bk.Regression("y ~ x").fit({})
reveal_type(fit)
reveal_type(fit.loo())
reveal_type(bk.GP("y ~ x").fit({}).predict())
reveal_type(bk.compare([fit]))
bk.Regresion("y ~ x")
bk.Regression("y ~ x").fitt({})
fit.loo(repare=False)
"""


@pytest.mark.slow
def test_mypy_resolves_public_names(tmp_path):
    (script := tmp_path / "script.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", script]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    revealed = re.findall(r'Revealed type is "[\w.]*?(\w+)"', output)
    assert revealed == ["RegressionFit", "Loo", "Predictive", "Comparison"], output
    assert re.findall(r"script\.py:(\d+): error", output) == ["9", "10", "11"], output
