import contextlib
import re
from pathlib import Path

import pytest

import bayeskit as bk
from bayeskit.study import Study

CATALOGUE = Path(__file__).parents[1] / "models"
STUDY = """
data = "engel"
seed = 1
cv = "kfold"
k = 3
[models]
flat = "foodexp ~ 1"
[models.line]
formula = "foodexp ~ income"
likelihood = "Truncated(StudentT(nu=4, sigma='~ income'), lower=0)"
priors = { income = "Normal(0.5, 0.25)", Intercept = "Uniform(-1, 1)" }
[models.gp]
formula = "log(foodexp) ~ income"
kernel = "Matern(2.5, lengthscale=[Gamma(2, 1)]) * Linear(columns='income') + MLP(depth=2)"
mean = "linear"
"""


@pytest.fixture
def read_study(tmp_path):
    def read_study(text):
        (tmp_path / "study.toml").write_text(text, encoding="utf-8")
        return Study.read(tmp_path / "study.toml")

    return read_study


def test_study_fields(read_study):
    study = read_study("\ufeff" + STUDY)
    assert study.settings == {"seed": 1, "cv": "kfold", "k": 3}
    assert study.models["flat"] == bk.Regression("foodexp ~ 1")
    assert study.models["gp"].mean == "linear"
    assert len(study.load_data()) == 235


def test_markdown_fence(read_study):
    assert read_study(f"```toml{STUDY}```\n") == read_study(STUDY)


def test_relative_data_path(read_study, tmp_path):
    (tmp_path / "mine.csv").write_text("foodexp,income\n1,2\n")
    assert read_study(STUDY.replace("engel", "mine.csv")).load_data()["income"].tolist() == [2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed", "sead", "no setting 'sead'. Did you mean 'seed'"),
        ("seed = 1", 'seed = "1"', "seed must be an integer"),
        ('data = "engel"', "", "needs data"),
        ("engel", "engle", "Did you mean 'engel'"),
        ('"engel"', "engel", "not valid TOML.*line 2"),
        ("mean =", "seed =", "top of the file"),
        ("mean =", "means =", "Model 'gp'.*Did you mean 'mean'"),
        (STUDY, 'data = "engel"', "from 1 to 100 models"),
        ("k = 3", "k = " + "[" * 5000, "not valid TOML"),
        ("k = 3", "#" * 1_000_000, "exceeds the limit"),
    ],
    ids=range(10),
)
def test_invalid_study_messages(old, new, message, read_study):
    with pytest.raises(ValueError, match=message):
        read_study(STUDY.replace(old, new)).load_data()


def test_fuzzed_study(read_study, rng):
    original = re.findall(r"\w+(?:\.\d+)?|\W", STUDY)
    words = [i for i, token in enumerate(original) if token[0].isalnum()]
    others = ["None", "inf", "1e999", "9" * 400, "[]", "[[1], 2]", "'a'", "-", "True", "1j", "{}"]
    pieces, accepted = [*(original[i] for i in words), *others * 4, *"()[]=,\"'\n"], 0
    for _ in range(3000):
        tokens = list(original)
        tokens[rng.choice(words)] = pieces[rng.integers(len(pieces))]
        with contextlib.suppress(ValueError):
            study = read_study("".join(tokens))
            accepted += all(model.columns for model in study.models.values())
    assert accepted > 100


@pytest.mark.parametrize("path", sorted(CATALOGUE.glob("*.toml")), ids=lambda path: path.stem)
def test_catalogue_columns(path):
    study = Study.read(path)
    assert {name for model in study.models.values() for name in model.columns} <= {
        *study.load_data()
    }
    assert path.name in (CATALOGUE / "README.md").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "better", "worse"),
    [
        ("engel", "log-log", "gp"),
        ("engel", "spread", "line"),
        ("grunfeld", "intercepts", "pooled"),
        ("randhie", "negative-binomial", "zero-inflated"),
        ("anes96", "party-and-views", "party"),
        ("co2", "seasonal", "smooth"),
        ("co2_smooths", "growing-season", "seasonal"),
        ("nile", "rough", "smooth"),
        ("penguins", "network", "linear"),
    ],
)
def test_catalogue_rankings(name, better, worse):
    comparison = Study.read(CATALOGUE / f"{name}.toml").run()
    gaps = comparison.pointwise[better] - comparison.pointwise[worse]
    assert not comparison.failures
    assert gaps.sum() > 2 * gaps.std() * len(gaps) ** 0.5
