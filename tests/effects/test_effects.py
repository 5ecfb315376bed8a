import numpy as np

import bayeskit as bk


def test_effect_of_further_parameter_category(rng):
    x, site = rng.normal(size=60), np.arange(60) % 3
    model = bk.Regression("y ~ x", bk.likelihoods.Normal(sigma="~ C(site)"))
    fit = model.fit({"x": x, "site": site, "y": rng.normal(x, 1 + site)}, seed=1)
    table, draws = fit.effect("site", at={"x": 2}), fit.posterior
    assert table.index.tolist() == [0, 1, 2]
    np.testing.assert_allclose(table["mean"], (draws["Intercept"] + 2 * draws["x"]).mean())


def test_slash_in_group_name_is_escaped(rng):
    data = {"a/b": np.arange(40) % 4, "y": rng.normal(size=40)}
    posterior = bk.Regression("y ~ (1 | `a/b`)").fit(data, seed=1).idata["posterior"]
    assert posterior["(1|a÷b)"].dims == ("chain", "draw", "a÷b_level")
