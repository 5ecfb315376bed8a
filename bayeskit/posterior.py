"""The interface that an engine implements, and that scores, effects and checks are built on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
import pandas as pd

from bayeskit._internal.chunking import split_rows
from bayeskit._internal.validation import get_interval_levels
from bayeskit.design import Formula
from bayeskit.design.identification import RowSpace
from bayeskit.design.nonlinear import parse_nonlinear
from bayeskit.design.weights import RowWeights, WeightColumn, select_observations
from bayeskit.inference.diagnostics import Diagnostics
from bayeskit.likelihoods import Likelihood
from bayeskit.likelihoods.supports import Bounds
from bayeskit.predictive import Labels, Mixture, Predictive
from bayeskit.priors import JointPrior, Prior

if TYPE_CHECKING:
    from bayeskit.kernels import Kernel

type Rows = slice | np.ndarray
"""Indices into the rows of a fit's data."""

MIN_OBSERVATION_SAMPLE = 20_000
"""Checks and plots repeat rows by their frequencies up to this total, and subsample beyond it."""


class ModelSpec(Protocol):
    """An immutable statement of a model, with no data."""

    @property
    def formula(self) -> str: ...

    @property
    def likelihood(self) -> Likelihood: ...

    @property
    def priors(self) -> Mapping[str, Prior | JointPrior]: ...

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column of the data that fitting reads, the response among them."""


@dataclass(frozen=True, eq=False)
class Observed:
    """The response column on its original scale, or as the scores of its labels."""

    name: str
    values: np.ndarray
    is_probability: np.ndarray
    """For each row, whether its score is a probability rather than a density."""
    labels: Labels | None = None
    weights: RowWeights | None = None
    bounds: Bounds | None = None
    """None if the likelihood has no censoring."""

    def get_bounds(self) -> Bounds:
        """Return `bounds`, or else those of exact values without delayed entry."""
        y = self.values
        return self.bounds or Bounds(np.full(len(y), -np.inf), y, y, np.zeros(len(y), dtype=bool))

    @property
    def counts(self) -> np.ndarray:
        """The factor on each row's log density: its weight, or 1."""
        return self.weights.values if self.weights else np.ones(len(self.values))

    @property
    def exponents(self) -> np.ndarray:
        """The power to which the posterior raises the density of one observation of each row."""
        is_survey = self.weights is not None and not self.weights.are_frequencies
        return self.counts if is_survey else np.ones(len(self.values))

    def draw_observations(self, max_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the sorted row indices of a simple random sample of at most `max_count`."""
        return np.sort(
            self.weights.draw_observations(max_count, rng)
            if self.weights
            else select_observations(self.counts, max_count, rng)
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """ArviZ's `compare` reads the `observed` of each result as an array."""
        return np.array(self.values, dtype=dtype, copy=copy)


@dataclass(frozen=True, eq=False)
class Unconstrained:
    """A posterior over unbounded parameters, whose draws may be moved and scored again."""

    draws: np.ndarray
    """(draws, parameters)"""
    log_posterior: Callable[[np.ndarray], np.ndarray]
    """Up to a constant, for points shaped like `draws`."""
    log_likelihood: Callable[[np.ndarray, int], np.ndarray]
    """Of one row, on the column's original scale, for points shaped like `draws`."""


class DataHolder:
    """A result whose `data` keeps every column in this process, but only used ones in a pickle."""

    def _select_used_data(self) -> pd.DataFrame | None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"data": self._select_used_data()}

    # Without these two, a copy would go through __getstate__ and lose columns too.

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = memo[id(self)] = object.__new__(type(self))
        vars(clone).update(deepcopy(vars(self), memo))
        return clone


