import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeskit as bk
from bayeskit.likelihoods import Censored

LEVELS = ["Low", "Medium", "High"]


@pytest.fixture
def data(rng):
    x = rng.standard_normal(200)
    codes = np.digitize(1.3 * x + rng.logistic(size=200), [-1, 1])
    return pd.DataFrame({"x": x, "code": codes, "grade": np.array(LEVELS)[codes]})


@pytest.mark.parametrize("dtype", [str, "category"])
@pytest.mark.parametrize("level_count", [2, 3])
def test_ordered_refuses_alphabetical_order(data, dtype, level_count):
    rows = data[data["code"] >= 3 - level_count].astype({"grade": dtype})
    with pytest.raises(ValueError, match="no stated order.*ordered=True.*--levels"):
        bk.Regression("grade ~ x", "ordered").fit(rows)


@pytest.mark.parametrize("ordered", [True, False])
def test_ordered_uses_stated_order(data, ordered):
    model = bk.Regression("grade ~ x", "ordered")
    stated = data.assign(grade=pd.Categorical(data["grade"], LEVELS, ordered))
    expected = model.maximum_likelihood(data.assign(grade=data["code"]))
    assert_allclose(model.maximum_likelihood(stated), expected)


@pytest.mark.parametrize("unused_index", [0, 1, 3])
def test_ordered_keeps_unused_level(data, unused_index, tmp_path):
    levels = [*LEVELS[:unused_index], "Unused", *LEVELS[unused_index:]]
    grade = pd.Categorical(data["grade"], levels, ordered=True)
    fit = bk.Regression("grade ~ x", "ordered").fit(data.assign(grade=grade), seed=1)
    fit.save(tmp_path / "fit.bk")
    assert fit.diagnostics.ok
    for predictive in (fit.predict(), bk.load(tmp_path / "fit.bk").predict()):
        assert list(predictive.probabilities) == levels
        assert predictive.probabilities["Unused"].mean() < 1 / len(data)
        assert predictive.mean.mean() == pytest.approx(grade.codes.mean(), abs=0.03)


@pytest.mark.parametrize("codes", [(1, 2), (-1, 0), (0, 0.5)])
@pytest.mark.parametrize("side", ["left", "right"])
def test_censoring_marks_must_be_binary(data, codes, side):
    model = bk.Regression("x ~ 1", Censored("normal", **{side: "status"}))
    with pytest.raises(ValueError, match=f"{side}='status' must be 1 for a censored row"):
        model.fit(data.assign(status=np.tile(codes, 100)))


def test_row_censored_on_both_sides_is_refused(data):
    model = bk.Regression("x ~ 1", Censored("normal", left="mark", right="mark"))
    with pytest.raises(ValueError, match="left and right are both 1 in row 0"):
        model.fit(data.assign(mark=data.index == 0))
