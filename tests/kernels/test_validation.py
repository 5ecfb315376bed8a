"""Users' kernels that are not covariance functions, and the arguments of a direct call."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import torch
from gpytorch import kernels as modules
from gpytorch.utils.grid import ScaleToBounds

import bayeskit as bk
from bayeskit import kernels


class DeepKernel(modules.Kernel):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.base_kernel = layer, modules.RBFKernel()

    def forward(self, x1, x2, **options):
        return self.base_kernel.forward(self.layer(x1), self.layer(x2), **options)


@dataclass(frozen=True, repr=False)
class Unbatched(kernels.Term):
    def covariance(self, x1, x2, values):
        return values["amplitude"] ** 2 * torch.minimum(x1[:, 0, None], x2[None, :, 0])


@dataclass(frozen=True, repr=False)
class Brownian(kernels.Term):
    gradient_factor: float = 2.0

    def with_slopes(self, x1, x2, values):
        amplitude, minimum = values["amplitude"], torch.minimum(x1, x2.mT)
        return amplitude**2 * minimum, lambda w: {
            "amplitude": self.gradient_factor * amplitude * (w * minimum).sum(-1)
        }


@dataclass(frozen=True, repr=False)
class MissingDefault(Brownian):
    shift: float | None = None

    hyperparameters = ("amplitude", "shift")


@pytest.fixture
def data(rng):
    a, b = rng.uniform(1, 9, size=(2, 30))
    return pd.DataFrame({"a": a, "b": b, "centred": a - 5, "y": rng.normal(np.sin(a), 0.1)})


@pytest.mark.parametrize(
    ("inputs", "kernel", "message"),
    [
        ("a", DeepKernel(ScaleToBounds(-1.0, 1.0)), "depends on the other rows"),
        ("a + b", DeepKernel(torch.nn.BatchNorm1d(2)), "depends on the other rows"),
        ("a", DeepKernel(torch.nn.Dropout()), "is random"),
        ("a", modules.MultitaskKernel(modules.RBFKernel(), 2), "one output for each row"),
        ("a", modules.GridInterpolationKernel(modules.RBFKernel(), 9, 1), "needs grid_bounds"),
        ("a + b", modules.CosineKernel(), "not positive semi-definite"),
        ("a + b", modules.RBFKernel(active_dims=[-1]), r"active_dims of RBFKernel are \[-1\]"),
        ("a", Unbatched(), "differ from the diagonal"),
        ("centred", Brownian(), "not positive semi-definite"),
        ("a", kernels.RBF() + Brownian(1.0), "gradient of brownian.amplitude"),
        ("a", MissingDefault(), "no prior for shift"),
    ],
)
def test_invalid_kernel_is_rejected(inputs, kernel, message, data):
    with pytest.raises(ValueError, match=message):
        bk.GP(f"y ~ {inputs}", kernel).fit(data, inference="map", seed=1)


@pytest.mark.parametrize(
    "kernel", [DeepKernel(torch.nn.BatchNorm1d(1).eval()), kernels.Periodic() * Brownian()]
)
def test_valid_kernel_predicts_each_row_independently(kernel, data):
    fit = bk.GP("y ~ a", kernel).fit(data, inference="map", seed=1)
    np.testing.assert_allclose(fit.predict(data[:3]).mean, fit.predict(data).mean[:3], atol=1e-8)


def test_call_aligns_frames_by_column_name(data):
    kernel, x = kernels.RBF([1.0, 5.0]), data[["a", "b"]]
    np.testing.assert_array_equal(kernel(x, x[["b", "a"]]), kernel(x.to_numpy()))
    with pytest.raises(ValueError, match="but x2 has a, y"):
        kernel(x, data[["a", "y"]])


@pytest.mark.parametrize("convert", [pd.Index, pd.Series, pd.DataFrame, np.array, list])
def test_call_measures_dates_in_days(convert):
    kernel, dates = kernels.RBF(timedelta(days=2)), pd.date_range("2020-01-01", periods=3)
    np.testing.assert_allclose(kernel(convert(dates)), kernel([0, 1, 2]))
    with pytest.raises(ValueError, match="'date' in x1, but 'number' in x2"):
        kernel(convert(dates), [0.0])


def test_call_encodes_labels_jointly():
    kernel = kernels.RBF(1.0) * kernels.Categorical(0.25)
    x1, x2 = pd.DataFrame({"x": [0, 0], "g": ["u", "v"]}), pd.DataFrame({"x": [1], "g": ["v"]})
    np.testing.assert_allclose(kernel(x1, x2), np.exp(-0.5) * np.array([[0.25], [1]]))