class Posterior(DataHolder, ABC):
    """A model conditioned on data. An engine sets the attributes and implements the methods."""

    model: ModelSpec
    data: pd.DataFrame
    """The fitted rows, with all their columns. A pickle keeps only `model.columns`."""
    seed: int
    observed: Observed
    draws: Mapping[str, np.ndarray]
    """The draws of each row of the summary, as (chains, draws)."""
    priors: Mapping[str, Prior | JointPrior]
    """The priors in force, defaults included."""
    diagnostics: Diagnostics

    @property
    def likelihood(self) -> Likelihood:
        return self.model.likelihood

    @property
    def kernel(self) -> Kernel | None:
        """The covariance function of a GP, or None."""
        return None

    @property
    def widened_priors(self) -> tuple[str, ...]:
        """The names of the default priors that were widened for a saturating response."""
        return ()

    @property
    def unadjusted(self) -> Self:
        """The posterior whose draws can be reweighted: before any sandwich adjustment."""
        return self

    @property
    def time_column(self) -> str | None:
        """The column by which the model itself orders its rows."""
        return None

    @cached_property
    def series_columns(self) -> tuple[str, ...]:
        """The columns that only correlate the residuals, and so are no predictors."""
        return ()

    @cached_property
    def formulas(self) -> list[Formula]:
        return parse_formulas(self.model)

    @property
    def n_draws(self) -> int:
        """The width of `log_likelihood` and of `conditional`."""
        return next(iter(self.draws.values())).size

    @abstractmethod
    def predict(self, new: Any = None) -> Predictive:
        """A new observation for each row of `new`, or of the fitted data."""

    @abstractmethod
    def predict_mean(self, new: Any = None) -> Predictive:
        """The expected response without noise, or for a quantile regression the fitted quantile."""

    def predict_sequentially(self, new: pd.DataFrame) -> Predictive:
        """Each row of `new`, given a draw and the responses of the rows before it."""
        return self.predict(new)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd and central interval in the data's units, ESS and R-hat."""
        from bayeskit.inference.chain_statistics import compute_chain_statistics

        draws = np.stack(list(self.draws.values()))
        table = describe(draws.reshape(len(draws), -1), pd.Index(list(self.draws)), prob)
        return table.assign(**compute_chain_statistics(draws))

    @abstractmethod
    def build_datatree(self) -> Any:
        """ArviZ's DataTree. Its names have ÷ for /."""

    def get_title(self) -> str:
        """The first lines of the printed fit."""
        kind, row_count = type(self.model).__name__, len(self.data)
        parameters = getattr(self.model, "parameters", None) or {}
        formulas = [self.model.formula, *(f"{k} {text.strip()}" for k, text in parameters.items())]
        title = f"{kind}: {', '.join(formulas)}, {self.model.likelihood!r}, {row_count:,} rows"
        if weights := self.observed.weights:
            total = f", {weights.values.sum():,.0f} observations" * weights.are_frequencies
            return f"{title} weighted by {weights.name}{total}"
        return title

    def _select_used_data(self) -> pd.DataFrame:
        return self.data[list(self.model.columns)]

    @cached_property
    def row_spaces(self) -> list[RowSpace]:
        """The row space of each linear predictor's design matrix. A GP has none."""
        return []

    def average_over_groups(
        self, new: pd.DataFrame, groups: Mapping[str, str], statistic: Callable[..., np.ndarray]
    ) -> tuple[Callable[[slice], np.ndarray], str]:
        """Integrate group effects out of a statistic; see `regression.population_average`."""
        raise NotImplementedError

    @abstractmethod
    def conditional(self, rows: Rows) -> Mixture:
        """Fitted rows' distributions under each draw. Weighting the draws by the reciprocal of
        `loo_log_likelihood` turns them into leave-one-out predictions."""

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        """The log density of fitted rows as (rows, draws), with the parameters that only the row
        itself informs integrated out."""
        return self.conditional(rows).log_densities(self.observed.values[rows])

    def loo_log_likelihood(self, rows: Rows) -> np.ndarray:
        """The log density of fitted rows under `conditional`. It equals `log_likelihood` except
        in the rows of `is_conditioned`."""
        return self.log_likelihood(rows)

    def joint_log_likelihood(self) -> np.ndarray:
        """log p(all fitted rows | draw), for each draw."""
        rows, inverse_indices = self.distinct_rows()
        counts, total = np.bincount(inverse_indices, self.observed.counts), np.zeros(self.n_draws)
        for block in split_rows(len(rows), self.n_draws):
            total += counts[block] @ self.log_likelihood(rows[block])
        return total

    @property
    def is_marginal(self) -> np.ndarray:
        """For each row, whether `log_likelihood` integrates out a group effect that only it has."""
        return np.zeros(len(self.data), dtype=bool)

    @property
    def is_conditioned(self) -> np.ndarray:
        """For each row, whether `loo_log_likelihood` is given the other rows of its group."""
        return np.zeros(len(self.data), dtype=bool)

    @property
    def integrated(self) -> np.ndarray:
        """For each row, whether its leave-one-out score integrates out its group's effects."""
        return self.is_marginal | self.is_conditioned

    @property
    def independent_rows(self) -> bool:
        """Whether a draw fixes each row's mean, with no latent function left to integrate out."""
        return False

    def sample_observations(self) -> np.ndarray:
        """Row indices for unweighted statistics and plots: all rows, if there are no weights."""
        max_count = max(len(self.data), MIN_OBSERVATION_SAMPLE)
        return self.observed.draw_observations(max_count, np.random.default_rng(0))

    def distinct_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the distinct rows, and the inverse indices that map each row to one."""
        row_indices = np.arange(len(self.data))
        return row_indices, row_indices

    def direct_loo(self) -> tuple[np.ndarray, np.ndarray] | None:
        """For a fit without posterior draws to weight: each row's LOO score and method."""
        return None

    @property
    def direct_pareto_k(self) -> np.ndarray | None:
        """The Pareto k behind each of `direct_loo`'s scores, where they were smoothed."""
        return None

    def unconstrained(self) -> Unconstrained | None:
        """The posterior in a form that moment matching can use, where there is one."""
        return None

    @abstractmethod
    def refit(self, rows: np.ndarray, seed: int) -> Self:
        """The same design and priors, fitted quietly to some of the rows."""

    def refit_without(self, rows: np.ndarray, counts: np.ndarray | int, seed: int) -> Self:
        """`refit` without `counts` observations of each of `rows`: all, unless they repeat."""
        return self.refit(np.delete(np.arange(len(self.data)), rows), seed)

    @abstractmethod
    def refit_from_scratch(self, data: pd.DataFrame, seed: int) -> Self:
        """The same model and settings, fitted quietly with a design and priors from `data` only."""

    @abstractmethod
    def _estimate_log_evidence(self, data: pd.DataFrame) -> float:
        """The log marginal likelihood of `data` under this fit's design and priors, or NaN.

        Only differences between two data sets are used, so an improper prior does no harm.
        """

    def _find_plug_in_bias(self, new: pd.DataFrame, is_joint: bool) -> np.ndarray:
        """Whether a mode that stands in for draws scores each row of `new`, or all, too low."""
        return np.zeros(1 if is_joint else len(new), dtype=bool)

    def score_serial_rows(self, folds: np.ndarray, is_joint: bool) -> np.ndarray | None:
        """Each fitted row's log density given the responses outside its fold and, if `is_joint`,
        the earlier ones inside it. None unless the residuals are serially correlated."""
        return None

    def count_independent_rows(self, new: pd.DataFrame) -> int:
        """The number of leading rows of `new` that can be scored and share no new group, so that
        their `predict_sequentially(new).log_densities` add up."""
        return 0

    @abstractmethod
    def held_out_log_likelihood(self, new: pd.DataFrame) -> np.ndarray:
        """The joint log density of the responses in `new` under each of some draws, with the
        effects of new groups, or a GP's function, integrated out."""

    @abstractmethod
    def replicates(self) -> np.ndarray:
        """A replicate of the fitted data under each draw in order, as (draws, rows)."""

    @abstractmethod
    def log_prior(self) -> dict[str, np.ndarray]:
        """The log density of each prior at each draw, as (chains, draws)."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Arrays and JSON values from which `model.restore` rebuilds this fit."""


def parse_formulas(model: ModelSpec) -> list[Formula]:
    """The model's formula, then those of its nonlinear parameters and of the likelihood's."""
    if nonlinear_parameters := getattr(model, "parameters", None):
        main = parse_nonlinear(model.formula, nonlinear_parameters)
        formulas = [main, *main.parameters.values()]
    else:
        formulas = [Formula.parse(model.formula)]
    parameters = model.likelihood.parameters.values()
    return formulas + [Formula.parse(p.formula) for p in parameters if p.formula]


def get_weight_column(model: ModelSpec) -> WeightColumn | None:
    """The model's weights, if its engine takes any."""
    return getattr(model, "weight_column", None)


def describe(draws: np.ndarray, index: pd.Index, prob: float = 0.9) -> pd.DataFrame:
    """The mean, sd and central interval of each row of draws."""
    lower, upper = np.quantile(draws, get_interval_levels(prob), axis=1)
    columns = {"mean": draws.mean(axis=1), "sd": draws.std(axis=1, ddof=1)}
    return pd.DataFrame(columns | {"lower": lower, "upper": upper}, index=index)


def format_number(value: float) -> str:
    """Four significant digits, with no exponent from 1e3 to 1e7."""
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:#.4g}"
