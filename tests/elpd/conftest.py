import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeskit as bk
from bayeskit import likelihoods, priors


class ConjugateLine:
    """A line with known noise and normal priors, whose every held-out density has a closed form."""

    def __init__(self, data, formula="y ~ x", sigma=0.5):
        self.data, self.y = data, data.y.to_numpy()
        normal = {"Intercept": priors.Normal(0, 2), "x": priors.Normal(0, 2)}
        self.fit = bk.Regression(formula, likelihoods.Normal(sigma=sigma), normal).fit(data, seed=1)
        self.covariance = 4 + 4 * np.outer(data.x, data.x) + sigma**2 * np.eye(len(data))

    def condition_on(self, rows, others):
        """The mean and covariance of some rows given others."""
        cross = self.covariance[np.ix_(rows, others)]
        gain = np.linalg.solve(self.covariance[np.ix_(others, others)], cross.T).T
        return gain @ self.y[others], self.covariance[np.ix_(rows, rows)] - gain @ cross.T

    def score(self, rows, others):
        return stats.multivariate_normal(*self.condition_on(rows, others)).logpdf(self.y[rows])

    def build_loo_distribution(self):
        """Each row's normal distribution given all the others."""
        precision = np.linalg.inv(self.covariance)
        variance = 1 / precision.diagonal()
        return stats.norm(self.y - variance * (precision @ self.y), np.sqrt(variance))


def simulate_line(n=40, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": 1 + x + rng.normal(0, 0.5, n), "g": np.arange(n) % 5})


@pytest.fixture(scope="session")
def line():
    return ConjugateLine(simulate_line())


@pytest.fixture
def with_outlier():
    """The last row is far out in x and far off the line, so importance sampling fails on it."""
    data = simulate_line()
    data.loc[39, ["x", "y"]] = 9.0, 4.0
    return ConjugateLine(data)
