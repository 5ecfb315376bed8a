import html
import re

import numpy as np
import pandas as pd
import pytest

import bayeskit as bk
from bayeskit import report
from bayeskit.design import name_rows
from bayeskit.report.rows import RowNamer

NAMES = [f"O'Person, No. {1000 + number}" for number in range(40)]


@pytest.fixture(scope="module")
def data():
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    return pd.DataFrame({"x": x, "y": x + noise}, index=NAMES)


@pytest.mark.parametrize("options", [{}, {"cv": "lfo", "start": 37}], ids=["loo", "lfo"])
def test_report_omits_labels_by_default(options, data, tmp_path):
    comparison = bk.compare(["y ~ x", "y ~ 1"], data, seed=1, n_jobs=1, **options)
    comparison.notes = (f"Check {name_rows([NAMES[7], NAMES[3]])}.",)
    page = html.unescape(report.write(comparison, tmp_path / "report.html").read_text("utf-8"))
    assert "O'Person" not in page and "Check rows 7 and 3." in page
    drivers = re.findall(r"<tr><th>(\d+)</th>", page)
    assert [NAMES[int(position)] for position in drivers] == list(comparison.drivers().index)
    if not options:
        page = report.write(comparison, tmp_path / "report.html", row_labels=True).read_text(
            "utf-8"
        )
        assert comparison.drivers().index[0] in html.unescape(page)


def test_integer_labels_become_positions(data):
    comparison = bk.compare(["y ~ x"], data.set_axis(range(39, -1, -1)), seed=1, n_jobs=1)
    message = f"k is above 0.70 in {name_rows(range(12))}. It has 12 rows."
    expected = "k is above 0.70 in rows 39, 38, 37, 36, 35 and 7 more. It has 12 rows."
    assert RowNamer(comparison, row_labels=False).rewrite_message(message) == expected
