import numpy as np
import pandas as pd
import pytest

import bayeskit as bk
from bayeskit.kernels import Periodic
from bayeskit.likelihoods import Normal
from bayeskit.plots.resolution import SMOOTH_GRID_POINTS, count_grid_points


@pytest.mark.parametrize(("period", "expected"), [(7, 10_000), (2.5, 10_000), (2000, 1000)])
def test_grid_is_refined_for_fast_cycles_only(period, expected):
    def compute_curve(point_count, indices):
        return np.sin(2 * np.pi * np.linspace(0, 4999, point_count)[indices] / period)

    assert count_grid_points(5000, compute_curve) == expected


def test_plot_resolves_weekly_cycle():
    days = np.sort(np.random.default_rng(0).choice(5000, 900, replace=False))
    data = pd.DataFrame({"day": days, "y": np.sin(2 * np.pi * days / 7)})
    model = bk.GP("y ~ day", Periodic(7, 1, amplitude=1), Normal(sigma=0.1))
    x, y = model.fit(data).plot().lines[0].get_data()
    spectrum = np.abs(np.fft.rfft(y - np.mean(y)))
    assert len(x) > SMOOTH_GRID_POINTS
    assert np.ptp(x) / spectrum.argmax() == pytest.approx(7, rel=0.01)
