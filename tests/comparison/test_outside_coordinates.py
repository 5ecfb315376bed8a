"""Each test compares one model with a relabelled or reordered copy, so the true dse is 0."""

import arviz_base
import arviz_stats as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayeskit as bk
from bayeskit.comparison import Outside
from bayeskit.comparison.matching import Subject, match_subjects

ROW_COUNT = 36
RNG = np.random.default_rng(0)
ORDER = RNG.permutation(ROW_COUNT)
NAMES = np.array([f"unit {i}" for i in RNG.permutation(ROW_COUNT)])
Y = RNG.normal(size=ROW_COUNT)
MU = RNG.normal(Y.mean(), ROW_COUNT**-0.5, (2, 500, 1))
VALUES = stats.norm.logpdf(Y, MU)
EXACT_ELPD = stats.norm.logpdf(
    Y, (Y.sum() - Y) / (ROW_COUNT - 1), np.sqrt(ROW_COUNT / (ROW_COUNT - 1))
).sum()


def label_rows(labels=None, dim="unit"):
    coords = {} if labels is None else {dim: labels}
    return xr.DataArray(VALUES, coords, ("chain", "draw", dim), name="y")


def build_grid():
    coords = {"site": list("fbdace"), "year": np.arange(2000, 2006)}
    return xr.DataArray(VALUES.reshape(2, 500, 6, 6), coords, ("chain", "draw", *coords), name="y")


def build_tree(log_likelihood, **observed):
    groups = {"log_likelihood": log_likelihood.to_dataset(), "observed_data": xr.Dataset(observed)}
    return xr.DataTree.from_dict(groups)


def run_arviz_loo(log_likelihood):
    return az.loo(build_tree(log_likelihood), pointwise=True, reff=1.0)


def assert_same_model(*sources):
    comparison = bk.compare([Outside(s) if isinstance(s, xr.Dataset) else s for s in sources])
    assert len(comparison.ranked) == len(sources)
    np.testing.assert_allclose(comparison.table[["elpd_diff", "dse"]], 0, atol=0.01)
    np.testing.assert_allclose(comparison.table["elpd"], EXACT_ELPD, atol=0.2)


@pytest.mark.parametrize("convert", [run_arviz_loo, build_tree, xr.DataArray.copy])
@pytest.mark.parametrize(
    "labels", [NAMES, np.arange(ROW_COUNT), pd.date_range("2020", periods=ROW_COUNT)]
)
def test_shuffled_coordinates(convert, labels):
    array = label_rows(labels)
    assert_same_model(convert(array), convert(array.isel(unit=ORDER)))


@pytest.mark.parametrize("convert", [run_arviz_loo, build_tree, xr.DataArray.copy])
@pytest.mark.parametrize("has_coordinates", [True, False])
def test_transposed_observation_dims(convert, has_coordinates):
    grid = build_grid() if has_coordinates else build_grid().drop_vars(["site", "year"])
    assert_same_model(convert(grid), convert(grid.transpose("chain", "draw", "year", "site")))


def test_stacked_and_shuffled_observation_dims():
    grid = build_grid()
    assert_same_model(grid, grid.stack(row=("year", "site")).isel(row=ORDER), grid[:, :, ::-1])


@pytest.mark.parametrize("start", [0, 1])
def test_counting_coordinates_are_positions(start):
    assert_same_model(VALUES, label_rows(np.arange(ROW_COUNT) + start).isel(unit=ORDER))


@pytest.mark.parametrize("name", ["y", "weight"])
def test_stan_log_lik_uses_observed_response(name):
    trees = [
        arviz_base.from_dict(
            {"log_likelihood": {"log_lik": VALUES[..., rows]}, "observed_data": {name: Y[rows]}}
        )
        for rows in (slice(None), ORDER)
    ]
    assert_same_model(*trees)


def test_stan_response_among_several_variables():
    observed = {"height": Y[ORDER], "age": np.arange(ROW_COUNT)}
    tree = arviz_base.from_dict(
        {"log_likelihood": {"log_lik": VALUES[..., ORDER]}, "observed_data": observed}
    )
    with pytest.raises(ValueError, match="any of the observed variables"):
        bk.compare([tree])
    assert_same_model(Outside(VALUES, observed=Y), Outside(tree, response="height"))


@pytest.mark.parametrize("dim", ["unit", "y_dim_0"])
def test_observed_is_aligned_by_coordinates(dim):
    observed = xr.DataArray(Y, {dim: NAMES}, dim)[ORDER]
    assert_same_model(Outside(VALUES, observed=Y), build_tree(label_rows(NAMES), y=observed))


def test_coordinates_break_ties_in_response():
    observed = xr.DataArray((Y > 0).astype(int), {"unit": NAMES}, "unit")
    within_classes = np.lexsort([ORDER, observed]), np.lexsort([-ORDER, observed])
    array = label_rows(NAMES)
    assert_same_model(*(build_tree(array[..., rows], y=observed[rows]) for rows in within_classes))


