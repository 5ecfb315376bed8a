"""The graph of a model's log density, as it is sampled."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.scalar import ScalarType
from pytensor.scalar.math import GammaLn

from bayeskit.maths import Value
from bayeskit.priors import Prior
from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.model_data import ModelData, list_arrays, replace_arrays
from bayeskit.regression.predictors import Linear
from bayeskit.regression.terms.ar import PastRows, standardize_residuals
from bayeskit.regression.terms.base import FreeVariable, LatentTerm, Term


class Patterns(NamedTuple):
    """The distinct combinations of a count response with its known parameters, and each row's."""

    inverse_indices: Value
    columns: tuple[Value, ...]


class Recentring(NamedTuple):
    """A latent term's `Quadratic`, and the result of its `compute_information`."""

    gradient: Value
    curvature: Value
    information: Any
    couplings: tuple[Value, ...]


class Scaling(NamedTuple):
    """The global variables' deviations d from the centre are divided by the square root of their
    relative precision, 1 - shares + shares exp(slopes · d).

    Variables that have a share have zero columns in `slopes`, so the Jacobian is triangular.
    """

    shares: Value
    """The likelihood's share of each variable's precision at the centre."""
    slopes: Value


class GraphInputs(NamedTuple):
    """Everything that varies between the models that share a compiled graph."""

    data: ModelData
    cell_indices: Value
    """Each row's index into the features of the nonlinear parameters, or None for its own."""
    patterns: Patterns | None
    precomputed: dict[str, Any]
    """Arguments of the log density that depend on the data alone."""
    past_rows: PastRows | None
    constants: dict[Term, Any]
    recentrings: dict[LatentTerm, Recentring]
    priors: dict[FreeVariable, tuple[dict[str, Value], Value]]
    """The fields of each variable's prior, and its size."""
    centre: Value
    basis: Value
    scaling: Scaling | None


def build_sampled_graph(
    bound_model: BoundRegression, arrays: GraphInputs
) -> tuple[list[Value], list[Value]]:
    """Return the graph's inputs (z, then `arrays` as scalars or transposes) and its outputs.

    The outputs are the log density at z, its gradient, and the values that z stands for. The global
    variables, unconstrained, are centre + basis · z plus `compute_shifts`; the others are the rest
    of z.
    """
    z = pt.dvector("z")
    placeholders = [_create_placeholder(np.asarray(array)) for array in list_arrays(arrays)]
    inputs = replace_arrays(arrays, [pt.as_tensor(placeholder).T for placeholder in placeholders])
    data = inputs.data
    with pm.Model(model=None, check_bounds=False) as model:
        values = {}
        for index, (variable, (fields, size)) in enumerate(inputs.priors.items()):
            prior = None if variable.kind == "latent" else variable.prior.replace_values(fields)
            shape = (size,) if variable.shape else ()
            values[variable.name] = create_variable(f"variable{index}", prior, shape)
        totals, weights, log_prior = evaluate_predictors(
            bound_model, values, data, inputs.constants, inputs.recentrings
        )
        if (nonlinear := bound_model.nonlinear) and inputs.cell_indices is not None:
            totals = [
                total[inputs.cell_indices]
                if predictor in nonlinear.parameters and total.ndim
                else total
                for predictor, total in zip(bound_model.predictors, totals, strict=True)
            ]
        arguments = bound_model.compute_arguments(totals) | inputs.precomputed
        if (term := bound_model.autocorrelation) and inputs.past_rows:
            residuals = standardize_residuals(bound_model.likelihood, data.y, arguments)
            arguments = term.condition_graph(values, residuals, arguments, inputs.past_rows)
        log_p = bound_model.likelihood.log_density(data.y, **arguments)
        if inputs.patterns:
            pairs = zip(bound_model.predictors, totals, strict=True)
            linear = [total for predictor, total in pairs if predictor in bound_model.linear]
            columns = [data.y, *bound_model.list_known_columns(data)]
            log_p = _tabulate_log_gamma(log_p, linear, columns, inputs.patterns)
        pm.Potential("density", log_prior + (data.counts * log_p).sum())
    reported = {
        v.name: values[v.name] for v in bound_model.variables if v.kind != "latent"
    } | weights
    flat = pt.concatenate([pt.atleast_1d(value) for value in reported.values()])
    shifts = compute_shifts(bound_model, values, inputs.past_rows)
    # Rewritten together, so that they go on sharing their work.
    log_density, flat, *shift_values = pm.pytensorf.rewrite_pregrad(
        [model.logp(), *model.replace_rvs_by_values([flat, *shifts.values()])]
    )
    free = [model.rvs_to_values[value] for value in values.values()]
    for name, shift in zip(shifts, shift_values, strict=True):
        index = list(values).index(name)
        shifted, free[index] = free[index], free[index].type()
        log_density, flat = graph_replace([log_density, flat], {shifted: free[index] + shift})
    gradients = [pt.atleast_1d(gradient) for gradient in pt.grad(log_density, free)]

    global_count, global_size = len(bound_model.global_variables), inputs.centre.shape[0]
    sizes = [size if variable.shape else None for variable, (_, size) in inputs.priors.items()]
    deviations = inputs.basis @ z[:global_size]
    global_gradient = pt.concatenate(gradients[:global_count])
    if scaling := inputs.scaling:
        data_precisions = scaling.shares * pt.exp(scaling.slopes @ deviations)
        precisions = 1 - scaling.shares + data_precisions
        deviations /= pt.sqrt(precisions)
        log_density -= pt.log(precisions).sum() / 2
        cotangent = (global_gradient * deviations + 1) * data_precisions / (2 * precisions)
        global_gradient = global_gradient / pt.sqrt(precisions) - cotangent @ scaling.slopes
    pieces = _split_vector(inputs.centre + deviations, sizes[:global_count])
    pieces += _split_vector(z[global_size:], sizes[global_count:])
    gradient = pt.concatenate([global_gradient @ inputs.basis, *gradients[global_count:]])
    outputs = graph_replace([log_density, gradient, flat], dict(zip(free, pieces, strict=True)))
    return [z, *placeholders], outputs


