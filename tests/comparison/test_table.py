import warnings
from dataclasses import replace

import arviz_stats as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeskit as bk
from bayeskit import ModelFailedWarning, priors
from bayeskit.comparison.stacking import compute_stacking_weights


def test_table_matches_arviz(comparison):
    table, expected = comparison.table, az.compare(comparison.scores, round_to="none")
    assert list(table.columns) == ["elpd", "se", "elpd_diff", "dse", "p_loo", "weight", "method"]
    assert (
        list(table.index)
        == list(expected.index)
        == list(comparison.fits)
        == ["log", "line", "noise"]
    )
    columns = ["elpd", "se", "elpd_diff"]
    np.testing.assert_allclose(table[columns], expected[columns])
    np.testing.assert_allclose(table.dse, expected.dse)
    np.testing.assert_allclose(table.weight, expected.weight, atol=0.005)


def test_fit_matches_standalone_fit(comparison, data):
    standalone = bk.Regression("log(y) ~ x").fit(data, seed=comparison.seed)
    assert standalone.loo().elpd == comparison.table.elpd["log"]


def test_log_response_matches_lognormal(data):
    stated = {
        "Intercept": priors.Normal(0, 2),
        "x": priors.Normal(0, 2),
        "sigma": priors.HalfNormal(1),
    }
    models = {
        "log": bk.Regression("log(y) ~ x", priors=stated),
        "lognormal": bk.Regression("y ~ x", "lognormal", stated),
        "gp": bk.GP("log(y) ~ x", mean="linear").fit(data, seed=1, inference="map"),
    }
    result = bk.compare(models, data, seed=1)
    assert result.table.elpd["log"] == pytest.approx(result.table.elpd["lognormal"], abs=0.3)
    assert result.table.elpd["log"] == pytest.approx(result.table.elpd["gp"], abs=2)
    assert "can't tell" in result.verdict


def test_probability_and_density_raise(data):
    counts = data.assign(y=data.y.round())
    models = {"poisson": bk.Regression("y ~ x", "poisson"), "gp": bk.GP("y ~ x")}
    with pytest.raises(ValueError, match=r"'poisson' gives each row a probability and 'gp'"):
        bk.compare(models, counts)
    fits = [models["gp"].fit(counts, inference="map"), models["poisson"].fit(counts, seed=1)]
    with pytest.raises(ValueError, match=r"probability.*density"):
        bk.compare(fits)


def test_infinite_score_ranks_last(rng):
    good, poor = rng.normal(-1, 0.1, (2, 1000, 30)) - [[[0]], [[5]]]
    good[:, 17] = -np.inf
    with warnings.catch_warnings(action="error"):
        result = bk.compare({"ruled out": good, "poor": poor, "poorer": poor - 1})
        assert list(result.table.index) == ["poor", "poorer", "ruled out"]
        assert "'ruled out' ranks last: it gives row 17" in result.verdict
        assert result.table.weight.sum() == pytest.approx(1)


def test_weights_are_shift_invariant(rng):
    scores = dict(zip("abc", rng.normal(size=(3, 200)), strict=True))
    weights = bk.compare(scores).table.weight
    lowered = bk.compare({name: values - 800 for name, values in scores.items()}).table.weight
    np.testing.assert_allclose(lowered, weights, atol=1e-6)
    assert lowered.sum() == pytest.approx(1)


@pytest.mark.parametrize("spread", [0.001, 0.1, 1, 30, 1000])
def test_stacking_weights_satisfy_kkt(rng, spread):
    for models in (2, 3, 8, 25):
        scores = spread * (rng.standard_t(2, (500, models)) + rng.normal(size=models))
        weights = compute_stacking_weights(scores)
        densities = np.exp(scores - scores.max(axis=1, keepdims=True))
        gradient = (densities / (densities @ weights)[:, None]).mean(axis=0)
        assert weights.min() >= 0
        assert weights.sum() == pytest.approx(1)
        assert gradient.max() < 1 + 1e-4


def test_small_difference_is_tie(rng):
    scores = rng.normal(size=300)
    result = bk.compare({"a": scores, "b": scores - 0.001})
    assert result.table.weight["a"] > 0.99
    assert "can't tell 'a' and 'b' apart" in result.verdict
    assert "the difference is under 4" in result.verdict