@pytest.mark.parametrize(
    ("frame", "array"),
    [
        (pd.DataFrame({"x": Y}, index=NAMES), label_rows(NAMES)),
        (pd.DataFrame({"x": Y, "name": NAMES}), label_rows(NAMES)),
        (pd.DataFrame({"unit": ORDER}), label_rows(ORDER)),
        (pd.DataFrame({"x": Y}, index=NAMES), label_rows(np.arange(ROW_COUNT))),
        (
            build_grid()[0, 0].to_dataframe().reset_index(),
            build_grid().stack(unit=("site", "year")),
        ),
    ],
    ids=["index", "column", "integer column", "positions", "two columns"],
)
def test_coordinates_match_fitted_frame(frame, array):
    fitted = Subject("fit", ROW_COUNT, None, frame)
    external = Subject.of("external", Outside(array.isel(unit=ORDER)).loo())
    np.testing.assert_array_equal(match_subjects(external, fitted), ORDER)
    np.testing.assert_array_equal(match_subjects(fitted, external), np.argsort(ORDER))


def test_default_coordinates_follow_shuffled_frame():
    fitted = Subject("fit", ROW_COUNT, None, pd.DataFrame({"x": Y}, index=ORDER))
    array = label_rows(np.arange(ROW_COUNT))
    order = match_subjects(fitted, Subject.of("external", Outside(array).loo()))
    np.testing.assert_array_equal(order, np.arange(ROW_COUNT))
    with pytest.raises(ValueError, match="labels or its row positions"):
        match_subjects(fitted, Subject.of("external", Outside(array[..., ::-1]).loo()))


@pytest.mark.parametrize(
    ("first", "other", "cause"),
    [
        (label_rows(NAMES), label_rows(["new", *NAMES[1:]]), "only one of them has rows"),
        (VALUES, label_rows(NAMES), "order is unknown"),
        (VALUES, build_grid(), "order is unknown"),
        (build_grid(), build_grid().rename(site="plot"), "differ in names"),
        (label_rows(ORDER // 2), label_rows(ORDER[::-1] // 2), "repeated"),
    ],
)
def test_unmatched_coordinates_raise(first, other, cause):
    with pytest.raises(ValueError, match=cause):
        bk.compare([first, other])


def test_labelled_dims_in_any_order():
    array = label_rows(NAMES)
    extracted = arviz_base.extract(build_tree(array), group="log_likelihood")
    assert extracted.dims == ("unit", "sample")
    assert_same_model(
        array,
        extracted,
        extracted.to_dataset(),
        array.transpose("draw", "unit", "chain"),
        array.stack(pooled=("chain", "draw")),
        array.rename(unit="sample"),
    )
    with pytest.raises(ValueError, match="needs 'chain' and 'draw'"):
        bk.compare([array.rename(chain="a", draw="b")])


@pytest.mark.parametrize("array", [VALUES.reshape(-1, ROW_COUNT).T, VALUES.transpose(2, 0, 1)])
def test_transposed_plain_array(array):
    assert_same_model(VALUES, Outside(array, observed=Y), Outside(array).loo(ROW_COUNT))
    with pytest.raises(ValueError, match="draws on the last axis"):
        bk.compare([array])


def test_square_array_orientation():
    square = VALUES[0, :ROW_COUNT]
    assert Outside(square).loo(ROW_COUNT).elpd == pytest.approx(EXACT_ELPD, abs=1)
    with pytest.raises(ValueError, match="draws on the last axis"):
        Outside(square.T).loo(ROW_COUNT)


def test_saved_comparison_keeps_matching(tmp_path):
    grid = build_grid()
    comparison = bk.compare([grid, grid.transpose(..., "site")])
    comparison.save(tmp_path / "comparison.bk")
    pd.testing.assert_frame_equal(bk.load(tmp_path / "comparison.bk").table, comparison.table)
    assert str(comparison)


@pytest.mark.parametrize("convert", [xr.DataArray.copy, xr.DataArray.to_dataset])
def test_variable_name_sets_response_scale(convert):
    source = convert(label_rows().rename("log(y)"))
    assert Outside(source, observed=Y).loo().elpd == pytest.approx(EXACT_ELPD - Y.sum(), abs=0.2)
    assert Outside(source, response="y").loo().elpd == pytest.approx(EXACT_ELPD, abs=0.2)
    with pytest.raises(ValueError, match="observed="):
        Outside(source).loo()


def test_transformed_arviz_result_needs_response():
    array = label_rows(np.arange(ROW_COUNT)).rename("log(y)")
    log_jacobian = xr.DataArray(-Y, {"unit": array["unit"]})
    result = az.loo(build_tree(array), pointwise=True, reff=1.0, log_jacobian=log_jacobian)
    with pytest.raises(ValueError, match="log_jacobian"):
        Outside(result).loo()
    expected = pytest.approx(EXACT_ELPD - Y.sum(), abs=0.2)
    assert Outside(result, response="y").loo().elpd == expected
    assert Outside(run_arviz_loo(array), response="log(y)", observed=Y).loo().elpd == expected
