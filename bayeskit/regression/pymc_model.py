"""A regression as a PyMC model whose variables have the names and dimensions of `fit.idata`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayeskit.datatree import cast_response, escape_name
from bayeskit.design import Response, as_frame
from bayeskit.design.frames import refuse_rows
from bayeskit.maths import Value
from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.datatree import collect_indices
from bayeskit.regression.model_data import ModelData, list_arrays, map_arrays, replace_arrays
from bayeskit.regression.pymc_graph import create_variable, evaluate_predictors
from bayeskit.regression.series.draws import ProcessDraws
from bayeskit.regression.terms.ar import standardize_residuals
from bayeskit.regression.terms.base import Arrays, Values
from bayeskit.regression.terms.fixed import Slopes

_BINARY_STEPS = {"add": pt.add, "multiply": pt.mul, "power": pt.pow}


class PyMCModel(pm.Model):
    """What `Regression.to_pymc` returns: a `pm.Model` that can encode new rows."""

    _bound_model: BoundRegression

    def encode_data(self, new: object) -> Arrays:
        """Encode rows with the model's levels, knots and scalings, for `pm.set_data`.

        Parameters
        ----------
        new : data frame or dict of columns
            The rows. Without the response column, the observed values are set to 0.

        Returns
        -------
        dict of ndarray
            The value of each data variable.
        """
        if term := self._bound_model.autocorrelation:
            raise ValueError(f"{term.name} ties the model to its rows. Forecast with fit.predict.")
        data = _encode_rows(self._bound_model, as_frame(new))
        return {name: array for name, array in _name_arrays(self._bound_model, data) if array.size}


def build_pymc_model(bound_model: BoundRegression, frame: pd.DataFrame) -> PyMCModel:
    """Build the non-centred model, with a `pm.Data` variable for each array of the rows."""
    indices = collect_indices(bound_model)
    dims = {name: escape_name(str(index.name)) for name, index in indices.items()}
    with PyMCModel(coords={dims[name]: list(index) for name, index in indices.items()}) as model:
        model._bound_model = bound_model
        model.add_coord("row", length=len(frame))
        rows = _encode_rows(bound_model, frame)
        data = _declare_data(bound_model, rows)
        constants = {term: map_arrays(pt.as_tensor, term.constants) for term in bound_model.terms}
        values = {
            v.name: create_variable(escape_name(v.name), v.prior, v.shape, dims.get(v.name))
            if v.size
            else pt.zeros(0)
            for v in bound_model.variables
        }
        totals, weights, _ = evaluate_predictors(bound_model, values, data, constants, {})
        derived = weights | _report_derived_values(bound_model, values | weights)
        for name, value in derived.items():
            if name not in values:
                pm.Deterministic(escape_name(name), value, dims=dims.get(name))
        if bound_model.autocorrelation:
            _declare_series(bound_model, totals, data.y, rows, values)
        else:
            _declare_response(bound_model, totals, data.y, data.counts)
    return model


def _encode_rows(bound_model: BoundRegression, frame: pd.DataFrame) -> ModelData:
    """Return the response on its own scale, and uncentred design matrices."""
    data = bound_model.encode_features(frame)
    for slopes in bound_model.select_terms(Slopes):
        data = data.replace_features(slopes, X=data.features[slopes].X + slopes.origin)
    for term in bound_model.group_terms:
        is_new = term.get_codes(data) >= term.level_count
        fault = f"The PyMC model has no effect for the level of {term.grouping.factor!r}"
        refuse_rows(is_new, frame.index, fault, "Use fit.predict for new groups.")
    if column := bound_model.weight_column:
        frame = frame if column.name in frame else frame.assign(**{column.name: column.scale})
        data = data._replace(counts=column.read(frame).values)
    has_response = bound_model.response.column in frame
    y = bound_model.encode_response(frame)[0].values if has_response else np.zeros(len(frame))
    return data._replace(y=cast_response(y, bound_model.likelihood, bound_model.labels))


def _name_arrays(bound_model: BoundRegression, data: ModelData) -> Iterator[tuple[str, np.ndarray]]:
    names = [name for term in bound_model.terms for name in term.name_features(data.features[term])]
    names = [f"{bound_model.response.column}.observed", *names]
    names += [f"{column.name}.weights"] if (column := bound_model.weight_column) else []
    return zip(map(escape_name, names), list_arrays(data), strict=True)


def _declare_data(bound_model: BoundRegression, data: ModelData) -> ModelData:
    variables = [
        pm.Data(name, array, dims=("row", f"{name}_dim")[: array.ndim])
        if array.size
        else pt.zeros((1, 0))
        for name, array in _name_arrays(bound_model, data)
    ]
    data = replace_arrays(data, variables)
    for term in bound_model.select_terms(Slopes):
        data = data.replace_features(term, X=data.features[term].X - term.origin)
    return data


def _report_derived_values(bound_model: BoundRegression, values: Values) -> dict[str, Value]:
    """Return the group effects, and the summary's rows except the entries of slope vectors."""
    reported = bound_model.report_summary(values) | bound_model.report_effects(values)
    slope_names = {label for term in bound_model.select_terms(Slopes) for label in term.labels}
    return {name: value for name, value in reported.items() if name not in slope_names}


