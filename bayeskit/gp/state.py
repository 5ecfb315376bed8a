"""The result of inference as arrays and JSON values, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeskit.gp.inference import InferenceResult
from bayeskit.gp.loo import LeaveOneOut, LooScores
from bayeskit.gp.solvers.inducing import InducingSolver
from bayeskit.gp.solvers.vecchia import VecchiaSolver
from bayeskit.gp.target import Target
from bayeskit.inference.diagnostics import Diagnostics
from bayeskit.inference.optimization import Mode


def capture_result(result: InferenceResult, loo: LeaveOneOut) -> dict[str, Any]:
    state = {
        "diagnostics": result.diagnostics.state(),
        "method": result.method,
        "points": result.points,
        "mode_points": np.array([mode.point for mode in result.modes]),
        "mode_values": np.array([mode.value for mode in result.modes]),
        "mode_covariances": np.array([mode.covariance for mode in result.modes]),
        **result.target.solver.capture_state(),
    }
    # The weighted draws behind these scores are large, and nothing else needs them.
    if result.method == "importance" and (scores := loo.scores):
        state |= {
            "loo_scores": scores.elpd,
            "loo_methods": scores.methods.tolist(),
            "loo_pareto_k": scores.pareto_k,
        }
    return state


def restore_result(state: Mapping[str, Any], exact: Target) -> InferenceResult:
    solver = InducingSolver.restore(exact.solver, state) or VecchiaSolver.restore(
        exact.solver, state
    )
    target = Target(solver or exact.solver, exact.space)
    fields = (state[key] for key in ("mode_points", "mode_values", "mode_covariances"))
    modes = list(map(Mode, *fields, strict=True))
    diagnostics = Diagnostics.restore(state["diagnostics"])
    return InferenceResult(state["method"], target, modes, state["points"], diagnostics)


def restore_loo_scores(state: Mapping[str, Any], loo: LeaveOneOut) -> None:
    if "loo_scores" in state:
        methods = np.array(state["loo_methods"])
        loo.scores = LooScores(state["loo_scores"], methods, state["loo_pareto_k"])
