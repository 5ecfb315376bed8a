"""A pickle carries only the columns that a model reads, and saved scores have fixed keys."""

import copy
import pickle

import arviz_stats as az
import cloudpickle
import numpy as np
import pytest

import bayeskit as bk
from bayeskit import elpd
from bayeskit._internal import parallel
from bayeskit.elpd import Scores

UNUSED_VALUE = "unused value"


@pytest.fixture(scope="module")
def data(line):
    return line.data.assign(site=[f"{UNUSED_VALUE} {index % 2}" for index in range(40)])


def assert_columns_trimmed(value):
    assert UNUSED_VALUE.encode() not in cloudpickle.dumps(value)


@pytest.mark.parametrize(
    "model", [bk.Regression("y ~ x"), pytest.param(bk.GP("y ~ x"), marks=pytest.mark.slow)]
)
def test_pickles_omit_unused_columns(data, model):
    fit = model.fit(data, seed=1)
    results = fit.loo(), fit.kfold(2, stratify="site"), fit.predict(data), fit.predict_mean(data)
    comparison = bk.compare([fit, fit])
    for value in (*results, fit.check(), comparison, comparison.predict(), fit):
        assert_columns_trimmed(value)
    restored = pickle.loads(cloudpickle.dumps(fit))
    assert list(restored.data) == ["y", "x"] and restored.loo().elpd == fit.loo().elpd
    for clone in (fit, copy.copy(fit), copy.deepcopy(fit.loo())):
        assert clone.data.equals(data)


@pytest.mark.parametrize("options", [{}, {"cv": "logo", "group": "site"}], ids=["loo", "logo"])
def test_jobs_omit_unused_columns(data, monkeypatch, options):
    def run_through_pickles(jobs, **_):
        assert_columns_trimmed(jobs)
        return [pickle.loads(cloudpickle.dumps(pickle.loads(cloudpickle.dumps(j))())) for j in jobs]

    monkeypatch.setattr(parallel, "run", run_through_pickles)
    comparison = bk.compare(["y ~ x"], data, seed=1, **options)
    for result in (comparison.fits["y ~ x"], comparison.scores["y ~ x"]):
        assert result.data.equals(data)


def test_saved_scores_round_trip(line):
    for scores in (line.fit.loo(), line.fit.kfold(2, group="g"), line.fit.lfo(start=39)):
        restored = Scores.restore(scores.state(), line.fit.backend)
        for name in vars(scores).keys() - {"observed", "data", "posterior"}:
            np.testing.assert_array_equal(getattr(restored, name), getattr(scores, name), name)


TRANSFERS = {
    "pickle": lambda loo, posterior: pickle.loads(pickle.dumps(loo)),
    "deepcopy": lambda loo, posterior: copy.deepcopy(loo),
    "with posterior": lambda loo, posterior: Scores.restore(loo.state(True), posterior),
    "without posterior": lambda loo, posterior: Scores.restore(loo.state(), None),
}


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_deferred_pareto_k_matches_arviz(line, transfer):
    fit = line.fit.model.fit(line.data.iloc[[*range(40), 0, 1]], seed=1)
    loo = elpd.loo(fit.backend)
    assert (loo.state(has_posterior=True)["pareto_k"] == 0).sum() > 20
    restored = TRANSFERS[transfer](loo, fit.backend)
    expected = az.loo(fit.idata, pointwise=True).pareto_k
    np.testing.assert_allclose(restored.influence_pareto_k, expected, atol=1e-9)
    np.testing.assert_allclose(restored.pareto_k, expected, atol=1e-9)
