import pytest

import bayeskit as bk


def test_array_settings_are_refused():
    data = bk.datasets.load("engel").assign(index=lambda frame: range(len(frame)))
    fit = bk.Regression("log(foodexp) ~ income + index").prior_draws(data, draws=10, seed=1)
    with pytest.raises(ValueError, match="'income' must be set to one value, not a Series"):
        fit.contrast({"income": data.income + 1}, {"income": data.income})
    with pytest.raises(ValueError, match="'index' must be set to one value, not a list"):
        fit.effect("income", at={"index": [1, 2]})
