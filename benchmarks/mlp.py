"""The MLP kernel beside neural-tangents, compiled and in float64.

The peer no longer imports on current JAX, so uv builds it an environment of its own in .peers/.
"""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bayeskit import kernels
from benchmarks.harness import Row, time_call

PEER_DIRECTORY = Path(__file__).parents[1] / ".peers" / "neural-tangents"
PYTHON = PEER_DIRECTORY / "bin" / "python"
READY = PEER_DIRECTORY / "ready"
PACKAGES = [
    "neural-tangents==0.6.5",
    "jax==0.4.30",
    "jaxlib==0.4.30",
    "tensorflow==2.17.*",
    "tf2jax==0.3.6",
    "numpy<2",
]
WEIGHT_SD, BIAS_SD, INPUTS = 1.4, 0.1, 64
NETWORKS = [("relu", 3), ("relu", 10), ("erf", 3), ("gelu", 3)]


def build_peer() -> None:
    uv = shutil.which("uv")
    if uv is None:
        raise RuntimeError("Install uv, which builds the environment for neural-tangents.")
    subprocess.run(
        [uv, "venv", "--no-project", "--clear", "--python", "3.11", PEER_DIRECTORY], check=True
    )
    subprocess.run([uv, "pip", "install", "--python", PYTHON, *PACKAGES], check=True)
    READY.touch()


def time_peer(x: np.ndarray, cases: list[tuple], repeats: int) -> list[tuple[float, list[float]]]:
    """For each case, the peer's best time and the last row of its matrix."""
    if not READY.exists():
        build_peer()
    with tempfile.TemporaryDirectory() as directory:
        np.save(inputs := Path(directory) / "x.npy", x)
        script = Path(__file__).with_name("mlp_peer.py")
        # Without -P, the suites beside the script would shadow modules of the same name.
        command = [PYTHON, "-P", script, inputs, json.dumps(cases), str(repeats)]
        return json.loads(subprocess.check_output(command))


def rows(sizes: tuple[int, ...] = (1000, 4000)) -> Iterator[Row]:
    cases = [
        (depth, activation, WEIGHT_SD, BIAS_SD, tangent)
        for activation, depth in NETWORKS
        for tangent in (False, True)
    ]
    for n in sizes:
        x, repeats = np.random.default_rng(n).normal(size=(n, INPUTS)), 10 if n < 2000 else 3
        for case, (peer, expected) in zip(cases, time_peer(x, cases, repeats), strict=True):
            kernel = kernels.MLP(*case)
            seconds, matrix = time_call(partial(kernel, x), repeats)
            kind = "tangent kernel" if kernel.tangent else "kernel"
            name = f"{kernel.activation} {kind}, depth {kernel.depth}, {n:,} rows"
            relative_error = np.abs(matrix[-1] / expected - 1).max()
            yield Row(name, seconds, peer, "neural-tangents", f"differ by {relative_error:.0e}")
