"""The interface of a linear predictor's terms, and the registry of those written as calls.

To add a term such as `gp(x)`, define a `FormulaTerm` in a new module of this package:

    class Squared(FormulaTerm, function="squared"):
        def __init__(self, call, context):
            super().__init__(call, context)
            prior = context.resolver.resolve(self.name, priors.Normal(0, context.spread))
            self.variables = (FreeVariable(self.name, prior),)

        def encode_features(self, frame, encoded):
            return Regressor(self.get_inputs(encoded)[:, 0] ** 2)

        def compute_contribution(self, values, features, constants):
            return values[self.name] * features.X
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayeskit import priors
from bayeskit.design import Encoded, SmoothTerm
from bayeskit.design.functions import InputKind, declare_smooth_function
from bayeskit.inference.prior_resolver import PriorResolver
from bayeskit.maths import Value
from bayeskit.priors import Prior
from bayeskit.regression.model_data import ModelData, list_arrays

type Arrays = dict[str, np.ndarray]
type Values = Mapping[str, Value]
"""By name: graph variables, or NumPy arrays whose last axis runs over draws."""

type Statistics = dict[str, Any]
"""What a predictor learned from its training rows. A saved fit supplies it already filled."""

type Recentred = tuple[dict[str, Value], Value]
"""A latent term's v by name, and log |dv / de|."""

TERM_REGISTRY: dict[str, type[FormulaTerm]] = {}
"""The class of each term that a formula writes as a call, by function name."""


@dataclass(frozen=True, eq=False)
class FreeVariable:
    """A free variable of the model: a scalar, or a vector when it has `labels`.

    Those of the "global" kind are few, and are whitened together. "local" ones are sampled as they
    are. "latent" ones are standard normal, and their term reparameterises them.
    """

    name: str
    prior: Prior
    labels: Sequence[Any] | None = None
    kind: Literal["global", "local", "latent"] = "global"
    start: Value = math.nan
    """The initial value of the mode search; by default the prior's median."""
    unit: Value = 1.0
    """The scale of an unbounded variable."""

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.labels is None else (len(self.labels),)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @classmethod
    def create_latent(cls, name: str, labels: Sequence[Any] | None) -> FreeVariable:
        """Create the standard normal variable behind the weights `name`."""
        return cls(f"{name}_raw", priors.Normal(), labels, "latent")


@dataclass(frozen=True, eq=False)
class TermContext:
    """What a term may use to construct itself."""

    prefix: str
    """Starts the names of the predictor's parameters, such as "sigma_"."""
    spread: float
    """The scale of the predictor, and of default priors."""
    encoded: Encoded
    """The training rows."""
    resolver: PriorResolver
    statistics: Statistics
    """Store what is learned from `encoded` with `setdefault`, so that a saved fit restores it."""
    bases: Mapping[str, Any]
    """The basis that pilot chains selected, by term name."""
    has_intercept: bool = True
    """Whether the predictor has an intercept or cutpoints, so that a term may centre itself."""

    def create_bounded(
        self, name: str, default: Prior, bounds: tuple = (0, math.inf), aliases: Sequence[str] = ()
    ) -> FreeVariable:
        """Create a scalar variable, by default positive, whose prior the user may replace."""
        prior = self.resolver.resolve(name, default, *aliases).within(name, *bounds)
        self.resolver.resolved[name] = prior  # the fit shows a truncation
        return FreeVariable(name, prior, start=default.quantile(0.5))


