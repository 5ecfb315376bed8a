"""Every `.plot()` as a function. Each draws on `ax`, or on a new figure, and returns the axes."""

from bayeskit import core, priors, workflow
from bayeskit.kernels.plotting import plot_kernel as kernel
from bayeskit.plots.comparisons import comparison
from bayeskit.plots.fits import fit

roc = core.RocCurve.plot
"""`roc(curve, ax=None, *, label="")` is `bayeskit.core.RocCurve.plot`."""

precision_recall = core.PrecisionRecallCurve.plot
"""`precision_recall(curve, ax=None, *, label="")` is `bayeskit.core.PrecisionRecallCurve.plot`."""

calibration = core.CalibrationCurve.plot
"""`calibration(curve, ax=None, *, label="")` is `bayeskit.core.CalibrationCurve.plot`."""

confusion = core.ConfusionMatrix.plot
"""`confusion(matrix, ax=None)` is `bayeskit.core.ConfusionMatrix.plot`."""

prior = priors.Prior.plot
"""`prior(prior, ax=None)` is `bayeskit.priors.Prior.plot`."""

check = workflow.Check.plot
"""`check(check, ax=None)` is `bayeskit.workflow.Check.plot`."""

checklist = workflow.Checklist.plot
"""`checklist(checklist, ax=None)` is `bayeskit.workflow.Checklist.plot`."""

__all__ = [
    "calibration",
    "check",
    "checklist",
    "comparison",
    "confusion",
    "fit",
    "kernel",
    "precision_recall",
    "prior",
    "roc",
]
