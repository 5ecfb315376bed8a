import numpy as np
import pytest
from sklearn import calibration, metrics

from bayeskit import core


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 1, 12])
def test_curves_match_sklearn(rng, decimals, weighted):
    y = rng.random(400) < 0.3
    score = (y + rng.normal(size=400)).round(decimals)
    w = {"sample_weight": rng.integers(4, size=400) / 3 if weighted else None}

    roc = core.roc_curve(y, score, **w)
    np.testing.assert_allclose(
        [roc.false_positive_rate, roc.true_positive_rate, roc.thresholds],
        metrics.roc_curve(y, score, drop_intermediate=False, **w),
    )
    curve = core.precision_recall_curve(y, score, **w)
    precision, recall, _ = metrics.precision_recall_curve(y, score, **w)
    np.testing.assert_allclose([curve.precision, curve.recall], [precision[::-1], recall[::-1]])
    assert curve.prevalence == pytest.approx(np.average(y, weights=w["sample_weight"]))
    assert core.roc_auc(y, score, **w) == pytest.approx(metrics.roc_auc_score(y, score, **w))
    expected = metrics.average_precision_score(y, score, **w)
    assert core.average_precision(y, score, **w) == pytest.approx(expected)


def test_default_positive_class():
    assert core.roc_auc(["no", "yes"], [0.1, 0.9]) == 1
    assert core.roc_auc(["no", "yes", "maybe"], [0.1, 0.9, 0.5], positive="no") == 0


@pytest.mark.parametrize(("y", "kind"), [([1, 1], "negative"), ([0, 0], "positive")])
def test_single_class_auc_warns(y, kind):
    with pytest.warns(core.UndefinedMetricWarning, match=f"no {kind} row"):
        assert np.isnan(core.roc_auc(y, [0.2, 0.7]))


@pytest.mark.parametrize("false_negative_cost", [0.01, 1, 7])
def test_best_threshold_matches_brute_force(rng, false_negative_cost):
    y = rng.random(200) < 0.3
    score = (0.5 * y + rng.normal(size=200)).round(1)

    def compute_cost(t):
        return np.sum((score >= t) & ~y) + false_negative_cost * np.sum((score < t) & y)

    best = core.best_threshold(y, score, false_negative_cost=false_negative_cost)
    assert compute_cost(best) == pytest.approx(min(map(compute_cost, [*score, np.inf])))


@pytest.mark.parametrize("classes", [2, 4])
def test_proper_scores_match_sklearn(rng, classes):
    y, p = rng.integers(classes, size=100), rng.dirichlet(np.ones(classes), 100)
    w = {"sample_weight": rng.random(100)}
    for proba in [p, p[:, 1]] if classes == 2 else [p]:
        assert core.log_loss(y, proba, **w) == pytest.approx(metrics.log_loss(y, proba, **w))
        expected = metrics.brier_score_loss(y, proba, **w)
        assert core.brier_score(y, proba, **w) == pytest.approx(expected)


def test_labels_order_probability_columns():
    loss = core.log_loss(["z", "z"], [[0.5, 0.3, 0.2]] * 2, labels=["z", "a", "m"])
    assert loss == pytest.approx(np.log(2))
    assert core.log_loss([1, 1], [0.5, 1e-300]) == pytest.approx(-np.log(0.5e-300) / 2)


def test_zero_probability_log_loss():
    assert core.log_loss([0, 1], [0.0, 0.0]) == np.inf
    assert core.log_loss([0, 1], [0.0, 0.0], sample_weight=[1, 0]) == 0


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_calibration_curve_matches_sklearn(rng, strategy):
    p = rng.random(1000)
    y = rng.random(1000) < p**2
    curve = core.calibration_curve(y, p, bins=8, strategy=strategy)
    expected = calibration.calibration_curve(y, p, n_bins=8, strategy=strategy)
    np.testing.assert_allclose([curve.observed, curve.predicted], expected)
    assert curve.error == pytest.approx(1 / 6, abs=0.04)  # the mean of p − p²


def test_multiclass_calibration_uses_top_class():
    assert core.calibration_error([0, 1, 2, 0], [[0.8, 0.1, 0.1]] * 4) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: core.roc_auc([0, 1], [0.1, np.nan]), "position 1"),
        (lambda: core.roc_auc([0, 1, 2], [1, 2, 3]), "positive="),
        (lambda: core.roc_auc([0, 1], [[0.9, 0.1], [0.2, 0.8]]), "one value a row"),
        (lambda: core.log_loss([0, 1], [-2.0, 3.0]), "between 0 and 1"),
        (lambda: core.log_loss([0, 1], [[0.3, 0.3]] * 2), "sum to 1"),
        (lambda: core.log_loss([0, 2], [[0.2, 0.3, 0.5]] * 2), "labels="),
        (lambda: core.log_loss(["a", "c"], [0.5, 0.5], labels=["a", "b"]), "'c' is not among"),
        (lambda: core.log_loss(["a", "a"], [0.5, 0.5], labels=["a", "a"]), "twice"),
        (lambda: core.calibration_curve([0, 1], [0.5, 0.5], bins=0), "bins"),
        (lambda: core.best_threshold([0, 1], [1, 2], false_positive_cost=-1), "negative"),
    ],
)
def test_invalid_scores_raise(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
