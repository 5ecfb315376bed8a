"""Exact fits on a GPU beside GPyTorch's Cholesky training, and each solver beside the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

import bayeskit as bk
from benchmarks.gp import Split, run_peer
from benchmarks.gp_peers import predict_gpytorch
from benchmarks.harness import Row, time_call

# By name: the kernel, the solver's options, the rows, and the inputs.
AGREEMENT_CASES: dict[str, tuple[bk.kernels.Kernel, dict[str, Any], int, int]] = {
    "Exact": (bk.kernels.Matern() + bk.kernels.Linear(), {"solver": "exact"}, 2000, 8),
    "MLP": (bk.kernels.MLP(depth=3), {"solver": "exact"}, 2000, 8),
    "Inducing points": (bk.kernels.Matern(), {"inducing": 256}, 20_000, 3),
    "Vecchia": (bk.kernels.Matern(), {"solver": "vecchia"}, 20_000, 2),
}


def simulate_data(row_count: int, column_count: int) -> Split:
    """Training rows, and 1,000 more to test on."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(row_count + 1000, column_count))
    mean = np.sin(4 * x).sum(axis=1) + np.sin(6 * x[:, 0] * x[:, 1])
    data = pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(mean, 0.3))
    return data[:row_count], data[row_count:]


def run_bayeskit(kernel: bk.kernels.Kernel, split: Split, **options: Any) -> tuple[bk.Fit, float]:
    train, test = split
    model = bk.GP(f"y ~ {' + '.join(train.columns[:-1])}", kernel)
    fit = model.fit(train, inference="map", seed=0, **options)
    return fit, float(fit.predict(test).log_density(test.y).mean())


def compare_with_gpytorch(row_count: int, device: str) -> Row:
    split, kernel = simulate_data(row_count, 8), bk.kernels.Matern()
    job = partial(run_bayeskit, kernel, split, solver="exact", device=device)
    seconds, (_, score) = time_call(job)
    peer = partial(predict_gpytorch, device=device, cholesky=True)
    peer_seconds, peer_score = time_call(partial(run_peer, peer, *split))
    note = f"Log density {score:.3f} and {peer_score:.3f}"
    return Row(f"Exact, {row_count:,} rows by 8", seconds, peer_seconds, "GPyTorch", note)


def compare_with_cpu(name: str, device: str, row_count: int | None = None) -> Row:
    kernel, options, default_row_count, column_count = AGREEMENT_CASES[name]
    split = simulate_data(row_count or default_row_count, column_count)
    (seconds, (fit, score)), (cpu_seconds, (cpu_fit, cpu_score)) = (
        time_call(partial(run_bayeskit, kernel, split, device=target, **options))
        for target in (device, "cpu")
    )
    expected = cpu_fit.predict(split[1])
    error = np.abs((fit.predict(split[1]).mean - expected.mean) / expected.sd).max()
    note = (
        f"Log density {score:.4f} and {cpu_score:.4f}; elpd {fit.loo().elpd:.1f} and "
        f"{cpu_fit.loo().elpd:.1f}; means differ by at most {error:.1g} sd"
    )
    if error > 0.05 or abs(score - cpu_score) > 0.005:
        raise RuntimeError(f"{name} on {device} disagrees with the CPU. {note}.")
    return Row(
        f"{name}, {len(split[0]):,} rows by {column_count}", seconds, cpu_seconds, "CPU", note
    )


def rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise RuntimeError("The gpu suite needs a CUDA device.")
    compare_with_gpytorch(1000, "cuda")  # so that no timing includes CUDA's initialisation
    yield from (compare_with_gpytorch(row_count, "cuda") for row_count in (5000, 10_000))
    yield from (compare_with_cpu(name, "cuda") for name in AGREEMENT_CASES)
