"""How does spending on food grow with income? Five models of Engel's households.

Writes engel.png, and the report engel.html, to the current folder.
"""

import matplotlib.pyplot as plt

import bayeskit as bk
from bayeskit import kernels, likelihoods

models = {
    "line": bk.Regression("foodexp ~ income"),
    "log-log": bk.Regression("log(foodexp) ~ log(income)", likelihood="student_t"),
    "spread": bk.Regression("foodexp ~ income", likelihoods.Normal(sigma="~ log(income)")),
    "gp": bk.GP("foodexp ~ income"),
    "network": bk.GP("log(foodexp) ~ log(income)", kernel=kernels.MLP(depth=3)),
}
comparison = bk.compare(models, bk.datasets.load("engel"), seed=1)
print(comparison)
comparison.report("engel.html")

best = comparison.ranked[0]
figure, (left, right) = plt.subplots(1, 2, figsize=(9.6, 3.5), layout="constrained")
comparison.plot(left).set_title("Five models, scored on rows they have not seen", loc="left")
comparison.fits[best].plot(ax=right).set_title(f"The leader: {best}", loc="left")
for ax in (left, right):
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig("engel.png", dpi=140)
