"""The manual's code gives the right results, and its links have targets."""

import re
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def assert_matches_ols(fit):
    reference = smf.ols(fit.model.formula.replace("log(", "np.log("), fit.data).fit()
    means = fit.summary()["mean"].drop("sigma")
    expected = reference.params.rename(lambda name: name.replace("np.", ""))[means.index]
    assert (abs(means - expected) < 0.1 * fit.summary()["sd"].drop("sigma")).all()


def check_comparing(page):
    pointwise = page.comparison.pointwise
    assert_allclose(page.comparison.table["elpd"], pointwise.sum())
    assert page.comparison.ranked == ["log-log", "root", "line"]


def check_cross_validation(page):
    assert_matches_ols(page.panel)
    assert page.prediction.new_groups == {"firm": ["us steel"]}
    assert "US Steel" in page.prediction.note


def check_effects(page):
    slope = page.fit.posterior["sex[T.male]"]
    assert (page.first - page.second).mean() == pytest.approx(slope.mean(), rel=0.01)
    assert (page.ratio > 1).all()


def check_entropy(page):
    lower, upper = page.entropy.from_samples(page.words).interval()
    assert lower < stats.entropy(page.frequencies) < upper
    assert_allclose(page.split.total, page.split.noise + page.split.lack_of_knowledge)


def check_gaussian_processes(page):
    assert np.sqrt(np.mean((page.forecast["mean"] - page.future["co2"]) ** 2)) < 3
    assert page.y.min() < page.mean[0] < page.y.max()


def check_likelihoods(page):
    assert_allclose(page.poisson.density(range(10), mu=3), stats.poisson(3).pmf(range(10)))
    logistic = page.Logistic().density([0.5, 3], mu=1, scale=2)
    assert_allclose(logistic, stats.logistic(1, 2).pdf([0.5, 3]))


def check_metrics(page):
    positive, negative = page.proba[page.truth], page.proba[~page.truth]
    expected = (positive[:, None] > negative).mean()
    assert page.core.roc_auc(page.truth, page.proba) == pytest.approx(expected)


def check_networks(page):
    assert page.critical_weight_sd("relu") == pytest.approx(2**0.5)
    assert_allclose(
        page.matrices.mean(axis=0), page.kernel(page.x), atol=0.1 * page.kernel(page.x).max()
    )


def check_processes(page):
    expected = 2 * (special.digamma(102) - special.digamma(2))
    assert page.restaurant.expected_tables(100) == pytest.approx(expected)


def check_survival(page):
    trial, draws = page.trial, page.fit.posterior["treatment[T.control]"]
    reference = smf.phreg("weeks ~ treatment", trial, trial["relapsed"], ties="efron").fit()
    assert draws.mean() == pytest.approx(reference.params[0], abs=0.5 * reference.bse[0])
    assert (page.curves.mean[0] >= page.curves.mean[1]).all()


def check_workflow(page):
    assert not page.checks.ok  # the noise of Engel's data grows with income
    assert not page.workflow.prior_predictive(page.vague, page.engel).ok


def check_plots(page):
    assert_matches_ols(page.fit)
    assert page.ax.get_xlabel() == "income (francs a year)"


RESULT_CHECKS = {
    "README.md": lambda page: assert_matches_ols(page.comparison.fits["line"]),
    "autocorrelation.md": lambda page: assert_allclose(
        page.paths.mean(axis=0), page.forecast.mean, atol=0.2
    ),
    "command.md": lambda page: assert_allclose(page.model.likelihood.nu, 4),
    "comparing.md": check_comparing,
    "cross-validation.md": check_cross_validation,
    "datasets.md": lambda page: assert_allclose(page.engel["income"].mean(), 982.47, atol=0.01),
    "effects.md": check_effects,
    "entropy.md": check_entropy,
    "formulas.md": lambda page: assert_allclose(
        page.design.encode(page.penguins).X[:, 0].std(ddof=1), 1
    ),
    "gaussian-processes.md": check_gaussian_processes,
    "kernels.md": lambda page: assert_allclose(page.matrix[0], np.exp(-(np.arange(3) ** 2) / 8)),
    "likelihoods.md": check_likelihoods,
    "metrics.md": check_metrics,
    "networks.md": check_networks,
    "plots.md": check_plots,
    "priors.md": lambda page: assert_allclose(
        page.prior.log_density(0.4), stats.norm(0.5, 0.25).logpdf(0.4)
    ),
    "processes-and-layers.md": check_processes,
    "regression.md": lambda page: assert_matches_ols(page.fit),
    "saving.md": lambda page: assert_matches_ols(page.loaded),
    "survival.md": check_survival,
    "weights.md": lambda page: assert_allclose(
        page.gap["mean"], 1198 / 2691 - 557 / 1835, atol=2e-3
    ),
    "workflow.md": check_workflow,
}
"""For each page with code, a comparison of its variables with an independent answer."""


@pytest.mark.examples
@pytest.mark.filterwarnings("error::bayeskit.ConvergenceWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(page.read_text())], ids=lambda page: page.name
)
def test_page_results(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in CODE.findall(page.read_text()):
        exec(compile(block, page.name, "exec"), namespace)
    RESULT_CHECKS[page.name](SimpleNamespace(**namespace))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(
        r"\]\((?!http|#)([\w./-]+\.\w+|[\w./-]+/)[#)]", CODE.sub("", page.read_text())
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_output(capsys):
    """Up to Monte Carlo error, since another processor rounds differently."""
    readme = PAGES[0].read_text()
    exec(CODE.findall(readme)[0], {})
    printed, shown = (
        re.findall(r"^(\S+) +(-\d+\.\d) ", text, re.MULTILINE)
        for text in (capsys.readouterr().out, readme)
    )
    assert [name for name, _ in printed] == [name for name, _ in shown] != []
    assert [float(elpd) for _, elpd in printed] == pytest.approx(
        [float(elpd) for _, elpd in shown], abs=2
    )


def test_readme_lists_pages():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