def _declare_response(
    bound_model: BoundRegression, totals: list[Value], observed: Value, weights: Value
) -> None:
    """Declare the response on the untransformed scale, on which a fit is scored."""
    likelihood, labels, response = bound_model.likelihood, bound_model.labels, bound_model.response
    is_vector = [
        predictor.parameter in ("cutpoints", "baseline") for predictor in bound_model.predictors
    ]

    def evaluate_log_density(y: Value, weights: Value, *totals: Value) -> Value:
        arguments = bound_model.compute_arguments([total.ravel() for total in totals])
        if labels:
            y = (y[..., None] > labels.scores[:-1]).sum(axis=-1)
        modelled, log_jacobian = _transform_response(response, y.astype("float64"))
        return weights * (likelihood.log_density(modelled, **arguments) + log_jacobian)

    def draw_response(
        _: np.ndarray, *totals: np.ndarray, rng: np.random.Generator, size: Any
    ) -> np.ndarray:
        columns = [np.reshape(total, (-1, 1)) for total in totals]
        arguments = bound_model.compute_arguments(columns)
        y = likelihood.sample(rng, columns[0].shape, **arguments).ravel()
        y = labels.scores[y.astype(int)] if labels else response.inverse(y)
        return y.astype(observed.dtype)

    zeros = pt.zeros_like(totals[0])
    pm.CustomDist(
        escape_name(response.column),
        zeros + (1 if weights is None else weights),
        *(total if flag else total + zeros for total, flag in zip(totals, is_vector, strict=True)),
        logp=evaluate_log_density,
        random=draw_response,
        signature=",".join("(k)" if flag else "()" for flag in [False, *is_vector]) + "->()",
        dtype=observed.dtype,
        class_name=type(likelihood).__name__,
        observed=observed,
        shape=zeros.shape,
        dims="row",
    )


def _declare_series(
    bound_model: BoundRegression,
    totals: list[Value],
    observed: Value,
    rows: ModelData,
    values: Values,
) -> None:
    """Declare a response with autocorrelated residuals, as one multivariate variable."""
    term, likelihood, response = (
        bound_model.autocorrelation,
        bound_model.likelihood,
        bound_model.response,
    )
    assert term is not None
    past_rows = map_arrays(pt.as_tensor, term.find_past_rows(rows))
    timeline = term.build_timeline(rows.features[term])

    def evaluate_log_density(y: Value, eta: Value, sigma: Value, partials: Value) -> Value:
        modelled, log_jacobian = _transform_response(response, y)
        arguments = {"eta": eta, "sigma": sigma}
        residuals = standardize_residuals(likelihood, modelled, arguments)
        named = {variable.name: partials[i] for i, variable in enumerate(term.variables)}
        arguments = term.condition_graph(named, residuals, arguments, past_rows)
        return (likelihood.log_density(modelled, **arguments) + log_jacobian).sum()

    def draw_response(*parameters: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        eta, sigma, partials = parameters
        residuals = ProcessDraws(list(partials[:, None])).simulate(timeline, rng)[:, 0]
        return response.inverse(likelihood.transform.inverse(eta + sigma * residuals))

    arguments = bound_model.compute_arguments(totals)
    pm.CustomDist(
        escape_name(response.column),
        *(arguments[name] + pt.zeros_like(observed) for name in ("eta", "sigma")),
        pt.stack(term.get_partials(values)),
        logp=evaluate_log_density,
        random=draw_response,
        signature="(n),(n),(p)->(n)",
        class_name="Autoregressive",
        observed=observed,
        dims="row",
    )


def _transform_response(response: Response, y: Value) -> tuple[Value, Value]:
    """Return `response.forward(y)` and its log Jacobian as graphs."""
    if response.is_identity:
        return y, 0.0
    z = y
    for step, constant in response.steps:
        z = _BINARY_STEPS[step](z, constant) if step in _BINARY_STEPS else getattr(pm.math, step)(z)
    return z, pt.log(abs(pt.grad(z.sum(), y)))
