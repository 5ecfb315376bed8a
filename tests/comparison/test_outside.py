import arviz_stats as az
import numpy as np
import pytest
from arviz_base import from_dict
from scipy import stats

import bayeskit as bk
from bayeskit.comparison import Outside


def build_tree(values, y, name="y", **groups):
    return from_dict({"log_likelihood": {name: values}, "observed_data": {name: y}, **groups})


@pytest.fixture(scope="module")
def fit(comparison):
    return comparison.fits["log"]


@pytest.fixture(scope="module")
def values(fit):
    return fit.idata["log_likelihood"]["y"].to_numpy()


def test_external_formats_match_fit(fit, values, data, rng):
    order, y = rng.permutation(120), data.y.to_numpy()
    forms = {
        "tree": fit.idata,
        "array": values,
        "flat": values.reshape(-1, 120),
        "arviz": az.loo(fit.idata, pointwise=True),
        "shuffled, single precision": build_tree(
            values[..., order].astype("f4"), y[order].astype("f4")
        ),
        "on the log scale": build_tree(values + np.log(y), np.log(y), "log(y)"),
        "told": Outside(values + np.log(y), observed=np.log(y), response="log(y)"),
        "fit": fit,
    }
    result = bk.compare(forms)
    assert len(result.ranked) == len(forms)
    np.testing.assert_allclose(result.table[["elpd_diff", "dse"]], 0, atol=0.01)
    assert "'array': Its rows, response and kind of likelihood could not" in result.verdict
    assert "'tree':" not in result.verdict


def test_mismatched_rows_and_response_raise(fit, values, data):
    y = data.y.to_numpy()
    with pytest.raises(ValueError, match="120 rows and 'b' has 119"):
        bk.compare({"a": fit, "b": values[..., 1:]})
    with pytest.raises(ValueError, match="only 'a' has row 0"):
        bk.compare({"a": fit, "b": build_tree(values[..., 1:], y[1:])})
    with pytest.raises(ValueError, match="has other values"):
        bk.compare({"a": fit, "b": build_tree(values, np.log(y))})


def test_replicates_determine_discreteness(values, data, rng):
    y, size = data.y.round().to_numpy(), values.shape
    unknown = build_tree(values - 1, y)
    counts = build_tree(values, y, posterior_predictive={"y": rng.poisson(3, size)})
    continuous = build_tree(values, y, posterior_predictive={"y": rng.normal(3, 1, size)})
    for models in ([counts, continuous], [unknown, counts, continuous]):
        with pytest.raises(ValueError, match=r"probability.*density"):
            bk.compare(models)


def test_unconverged_model_is_unranked(fit, values, data, rng):
    posterior = {"mu": rng.normal(size=(4, 1000)) + np.arange(4)[:, None]}
    result = bk.compare({"a": fit, "b": build_tree(values, data.y.to_numpy(), posterior=posterior)})
    assert "The chains disagree on mu" in result.unreliable["b"]


def test_stacking_excludes_external_models(comparison, values, data):
    result = bk.compare({"outside": values, "line": comparison.fits["line"]})
    stacked = result.predict(data[:2])
    np.testing.assert_allclose(stacked.mean, comparison.fits["line"].predict(data[:2]).mean)
    assert "Outside models" in stacked.note


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.full((100, 3), np.nan), "NaN or"),
        (np.zeros((4, 30)), "too few"),
        (from_dict({"posterior": {"a": np.zeros((1, 9))}}), "no log_likelihood"),
        (from_dict({"log_likelihood": dict.fromkeys("ab", np.zeros((1, 99, 3)))}), "var_name"),
    ],
)
def test_invalid_sources_raise(source, message):
    with pytest.raises(ValueError, match=message):
        bk.compare([source])


def test_pymc_model_is_moment_matched(rng):
    import pymc as pm

    y = np.append(rng.normal(size=9), 14.0)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=y)
    idata = from_dict(
        {
            "posterior": {"mu": rng.normal(y.sum() / 11, 11**-0.5, (4, 1000))},
            "observed_data": {"y": y},
        }
    )
    result = bk.compare({"pymc": (model, idata)}).scores["pymc"]
    exact = stats.norm((y.sum() - y) / 10, 1.1**0.5).logpdf(y)
    np.testing.assert_allclose(result.elpd_i, exact, atol=0.15)
    assert result.method[9] == "moment_match"
    assert "log_likelihood" not in idata.children
