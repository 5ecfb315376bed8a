"""Each likelihood, kind of term and use of a fit, on simulated data, beside Bambi where it can."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import arviz as az
import bambi
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

import bayeskit as bk
from bayeskit import likelihoods as lk
from bayeskit import priors
from benchmarks import bambi_peer
from benchmarks.harness import Row, time_call

RIGHT = "x1 + x2 + x3 + x4"

# By likelihood: ours, the response column, then Bambi's family and, if it differs, its left side.
LIKELIHOODS = {
    "student_t": ("student_t", "real", "t"),
    "lognormal": ("lognormal", "positive", "gaussian", "log(positive)"),
    "gamma": ("gamma", "positive", "gamma"),
    "weibull": ("weibull", "positive", "weibull"),
    "beta": ("beta", "share", "beta"),
    "quantile": (lk.Quantile(0.5), "real", "asymmetriclaplace"),
    "probit": (lk.Bernoulli(link="probit"), "yes", "bernoulli"),
    "binomial": (lk.Binomial("n"), "wins", "binomial", "p(wins, n)"),
    "beta_binomial": (lk.BetaBinomial("n"), "wins", "beta_binomial", "p(wins, n)"),
    "poisson": ("poisson", "visits", "poisson"),
    "zero_inflated_poisson": ("zero_inflated_poisson", "visits", "zero_inflated_poisson"),
    "hurdle_poisson": ("hurdle_poisson", "visits", "hurdle_poisson"),
    "ordered": ("ordered", "grade", "cumulative"),
    "categorical": ("categorical", "grade", "categorical"),
    "censored": (lk.Censored("normal", 0), "floored", "gaussian", "censored(floored, side)"),
}
LINKS = {"gamma": "log", "probit": "probit"}


def simulate_data(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x1", "x2", "x3", "x4"])
    eta = (0.4 + data @ [0.5, -0.3, 0.2, 0]).to_numpy()
    real, p, g = eta + rng.standard_t(5, n), expit(eta), rng.integers(n // 20, size=n)
    share = rng.beta(8 * p, 8 * (1 - p))
    return data.assign(
        real=real,
        positive=rng.gamma(3, np.exp(eta) / 3),
        share=share,
        yes=rng.binomial(1, p),
        n=12,
        wins=rng.binomial(12, share),
        visits=rng.poisson(np.exp(eta)) * (rng.random(n) > 0.2),
        grade=pd.cut(real, [-np.inf, -0.5, 0.5, 1.5, np.inf], labels=list("wxyz")),
        floored=real.clip(0),
        side=np.where(real < 0, "left", "none"),
        g=g.astype(str),
        grouped=rng.poisson(np.exp(eta + rng.normal(0, 0.5, n)[g])),
        wavy=rng.poisson(np.exp(1 + np.sin(2 * data.x1))),
    )


def time_fit(
    case: str, model: bk.Regression, data: pd.DataFrame, *peer: Any, **options: Any
) -> Row:
    model.fit(data, seed=0)
    ours, fit = time_call(partial(model.fit, data, seed=1))
    case, note = f"Fit, {case}, {len(data):,} rows", f"least ESS {fit.diagnostics.ess_bulk:.0f}"
    if not peer:
        return Row(case, ours, note=note)
    seconds, _, idata = bambi_peer.fit(peer[0], data, peer[1], **options)
    return Row(case, ours, seconds, "Bambi", f"{note} and {bambi_peer.least_ess(idata):.0f}")


def time_likelihoods(n: int) -> Iterator[Row]:
    data, larger = simulate_data(n), simulate_data(10 * n)
    for name, (likelihood, column, family, *left) in LIKELIHOODS.items():
        model = bk.Regression(f"{column} ~ {RIGHT}", likelihood)
        formula = f"{left[0] if left else column} ~ {RIGHT}"
        row = time_fit(name, model, data, formula, family, link=LINKS.get(name))
        growth = time_call(partial(model.fit, larger, seed=1))[0] / row.ours
        note = f"{row.note}; ten times the rows take {growth:.1f} times as long"
        yield Row(row.case, row.ours, row.peer, row.peer_name, note)


def time_terms(n: int) -> Iterator[Row]:
    data, formula = simulate_data(n), f"real ~ {RIGHT}"
    model = bk.Regression(formula, lk.Normal(sigma="~ x1"))
    yield time_fit(
        "a formula for sigma", model, data, bambi.Formula(formula, "sigma ~ x1"), "gaussian"
    )
    formula = f"grouped ~ {RIGHT} + (1|g)"
    yield time_fit("Poisson in groups", bk.Regression(formula, "poisson"), data, formula, "poisson")
    # No peer: Bambi 0.21's hsgp() fails with PyMC 6.5.
    yield time_fit("Poisson with gp()", bk.Regression("wavy ~ gp(x1)", "poisson"), data)
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 41))).add_prefix("x")
    wide["x0"] += 2 * wide.x1 - wide.x2
    for prior in (priors.Horseshoe(), priors.R2D2()):
        model = bk.Regression(
            "x0 ~ " + " + ".join(wide.columns[1:]), priors={"coefficients": prior}
        )
        yield time_fit(f"{type(prior).__name__} on 40 columns", model, wide)


def time_fit_methods(n: int, output_directory: Path) -> Iterator[Row]:
    data, formula = simulate_data(n), f"real ~ {RIGHT}"
    fit = bk.Regression(formula).fit(data, seed=1)
    _, model, idata = bambi_peer.fit(formula, data, "gaussian")

    def compute_peer_interval(new: pd.DataFrame) -> Any:
        draws = model.predict(idata, kind="response", data=new, inplace=False)
        group = "predictions" if "predictions" in draws else "posterior_predictive"
        return draws[group]["real"].quantile([0.05, 0.95], ("chain", "draw"))

    for new in (data[:10], simulate_data(10 * n)):
        ours = time_call(lambda new=new: fit.predict(new).interval(0.9), 2)[0]
        peer = time_call(partial(compute_peer_interval, new), 2)[0]
        yield Row(f"Predict {len(new):,} rows with intervals", ours, peer, "Bambi")
    yield Row(
        "Summary",
        time_call(fit.summary, 3)[0],
        time_call(partial(az.summary, idata), 3)[0],
        "ArviZ",
    )
    peer = time_call(partial(bambi.interpret.predictions, model, idata, "x1"), 2)[0]
    yield Row("Effect along a predictor", time_call(partial(fit.effect, "x1"), 2)[0], peer, "Bambi")
    for case, job in (
        ("Contrast", partial(fit.contrast, {"x1": 1}, {"x1": 0})),
        ("Ten folds", fit.kfold),
        (f"Leave out each of {data.g.nunique()} groups", partial(fit.logo, "g")),
        ("Leave-future-out", fit.lfo),
        ("The quick checks", fit.check),
        ("Plot", lambda: (fit.plot(), plt.savefig(output_directory / "fit.png"))),
    ):
        yield Row(f"{case}, {n:,} rows", time_call(job)[0])
    comparison = bk.compare([formula, "real ~ x1"], data, seed=1)
    yield Row(
        "Report on two models",
        time_call(partial(comparison.report, output_directory / "report.html"))[0],
    )

    data.to_csv(csv := output_directory / "data.csv", index=False)
    for case, arguments in (
        ("compare, two formulas", ["compare", csv, formula, "real ~ x1"]),
        ("fit", ["fit", csv, formula, "--save", output_directory / "fit.bk"]),
        ("predict", ["predict", output_directory / "fit.bk", csv]),
    ):
        command = [sys.executable, "-m", "bayeskit", *arguments]
        seconds = time_call(partial(subprocess.run, command, check=True, capture_output=True))[0]
        yield Row(f"bayeskit {case}, {n:,} rows", seconds, note="a new process")


def rows(n: int = 1000) -> Iterator[Row]:
    warnings.filterwarnings("ignore", module="bambi")
    yield from time_likelihoods(n)
    yield from time_terms(n)
    with tempfile.TemporaryDirectory() as output_directory:
        yield from time_fit_methods(n, Path(output_directory))
