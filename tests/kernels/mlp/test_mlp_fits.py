import numpy as np
import pandas as pd
import pytest

import bayeskit as bk
from bayeskit import kernels, likelihoods


def test_gp_standardises_inputs(rng):
    x, y = 1.7e9 + 1e4 * rng.normal(size=30), rng.normal(size=30)
    kernel = kernels.MLP(2, "gelu", 1.5, 0.4, amplitude=2)
    model = bk.GP("y ~ x", kernel, likelihoods.Normal(sigma=0.3), mean="zero")
    matrix = kernel((x - x.mean()) / x.std())
    expected = matrix @ np.linalg.solve(matrix + 0.09 * np.eye(30), y)
    assert model.fit({"x": x, "y": y}, seed=1).predict().mean == pytest.approx(expected, abs=1e-8)


def simulate_data(rng, kernel, rows, noise_sd):
    x = rng.normal(size=(rows, 2))
    x = (x - x.mean(0)) / x.std(0)
    y = rng.multivariate_normal(np.zeros(rows), kernel(x) + noise_sd**2 * np.eye(rows))
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y})


def test_scales_are_recovered(rng):
    data = simulate_data(rng, kernels.MLP(2, "erf", 3.0, 1.0), 150, 0.05)
    fit = bk.GP("y ~ a + b", kernels.MLP(2, "erf"), mean="zero").fit(data, inference="map", seed=1)
    summary = fit.summary(0.99)
    for name, truth in {"weight_sd": 3.0, "bias_sd": 1.0, "sigma": 0.05}.items():
        assert summary.loc[name, "lower"] < truth < summary.loc[name, "upper"]
    assert summary.loc["weight_sd", "upper"] < 2.5 * summary.loc["weight_sd", "lower"]


@pytest.mark.parametrize("true_depth", [pytest.param(1, marks=pytest.mark.slow), 6])
def test_comparison_selects_true_depth(rng, true_depth):
    networks = {depth: kernels.MLP(depth, "erf", 2.0, 0.3) for depth in (1, 6)}
    models = {f"depth {depth}": bk.GP("y ~ a + b", kernel) for depth, kernel in networks.items()}
    comparison = bk.compare(models, simulate_data(rng, networks[true_depth], 100, 0.03), seed=1)
    assert comparison.table.index[0] == f"depth {true_depth}"
