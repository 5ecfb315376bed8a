"""Construction of a nonlinear predictor, with default priors derived from the given ones."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from bayeskit._internal.labels import join_names
from bayeskit.design import Design, frames
from bayeskit.design.nonlinear import NonlinearFormula, Operation
from bayeskit.inference.prior_resolver import strip_indices
from bayeskit.likelihoods import Likelihood
from bayeskit.priors import Flat, Prior
from bayeskit.regression.nonlinear import Nonlinear, NonlinearParameter
from bayeskit.regression.predictors import PRIOR_WIDTH, Scale
from bayeskit.regression.terms.base import TermContext

MAX_DOUBLINGS = 20
PROBE_COUNT = 64


class _Location(NamedTuple):
    """A parameter's prior median and sd in each row, and its intercept's median."""

    median: np.ndarray
    sd: np.ndarray
    centre: float = 0.0


def check_parameter_names(names: Iterable[str], likelihood: Likelihood) -> None:
    """Raise if `likelihood` can't have a nonlinear predictor with these parameters."""
    if likelihood.has_predictor_per_level:
        raise ValueError(
            f"{likelihood!r} has a predictor for each level, and a nonlinear formula states only "
            'one. Use "bernoulli" for two levels, or "ordered".'
        )
    for name in names:
        if name in ("eta", "cutpoints", "baseline", *likelihood.parameters):
            raise ValueError(
                f"{name!r} is a parameter of {likelihood!r}. Rename it in parameters=."
            )


def build_nonlinear(
    designs: Mapping[str, Design],
    scale: Scale,
    create_context: Callable[[str, str], TermContext],
    frame: pd.DataFrame,
    likelihood: Likelihood,
) -> Nonlinear:
    """`scale` is that of eta. `create_context` takes a key of `designs` and a prefix."""
    formula, main = designs["eta"].formula, create_context("eta", "")
    assert isinstance(formula, NonlinearFormula)
    for name in formula.parameters:
        if name in frame.columns:
            raise ValueError(
                f"{name!r} is both a parameter and a column of the data. Rename one of them."
            )
    contexts = {name: create_context(name, f"{name}_") for name in formula.parameters}
    locations = {name: _read_location(designs[name], context) for name, context in contexts.items()}
    unknown = _Location(np.zeros(len(frame)), np.ones(len(frame)))
    medians = [(location or unknown).median for location in locations.values()]
    operands = [*medians, *main.encoded.X.T]
    parameters, missing_names = [], []
    for index, (name, context) in enumerate(contexts.items()):
        location, known_names = locations[name], set(main.resolver.defaults)
        spread = 1.0
        if location:
            sd = float(np.sqrt(np.average(location.sd**2, weights=main.encoded.weights)))
            spread = _widen_spread(formula.root, operands, index, sd, scale.spread)
        parameter_scale = Scale((location or unknown).centre, spread, spread)
        parameters.append(NonlinearParameter(name, designs[name], parameter_scale, context))
        if not location:
            defaults = {k: v for k, v in main.resolver.defaults.items() if k not in known_names}
            missing_names += _list_required_names(parameters[-1], defaults)
            _adopt_given_scale(parameters[-1])
    if missing_names:
        raise ValueError(
            "A nonlinear parameter has no default prior, since only you know its scale. Give a "
            f"prior for {join_names(missing_names, 10)}, as in "
            f'priors={{"{missing_names[0]}": priors.Normal(mean, sd)}}.'
        )
    sds = [(location or unknown).sd for location in locations.values()]
    _refuse_undefined_rows(formula.root, operands, sds, frame.index)
    # An intercept is the level of a baseline hazard.
    return Nonlinear(designs["eta"], scale, main, parameters, bool(likelihood.baseline_size))


def _read_location(design: Design, context: TermContext) -> _Location | None:
    """Read the priors of the intercept, or else of all coefficients; None if one is not given."""
    prefix, resolver, encoded = context.prefix, context.resolver, context.encoded
    keys: list[tuple[str, ...]]
    if design.intercept:
        keys = [(f"{prefix}Intercept", f"{prefix}Intercept_centered")]
    else:
        labels = (prefix + name for name in design.names)
        keys = [(label, strip_indices(label), f"{prefix}coefficients") for label in labels]
    quantiles = []
    for aliases in keys:
        if not isinstance(prior := resolver.find_given(*aliases), Prior):
            return None
        if isinstance(prior, Flat):
            raise ValueError(f"{aliases[0]} needs a proper prior, which locates the mode search.")
        quantiles.append(prior.quantile(scipy.special.ndtr([-1, 0, 1])))
    if not quantiles:
        return None
    lower, median, upper = np.transpose(quantiles)
    matrix = np.ones((len(encoded.X), 1)) if design.intercept else encoded.X
    sd = np.linalg.norm(matrix * (upper - lower) / 2, axis=1)
    return _Location(encoded.offset + matrix @ median, sd, float(median[0]) * design.intercept)


@np.errstate(all="ignore")
def _widen_spread(
    root: Operation, operands: list[np.ndarray], index: int, sd: float, eta_spread: float
) -> float:
    """Double `sd` until a default slope can move eta by its own spread, so that a narrow prior on
    an intercept does not overrule the data on the other coefficients."""
    eta = root.evaluate(operands)
    for spread in sd * 2.0 ** np.arange(MAX_DOUBLINGS):
        for step in (PRIOR_WIDTH * spread, -PRIOR_WIDTH * spread):
            shifted = [*operands[:index], operands[index] + step, *operands[index + 1 :]]
            squares = np.square(root.evaluate(shifted) - eta)
            if np.mean(np.where(np.isfinite(squares), squares, 0)) >= eta_spread**2:
                return float(spread)
    return sd


def _list_required_names(parameter: NonlinearParameter, defaults: Mapping) -> list[str]:
    """The intercept, from which other defaults follow; or all defaults that have its units."""
    if parameter.design.intercept:
        return [f"{parameter.prefix}Intercept"]
    names = (name for name, prior in defaults.items() if isinstance(prior, Prior))
    return list(dict.fromkeys(strip_indices(name) for name in names if "lengthscale" not in name))


def _adopt_given_scale(parameter: NonlinearParameter) -> None:
    """Without coefficients, a parameter's spread is the prior median of its first scale."""
    priors = (v.prior for term in parameter.terms for v in term.declared_variables if not v.shape)
    if prior := next((p for p in priors if p.bounded and not isinstance(p, Flat)), None):
        parameter.scale = replace(parameter.scale, spread=float(prior.quantile(0.5)))


@np.errstate(all="ignore")
def _refuse_undefined_rows(
    root: Operation, operands: list[np.ndarray], sds: list[np.ndarray], index: pd.Index
) -> None:
    """Name a subexpression that is not finite in some rows for any plausible parameters."""
    is_undefined: np.ndarray = np.array(True)
    for noise in np.random.default_rng(0).uniform(-3, 3, (PROBE_COUNT, len(sds))):
        shifted = [median + z * sd for median, z, sd in zip(operands, noise, sds, strict=False)]
        nodes = root.find_undefined_rows([*shifted, *operands[len(sds) :]])
        texts, masks = zip(*nodes, strict=True)
        is_undefined = is_undefined & np.array(np.broadcast_arrays(*masks))
        if not is_undefined.any():
            return
    advice = (
        "Rewrite a division by zero, as in x / (x + half) for 1 / (1 + half / x), or check the "
        "scale of the priors."
    )
    for mask, text in zip(is_undefined, texts, strict=True):
        frames.refuse_rows(mask, index, f"Under the priors {text} is not finite", advice)
