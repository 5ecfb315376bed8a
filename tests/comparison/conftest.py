import numpy as np
import pandas as pd
import pytest

import bayeskit as bk


@pytest.fixture(scope="session")
def data():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 120))
    y = np.exp(1 + x / 2 + rng.normal(0, 0.3, 120))
    return pd.DataFrame(
        {"x": x, "z": z, "y": y, "g": np.arange(120) % 3, "t": np.arange(120) // 10}
    )


@pytest.fixture(scope="session")
def comparison(data):
    models = {"line": "y ~ x", "log": "log(y) ~ x", "noise": "y ~ z"}
    return bk.compare(models, data, seed=1)
