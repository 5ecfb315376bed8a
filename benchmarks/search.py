"""How often the default search ends within one nat of the best mode known from brute force."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayeskit.gp.mode_search import find_modes
from benchmarks.harness import Row, time_call
from benchmarks.search_brute_force import read_best_modes
from benchmarks.search_corpus import Case, generate_cases

SEED_COUNT = 3


def measure_cases(label: str, cases: list[Case]) -> Row:
    """The mean time of a search, and the fits that fall short of the best known log posterior."""
    best_modes, times, misses = read_best_modes(), [], []
    for case in cases:
        target = case.build_target()
        for seed in range(SEED_COUNT):
            seconds, modes = time_call(partial(find_modes, target, np.random.default_rng(seed)))
            times.append(seconds)
            if (gap := best_modes[case.name]["log_posterior"] - modes[0].value) > 1:
                misses.append(f"{case.data_set} by {gap:.1f}")
    note = f"Within one nat: {len(times) - len(misses)} of {len(times)} fits"
    if misses:
        note += f"; missed {', '.join(dict.fromkeys(misses))}"
    return Row(f"{label}, {len(cases)} models", float(np.mean(times)), note=note)


def rows() -> Iterator[Row]:
    cases = list(generate_cases())
    yield measure_cases("Held out from tuning", [case for case in cases if case.is_held_out])
    yield measure_cases("Used in tuning", [case for case in cases if not case.is_held_out])
