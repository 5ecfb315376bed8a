"""The migration from format 1, which stored neither the default priors nor the design.

The rules here are those of release 0.1.0. They must not follow later changes of a default.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayeskit import likelihoods, priors
from bayeskit.design import Design, Encoded, Formula, frames, pack_levels
from bayeskit.design.levels import factorise
from bayeskit.posterior import parse_formulas
from bayeskit.storage import specs
from bayeskit.storage.columns import pack_frame, unpack_frame
from bayeskit.storage.format1_design import Format1Learner, parse_format1_times


def migrate(content: Mapping[str, Any]) -> dict[str, Any]:
    """The content of a file of format 1, as that of format 2."""
    if content["kind"] == "fit":
        return _migrate_fit(content)
    return {**content, "fits": [_migrate_fit(packed) for packed in content["fits"]]}


def _migrate_fit(packed: Mapping[str, Any]) -> dict[str, Any]:
    model: Any = specs.build(packed["model"], specs.SPEC_CLASSES)
    frame = unpack_frame(packed["data"])
    for formula in parse_formulas(model):
        frame = parse_format1_times(formula, frame)
    posterior = dict(packed["state"])
    defaults: dict[str, Any]
    if packed["model"]["engine"] == "gp":
        # A GP's default priors follow from these scales by rules that have not changed.
        design, defaults = _derive_gp_design(model, frame), {}
    else:
        design, defaults = _derive_regression_defaults(model, frame)
        design["bases"] = posterior.pop("bases")
    added = {"priors": specs.describe_priors(defaults), "design": design, "posterior": posterior}
    return {**packed, "data": pack_frame(frame), **added}


def _derive_gp_design(model: Any, frame: pd.DataFrame) -> dict[str, Any]:
    formula = Formula.parse(model.formula)
    state, design, encoded = _learn_design(formula, frame, "codes")
    z = _transform_response(formula, model.likelihood, frame) - encoded.offset
    deviations = z - z.mean() if design.intercept and model.mean != "zero" else z
    return {
        "formula": state,
        "response_scale": float(np.sqrt(np.mean(deviations**2)) if np.ptp(z) else abs(z[0])) or 1.0,
        "input_scales": np.where(np.ptp(encoded.X, axis=0) > 0, encoded.X.std(axis=0), 1.0),
    }


def _derive_regression_defaults(
    model: Any, frame: pd.DataFrame
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The design, and a default prior for every name that can have one."""
    formula, likelihood = Formula.parse(model.formula), model.likelihood
    base = getattr(likelihood, "base", likelihood)
    levels = _find_response_levels(formula, likelihood, frame)
    centre, spread = 0.0, 1.0
    if base.link in ("identity", "log"):
        z = _transform_response(formula, base, frame)
        if base.link == "identity" or base.normal_scale == "log":
            centre, spread = float(z.mean()), float(z.std() or abs(z.mean()) or 1.0)
        else:
            centre = float(np.log(np.abs(z).mean() or 0.5 / len(z)))
    defaults: dict[str, Any] = {
        "sigma": priors.HalfStudentT(3, spread),
        "nu": priors.Gamma(2, 0.1),
        "shape": priors.LogNormal(1, 2),
        "phi": priors.LogNormal(1 if base.link == "log" else 2, 2),
        "zero": priors.Beta(1, 1),
    }
    defaults = {name: defaults[name] for name in likelihood.parameters if name in defaults}
    prefixes = [""]
    if likelihood.has_predictor_per_level and levels is not None:
        prefixes = [f"{level}_" for level in levels[1:]]
    noise = spread if base.link in ("identity", "log") else 2.0
    predictors = {"eta": (formula, prefixes, centre, spread, noise)}
    for name, further in likelihood.parameters.items():
        if further.formula:
            median = defaults.pop(name).quantile(0.5)
            linked = np.log(median) if further.link == "log" else np.log(median / (1 - median))
            predictors[name] = Formula.parse(further.formula), [f"{name}_"], float(linked), 1.0, 1.0

    has_cutpoints = likelihood.has_cutpoints
    formulas, statistics = {}, {}
    for parameter, (formula, prefixes, centre, spread, noise) in predictors.items():
        formulas[parameter], design, encoded = _learn_design(formula, frame, "contrasts")
        centre -= encoded.offset.mean()
        for prefix in prefixes:
            statistics[prefix] = {"centre": centre, "spread": spread, "noise": noise}
            statistics[prefix] |= _derive_statistics(design, encoded)
            defaults[f"{prefix}Intercept_centered"] = priors.Normal(centre, 2.5 * spread)
            reach = spread if design.intercept or has_cutpoints else float(np.hypot(centre, spread))
            defaults |= _derive_term_priors(design, encoded, prefix, reach)
    if has_cutpoints:
        defaults["cutpoints"] = priors.Dirichlet(1.0)
    packed_levels = None if levels is None else pack_levels(levels)
    state = {"response_levels": packed_levels, "formulas": formulas, "predictors": statistics}
    return state, defaults


