"""Fit plus predict with each kernel, and through the estimator, beside scikit-learn's GP."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import gpytorch
import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer_kernels

import bayeskit as bk
from bayeskit import kernels
from bayeskit.sklearn import GPRegressor
from benchmarks.harness import Row, time_call

# By name: our kernel, its inputs, and scikit-learn's equivalent where it has one.
KERNELS = {
    "RBF": (kernels.RBF(), ["a", "b"], peer_kernels.RBF([1, 1])),
    "Matern": (kernels.Matern(nu=1.5), ["a", "b"], peer_kernels.Matern([1, 1], nu=1.5)),
    "RationalQuadratic": (kernels.RationalQuadratic(), ["a"], peer_kernels.RationalQuadratic()),
    "Periodic": (kernels.Periodic(), ["a"], peer_kernels.ExpSineSquared(periodicity=2)),
    "Linear": (kernels.Linear(), ["a", "b"], peer_kernels.DotProduct()),
    "SpectralMixture": (kernels.SpectralMixture(), ["a"], None),
    "Matern by Categorical": (kernels.Matern(), ["a", "g"], None),
    "MLP": (kernels.MLP(depth=3), ["a", "b"], None),
}


class UnfusedMaternKernel(gpytorch.kernels.MaternKernel):
    """As a subclass it is evaluated by its own `forward` and autograd."""


def simulate_data(n: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.uniform(-2, 2, (n + 500, 2)), columns=["a", "b"])
    data["g"] = rng.choice(list("pqr"), len(data))
    data["y"] = rng.normal(np.sin(3 * data.a) + 0.3 * data.b, 0.3)
    return data[:n], data[n:]


def run_bayeskit(kernel: Any, inputs: list[str], train: pd.DataFrame, test: pd.DataFrame) -> float:
    fit = bk.GP(f"y ~ {' + '.join(inputs)}", kernel).fit(train, inference="map", seed=0)
    return float(fit.predict(test).log_density(test.y).mean())


def run_estimator(
    estimator: Any, inputs: list[str], train: pd.DataFrame, test: pd.DataFrame
) -> float:
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(train[inputs].to_numpy(), train.y.to_numpy())
    mean, sd = estimator.predict(test[inputs].to_numpy(), return_std=True)
    return float(norm.logpdf(test.y, mean, sd).mean())


def compare_with_peer(case: str, job: Any, peer_kernel: Any, *arguments: Any) -> Row:
    repeats = 5 if len(arguments[1]) < 1000 else 1
    seconds, score = time_call(partial(job, *arguments), repeats)
    if peer_kernel is None:
        return Row(case, seconds, note=f"log density {score:.2f}")
    kernel = peer_kernels.ConstantKernel() * peer_kernel + peer_kernels.WhiteKernel(0.1)
    peer, peer_score = time_call(
        partial(run_estimator, GaussianProcessRegressor(kernel), *arguments), repeats
    )
    return Row(case, seconds, peer, "scikit-learn", f"log density {score:.2f} and {peer_score:.2f}")


def compare_with_unfused(train: pd.DataFrame, test: pd.DataFrame) -> Row:
    """One GPyTorch kernel, with the fused path and without."""
    (seconds, score), (peer, peer_score) = (
        time_call(partial(run_bayeskit, kind(ard_num_dims=2), ["a", "b"], train, test), 2)
        for kind in (gpytorch.kernels.MaternKernel, UnfusedMaternKernel)
    )
    note = f"log density {score:.2f} and {peer_score:.2f}"
    return Row(f"GPyTorch's MaternKernel, {len(train):,} rows", seconds, peer, "Unfused", note)


def rows() -> Iterator[Row]:
    run_bayeskit(*KERNELS["MLP"][:2], *simulate_data(30))  # so that no timing includes an import
    for n in (100, 1500):
        data = simulate_data(n)
        for name, (kernel, inputs, peer_kernel) in KERNELS.items():
            yield compare_with_peer(
                f"{name}, {n:,} rows", partial(run_bayeskit, kernel), peer_kernel, inputs, *data
            )
        yield compare_with_unfused(*data)
        kernel, inputs, peer_kernel = KERNELS["RBF"]
        job = partial(run_estimator, GPRegressor(kernel, inference="map", random_state=0))
        yield compare_with_peer(f"GPRegressor, RBF, {n:,} rows", job, peer_kernel, inputs, *data)
