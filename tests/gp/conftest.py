import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def simulate_sine_data():
    """y = sin(2 x0) + noise on normal inputs, and its formula."""

    def make(rows, inputs=1, seed=0, noise=0.3):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(rows, inputs))
        data = pd.DataFrame(x, columns=[f"x{j}" for j in range(inputs)])
        formula = "y ~ " + " + ".join(data.columns)
        return data.assign(y=np.sin(2 * x[:, 0]) + noise * rng.normal(size=rows)), formula

    return make


@pytest.fixture(scope="session")
def compute_refit_scores():
    """What a model's own predict scores on each row, after a fit to the other rows."""

    def scores(model, data, rows=None, **options):
        actual = []
        for row in data.index if rows is None else rows:
            fit = model.fit(data.drop(index=row), seed=int(row), **options)
            actual.append(fit.predict(data.loc[[row]]).log_density(data.y[row])[0])
        return np.array(actual)

    return scores
