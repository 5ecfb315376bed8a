"""Initial values for periods, from the periodogram of the response."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from bayeskit.kernels.inputs import Inputs

PADDING = 16  # frequencies for each cycle in the range of the input
BACKGROUND_CYCLES = 15  # the width of the running median
HARMONIC_COUNT = 6
MIN_DISTINCT_VALUES = 8


def propose_periods(inputs: Inputs) -> np.ndarray:
    """Candidates for the period of a repeating pattern: (starts, columns)."""
    periods = np.outer(1 / np.arange(1, 9), inputs.sd)
    for j, spectrum in _compute_spectra(inputs).items():
        sources = (
            spectrum.find_peak_periods(spectrum.sum_harmonics(), 4),
            spectrum.find_peak_periods(spectrum.prominence, 2),
            spectrum.find_peak_periods(spectrum.power, 2),
        )
        periods[: sum(map(len, sources)), j] = np.concatenate(sources)
    return periods


def propose_mixture_periods(inputs: Inputs, component_count: int) -> np.ndarray:
    """Candidates for the periods of a sum of sinusoids: (starts, components × columns)."""
    periods = np.stack([np.outer(1 / np.arange(1, component_count + 1), inputs.sd)] * 2)
    for j, spectrum in _compute_spectra(inputs).items():
        for i, score in enumerate((spectrum.power, spectrum.prominence)):
            peak_periods = spectrum.find_peak_periods(score, component_count)
            periods[i, : len(peak_periods), j] = peak_periods
    with_trend = periods.copy()
    with_trend[:, -1] = 20 * inputs.sd
    return np.concatenate([with_trend, periods]).reshape(4, -1)


@dataclass(frozen=True, eq=False)
class _Spectrum:
    """The power at i / `PADDING` cycles in `span`, and its ratio to that at nearby frequencies.

    A wandering level has more power than a season, but it has no prominent peak.
    """

    span: float
    power: np.ndarray
    prominence: np.ndarray

    @classmethod
    def compute(cls, x: np.ndarray, y: np.ndarray, distinct_count: int) -> Self:
        position = (x - x.min()) / np.ptp(x)
        residual = y - np.polynomial.Polynomial.fit(position, y, 2)(position)
        # Fine bins let an FFT handle uneven inputs.
        bin_count = min(16 * distinct_count, 2**18)
        binned = np.bincount(np.rint(position * bin_count).astype(int), residual)
        amplitudes = np.abs(np.fft.rfft(binned, PADDING * bin_count))
        power = amplitudes[: PADDING * (distinct_count // 2 + 1)] ** 2
        background = scipy.ndimage.median_filter(power, PADDING * BACKGROUND_CYCLES + 1)
        return cls(float(np.ptp(x)), power, power / np.maximum(background, np.finfo(float).tiny))

    def sum_harmonics(self) -> np.ndarray:
        """The evidence for a pattern of any shape. An absent harmonic counts against it."""
        evidence, total = np.log1p(self.prominence) - 1, np.zeros(len(self.power))
        for order in range(1, HARMONIC_COUNT + 1):
            harmonics = evidence[::order]
            total[: len(harmonics)] += harmonics / np.sqrt(order)
        return total

    def find_peak_periods(self, score: np.ndarray, count: int) -> np.ndarray:
        """The periods of the highest peaks of `score` that are at least half a cycle apart."""
        is_peak = score == scipy.ndimage.maximum_filter1d(score, PADDING + 1)
        peaks = 1 + np.flatnonzero(is_peak[1:-1])
        return self.span * PADDING / peaks[np.argsort(-score[peaks])[:count]]


def _compute_spectra(inputs: Inputs) -> dict[int, _Spectrum]:
    """By column index, for the columns that have enough distinct values."""
    return {
        j: _Spectrum.compute(x, inputs.y, distinct_count)
        for j, x in enumerate(inputs.x.T)
        if (distinct_count := len(np.unique(x))) >= MIN_DISTINCT_VALUES
    }
