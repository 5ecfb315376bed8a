"""A stacked prediction with a circular component."""

import numpy as np
import pytest

import bayeskit as bk
from bayeskit import priors
from bayeskit.comparison.stacking import Stacked
from bayeskit.likelihoods import Normal, VonMises


@pytest.mark.parametrize("step", [1, -1])
def test_stacked_mean_is_circular_in_either_order(step):
    predictions = [
        bk.Regression("y ~ 1", likelihood, {"Intercept": priors.Normal(centre, 1e-3)})
        .prior_draws({"y": [10, 350]}, draws=5, seed=1)
        .predict()
        for likelihood, centre in ((Normal(sigma=1), 350), (VonMises(kappa=3000, period=360), 20))
    ]
    assert Stacked(predictions[::step], np.full(2, 0.5)).mean == pytest.approx([5, 5], abs=0.01)