def test_probability_better_matches_normal_cdf(rng):
    differences = rng.normal(size=400)
    differences = (differences - differences.mean()) / differences.std(ddof=1) + 0.05
    result = bk.compare({"a": differences, "b": 0 * differences})
    assert result.probability_better["b"] == pytest.approx(stats.norm.cdf(1))
    assert "84%" in result.verdict
    assert "can't be trusted" not in result.verdict


def test_small_sample_and_selection_caveats(rng):
    result = bk.compare(list(rng.normal(size=(12, 50))))
    assert "only 50 rows" in result.verdict
    assert "12 candidates" in result.verdict


def test_drivers(rng):
    scores = rng.normal(size=200)
    result = bk.compare({"a": scores, "b": scores - 0.01 - 20 * np.isin(range(200), [5, 9])})
    assert "comes from rows 5 and 9" in result.verdict
    assert sorted(result.drivers(n=2).index) == [5, 9]
    with pytest.raises(ValueError, match="n must be a whole number"):
        result.drivers(n=-1)
    assert result.drivers("b").difference.iloc[0] == pytest.approx(-20.01)


def test_unreliable_score_is_unranked(rng):
    reliable = rng.normal(-3, 0.1, (4000, 50))
    unreliable = reliable + 2
    unreliable[:, 4] -= rng.exponential(1.5, 4000)
    result = bk.compare({"unreliable": unreliable, "reliable": reliable})
    assert result.table.elpd["unreliable"] > result.table.elpd["reliable"]
    assert result.ranked == ["reliable"]
    assert result.table.weight.to_dict() == {"reliable": 1, "unreliable": 0}
    assert np.isnan(result.table.elpd_diff["unreliable"])
    assert "'unreliable' is not ranked" in result.verdict
    assert "row 4" in result.verdict


@pytest.mark.parametrize(("r_hat", "ranked"), [(1.02, True), (1.5, False)])
def test_verdict_reports_failed_diagnostics(comparison, monkeypatch, r_hat, ranked):
    fit = comparison.fits["log"]
    failed = replace(fit.diagnostics, r_hat=r_hat, problems=("The chains disagree.",))
    monkeypatch.setattr(fit.backend, "diagnostics", failed)
    result = bk.compare(comparison.fits)
    assert "The chains disagree." in result.verdict
    assert ("log" in result.ranked) == ranked


def test_rounding_difference_is_tie(data):
    fits = {"a": data, "b": data[::-1]}
    fits = {name: bk.Regression("log(y) ~ x").fit(rows, seed=1) for name, rows in fits.items()}
    assert bk.compare(fits.values()).probability_better.tolist() == [0.5]


def test_option_error_names_method(data):
    with pytest.raises(ValueError, match="It goes with cv='kfold'"):
        bk.compare(["y ~ x"], data, k=5)


def test_failed_model_is_reported(data):
    with pytest.warns(ModelFailedWarning):
        result = bk.compare(["y ~ x", "y ~ log(z)", "log(y) ~ x"], data, seed=1)
    assert list(result.fits) == ["log(y) ~ x", "y ~ x"]
    assert list(result.failures) == ["y ~ log(z)"]
    assert "'y ~ log(z)' failed" in result.verdict


def test_missing_column_raises_before_fit(data, monkeypatch):
    monkeypatch.setattr(bk.Regression, "fit", lambda *_, **__: pytest.fail("fitted"))
    with pytest.raises(ValueError, match="Model 'typo': The data has no column 'xx'"):
        bk.compare({"reliable": "y ~ x", "typo": "y ~ xx"}, data)


def test_missing_rows_are_dropped_jointly(data):
    incomplete = data.assign(x=data.x.mask(data.index == 3), z=data.z.mask(data.index == 8))
    with pytest.raises(ValueError, match=r"'x' has missing values in row 3"):
        bk.compare(["log(y) ~ x", "log(y) ~ z"], incomplete)
    result = bk.compare(["log(y) ~ x", "log(y) ~ z"], incomplete, missing="drop", seed=1)
    assert all(fit.data.index.equals(data.index.drop([3, 8])) for fit in result.fits.values())
    assert "2 of 120 rows" in result.verdict


