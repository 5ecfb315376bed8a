import contextlib
import datetime
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayeskit as bk
from bayeskit.design import Design, Formula
from bayeskit.storage import archive
from bayeskit.storage.columns import pack_frame, unpack_frame

FIXTURES = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def comparison():
    data = bk.datasets.load("penguins").dropna()[::6].assign(secret="confidential")
    models = {
        "spline": bk.Regression("log(body_mass_g) ~ bs(bill_length_mm, df=3) + sex"),
        "gp": bk.GP("body_mass_g ~ bill_length_mm + species"),
    }
    comparison = bk.compare(models, data, seed=1, n_jobs=1)
    assert not comparison.failures
    return comparison


@pytest.fixture
def saved(comparison, tmp_path):
    comparison.fits["spline"].save(tmp_path / "fit.bk")
    return tmp_path / "fit.bk"


def rewrite(path, change=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as original:
        members = {name: original.read(name) for name in original.namelist()}
    with zipfile.ZipFile(path, "w", compression) as changed:
        for name, content in members.items():
            changed.writestr(name, change(name, content) if change else content)


def test_round_trip_in_new_process(comparison, tmp_path):
    results = {"all": comparison, **comparison.fits}
    for name, result in results.items():
        result.save(tmp_path / f"{name}.bk")
    script = f"""
import bayeskit as bk, numpy as np
new = bk.datasets.load("penguins").dropna()[1::50]
for name in {list(results)}:
    result = bk.load(name + ".bk")
    scores = result.pointwise if name == "all" else result.loo().elpd_i
    np.savez(name, scores=scores, predicted=result.predict(new).to_frame(), text=repr(result))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    new = bk.datasets.load("penguins").dropna()[1::50]
    for name, result in results.items():
        with np.load(tmp_path / f"{name}.npz") as actual:
            scores = result.pointwise if name == "all" else result.loo().elpd_i
            assert_array_equal(actual["scores"], scores)
            assert_array_equal(actual["predicted"], result.predict(new).to_frame())
            assert actual["text"] == repr(result)


def test_unused_columns_are_omitted(comparison, tmp_path):
    comparison.save(path := tmp_path / "all.bk")
    assert b"confidential" not in path.read_bytes()
    assert b"flipper" not in path.read_bytes()
    assert bk.load(path).fits["gp"].data.attrs["units"]["body_mass_g"] == "g"


@pytest.mark.parametrize(
    "values",
    [
        np.float32([0.1, 0.2]),
        ["b", "a"],
        [True, False],
        [1, "a"],
        pd.Categorical(["b", "a"], ["b", "a"], ordered=True),
        [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
        pd.to_datetime(["2020-01-01", "2020-07-01"]),
        pd.to_datetime(["2020-01-01", "2020-07-01"]).tz_localize("Europe/Paris"),
        pd.to_datetime(["2020-01-01T00:00+05:30", "2020-07-01T00:00+05:30"]),
        pd.PeriodIndex(["2020-01", "2020-03"], freq="M"),
        pd.to_timedelta([1, 2], unit="h"),
        pd.cut([1, 5], [0, 2, 10]),
    ],
    ids=range(12),
)
def test_frame_round_trip(values, tmp_path):
    plain = pd.DataFrame({"x": values, "y": [1, 2]})
    for frame in (plain, plain.set_index("x"), plain.set_index(["x", "y"], drop=False)):
        archive.write(pack_frame(frame), tmp_path / "frame")
        pd.testing.assert_frame_equal(unpack_frame(archive.read(tmp_path / "frame")), frame)


@pytest.mark.parametrize(
    "values",
    [[(1, 2), (3, 4)], pd.array([3, 1, 2], "Int64"), pd.array([True, False])],
)
def test_converted_dtypes_encode_equally(values, tmp_path):
    frame, formula = pd.DataFrame({"x": values}), Formula.parse("~ x")
    archive.write(pack_frame(frame), tmp_path / "frame")
    before = Design.learn(formula, frame)
    after = Design.learn(formula, unpack_frame(archive.read(tmp_path / "frame")))
    assert after.names == before.names
    assert_array_equal(after.encode(frame).X, before.encode(frame).X)


def test_newer_format_error(saved):
    rewrite(saved, lambda _, content: content.replace(b'"version": 2', b'"version": 3'))
    with pytest.raises(ValueError, match="format 3, from a newer bayeskit"):
        bk.load(saved)


def test_compressed_file_error(saved):
    rewrite(saved, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        bk.load(saved)


def test_size_limit(saved, monkeypatch):
    fit = bk.load(saved)
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="past the limit"):
        bk.load(saved)
    with pytest.raises(ValueError, match="past the limit"):
        fit.save(saved.with_name("other.bk"))
    assert list(saved.parent.iterdir()) == [saved]


def test_pickled_arrays_are_refused(saved):
    np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
    rewrite(saved, lambda name, content: pickled.getvalue() if name == "0.npy" else content)
    with pytest.raises(ValueError, match=r"damaged.*allow_pickle"):
        bk.load(saved)


def test_fuzzed_bytes(saved, rng):
    original, expected = saved.read_bytes(), bk.load(saved).posterior["sigma"]
    refused = 0
    for trial in range(300):
        content = bytearray(original)
        position = rng.integers(len(content)) if trial % 2 else -rng.integers(1, 1000)
        if trial % 5:
            content[position] ^= rng.integers(1, 256)
        else:
            del content[position:]
        saved.write_bytes(content)
        try:
            assert_array_equal(bk.load(saved).posterior["sigma"], expected)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > 200


def test_fuzzed_manifest(saved, rng):
    original, loaded = saved.read_bytes(), 0

    def edit(name, content):
        if name != "manifest.json":
            return content
        node = manifest = json.loads(content)
        while True:
            key = list(node)[rng.integers(len(node))] if isinstance(node, dict) else 0
            if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8):
                break
            node = node[key]
        node[key] = [None, -1, 10**30, "print(1)", [], {}, {"__array__": "0.npy"}][rng.integers(7)]
        return json.dumps(manifest)

    for _ in range(200):
        saved.write_bytes(original)
        rewrite(saved, edit)
        with contextlib.suppress(ValueError):
            loaded += isinstance(bk.load(saved), bk.Fit)
    assert 0 < loaded < 200


@pytest.mark.parametrize("kind", ["regression", "gp", "comparison"])
def test_format1_penguin_files(kind):
    expected = json.loads((FIXTURES / "expected.json").read_text())[kind]
    result = bk.load(FIXTURES / f"{kind}.bk")
    scores = result.table["elpd"] if kind == "comparison" else result.loo().elpd
    assert_allclose(result.predict(expected["new"]).mean, expected["mean"], rtol=1e-6)
    assert_allclose(scores, expected["elpd"], rtol=1e-6)
