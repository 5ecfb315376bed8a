import numpy as np
import pytest
import statsmodels.datasets

from bayeskit import datasets


@pytest.mark.parametrize("name", datasets.names())
def test_description_is_complete(name):
    frame, about = datasets.load(name), datasets.describe(name)
    assert list(about.columns) == list(frame.columns)
    assert frame.attrs["units"] == about.units
    assert about.credit in repr(about)
    assert about.terms


@pytest.mark.parametrize("name", ["anes96", "co2", "engel", "grunfeld", "nile", "stackloss"])
def test_values_match_source(name):
    source = getattr(statsmodels.datasets, name).load_pandas().data.dropna().select_dtypes("number")
    np.testing.assert_array_equal(datasets.load(name)[source.columns], source)


def test_load_returns_copy():
    datasets.load("nile").attrs["units"].clear()
    assert datasets.load("nile").attrs["units"]


def test_unknown_name_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'penguins'"):
        datasets.load("penguin")
