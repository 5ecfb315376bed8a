"""A program loads only the engines that it uses. import-linter holds the layers."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("code", "excluded"),
    [
        ("from bayeskit import kernels, likelihoods, priors", ["pymc", "pytensor", "torch"]),
        ("bk.Regression('foodexp ~ income').fit(bk.datasets.load('engel')).loo()", ["torch"]),
        (
            "bk.GP('foodexp ~ income').fit(bk.datasets.load('engel')[:30]).loo()",
            ["pymc", "pytensor"],
        ),
    ],
    ids=["import", "regression", "gp"],
)
def test_script_imports_only_its_engine(code, excluded):
    script = (
        f"import sys, bayeskit as bk; {code}; print([n for n in {excluded} if n in sys.modules])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[]\n", "")