@pytest.mark.parametrize(
    "options",
    [
        {"cv": "kfold", "k": 2, "stratify": "g"},
        {"cv": "kfold", "k": 2, "group": "g"},
        {"cv": "logo", "group": "g"},
        {"cv": "lfo", "time": "t", "start": 9},
    ],
    ids=str,
)
def test_folds_ignore_row_order(comparison, data, options, tmp_path):
    shuffled = data.sample(frac=1, random_state=0, ignore_index=True)[["x", "y"]]
    fits = {"a": comparison.fits["log"], "b": bk.Regression("log(y) ~ x").fit(shuffled, seed=2)}
    result = bk.compare(fits, **options)
    np.testing.assert_allclose(result.pointwise.a, result.pointwise.b, atol=0.15)
    assert result.scores["a"].question in result.verdict
    result.save(tmp_path / "saved")
    loaded = bk.load(tmp_path / "saved")
    assert repr(loaded) == repr(result)
    pd.testing.assert_frame_equal(loaded.pointwise, result.pointwise)


def test_mixed_cv_methods_raise(comparison):
    fit = comparison.fits["log"]
    with pytest.raises(ValueError, match="different questions"):
        bk.compare({"rows": fit.loo(), "groups": fit.logo("g")})


def test_stacked_prediction_matches_mixture(data):
    result = bk.compare(["y ~ x", "y ~ z"], data.assign(y=data.x + data.z), seed=1)
    new, weights = data[:4], result.table.weight.to_numpy()
    stacked, parts = result.predict(new), [fit.predict(new) for fit in result.fits.values()]
    assert weights.min() > 0.2
    density = weights @ np.exp([part.log_density(new.x) for part in parts])
    np.testing.assert_allclose(stacked.log_density(new.x), np.log(density))
    np.testing.assert_allclose(stacked.mean, weights @ [part.mean for part in parts])
    sample = stacked.sample(20_000, seed=0)
    np.testing.assert_allclose(sample.mean(axis=0), stacked.mean, atol=0.04)
    np.testing.assert_allclose(sample.std(axis=0), stacked.sd, rtol=0.03)
    np.testing.assert_allclose(stacked.cdf(stacked.interval(0.8)[0]), 0.1, atol=0.012)
    np.testing.assert_allclose(result.predict().mean[:4], stacked.mean)


def test_measures_table(comparison):
    table = comparison.measures()
    assert list(table.columns[:4]) == ["rmse", "rmse_se", "r2", "r2_se"]
    assert table.crps["log"] == comparison.fits["log"].measures().estimate["crps"]
    assert table.rmse.is_monotonic_increasing


def test_html_repr_escapes_names(rng):
    result = bk.compare({"<script>a</script>": rng.normal(size=9), "b": rng.normal(size=9)})
    assert "<script>" not in result._repr_html_()
    assert max(map(len, repr(result).splitlines())) <= 90


def test_save_round_trip(comparison, tmp_path):
    outside = comparison.fits["log"].idata["log_likelihood"]["y"].to_numpy() - 0.01
    result = bk.compare({"outside": outside, **comparison.fits})
    result.save(tmp_path / "saved")
    loaded = bk.load(tmp_path / "saved")
    assert loaded.table.equals(result.table)
    assert loaded.verdict == result.verdict
    np.testing.assert_allclose(loaded.predict().mean, result.predict().mean)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "as a list"),
        ([3], {}, "Can't compare"),
        (["y ~ x"], {"data": None}, "not fitted yet"),
        (["y ~ xx"], {}, "no column 'xx'"),
        (["y ~ x", "z ~ x"], {}, "Model one column"),
        (["y ~ x"], {"cv": "k-fold"}, "Did you mean 'kfold'"),
        (["y ~ x"], {"k": 5}, "no option 'k'"),
        (["y ~ x"], {"cv": "logo"}, "needs the column"),
        (["y ~ x"], {"cv": "kfold", "k": 500}, "from 2 to 120"),
        (["y ~ x"], {"n_jobs": 0}, "n_jobs"),
        (["y ~ x", np.zeros(120)], {"cv": "kfold"}, "can't be refitted"),
    ],
)
def test_invalid_arguments_raise(data, models, options, message):
    with pytest.raises(ValueError, match=message):
        bk.compare(models, **{"data": data} | options)
