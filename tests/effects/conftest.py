import matplotlib
import pytest
from matplotlib import pyplot

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def get_curve():
    def get_line_data(ax, label):
        (line,) = (line for line in ax.lines if line.get_label().strip() == label)
        return line.get_data()

    return get_line_data
