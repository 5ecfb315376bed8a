import enum
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from bayeskit import core

Colour = enum.Enum("Colour", "RED GREEN BLUE")


def generate_noisy_labels(rng, n, classes):
    truth = rng.permutation(np.arange(n) % classes)
    return truth, np.where(rng.random(n) < 0.6, truth, rng.integers(classes, size=n))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n", "classes"), [(30, 2), (3000, 2), (200, 5), (60, 20)])
def test_label_metrics_match_sklearn(rng, n, classes, weighted):
    y = generate_noisy_labels(rng, n, classes)
    w = {"sample_weight": rng.exponential(size=n) if weighted else None}
    np.testing.assert_allclose(core.confusion_matrix(*y, **w), metrics.confusion_matrix(*y, **w))
    assert core.accuracy(*y, **w) == pytest.approx(metrics.accuracy_score(*y, **w))
    assert core.mcc(*y, **w) == pytest.approx(metrics.matthews_corrcoef(*y, **w))
    assert core.balanced_accuracy(*y, **w) == pytest.approx(
        metrics.balanced_accuracy_score(*y, **w)
    )
    for average in ["macro", "micro", "weighted"] + [None] * (classes == 2):
        options = {"average": average, "undefined": 0, **w}
        sklearn_options = {"average": average or "binary", "zero_division": 0, **w}
        assert core.precision(*y, **options) == pytest.approx(
            metrics.precision_score(*y, **sklearn_options)
        )
        assert core.recall(*y, **options) == pytest.approx(
            metrics.recall_score(*y, **sklearn_options)
        )
        assert core.f1(*y, **options) == pytest.approx(metrics.f1_score(*y, **sklearn_options))
        assert core.f_beta(*y, 2, **options) == pytest.approx(
            metrics.fbeta_score(*y, beta=2, **sklearn_options)
        )


def test_specificity_matches_negative_class_recall(rng):
    truth, predicted = generate_noisy_labels(rng, 300, 3)
    recalls = [metrics.recall_score(truth != k, predicted != k) for k in range(3)]
    assert core.specificity(truth, predicted, positive=2) == pytest.approx(recalls[2])
    assert core.false_positive_rate(truth, predicted, average="macro") == pytest.approx(
        1 - np.mean(recalls)
    )
    per_class = core.confusion_matrix(truth, predicted).per_class("specificity")
    assert per_class == pytest.approx(dict(enumerate(recalls)))


@pytest.mark.parametrize(
    "names",
    [
        np.array(["b", "c", "a"]),
        np.array(["b", "c", "a"], dtype="T"),
        np.array([-100, 100, 0], dtype=np.int8),
        np.array([10**15, -3, 7]),
        np.array([2**64 - 1, 2**64 - 3, 2**64 - 2], dtype=np.uint64),
        np.array([0.5, 1.0, 2.5]),
        np.array(["2020-01-02", "2021-01-01", "1999-01-01"], dtype="datetime64[D]"),
        np.array(list(Colour)),
        pd.Categorical(["b", "c", "a"]),
    ],
    ids=lambda names: str(names.dtype),
)
def test_label_dtype_invariance(rng, names):
    truth, predicted = generate_noisy_labels(rng, 300, 3)
    expected = metrics.f1_score(truth, predicted, average="macro")
    assert core.f1(names[truth], names[predicted], average="macro") == pytest.approx(expected)
    matrix = core.confusion_matrix(names[truth], names[predicted], labels=names)
    np.testing.assert_array_equal(matrix.counts, metrics.confusion_matrix(truth, predicted))


def test_rare_label_in_long_column():
    truth = np.array(["m"] * 5000)
    truth[[1, 2]] = "a", "z"
    assert core.confusion_matrix(truth, truth).counts.diagonal().tolist() == [1, 4998, 1]


def test_binary_encodings_agree():
    assert core.recall([True, True, False], [[1.0], [0.0], [0.0]]) == 0.5
    assert core.recall([1, 1, -1], [1, -1, -1]) == 0.5
    assert core.recall([1, 1, 0], [1, 0, 0], positive=0) == 1


def test_many_classes_avoid_square_matrix():
    labels = np.arange(200_000)
    assert core.f1(labels, labels, average="macro") == 1
    with pytest.raises(ValueError, match="up to 10,000 classes"):
        core.confusion_matrix(labels, labels)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: core.precision([0, 1], [0, 0]), "no row is predicted to be 1"),
        (lambda: core.recall([0, 0], [0, 0]), "no row truly is 1"),
        (lambda: core.specificity([1, 1], [0, 1]), "every row is 1"),
        (lambda: core.precision(["a", "b"], ["a", "a"], average="macro"), "predicted to be 'b'"),
        (lambda: core.mcc([0, 1, 1], [1, 1, 1], sample_weight=[0.1, 0.2, 0.7]), "one class"),
    ],
)
def test_undefined_metric_warns(call, reason):
    with pytest.warns(core.UndefinedMetricWarning, match=reason) as caught:
        assert np.isnan(call())
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("y_true", "y_pred", "options", "cause"),
    [
        ([0, 1], [0, 1, 1], {}, "y_true has 2 and y_pred has 3"),
        ([], [], {}, "empty"),
        ([0, np.nan], [0, 1], {}, "missing"),
        (["a", np.nan], ["a", "a"], {}, "missing"),
        ([0, 1], [None, 1], {}, "missing"),
        (pd.array(["a", None], dtype="string"), ["a", "b"], {}, "missing"),
        ([0, 1], [0.2, 0.9], {}, "scores"),
        ([0, 1], ["0", "1"], {}, "mix text"),
        ([0, 1], [[1, 0], [0, 1]], {}, "one value a row"),
        (["a", "b"], ["a", "b"], {}, "positive="),
        ([0, 1, 2], [0, 1, 2], {}, "average="),
        (["a", "b"], ["a", "b"], {"positive": "c"}, "not among"),
        ([0, 1], [0, 1], {"average": "mean"}, "macro"),
        ([0, 1], [0, 1], {"average": "macro", "positive": 1}, "not both"),
        ([0, 1], [0, 1], {"sample_weight": [1, -1]}, "negative"),
        ([0, 1], [0, 1], {"sample_weight": [1]}, "must match"),
    ],
)
def test_invalid_labels_raise(y_true, y_pred, options, cause):
    with pytest.raises(ValueError, match=cause):
        core.f1(y_true, y_pred, **options)


def test_import_loads_only_numpy():
    program = "import sys, bayeskit.core, bayeskit.entropy; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"scipy", "pandas", "matplotlib", "torch", "pymc"}