def compute_shifts(
    bound_model: BoundRegression, values: dict[str, Value], past_rows: PastRows | None
) -> dict[str, Value]:
    """Return what is added to unconstrained variables, by name, to remove a curved dependence.

    A shift depends only on variables that have none, so its Jacobian determinant is 1.
    """
    term = bound_model.autocorrelation
    if term and past_rows and bound_model.linear[0].scale.noise == "sigma":
        return {"sigma": term.compute_log_sd_ratio(values, past_rows)}
    return {}


def _create_placeholder(array: np.ndarray) -> Value:
    """A number is a plain scalar, since unpacking an array of no dimensions adds to the graph."""
    dtype = array.dtype.name
    return pt.tensor(dtype=dtype, shape=[None] * array.ndim) if array.ndim else ScalarType(dtype)()


def evaluate_predictors(
    bound_model: BoundRegression,
    values: dict[str, Value],
    data: ModelData,
    constants: dict[Term, Any],
    recentrings: dict[LatentTerm, Recentring],
) -> tuple[list[Value], dict[str, Value], Value]:
    """Each predictor's total, the latent terms' weights, and the log prior of recentred latents."""
    totals: list[Value] = []
    log_prior = 0.0
    weights: dict[str, Value] = {}

    def compute_known_total(predictor: Linear) -> Value:
        """The total of an earlier predictor, or that of a later one without its latent terms."""
        if (index := bound_model.predictors.index(predictor)) < len(totals):
            return totals[index]
        terms = (term for term in predictor.terms if not isinstance(term, LatentTerm))
        return sum(t.compute_contribution(values, data.features[t], constants[t]) for t in terms)

    for predictor in bound_model.predictors:
        total = None
        for term in predictor.terms:
            features = data.features[term]
            if isinstance(term, LatentTerm):
                latents: dict[str, Value] = {}
                if term in recentrings and isinstance(predictor, Linear):
                    gradient, curvature, information, couplings = recentrings[term]
                    gradient, gain = gradient - curvature * total, predictor.compute_gain(values)
                    for other, coupling in zip(predictor.coupled, couplings, strict=True):
                        gradient -= coupling * compute_known_total(other)
                    latents, log_jacobian = term.recentre(
                        values, features, constants[term], information, gradient, gain
                    )
                    log_prior += log_jacobian - sum((v**2).sum() for v in latents.values()) / 2
                weights |= term.compute_weights(values | latents, constants[term])
            part = term.compute_contribution(values | weights, features, constants[term])
            total = part if total is None else total + part
        totals.append(total)
    return totals, weights, log_prior


def create_variable(name: str, prior: Prior | None, shape: tuple, dims: str | None = None) -> Value:
    """A variable with our own density, or a flat one whose density a potential will give."""
    if prior is None:
        return pm.Flat(name, shape=shape, dims=dims)
    transform = _SupportTransform(prior)
    return pm.CustomDist(
        name,
        *prior.values.values(),
        logp=lambda x, *fields: transform.build_prior(fields).formula(x),
        random=lambda *fields, rng, size: prior.distribution().rvs(size, random_state=rng),
        support_point=lambda rv, *inputs: transform.backward(pt.zeros_like(rv), *inputs),
        default_transform=transform if prior.bounded else None,
        class_name=type(prior).__name__,
        shape=shape,
        dims=dims,
    )


class _SupportTransform(Transform):
    name = "free"

    def __init__(self, family: Prior) -> None:
        self.family = family

    def build_prior(self, inputs: tuple[Value, ...]) -> Prior:
        """The prior that a variable's inputs state: its fields are the last of them."""
        names = list(self.family.values)
        return self.family.replace_values(dict(zip(names[::-1], inputs[::-1], strict=False)))

    def forward(self, value: Value, *inputs: Value) -> Value:
        return self.build_prior(inputs).unconstrain(value)

    def backward(self, value: Value, *inputs: Value) -> Value:
        return self.build_prior(inputs).constrain(value)[0]

    def log_jac_det(self, value: Value, *inputs: Value) -> Value:
        return self.build_prior(inputs).constrain(value)[1]


def _tabulate_log_gamma(
    log_p: Value, linear: list[Value], columns: list[Value], patterns: Patterns
) -> Value:
    """Evaluate the log gamma functions that involve no predictor once for each pattern.

    They are most of the cost of a count's density, and counts take few values.
    """
    distinct = dict(zip(columns, patterns.columns, strict=True))
    lookups = {
        node: graph_replace(node, distinct, strict=False)[patterns.inverse_indices]
        for node in ancestors([log_p], blockers=linear)
        if node.owner
        and isinstance(getattr(node.owner.op, "scalar_op", None), GammaLn)
        and (inputs := set(ancestors([node], blockers=linear))).isdisjoint(linear)
        and not inputs.isdisjoint(distinct)
    }
    return graph_replace(log_p, lookups) if lookups else log_p


def _split_vector(vector: Value, sizes: list[Value | None]) -> list[Value]:
    """A size of None yields a scalar."""
    pieces, start = [], 0
    for size in sizes:
        pieces.append(vector[start] if size is None else vector[start : start + size])
        start = start + (1 if size is None else size)
    return pieces
