"""`python -m benchmarks.calibration [name ...]`: simulation-based calibration of every likelihood.

It rewrites its rows in docs/benchmarks.md. Priors are of a size that an analyst would choose: under
the wide defaults many simulated data sets are degenerate, and those test little.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import bayeskit as bk
from bayeskit import likelihoods as lk
from bayeskit import priors
from bayeskit.workflow import Ranks, simulation_based_calibration

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADER = "| Model | Fits | Doubtful | Inside 90% | p | Verdict |\n|" + " --- |" * 6
ROW_COUNT = 40
PREDICTORS = ["x", *(f"w{j}" for j in range(7))]
SIMULATIONS = 200
GP_SIMULATIONS = 100
FURTHER = {
    "sigma": priors.LogNormal(-0.5, 0.5),
    "shape": priors.LogNormal(1.5, 0.5),
    "phi": priors.LogNormal(2.5, 0.5),
    "zero": priors.Beta(2, 5),
    "zoi": priors.Beta(2, 5),
    "alpha": priors.Normal(0, 3),
    "kappa": priors.LogNormal(1, 0.5),
}


def build_design() -> pd.DataFrame:
    """The responses here only show each likelihood a valid column; simulations replace them."""
    index = np.arange(ROW_COUNT)
    columns, level = np.random.default_rng(0).normal(size=(len(PREDICTORS), ROW_COUNT)), index % 3
    frame = pd.DataFrame(columns.T, columns=PREDICTORS)
    frame = frame.assign(t=index + index // 7, count=1 + index % 4, weight=1 + index % 2)
    return frame.assign(g=index % 8, y=(level + 1) / 4, level=level, hit=index % 2, entry=level / 5)


def build_regression(formula: str, likelihood: lk.Likelihood) -> bk.Regression:
    chosen = {name: FURTHER[name] for name in likelihood.parameters if name in FURTHER}
    in_force = bk.Regression(formula, likelihood).prior_draws(build_design(), draws=1).priors
    for name in in_force:
        if name.endswith(("Intercept_centered", "x")) or name.startswith(("trend(", "mo(")):
            chosen[name] = priors.Normal(0, 0.7)
        elif name.startswith(("sd(", "amplitude(")):
            chosen[name] = priors.HalfNormal(1)
        elif name == "cutpoints":
            chosen[name] = priors.Dirichlet(4)
    return bk.Regression(formula, likelihood, chosen)


def build_growth_curve() -> bk.Regression:
    locations = {"top": (5, 1), "mid": (0, 0.5), "width": (0.6, 0.1)}
    return bk.Regression(
        "y ~ top * expit((x - mid) / width)",
        priors={f"{name}_Intercept": priors.Normal(*pair) for name, pair in locations.items()}
        | dict.fromkeys(("sd", "sigma"), priors.HalfNormal(0.5)),
        parameters={"top": "~ (1 | g)", "mid": "~ (1 | g)", "width": "~ 1"},
    )


def generate_cases() -> Iterator[tuple[str, bk.Regression | bk.GP]]:
    responses = {
        "y": [
            *(lk.Normal(), lk.StudentT(), lk.LogNormal(), lk.Gamma(), lk.Weibull(), lk.Beta()),
            lk.Quantile(q=0.25),
            lk.Censored(lk.Normal(), lower=0),
            lk.Truncated(lk.Normal(), lower=0),
        ],
        "hit": [lk.Bernoulli()],
        "level": [
            *(lk.Binomial(trials=10), lk.BetaBinomial(trials=10)),
            *(lk.Poisson(), lk.NegativeBinomial()),
            *(lk.ZeroInflated(lk.Poisson()), lk.ZeroInflated(lk.NegativeBinomial())),
            *(lk.Hurdle(lk.Poisson()), lk.Hurdle(lk.NegativeBinomial())),
            *(lk.Ordered(), lk.Categorical()),
        ],
    }
    for response, kinds in responses.items():
        yield from ((repr(kind), build_regression(f"{response} ~ x", kind)) for kind in kinds)
    yield "Normal(), with (1 + x | g)", build_regression("y ~ x + (1 + x | g)", lk.Normal())
    yield "GP, Matern(nu=2.5)", bk.GP("y ~ x")
    yield "Normal(), with gp(x)", build_regression("y ~ gp(x)", lk.Normal())
    formula, rest = "y ~ " + " + ".join(PREDICTORS), build_regression("y ~ 1", lk.Normal()).priors
    for prior in (priors.Horseshoe(), priors.R2D2()):
        model = bk.Regression(formula, priors={**rest, "coefficients": prior})
        yield f"Normal(), with {type(prior).__name__}()", model
    for kind in (
        *(lk.Exponential(), lk.SkewNormal(), lk.VonMises(), lk.ZeroOneInflated(lk.Beta())),
        *(lk.Hurdle(lk.LogNormal()), lk.Hurdle(lk.Gamma())),
        *(lk.Cox(), lk.Cox(entry="entry"), lk.Censored(lk.Weibull(), upper=2, entry="entry")),
    ):
        yield repr(kind), build_regression("y ~ x", kind)
    for kind in (lk.Bernoulli(link="log"), lk.Binomial(trials=10, link="log")):
        yield repr(kind), build_regression("hit ~ x", kind)
    for term in (
        *("s(x)", "s(x, period=3)", "s(x, w0)", "s(x, by=w0)", "s(x) + s(x, by=C(hit))"),
        *("gp(x, by=C(hit))", "mo(g)"),
    ):
        yield f"Normal(), with {term}", build_regression(f"y ~ {term}", lk.Normal())
    yield "Poisson(), with s(x)", build_regression("level ~ s(x)", lk.Poisson())
    yield "Normal(), nonlinear, with (1 | g)", build_growth_curve()
    for term in ("ar(t)", "ar(t, p=2)", "ar(x)", "(1 | level) + ar(t, by=level)"):
        yield f"Normal(), with {term}", build_regression(f"y ~ x + {term}", lk.Normal())
    model = build_regression("hit ~ x", lk.Bernoulli())
    yield "Bernoulli(), with weights", replace(model, weights="count")
    yield "Bernoulli(), with sampling_weights", replace(model, sampling_weights="weight")


def format_row(name: str, result: Ranks) -> str:
    least = min(1.0, result.p_values.min() * len(result.p_values))
    coverage = ((result.ranks - 0.5).abs() < 0.45).to_numpy().mean()
    cells = (
        "`" + name.replace("|", r"\|") + "`",
        len(result.ranks),
        result.doubtful,
        f"{coverage:.1%}",
        f"{least:.3f}",
        "pass" if result.ok else f"FAIL: {result.finding}",
    )
    return "| " + " | ".join(map(str, cells)) + " |"


def record_row(row: str) -> None:
    """Replace the model's row in the table, or append one."""
    start, end = f"<!-- calibration -->\n{HEADER}\n", "<!-- /calibration -->"
    before, rest = PAGE.read_text().split(start)
    table, after = rest.split(end)
    rows = {line.split("`")[1]: f"{line}\n" for line in [*table.splitlines(), row]}
    PAGE.write_text(before + start + "".join(rows.values()) + end + after)


def main(keywords: list[str]) -> None:
    print(HEADER)
    for seed, (name, model) in enumerate(generate_cases()):
        if not keywords or any(word in name for word in keywords):
            is_gp = isinstance(model, bk.GP)
            options = {"draws": 100} if is_gp else {"draws": 1000, "chains": 2}
            count = GP_SIMULATIONS if is_gp else SIMULATIONS
            result = simulation_based_calibration(
                model, build_design(), simulations=count, seed=seed, **options
            )
            print(row := format_row(name, result), flush=True)
            record_row(row)


if __name__ == "__main__":
    main(sys.argv[1:])
