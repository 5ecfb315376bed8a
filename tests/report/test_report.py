"""The report, as text and in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib import pyplot

import bayeskit as bk
from bayeskit import likelihoods, priors

NAME = '<script>document.title = "ran"</script> & $x$'
COLUMN = "<img src=x onerror=alert(1)>"

# The page allows no script, so a second page holds it in a frame and reports what was laid out.
PROBE = """<iframe src="report.html" width="{width}" height="800"></iframe><pre></pre><script>
onload = () => {{
  const page = document.querySelector("iframe").contentDocument;
  const all = s => [...page.querySelectorAll(s)];
  document.querySelector("pre").textContent = JSON.stringify({{
    title: page.title,
    headings: all("h2").map(el => el.textContent),
    pictures: all("img").map(el => el.naturalWidth),
    scripts: all("script").length,
    links: all("a").map(el => page.querySelector(el.hash + " h2").textContent === el.textContent),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    styled: getComputedStyle(page.body).maxWidth,
  }});
}};
</script>"""


@pytest.fixture(scope="module")
def comparison():
    data = bk.datasets.load("engel").head(60).rename(columns={"income": COLUMN})
    models = {
        NAME: bk.Regression(f"foodexp ~ `{COLUMN}`"),
        "gp": bk.GP(f"foodexp ~ `{COLUMN}`").fit(data, inference="map", seed=1),
        "mistyped": bk.Regression("foodexp ~ 1", priors={"nothing": priors.Normal()}),
    }
    with pytest.warns(UserWarning, match="mistyped"):
        return bk.compare(models, data, seed=7)


@pytest.fixture(scope="module")
def page(comparison, tmp_path_factory):
    return comparison.report(tmp_path_factory.mktemp("report") / "report.html")


def test_page_content(comparison, page):
    text = html.unescape(re.sub("<[^>]*>", " ", page.read_text(encoding="utf-8")))
    expected = [*comparison.verdict.splitlines(), "Seed 7", f"numpy {np.__version__}", "Matern"]
    expected += [f"{elpd:.1f}" for elpd in comparison.table["elpd"]]
    for fit in comparison.fits.values():
        expected += [fit.model.formula, *map(str, fit.priors.values())]
        expected += str(fit.diagnostics).splitlines()
    assert [item for item in expected if item not in text] == []
    assert not pyplot.get_fignums()


def test_page_is_self_contained(page):
    source = page.read_text(encoding="utf-8")
    targets = re.findall(r'(?:src|href)="([^"]{0,20})', source)
    assert targets and all(target.startswith(("data:image/png", "#")) for target in targets)
    assert "<script" not in source and COLUMN not in source and "url(" not in source


@pytest.mark.parametrize("width", [1200, 380])
def test_browser_rendering(comparison, page, tmp_path, width):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    probe = page.with_name(f"probe{width}.html")
    probe.write_text(PROBE.format(width=width))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    process = subprocess.run(
        [*command, probe.as_uri()], capture_output=True, text=True, timeout=120
    )
    rendered = json.loads(html.unescape(re.search("<pre>(.*)</pre>", process.stdout)[1]))
    assert rendered["title"] == "2 models of foodexp" and rendered["scripts"] == 0
    assert rendered["headings"] == list(comparison.scores) and rendered["links"] == [True, True]
    assert len(rendered["pictures"]) == 3 and min(rendered["pictures"]) > 0
    assert rendered["overflow"] == 0 and rendered["styled"] == "960px"


def test_failed_render_keeps_file(comparison, tmp_path, monkeypatch):
    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr("bayeskit.plots.fit", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        comparison.report(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    with pytest.raises(ValueError, match="does not exist"):
        comparison.report(tmp_path / "missing" / "report.html")


def test_external_and_censored_models(tmp_path):
    data = bk.datasets.load("nile").assign(cut=lambda frame: frame["year"] % 5 == 0)
    fit = bk.Regression("volume ~ year", likelihoods.Censored(likelihoods.Normal(), right="cut"))
    fit = fit.fit(data, seed=1)
    assert "Posterior predictive" in fit.check().skipped
    page = bk.compare({"ours": fit, "theirs": fit.log_likelihood(slice(None)).T[None]}).report(
        tmp_path / "report.html"
    )
    assert "fitted elsewhere" in page.read_text(encoding="utf-8")
