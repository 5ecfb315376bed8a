"""The contents of each plot, read back from its axes."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from scipy import stats

import bayeskit as bk
from bayeskit import core, kernels, likelihoods, plots, priors
from bayeskit.workflow.plotting import _compute_ecdf_band

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def engel():
    return bk.Regression("foodexp ~ income").fit(bk.datasets.load("engel"), seed=1)


@pytest.fixture(scope="module")
def penguins():
    return bk.datasets.load("penguins").dropna()


def fit_regression(formula, data, likelihood="normal"):
    return bk.Regression(formula, likelihood).fit(data, seed=1)


def get_artist(ax, label):
    (match,) = (item for item in ax.get_children() if str(item.get_label()).strip() == label)
    return match


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def render_figure(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_fit_plot_matches_predictions(engel):
    ax = engel.plot()
    assert ax.get_xlabel() == "income (Belgian francs)"
    assert ax.get_ylabel() == "foodexp (Belgian francs)"
    x, y = get_artist(ax, "mean").get_data()
    table = engel.summary()["mean"]
    np.testing.assert_allclose(y, table["Intercept"] + table["income"] * x)
    points = get_artist(ax, "data").get_offsets()
    assert sorted(map(tuple, points)) == sorted(engel.data.itertuples(index=False))
    corners = get_artist(ax, "90% for a new row").get_paths()[0].vertices
    at_start = corners[corners[:, 0] == x[0], 1]
    shares = engel.predict({"income": [x[0]] * 2}).cdf([at_start.min(), at_start.max()])
    np.testing.assert_allclose(shares, [0.05, 0.95], atol=0.012)


def test_given_axes_leave_no_global_state(engel):
    figure = matplotlib.figure.Figure()
    style, ax = dict(matplotlib.rcParams), figure.add_subplot()
    assert engel.plot(ax=ax) is ax and engel.plot(ax) is ax
    assert bk.workflow.loo_pit(engel).plot(ax) is ax and kernels.RBF().plot(ax) is ax
    assert not pyplot.get_fignums() and dict(matplotlib.rcParams) == style


def test_panels_match_effects(penguins):
    fit = fit_regression("body_mass_g ~ bill_length_mm + sex + flipper_length_mm", penguins)
    panels = fit.plot()
    assert [ax.get_xlabel().split()[0] for ax in panels] == list(fit.model.columns[1:])
    assert get_tick_labels(panels[1].xaxis) == ["female", "male"]
    np.testing.assert_allclose(get_artist(panels[1], "mean").get_ydata(), fit.effect("sex")["mean"])
    held = fit.plot("sex", at={"flipper_length_mm": 230})
    expected = fit.effect("sex", at={"flipper_length_mm": 230})["mean"]
    np.testing.assert_allclose(get_artist(held, "mean").get_ydata(), expected)
    assert "flipper_length_mm = 230" in held.get_title("left")


def test_curves_span_level_range(penguins):
    ax = fit_regression("body_mass_g ~ flipper_length_mm * species", penguins).plot()
    x, y = get_artist(ax, "Gentoo").get_data()
    level_values = penguins.query("species == 'Gentoo'")["flipper_length_mm"]
    assert x[~np.isnan(y)].min() == pytest.approx(level_values.min(), abs=1)


def test_group_curves():
    firms = bk.datasets.load("grunfeld")
    ax = fit_regression("log(invest) ~ log(value) + (1 | firm)", firms).plot()
    assert len(ax.get_legend().get_texts()) == 11 and ax.get_yscale() == "log"
    by_year = fit_regression("invest ~ value + (1 | year)", firms)
    assert get_artist(by_year.plot(), "mean of a typical group")
    assert len(get_tick_labels(by_year.plot("year").xaxis)) == 20


def test_binary_response_proportions():
    voters = bk.datasets.load("anes96")
    ax = fit_regression("vote ~ selfLR", voters, "bernoulli").plot()
    assert ax.get_ylabel() == "Probability of vote = 1"
    shares = voters.groupby("selfLR")["vote"].mean().reset_index()
    np.testing.assert_allclose(get_artist(ax, "observed share").get_offsets(), shares)


@pytest.mark.parametrize("likelihood", ["categorical", "ordered"])
def test_level_probabilities_sum_to_one(penguins, likelihood):
    data = penguins.astype({"species": "category"})
    data = data.assign(species=pd.Categorical(data["species"], ordered=True))
    fit = fit_regression("species ~ flipper_length_mm", data, likelihood)
    ax = fit.plot()
    curves = [get_artist(ax, name).get_ydata() for name in ("Adelie", "Chinstrap", "Gentoo")]
    np.testing.assert_allclose(np.sum(curves, axis=0), 1)
    assert get_tick_labels(bk.workflow.posterior_predictive(fit).plot().xaxis)[-1] == "Gentoo"


def test_intercept_only_plots_replicates():
    ax = fit_regression("volume ~ 1", bk.datasets.load("nile")).plot()
    assert ax.get_xlabel() == "volume (10⁸ m³)"
    assert get_artist(ax, "data").get_data().values.sum() == pytest.approx(1)


@pytest.mark.slow
def test_known_noise_omits_predictive_band():
    schools = bk.datasets.load("eight_schools")
    ax = fit_regression("y ~ 1 + (1 | school)", schools, likelihoods.Normal(sigma="se")).plot()
    assert get_tick_labels(ax.xaxis) == list("ABCDEFGH")
    assert "90% for a new row" not in ax.get_legend_handles_labels()[1]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_gp_date_axis(zone):
    co2 = bk.datasets.load("co2_monthly").tail(30)
    co2["date"] = co2["date"].dt.tz_localize(zone)
    ax = bk.GP("co2 ~ date").fit(co2, inference="map").plot()
    x = get_artist(ax, "mean").get_xdata()
    assert [str(dates.num2date(item).date()) for item in x[[0, -1]]] == ["1999-07-15", "2001-12-15"]
    render_figure(ax)


def test_date_objects_and_offset_title(rng):
    days = pd.date_range("2020-01-01", periods=120).date
    data = pd.DataFrame({"day": days, "n": [2, 5, 9] * 40, "y": rng.poisson(3, 120)})
    ax = fit_regression("y ~ day + offset(log(n))", data, "poisson").plot()
    assert get_artist(ax, "mean").get_linestyle() == "-" and ax.get_title("left") == "With n = 5"


def test_labels_are_escaped(rng):
    x, kind = rng.normal(size=60), np.repeat([r"$\nope$", "_b"], 30)
    data = pd.DataFrame({r"$\x$": x, "kind": kind, "y": x + rng.normal(size=60)})
    data.attrs["units"] = {"y": r"$\frac$"}
    fit = fit_regression(r"y ~ `$\x$` + kind", data)
    assert [item.get_text().strip() for item in fit.plot().get_legend().get_texts()][1] == "_b"
    all_axes = [fit.plot(), fit.plot("kind"), fit.check().plot()[0]]
    all_axes += [bk.compare({r"$\a$": fit}).plot(), core.confusion_matrix(kind, kind).plot()]
    for ax in all_axes:
        render_figure(ax)  # as mathematics, each of these names would fail to parse


def test_invalid_arguments_raise(engel):
    with pytest.raises(ValueError, match="Did you mean 'income'"):
        engel.plot("incom")
    with pytest.raises(ValueError, match="both x and by"):
        engel.plot("income", by="income")
    with pytest.raises(ValueError, match="one matplotlib Axes"):
        priors.Normal().plot(ax=pyplot.figure())
    with pytest.raises(ValueError, match="improper"):
        priors.Flat().plot()


def test_prior_curve_matches_density():
    x, y = priors.HalfCauchy(2).plot().lines[0].get_data()
    np.testing.assert_allclose(y, stats.halfcauchy(scale=2).pdf(x))
    assert x.max() < 40


def test_kernel_draws_match_covariance():
    kernel, x = kernels.Matern(nu=1.5, lengthscale=2.0, amplitude=3.0), [0.0, 1.0, 4.0]
    draws = np.array([line.get_ydata() for line in kernel.plot(x=x, draws=1500).lines])
    np.testing.assert_allclose(np.cov(draws.T), kernel(x), atol=4 * 9 * np.sqrt(2 / 1500))
    unfixed = kernels.MLP() + kernels.Periodic(columns="year")
    assert unfixed.plot().get_xlabel() == "year"


def test_comparison_error_bars(engel):
    logs = fit_regression("log(foodexp) ~ log(income)", engel.data)
    comparison = bk.compare({"line": engel, "logs": logs})
    ax, row = comparison.plot(), comparison.table.loc["line"]
    assert get_tick_labels(ax.yaxis) == ["logs", "line"]
    bounds = ax.collections[0].get_segments()[1][:, 0]
    np.testing.assert_allclose(bounds, row["elpd_diff"] + row["dse"] * np.array([-2, 2]))


def test_classifier_plots():
    truth, score = [0, 0, 1, 1, 1], [0.1, 0.6, 0.4, 0.8, 0.9]
    roc = get_artist(core.roc_curve(truth, score).plot(), "AUC 0.833")
    assert np.trapezoid(roc.get_ydata(), roc.get_xdata()) == pytest.approx(5 / 6)
    steps = plots.precision_recall(core.precision_recall_curve(truth, score), label="ours")
    assert get_artist(steps, "ours: average precision 0.917").get_drawstyle() == "steps-pre"
    curve = core.calibration_curve(truth, score, bins=2).plot().lines[-1]
    np.testing.assert_allclose(curve.get_ydata(), [1 / 2, 2 / 3])
    ax = core.confusion_matrix(["a", "a", "b"], ["a", "b", "b"]).plot()
    cells = {text.get_position(): text.get_text() for text in ax.texts}
    assert cells == {(0, 0): "1", (1, 0): "1", (0, 1): "0", (1, 1): "1"}


def test_checklist_panels(engel):
    titles = [ax.get_title("left") for ax in engel.check().plot()]
    assert titles[:2] == ["Prior predictive: pass", "Residuals: fail"] and len(titles) == 5


@pytest.mark.parametrize("value_count", [20, 1000])
def test_ecdf_band_has_simultaneous_coverage(value_count, rng):
    x, lower, upper = _compute_ecdf_band(value_count)
    samples = np.sort(rng.random((3000, value_count)))
    differences = np.array([sample.searchsorted(x) for sample in samples]) / value_count - x
    is_covered = ((lower <= differences) & (differences <= upper)).all(axis=1)
    assert is_covered.mean() == pytest.approx(0.99, abs=0.008)
