"""Model checks for any fit, each with a finding, advice and a plot."""

from bayeskit.workflow.calibration import LooPit, Residuals, loo_pit, residuals
from bayeskit.workflow.checklist import Checklist, check
from bayeskit.workflow.replication import Replication, posterior_predictive, prior_predictive
from bayeskit.workflow.result import Check, NotApplicableError
from bayeskit.workflow.sensitivity import Sensitivity, prior_sensitivity
from bayeskit.workflow.simulation import Ranks, simulation_based_calibration

__all__ = [
    "Check",
    "Checklist",
    "LooPit",
    "NotApplicableError",
    "Ranks",
    "Replication",
    "Residuals",
    "Sensitivity",
    "check",
    "loo_pit",
    "posterior_predictive",
    "prior_predictive",
    "prior_sensitivity",
    "residuals",
    "simulation_based_calibration",
]
