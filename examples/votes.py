"""What predicts a vote? Three logistic regressions, with their out-of-sample accuracy."""

import bayeskit as bk

voters = bk.datasets.load("anes96")
formulas = {
    "background": "vote ~ age + educ + income",
    "ideology": "vote ~ selfLR + ClinLR + DoleLR",
    "and party": "vote ~ selfLR + ClinLR + DoleLR + PID",
}
models = {name: bk.Regression(formula, "bernoulli") for name, formula in formulas.items()}
comparison = bk.compare(models, voters, seed=1)
print(comparison, comparison.measures().T.round(3).to_string(), sep="\n\n")

best = comparison.fits[comparison.ranked[0]]
print(f"\nChecks of the best\n\n{best.check()}")
print("\nThe chance of a vote for Dole, as a strong Republican against as a strong Democrat\n")
print(best.contrast({"PID": 6}, {"PID": 0}).round(3))
