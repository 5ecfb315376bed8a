"""A compiled graph is cached under its fingerprint."""

import gc
import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from scipy import stats

import bayeskit as bk
from bayeskit import likelihoods as lk
from bayeskit import priors
from bayeskit.regression.bound_model import bind_regression
from bayeskit.regression.compiler.fingerprint import compute_fingerprint
from bayeskit.regression.compiler.startup import call_without_gc
from bayeskit.regression.target import Target

SCRIPT = """
import numpy as np, bayeskit as bk
from bayeskit.regression.target import _COMPILED
data = dict(zip("xy", np.random.default_rng(0).normal(size=(2, 30))))
print(*bk.Regression("y ~ x").fit(data, seed=1).summary()["mean"])
print(*(compiled.function.cache_hits for compiled in _COMPILED.values()))
"""


def test_second_process_uses_cache():
    command = [sys.executable, "-c", SCRIPT]
    first, later = (subprocess.check_output(command, text=True).splitlines() for _ in range(2))
    assert later == [first[0], "1"]


@pytest.mark.slow
def test_floatx_setting_is_ignored():
    flags = os.environ.get("PYTENSOR_FLAGS", "") + ",floatX=float32"
    default, single = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], text=True, env=os.environ | extra)
        for extra in ({}, {"PYTENSOR_FLAGS": flags})
    )
    assert single.splitlines()[0] == default.splitlines()[0]


def test_redefined_class_is_recompiled(rng):
    data = pd.DataFrame({"y": rng.normal(size=20)})
    for scale in (1.0, 2.0):

        @dataclass(frozen=True)
        class Laplace(lk.Likelihood):
            def log_density(self, y, eta, scale=scale):
                return -abs(y - eta) / scale - np.log(2 * scale)

        model = bk.Regression("y ~ 1", Laplace(), {"Intercept": priors.Flat()})
        bound_model, frame = bind_regression(model, data)
        target = Target.from_data(bound_model, bound_model.encode_data(frame))
        [total], _ = target.density.gradients([[0.3]])
        np.testing.assert_allclose(total, stats.laplace(0.3, scale).logpdf(data.y).sum())


def fingerprint_formula(formula, dtype="float64"):
    x, y = pt.matrix(dtype=dtype), pt.matrix(dtype=dtype)
    return compute_fingerprint([x, y], [formula(x, y)])


def wrap_in_op(function):
    inner = pt.dmatrix()
    return lambda x, y: OpFromGraph([inner], [function(inner)])(x)


def test_fingerprints_identify_graphs():
    long = np.zeros(5000)
    formulas = [
        lambda x, y: x - y,
        lambda x, y: y - x,
        lambda x, y: x + y,
        lambda x, y: x + 0.1,
        lambda x, y: x + np.nextafter(0.1, 1),
        lambda x, y: x + long,
        lambda x, y: x + np.where(np.arange(5000) == 2500, 1, long),
        lambda x, y: x.sum(axis=0),
        lambda x, y: x.sum(axis=1),
        lambda x, y: x[1:],
        lambda x, y: x[:1],
        lambda x, y: pt.linalg.solve_triangular(x, y, lower=True),
        lambda x, y: pt.linalg.solve_triangular(x, y, lower=False),
        wrap_in_op(pt.exp),
        wrap_in_op(pt.log),
    ]
    fingerprints = [fingerprint_formula(formula) for formula in formulas]
    assert fingerprints == [fingerprint_formula(formula) for formula in formulas]
    assert (
        len({*fingerprints, fingerprint_formula(formulas[0], "int64"), None}) == len(formulas) + 2
    )


def test_opaque_graph_has_no_fingerprint():
    class CustomOp(type(pt.exp)):
        pass

    assert fingerprint_formula(lambda x, y: CustomOp(pt.exp.scalar_op)(x)) is None
    assert (
        fingerprint_formula(lambda x, y: pytensor.wrap_py([pt.dmatrix], [pt.dmatrix])(np.sort)(x))
        is None
    )
    assert fingerprint_formula(lambda x, y: x + pytensor.shared(1.0)) is None


def test_gc_state_is_restored():
    assert call_without_gc(gc.isenabled) is False
    with pytest.raises(ZeroDivisionError):
        call_without_gc(lambda: 1 / 0)
    assert gc.isenabled()
    assert call_without_gc(lambda: (call_without_gc(list), gc.isenabled())) == ([], False)