def _derive_statistics(design: Design, encoded: Encoded) -> dict[str, Any]:
    smooths = zip(design.smooths, encoded.smooths, strict=True)
    return {
        "column_means": encoded.X.mean(axis=0),
        "column_scales": _compute_column_scales(encoded.X),
        "group_transforms": {f"({' + '.join(g.names)}|{g.factor})": None for g in design.groups},
        "smooth_limits": {term.label: np.array([x.min(0), x.max(0)]) for term, x in smooths},
    }


def _derive_term_priors(
    design: Design, encoded: Encoded, prefix: str, spread: float
) -> dict[str, Any]:
    matrix, scales = encoded.X, _compute_column_scales(encoded.X)
    widths = 2.5 / scales
    if len(matrix) > 2 * len(scales):
        standardised = (matrix - design.intercept * matrix.mean(axis=0)) / scales
        eigenvalues, directions = np.linalg.eigh(standardised.T @ standardised / len(matrix))
        resolved = eigenvalues > 1e-13 * eigenvalues.max(initial=1)
        inflation = directions[:, resolved] ** 2 @ (1 / eigenvalues[resolved])
        widths = np.maximum(widths, np.sqrt(inflation) / scales)
    defaults: dict[str, Any] = {}
    for name, width in zip(design.names, widths, strict=True):
        defaults[prefix + name] = priors.Normal(0, spread * width)
    for smooth, inputs in zip(design.smooths, encoded.smooths, strict=True):
        defaults[f"amplitude({prefix}{smooth.label})"] = priors.HalfStudentT(3, spread)
        for name, extent in zip(smooth.names, np.ptp(inputs, axis=0), strict=True):
            key = f"lengthscale({prefix}{smooth.label})[{name}]"
            defaults[key] = priors.LogNormal(np.log(extent / 4), 1)
    for group, rows in zip(design.groups, encoded.groups, strict=True):
        for i, scale in enumerate(_compute_column_scales(rows.Z)):
            name = group.names[i]
            defaults[f"{prefix}sd({name}|{group.factor})"] = priors.HalfStudentT(3, spread / scale)
            for other in group.names[i + 1 :]:
                defaults[f"{prefix}cor({name},{other}|{group.factor})"] = priors.LKJ(2.0)
    return defaults


def _learn_design(
    formula: Formula, frame: pd.DataFrame, categories: str
) -> tuple[dict[str, Any], Design, Encoded]:
    state = Format1Learner(formula, frame).learn_state().pack()
    design = Design.restore(formula, state, categories=categories)
    return state, design, design.encode(frame)


def _transform_response(formula: Formula, likelihood: Any, frame: pd.DataFrame) -> np.ndarray:
    assert formula.response is not None
    z = formula.response.forward(formula.response.values(frame))
    return np.log(z) if likelihood.normal_scale == "log" else z


def _find_response_levels(
    formula: Formula, likelihood: Any, frame: pd.DataFrame
) -> pd.Index | None:
    """Only the levels that occur, in sorted or categorical order."""
    assert formula.response is not None
    column = frame[formula.response.column]
    if likelihood.support is likelihoods.BINARY:
        if frames.holds_quantities(column):
            return pd.Index([0, 1])
        return pd.Index([False, True]) if column.dtype.kind == "b" else factorise(column)[1]
    return factorise(column)[1] if likelihood.has_levels else None


def _compute_column_scales(matrix: np.ndarray) -> np.ndarray:
    return np.array([x.std() if np.ptp(x) else abs(x[0]) or 1.0 for x in matrix.T])
