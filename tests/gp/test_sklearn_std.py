import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from bayeskit import kernels
from bayeskit.sklearn import GPRegressor


@pytest.mark.parametrize("sigma", [22.0, None])
def test_return_std_matches_scikit_learn(sigma, rng):
    x, new = rng.uniform(0, 10, (40, 1)), rng.uniform(0, 12, (5, 1))
    y, kernel = rng.normal(50 * np.sin(x[:, 0]), 22), kernels.RBF(1.5, amplitude=50)
    ours = GPRegressor(kernel, sigma=sigma, mean="zero", inference="map").fit(x, y)
    peer_kernel, alpha = 50**2 * RBF(1.5), (sigma or 0) ** 2
    if sigma is None:
        peer_kernel += WhiteKernel(ours.fit_.mode["sigma"] ** 2)
    peer = GaussianProcessRegressor(peer_kernel, alpha=alpha, optimizer=None).fit(x, y)
    np.testing.assert_allclose(*(model.predict(new, return_std=True) for model in (ours, peer)))
