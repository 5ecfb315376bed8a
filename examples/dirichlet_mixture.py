"""How many kinds of penguin do flipper lengths show? A Dirichlet-process mixture in PyMC.

The model never sees the species. Its components have no fixed order, so everything reported here
is unchanged by relabelling them.
"""

import arviz as az
import numpy as np
import pymc as pm
from scipy import stats

import bayeskit as bk
from bayeskit.processes import ChineseRestaurant, DirichletProcess

COMPONENTS = 10
CONCENTRATION = 1.0

penguins = bk.datasets.load("penguins").dropna(subset="flipper_length_mm")
length = penguins["flipper_length_mm"].to_numpy(float)

kept = DirichletProcess(CONCENTRATION).expected_weights(COMPONENTS).sum()
clusters = ChineseRestaurant(CONCENTRATION).expected_tables(len(length))
print(f"The prior expects {clusters:.1f} clusters among {len(length)} birds, most of them tiny.")
print(f"The first {COMPONENTS} sticks hold {kept:.1%} of its mass, so the rest are cut off.\n")

# Lengths are whole millimetres, so each distinct value is scored once and counted.
values, which, counts = np.unique(length, return_inverse=True, return_counts=True)
with pm.Model():
    weight = pm.StickBreakingWeights("weight", alpha=CONCENTRATION, K=COMPONENTS - 1)
    centre = pm.Normal("centre", length.mean(), length.std(), shape=COMPONENTS)
    spread = pm.LogNormal("spread", np.log(length.std() / 2), 0.3, shape=COMPONENTS)
    mixture = pm.NormalMixture.dist(weight, centre, spread)
    pm.Potential("lengths", counts @ pm.logp(mixture, values))
    trace = pm.sample(chains=4, target_accept=0.95, random_seed=1, progressbar=False)

w, mu, sd = (trace.posterior[name].to_numpy() for name in ("weight", "centre", "spread"))
parts = w[..., None] * stats.norm.pdf(values, mu[..., None], sd[..., None])
density = parts.sum(axis=2)  # chains, draws, values
r_hat = max(float(az.rhat(density[..., j])) for j in range(len(values)))
divergences = int(trace.sample_stats["diverging"].sum())
print(f"Largest R-hat of the fitted density: {r_hat:.3f}. Divergences: {divergences}.\n")

large = (w > 0.05).sum(axis=-1).ravel()
for number, times in zip(*np.unique(large, return_counts=True), strict=True):
    print(f"P({number} components above 5%) = {times / large.size:.2f}")

membership = (parts / density[:, :, None]).reshape(-1, len(values))
together = (membership.T @ membership / large.size)[np.ix_(which, which)]
species = penguins["species"].to_numpy()
print("\nThe probability that two birds share a component:")
for a in np.unique(species):
    cells = (
        f"{b} {together[species == a][:, species == b].mean():.2f}" for b in np.unique(species)
    )
    print(f"{a:>10} with", ", ".join(cells))
