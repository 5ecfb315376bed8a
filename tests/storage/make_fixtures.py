"""`make_fixtures.py DIRECTORY [NAME ...]` saves fits, and the results that each gave when fitted.

format1/ was written by commit 21e9b55. Never regenerate the fixtures of a released format.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayeskit as bk
from bayeskit import kernels, likelihoods, priors


def record_results(result):
    """Return the predictions, priors and scores of a fit or a comparison, as JSON values."""
    if isinstance(result, bk.Comparison):
        return {
            "models": list(result.table.index),
            "table": result.table[["elpd", "se", "dse", "weight"]].to_numpy().tolist(),
            "pointwise": result.pointwise.to_numpy().tolist(),
            "fits": {name: record_results(fit) for name, fit in result.fits.items()},
        }
    rows = result.data.iloc[::7]
    predictive = result.predict(rows)
    has_levels = result.observed.labels is not None
    summary = result.summary()
    results = {
        "priors": {name: [type(p).__name__, p.values] for name, p in result.priors.items()},
        "summary": dict(zip(summary.index, summary["mean"], strict=True)),
        "prediction": (predictive.probabilities.to_numpy() if has_levels else predictive.mean),
        "log_density": predictive.log_density(rows[result.observed.name].to_numpy()),
        "elpd": float(result.loo(repair=False).elpd),
    }
    if has_levels:
        results["levels"] = [str(level) for level in predictive.probabilities.columns]
    if "|" in result.model.formula:
        results["group_effects"] = result.group_effects()["mean"].to_numpy()
        results["typical"] = result.predict_mean(rows, groups="typical").mean
    return json.loads(json.dumps(results, default=np.ndarray.tolist))


def simulate_data():
    rng, row_count = np.random.default_rng(1), 48
    x, z = rng.normal(10, 2, row_count), rng.uniform(0, 5, row_count)
    group = np.arange(row_count) % 4
    signal = 0.3 * (x - 10) + 0.4 * (group - 1.5)
    y = 5 + signal + rng.normal(0, 0.5, row_count)
    duration = np.exp(2 + signal + rng.normal(0, 0.5, row_count))
    grade = pd.cut(y, [-np.inf, 4.5, 5.5, np.inf], labels=["low", "mid", "high"])
    day = pd.Timestamp("2020-02-10 03:00") + pd.to_timedelta(np.arange(row_count), unit="D")
    columns = {
        "x": x,
        "z": z,
        "y": y,
        "g": np.array(list("dacb"))[group],
        "block": np.arange(row_count) // 24,
        "flag": rng.random(row_count) < 0.5,
        "se": rng.uniform(0.4, 0.8, row_count),
        "exposure": rng.uniform(1, 20, row_count),
        "count": rng.poisson(np.exp(1 + signal)) * (rng.random(row_count) < 0.8),
        "successes": rng.binomial(20, 1 / (1 + np.exp(2 - signal))),
        "share": 1 / (1 + np.exp(6 - y)),
        "outcome": np.where(y + rng.normal(0, 1, row_count) > 5, "yes", "no"),
        "duration": np.minimum(duration, 12),
        "alive": (duration > 12).astype(int),
        "failed": (duration <= 12).astype(int),
        "status": 2 * (duration > 12),
        "floored": np.maximum(y, 5),
        "grade": grade,
        "unordered_grade": grade.astype(str).astype("category"),
        "sparse_grade": grade.set_categories(["low", "fair", "mid", "high"]),
        "dose": np.where(np.arange(row_count) % 2, z, 0),
        "rounded": np.where(group % 2, 0.3, 0.1 + 0.2),
        "constant": 14.66,
        "day": day,
        "tokyo": day.tz_localize("Asia/Tokyo"),
        "name": [f"person {chr(65 + i // 2)}" for i in range(row_count)],
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(100, 100 + row_count, name="id"))


def build_models():
    regression, gp = bk.Regression, bk.GP
    censored = likelihoods.Censored
    fixed_priors = {"Intercept": priors.Normal(2, 3), "g": priors.Normal(0, 1)}
    group_priors = {"sd(x|g)": priors.HalfStudentT(3, 0.5), "cor(1,x|g)": priors.LKJ(3)}
    return {
        "factors": regression("y ~ x * g + flag + C(block, reference=1)"),
        "transforms": regression("log(y) ~ scale(x) + center(z) + I(z**2) + log(exposure)"),
        "splines": regression("y ~ poly(x, 2) + bs(z, df=4) + cr(exposure, df=3) + cc(se, df=3)"),
        "tied_knots": regression("y ~ bs(dose, df=5)"),
        "constant_columns": regression("y ~ x + rounded + scale(constant)"),
        "dates": regression('y ~ day + I(tokyo >= "2020-03-01") + I(grade >= "mid")'),
        "no_intercept": regression("y ~ 0 + g + x"),
        "given_priors": regression("y ~ x + g", priors=fixed_priors),
        "wide": regression("y ~ x + name"),
        "horseshoe": regression("y ~ x + z + g", priors={"coefficients": priors.Horseshoe(1)}),
        "r2d2": regression("y ~ x + z + g", priors={"coefficients": priors.R2D2()}),
        "group_intercepts": regression("y ~ x + (1|g)"),
        "group_slopes": regression("y ~ x + (x|g)"),
        "group_dates": regression("y ~ day + (day|g)"),
        "group_priors": regression("y ~ x + (x|g)", priors=group_priors),
        "group_independent": regression("y ~ x + (day||g)"),
        "group_nested": regression("y ~ x + (1|g/block)"),
        "smooth": regression("y ~ g + gp(x)"),
        "known_sigma": regression("y ~ x", likelihoods.Normal(sigma="se")),
        "modelled_sigma": regression("y ~ x", likelihoods.Normal(sigma="~ z + flag")),
        "log_link": regression("y ~ x", likelihoods.Normal(link="log")),
        "student_t": regression("y ~ x", "student_t"),
        "quantile": regression("y ~ x", likelihoods.Quantile(q=0.8)),
        "gamma": regression("duration ~ x", "gamma"),
        "beta": regression("share ~ x", "beta"),
        "bernoulli": regression("outcome ~ x", "bernoulli"),
        "binomial": regression("successes ~ x", likelihoods.Binomial(20, link="probit")),
        "beta_binomial": regression("successes ~ x", likelihoods.BetaBinomial(20)),
        "poisson": regression("count ~ x + offset(log(exposure))", "poisson"),
        "zero_inflated": regression("count ~ x", "zero_inflated_negative_binomial"),
        "hurdle": regression("count ~ x", likelihoods.Hurdle("poisson", zero="~ z")),
        "ordered": regression("grade ~ x", "ordered"),
        "ordered_alphabetically": regression("unordered_grade ~ x", "ordered"),
        "ordered_unused_level": regression("sparse_grade ~ x", "ordered"),
        "categorical": regression("grade ~ x", "categorical"),
        "censored": regression("duration ~ x", censored("weibull", right="alive")),
        "censored_codes": regression("duration ~ x", censored("weibull", right="status")),
        "tobit": regression("floored ~ x", censored("normal", lower=5)),
        "truncated": regression("duration ~ x", likelihoods.Truncated("lognormal", upper=13)),
        "frequencies": regression("y ~ x", weights="successes"),
        "survey": regression("y ~ x", sampling_weights="exposure"),
        "autocorrelated": regression("y ~ x + ar(day)"),
        "nonlinear": regression(
            "y ~ top * x / (half + x)",
            parameters={"top": "~ g", "half": "~ 1"},
            priors={"top_Intercept": priors.Normal(10, 5), "half_Intercept": priors.HalfNormal(20)},
        ),
        "penalised": regression("y ~ s(x) + s(z, by=flag)"),
        "monotonic": regression("count ~ mo(grade)", priors={"sigma": priors.Normal(1, 2)}),
        "cox": regression("duration ~ x", likelihoods.Cox(event="failed")),
        "gp_vecchia": gp("y ~ x + z", kernels.Matern(ard=False)),
        "gp_importance": gp("y ~ x + g"),
        "gp_map": gp("log(y) ~ x + z", kernels.RBF() + kernels.Linear(columns="x"), mean="linear"),
        "gp_inducing": gp("duration ~ x", likelihood="lognormal"),
        "gp_nuts": gp("y ~ x", kernels.RBF()),
        "gp_known_sigma": gp("y ~ x", likelihood=likelihoods.Normal(sigma="se")),
        "gp_map_periodic": gp("y ~ day", kernels.Periodic() * kernels.RationalQuadratic()),
        "gp_map_mixture": gp("y ~ z", kernels.SpectralMixture(2), mean="zero"),
        "gp_map_mlp": gp("y ~ x + rounded", kernels.MLP(), priors={"sigma": priors.HalfNormal(1)}),
    }


def fit_model(name, model, data):
    if isinstance(model, bk.Regression):
        return model.fit(data, draws=100, chains=2, seed=1)
    if name == "gp_nuts":
        from unittest.mock import patch

        # NUTS is the fallback for an importance sampler that reports failure.
        with patch("bayeskit.inference.importance.Weights.is_reliable", return_value=False):
            return model.fit(data, inference="bayes", draws=100, seed=1)
    if name == "gp_vecchia":
        return model.fit(data, solver="vecchia", seed=1)
    inference = "map" if name.startswith("gp_map") else "auto"
    inducing = 12 if name == "gp_inducing" else "auto"
    return model.fit(data, inference=inference, inducing=inducing, draws=100, seed=1)


def compare_models(name, data):
    models = {"line": bk.Regression("y ~ x"), "log": bk.Regression("log(y) ~ x + g")}
    options = {
        "comparison_loo": {},
        "comparison_kfold": {"cv": "kfold", "k": 3},
        "comparison_logo": {"cv": "logo", "group": "block"},
        "comparison_lfo": {"cv": "lfo", "time": "day", "start": 44},
    }[name]
    if name == "comparison_loo":
        models["gp"] = bk.GP("y ~ x")
    return bk.compare(models, data, draws=100, chains=2, seed=1, n_jobs=1, **options)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    directory, data, models = Path(sys.argv[1]), simulate_data(), build_models()
    comparisons = [f"comparison_{cv}" for cv in ("loo", "kfold", "logo", "lfo")]
    for name in sys.argv[2:] or [*models, *comparisons]:
        model = models.get(name)
        result = fit_model(name, model, data) if model else compare_models(name, data)
        result.save(directory / f"{name}.bk")
        (directory / f"{name}.json").write_text(json.dumps(record_results(result)) + "\n")
        print(name, flush=True)
