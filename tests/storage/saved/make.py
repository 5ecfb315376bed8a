"""Writes the saved files in this directory, and what each gave when it was fitted.

They show that old files still open, so once a format is released, add new files beside them.
"""

import json
from pathlib import Path

import bayeskit as bk

if __name__ == "__main__":
    directory, data = Path(__file__).parent, bk.datasets.load("penguins").dropna()[::11]
    new = {"bill_length_mm": [40.0, 50.0], "sex": ["female", "male"]}
    fits = {
        "regression": bk.Regression("log(body_mass_g) ~ scale(bill_length_mm) + sex").fit(
            data, draws=500, seed=1
        ),
        "gp": bk.GP("body_mass_g ~ bill_length_mm + sex").fit(data, draws=100, seed=1),
    }
    comparison, expected = bk.compare(fits), {}
    for kind, result in (*fits.items(), ("comparison", comparison)):
        result.save(directory / f"{kind}.bk")
        elpd = result.table["elpd"].tolist() if result is comparison else float(result.loo().elpd)
        expected[kind] = {"new": new, "mean": result.predict(new).mean.tolist(), "elpd": elpd}
    (directory / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
