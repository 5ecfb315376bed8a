import numpy as np
import pytest
from scipy import stats

from bayeskit import core

TRUTH = np.repeat([0, 0, 1, 1], [12, 3, 1, 6])
PREDICTED = np.repeat([0, 1, 0, 1], [12, 3, 1, 6])


@pytest.mark.parametrize(
    ("metric", "exact"),
    [
        ("precision", stats.beta(6.5, 3.5)),
        ("recall", stats.beta(6.5, 1.5)),
        ("false_positive_rate", stats.beta(3.5, 12.5)),
        ("accuracy", stats.beta(19, 5)),
    ],
)
def test_binary_intervals_match_beta(metric, exact):
    interval = core.credible_interval(metric, TRUTH, PREDICTED, 0.8)
    assert exact.cdf(interval) == pytest.approx([0.1, 0.9], abs=0.008)


def test_macro_average_matches_dirichlet_draws():
    counts = np.array([[5, 1, 0], [0, 3, 2], [1, 0, 4]])
    truth, predicted = np.divmod(np.repeat(np.arange(9), counts.ravel()), 3)
    alpha = counts + np.where(np.eye(3), 1 / 3, 1 / 6)
    cells = stats.dirichlet(alpha.ravel()).rvs(50_000, random_state=1).reshape(-1, 3, 3)
    f1 = np.mean(2 * cells.diagonal(0, 1, 2) / (cells.sum(1) + cells.sum(2)), axis=1)
    interval = core.credible_interval("f1", truth, predicted, average="macro")
    assert interval == pytest.approx(np.quantile(f1, [0.05, 0.95]), abs=0.008)


def test_many_class_interval_matches_beta():
    truth = np.arange(600) % 300
    predicted = np.where(np.arange(600) < 540, truth, 0)
    interval = core.credible_interval("accuracy", truth, predicted, draws=4000)
    assert interval == pytest.approx(stats.beta(541, 61).interval(0.9), abs=0.002)


def test_weights_are_frequencies():
    table = core.credible_interval("mcc", [0, 0, 1, 1], [0, 1, 0, 1], sample_weight=[12, 3, 1, 6])
    assert table == core.credible_interval("mcc", TRUTH, PREDICTED)


def test_paired_comparison_matches_beta():
    truth = np.arange(400) % 2
    wrong_first = np.repeat([0, 1, 0, 1], [290, 100, 7, 3])
    wrong_other = np.repeat([0, 1, 1, 0], [290, 100, 7, 3])
    probability = core.probability_better(
        "accuracy", truth, truth ^ wrong_first, truth ^ wrong_other
    )
    assert probability == pytest.approx(stats.beta(7.5, 3.5).sf(0.5), abs=0.008)


def test_comparison_symmetry_and_direction():
    assert core.probability_better("f1", TRUTH, PREDICTED, PREDICTED) == pytest.approx(
        0.5, abs=0.012
    )
    assert core.probability_better("false_positive_rate", TRUTH, TRUTH, PREDICTED) > 0.9


def test_undefined_metric_interval_is_nan():
    with pytest.warns(core.UndefinedMetricWarning, match="no row is predicted"):
        assert np.isnan(core.credible_interval("precision", [0, 1], [0, 0])).all()
    with pytest.raises(ValueError, match="'f1'"):
        core.credible_interval("f2", TRUTH, PREDICTED)
