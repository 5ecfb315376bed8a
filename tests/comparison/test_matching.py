import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayeskit as bk
from bayeskit.comparison.matching import Subject, match_subjects
from bayeskit.posterior import Observed


def build_subject(name, data, columns=("y", "x")):
    observed = Observed("y", data.y.to_numpy(float), np.zeros(len(data), dtype=bool))
    return Subject(name, len(data), observed, data, columns)


@pytest.fixture(params=["continuous", "binary"])
def frame(request, rng):
    y = rng.normal(size=50) if request.param == "continuous" else np.arange(50) // 25
    return pd.DataFrame({"y": y, "x": rng.normal(size=50), "w": rng.choice(["a", "b"], 50)})


@pytest.mark.parametrize(
    "relabel",
    [
        lambda frame: frame,
        lambda frame: frame.reset_index(drop=True),
        lambda frame: frame.set_axis(np.zeros(50)),
        lambda frame: frame.set_index(["w", frame.index // 2], drop=False),
        lambda frame: frame.astype({"y": float, "w": "category"}),
        lambda frame: frame.assign(x=frame.x * 2),
    ],
)
def test_shuffled_rows_match(frame, rng, relabel):
    order = rng.permutation(50)
    matched = match_subjects(
        build_subject("a", frame), build_subject("b", relabel(frame.iloc[order]))
    )
    np.testing.assert_array_equal(order[matched], np.arange(50))


def test_reset_labels_are_ignored(frame, rng):
    order = np.lexsort([rng.random(50), frame.y])
    first, other = (
        frame.sort_values("y", ignore_index=True),
        frame.iloc[order].reset_index(drop=True),
    )
    matched = match_subjects(build_subject("a", first), build_subject("b", other))
    np.testing.assert_array_equal(other.x[matched], first.x)


def test_different_dropped_rows_raise(frame):
    with pytest.raises(ValueError, match=r"only 'a' has row 7, and only 'b' has row 3\."):
        match_subjects(build_subject("a", frame.drop(3)), build_subject("b", frame.drop(7)))


def test_different_rows_with_reset_labels_raise(frame):
    first, other = (frame.drop(row).reset_index(drop=True) for row in (3, 7))
    with pytest.raises(ValueError, match=r"only 'a' has row 6, and only 'b' has row 3\."):
        match_subjects(build_subject("a", first), build_subject("b", other))


def test_subset_raises(frame):
    with pytest.raises(ValueError, match=r"only 'a' has rows 10, 11, 12, 13, 14 and 35 more\."):
        match_subjects(build_subject("a", frame), build_subject("b", frame[:10]))


def test_ambiguous_rows_raise_unless_duplicates(rng):
    frame = pd.DataFrame({"y": np.arange(50) % 2, "x": rng.random(50), "z": rng.random(50)})
    other = frame.sample(frac=1, random_state=0, ignore_index=True)
    first = build_subject("a", frame[["y", "x"]])
    with pytest.raises(ValueError, match="too little to match"):
        match_subjects(first, build_subject("b", other[["y", "z"]], ("y", "z")))
    matched = match_subjects(first, build_subject("b", other[["y"]], ("y",)))
    np.testing.assert_array_equal(other.y[matched], frame.y)


def test_transformed_response_raises(frame):
    with pytest.raises(ValueError, match="put any transform in the formula"):
        match_subjects(
            build_subject("a", frame), build_subject("b", frame.assign(y=np.exp(frame.y + 1)))
        )


def test_self_comparison_has_zero_dse(data):
    rounded = data.assign(y=(10 * data.y).round())
    shuffled = pl.from_pandas(rounded.astype({"y": int}).sample(frac=1, random_state=0))
    kernel = bk.kernels.RBF(lengthscale=1.0, amplitude=20.0)
    model = bk.GP("y ~ x", kernel, bk.likelihoods.Normal(sigma=9.0))
    table = bk.compare([model.fit(rounded), model.fit(shuffled)]).table
    np.testing.assert_allclose(table[["elpd_diff", "dse"]], 0, atol=1e-8)