class Term:
    """One summand of a predictor. Its methods serve both the graph and NumPy draws.

    Features and constants are None, an array, or nested tuples and named tuples of arrays. They
    reach the compiled graph as inputs, so the graph may depend on `self` only through `structure`.
    """

    name: str
    variables: tuple[FreeVariable, ...] = ()
    constants: Any = None
    """The inputs that do not vary by row."""
    notes: tuple[str, ...] = ()
    """What the fit's diagnostics say about how the term was interpreted."""

    @property
    def declared_variables(self) -> tuple[FreeVariable, ...]:
        """The variables that have the user's or the default priors, which excludes latents."""
        return tuple(variable for variable in self.variables if variable.kind != "latent")

    @property
    def structure(self) -> tuple:
        """Whatever shapes the graph beyond the kinds of its variables and inputs."""
        return (type(self),)

    def encode_features(self, frame: pd.DataFrame, encoded: Encoded) -> Any:
        """Return the inputs whose first axis runs over the rows of `frame`."""
        return None

    def name_features(self, features: Any) -> list[str]:
        """Return the name of each array of `features` in the PyMC model."""
        fields, count = getattr(features, "_fields", ()), len(list_arrays(features))
        if count == 1 and not fields:
            return [self.name]
        return [f"{self.name}.{key}" for key in (fields if len(fields) == count else range(count))]

    def compute_contribution(self, values: Values, features: Any, constants: Any) -> Value:
        """Return the term's value in each row: (rows,) in the graph, and (rows, draws) in NumPy."""
        raise NotImplementedError

    def report_summary(self, values: Values) -> Arrays:
        """Return the draws of its rows of the summary; by default its declared scalars."""
        return {v.name: values[v.name] for v in self.declared_variables if not v.shape}

    def report_effects(self, values: Values) -> dict[str, Value]:
        """Return further vectors for the DataTree and the PyMC model."""
        return {}

    def generate_restart_values(self, values: Values, data: ModelData) -> Iterator[Arrays]:
        """Yield values of its global variables that may lead to another mode than `values`."""
        return iter(())


class FormulaTerm(Term):
    """A term written as a call.

    A subclass registers its `function`, and names its literal `options`. `input_kinds` names the
    options that take a column, as in {"by": "factor"}; the key "*" is for the positional arguments.
    """

    def __init_subclass__(
        cls,
        function: str | None = None,
        options: tuple[str, ...] = (),
        input_kinds: Mapping[str, InputKind] | None = None,
    ) -> None:
        if function:
            declare_smooth_function(function, options, input_kinds or {})
            TERM_REGISTRY[function] = cls

    @classmethod
    def create_terms(cls, calls: Sequence[SmoothTerm], context: TermContext) -> list[Term]:
        """Build the terms for all of a predictor's calls of the function; by default one each."""
        return [cls(call, context) for call in calls]

    def __init__(self, call: SmoothTerm, context: TermContext) -> None:
        self.name, self.call = context.prefix + call.label, call

    def get_inputs(self, encoded: Encoded) -> np.ndarray:
        """Return the call's positional arguments, as (rows, arguments)."""
        return encoded.smooths[self.call.index]

    def get_column_option(self, encoded: Encoded, option: str) -> np.ndarray | None:
        """Return an option's numbers, or its indices into `call.levels[option]`; None if absent."""
        return encoded.column_options[self.call.index].get(option)


def create_formula_terms(calls: Sequence[SmoothTerm], context: TermContext) -> list[Term]:
    """Latent terms go last, since each is recentred given the terms before it."""
    terms = []
    for function in dict.fromkeys(call.function for call in calls):
        selected = [call for call in calls if call.function == function]
        terms += TERM_REGISTRY[function].create_terms(selected, context)
    return sorted(terms, key=lambda term: isinstance(term, LatentTerm))


@dataclass(frozen=True, eq=False)
class Quadratic:
    """An approximation of each row's log likelihood: gain (gradient · eta - curvature · eta² / 2).

    `values` is the point of expansion, or None for the initial flat approximation.
    """

    gradient: np.ndarray
    curvature: np.ndarray
    gain: Value = 1.0
    values: Values | None = None
    couplings: tuple[np.ndarray, ...] = ()
    """For each `coupled` predictor, the decrease of the gradient for a unit of its total."""


class LatentTerm(Term):
    """A term with Gaussian weights, w = Λ v, where v is standard normal and Λ is learned.

    Sampling v suits weights that the data says little about, and sampling w the others. Instead of
    choosing, we replace the likelihood by a quadratic in the predictor, under which v is Gaussian
    given all else, and sample e in v = mean + sd · e. Any quadratic gives the exact posterior,
    since this is only a change of variables; a good one makes e independent of Λ.
    """

    weight_shapes: dict[str, tuple[int, ...]]

    def compute_weights(self, values: Values, constants: Any) -> dict[str, Value]:
        """Return w, by name."""
        raise NotImplementedError

    def compute_information(self, quadratic: Quadratic, features: Any) -> Any:
        """Return the graph's inputs that hold the quadratic's precision for w."""
        raise NotImplementedError

    def recentre(
        self,
        values: Values,
        features: Any,
        constants: Any,
        information: Any,
        gradient: Value,
        gain: Value,
    ) -> Recentred:
        """`gradient` is the quadratic's in each row at w = 0, and `gain` multiplies all of it."""
        raise NotImplementedError
