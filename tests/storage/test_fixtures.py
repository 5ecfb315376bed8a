"""Saved files of every format give the results recorded beside them."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayeskit as bk
from bayeskit.gp.importance import HyperparameterSampler
from bayeskit.gp.jackknife import MAX_NEWTON_NORM2, REFIT_TOLERANCE

DIRECTORY = Path(__file__).parent
FIXTURES = sorted(DIRECTORY.glob("format*/*.bk"))
record_results = runpy.run_path(DIRECTORY / "make_fixtures.py")["record_results"]
# A GP at its mode stores no LOO. These are its rows' scores by the version that wrote the file.
GP_MODE_SCORES = json.loads((DIRECTORY / "gp_mode_scores.json").read_text())
RECORDED_REFIT_TOLERANCE = 1e-3
# With t nats left to gain, a search is √(2t) posterior sds from the mode.
MAX_REFIT_DISTANCE = np.sqrt(2 * RECORDED_REFIT_TOLERANCE) + np.sqrt(2 * REFIT_TOLERANCE)


def assert_results_equal(actual, expected, path=""):
    if isinstance(expected, dict):
        assert list(actual) == list(expected), path
        for key in expected:
            assert_results_equal(actual[key], expected[key], f"{path}/{key}")
    elif isinstance(expected, list) and isinstance(expected[0], str):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_results_equal(actual_item, expected_item, path)
    elif isinstance(expected, str):
        assert actual == expected, path
    else:
        assert_allclose(actual, expected, rtol=1e-6, atol=1e-12, err_msg=path)


def assert_gp_mode_scores_agree(fit, recorded):
    """Closed-form scores are equal, and refitted ones within the optimisers' stopping rules."""
    loo, expected = fit.loo(repair=False), np.array(recorded["scores"])
    actual, methods = loo.elpd_i.to_numpy(), np.array([loo.method, recorded["methods"]])
    is_closed_form = np.isin(methods, ["exact", "jackknife"]).all(axis=0)
    assert_allclose(actual[is_closed_form], expected[is_closed_form], rtol=1e-6)

    jackknife = fit.backend.loo._jackknife
    # A row's score changes by √norm2 for each posterior sd.
    bounds = MAX_REFIT_DISTANCE * np.sqrt(jackknife.fitted_steps.norm2)
    if previous := recorded.get("refit_log_posteriors"):
        # Modes nearly tie, so a search may end at another. On the whole it must be no lower.
        gains = [mode.value - previous[row] for row, mode in jackknife.refitted_modes.items()]
        assert np.mean(gains) > -RECORDED_REFIT_TOLERANCE
        is_same_mode = np.abs(gains) < 10 * RECORDED_REFIT_TOLERANCE
        rows = np.array(list(jackknife.refitted_modes))[is_same_mode]
        assert np.mean(np.abs(actual - expected) < bounds) > 0.5
        assert_allclose(
            actual[rows], expected[rows], atol=MAX_REFIT_DISTANCE * np.sqrt(MAX_NEWTON_NORM2)
        )
        return

    is_laplace = methods[0] == "laplace"
    is_refitted = ~is_closed_form & ~is_laplace
    np.testing.assert_array_less(np.abs(actual - expected)[is_refitted], bounds[is_refitted])

    assert is_laplace.sum() <= 2
    if is_laplace.any():
        result = fit.backend.result
        sampler = HyperparameterSampler(result.target, result.modes, np.random.default_rng(0))
        integral = sampler.compute_loo()[0] + fit.backend._jacobian
        assert (np.abs(actual - integral) < np.abs(expected - integral))[is_laplace].all()


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_fixture_gives_recorded_results(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    result = bk.load(path)
    actual = record_results(result)
    if recorded := GP_MODE_SCORES.get(f"{path.parent.name}-{path.stem}"):
        assert sum(recorded["scores"]) == pytest.approx(expected.pop("elpd"), rel=1e-6)
        del actual["elpd"]
        assert_gp_mode_scores_agree(result, recorded)
    assert_results_equal(actual, expected)
