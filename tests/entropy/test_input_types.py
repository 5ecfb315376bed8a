"""Labelled arrays, categorical and large labels, and floats of mixed precision."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from bayeskit import entropy

X, Z, U = np.random.default_rng(0).normal(size=(3, 2000))


@pytest.mark.parametrize(
    "measure", [entropy.kl_divergence, entropy.cross_entropy, entropy.jensen_shannon]
)
@pytest.mark.parametrize("labels", [("a", "b"), (0, 1)])
def test_outcomes_align_by_label(measure, labels):
    p, q = (pd.Series(labels).repeat(n).value_counts(normalize=True) for n in ([3, 1], [1, 3]))
    expected = pytest.approx(measure([0.75, 0.25], [0.25, 0.75]))
    assert measure(p, q) == expected
    assert measure(p.to_frame(), q.to_frame(), axis=0)[0] == expected
    assert measure(p, q.to_frame().T)[0] == expected


def test_unshared_outcome_is_rejected():
    with pytest.raises(ValueError, match="outcome 'b'"):
        entropy.kl_divergence(pd.Series({"a": 0.5, "b": 0.5}), pd.Series({"a": 0.5, "c": 0.5}))


def test_disjoint_slices_align_by_position():
    column = pd.Series([0.5, 0.5, 0.9, 0.1])
    expected = pytest.approx(stats.entropy([0.5, 0.5], [0.9, 0.1]))
    assert entropy.kl_divergence(column[:2], column[2:]) == expected
    assert entropy.kl_divergence([0.5, 0.5], column[2:]) == expected


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_columns_align_by_name(frame_type):
    p = frame_type({"a": X[:1000], "b": Z[:1000] + 1})
    q = frame_type({"b": Z[1000:] + 1, "a": X[1000:]})
    assert entropy.kl_from_samples(p, q) < 0.08


@pytest.mark.parametrize(
    "values", [pd.Series([1.5, 2.5] * 100, dtype="category"), [2**63 + 1, 2**63 + 2, -1, 5] * 50]
)
def test_labels_are_not_read_as_floats(values):
    assert entropy.from_samples(values) == pytest.approx(np.log(len(set(values))), abs=0.02)


@pytest.mark.parametrize(("digits", "threshold"), [(15, -2), (15, 0), (2, 0)])
def test_entropy_of_mixed_precision(digits, threshold):
    values = np.where(threshold > U, X.round(digits), X.round(1))
    assert entropy.from_samples(values) == pytest.approx(stats.norm.entropy(), abs=0.08)


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize(("p_digits", "q_digits"), [(1, 15), (15, 1), (2, 1), (1, 2), (2, 3)])
def test_kl_of_different_precision(p_digits, q_digits, shift):
    estimate = entropy.kl_from_samples(X.round(p_digits), (Z + shift).round(q_digits))
    assert estimate.bound is None
    assert estimate == pytest.approx(shift**2 / 2, abs=0.1)


def test_kl_of_point_masses():
    p, q = np.exp(X) * (stats.norm.cdf(U) > 0.7), np.exp(Z) * (stats.norm.cdf(U) > 0.3)
    expected = stats.entropy([0.7, 0.3], [0.3, 0.7])
    assert entropy.kl_from_samples(p, q) == pytest.approx(expected, abs=0.08)
