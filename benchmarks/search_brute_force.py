"""`python -m benchmarks.search_brute_force` finds the best mode of each case in the corpus.

It shares only the local optimiser with the default search, and takes a few minutes. A stored
mode is one of the starts, so a further run can only improve on it.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy.signal import find_peaks

from bayeskit.gp.target import Target
from bayeskit.inference.optimization import Mode, deduplicate_modes
from bayeskit.kernels.tensors import limit_threads, to_numpy
from benchmarks.search_corpus import Case, generate_cases

BEST_MODES_PATH = Path(__file__).with_name("search_best_modes.json")
PERIOD = "periodic.period[time]"


def read_best_modes() -> dict[str, dict]:
    """By case name, the best known "log_posterior" and the hyperparameters' "values" there."""
    return json.loads(BEST_MODES_PATH.read_text())


def sample_starts(case: Case, target: Target, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws from a prior that is shifted towards short scales and little noise."""
    names = list(target.space.priors)
    points = 0.7 * target.space.sample(count, rng)
    max_shift = np.log(target.row_count) / target.solver.x.shape[1]
    for j, name in enumerate(names):
        if "lengthscale" in name and "periodic" not in name:
            points[:, j] -= rng.uniform(0, max_shift, count)
        elif name == "sigma" or name == "periodic.amplitude":
            points[:, j] -= rng.uniform(0, 2, count)
    if case.period:
        factors = rng.choice([1, 1, 1, 1, 1 / 2, 1 / 3, 2, 3], count * 3 // 4)
        centre = target.space.to_point({PERIOD: case.period})[names.index(PERIOD)]
        points[: len(factors), names.index(PERIOD)] = centre + np.log(factors)
    return points


def scan_periods(target: Target, point: np.ndarray) -> np.ndarray:
    """The peaks over a grid of a quarter of a cycle in the whole series, up to Nyquist's limit."""
    j, span = list(target.space.priors).index(PERIOD), np.ptp(to_numpy(target.solver.x))
    cycles = np.arange(0.5, target.row_count / 2, 0.25)
    grid = np.tile(point, (len(cycles), 1))
    grid[:, j] = target.space.to_point({PERIOD: span})[j] - np.log(cycles)
    values = target.evaluate_log_posterior(grid)
    peaks = find_peaks(values)[0]
    return grid[peaks[np.argsort(-values[peaks])[:8]]]


def find_best_mode(case: Case, target: Target, stored: dict[str, float]) -> Mode:
    rng, modes = np.random.default_rng(), []

    def search_from(starts: Iterable[np.ndarray]) -> None:
        for start in starts:
            mode = target.find_mode(start, tolerance=0.01, known_modes=modes)
            modes[:] = deduplicate_modes([*modes, mode])

    def perturb_best_mode(count: int) -> Iterator[np.ndarray]:
        for other in sample_starts(case, target, count, rng):
            yield np.where(rng.uniform(size=len(other)) < 0.4, other, modes[0].point)

    count = 32 if target.row_count < 250 else 12
    search_from([target.space.to_point(stored), *sample_starts(case, target, count, rng)])
    if case.period:
        search_from(scan_periods(target, modes[0].point))
    search_from(perturb_best_mode(count // 2))
    return target.find_mode(modes[0].point)


def update_best_modes() -> None:
    best_modes = read_best_modes()
    for case in generate_cases():
        target, stored = case.build_target(), best_modes.get(case.name, {"values": {}})
        with limit_threads(target.row_count):
            mode = find_best_mode(case, target, stored["values"])
        values = target.space.to_values(mode.point)[target.space.is_free]
        best_modes[case.name] = {
            "log_posterior": round(mode.value, 2),
            "values": {
                k: float(f"{v:.6g}") for k, v in zip(target.space.priors, values, strict=True)
            },
        }
        lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in best_modes.items())
        BEST_MODES_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    update_best_modes()
