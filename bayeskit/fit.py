"""A posterior with its caches: the part of `Fit` that checks, plots and comparisons build on."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, cast

import numpy as np
import pandas as pd

from bayeskit import effects
from bayeskit.effects.grouping import GroupsOption
from bayeskit.effects.table import EffectTable
from bayeskit.elpd.mixin import CrossValidationMixin
from bayeskit.inference.diagnostics import Diagnostics
from bayeskit.likelihoods import Likelihood
from bayeskit.posterior import ModelSpec, Observed, Posterior, Rows, format_number
from bayeskit.predictive import Predictive
from bayeskit.priors import JointPrior, Prior

if TYPE_CHECKING:
    import xarray as xr


type Data = object
"""A pandas or polars frame, another that narwhals reads, a dict of columns or a list of dicts."""

type Missing = Literal["raise", "drop"]


class Model(ModelSpec, Protocol):
    """What `Regression` and `GP` have in common."""

    def fit(
        self,
        data: Data,
        *,
        seed: int | None = ...,
        missing: Missing = ...,
        progress: bool | None = ...,
    ) -> BaseFit: ...

    def prior_draws(self, data: Data, *, draws: int = ..., seed: int | None = ...) -> BaseFit: ...

    def restore(self, data: pd.DataFrame, state: dict[str, Any]) -> BaseFit: ...


class BaseFit(CrossValidationMixin):
    """A model with its posterior.

    Parameters
    ----------
    backend : Posterior
        The engine's posterior, to which every method delegates.
    """

    def __init__(self, backend: Posterior) -> None:
        self.backend = backend

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return cast(Model, self.backend.model)

    @property
    def likelihood(self) -> Likelihood:
        """The model's likelihood."""
        return self.backend.likelihood

    @property
    def data(self) -> pd.DataFrame:
        """The fitted rows, with all their columns. A pickle keeps only `model.columns`."""
        return self.backend.data

    @property
    def observed(self) -> Observed:
        """The response column as it is scored."""
        return self.backend.observed

    @property
    def seed(self) -> int:
        """The seed that repeats this fit."""
        return self.backend.seed

    @property
    def posterior(self) -> Mapping[str, np.ndarray]:
        """The draws of each row of the summary, as (chains, draws)."""
        return self.backend.draws

    @property
    def n_draws(self) -> int:
        """The number of draws in all chains."""
        return self.backend.n_draws

    @property
    def priors(self) -> Mapping[str, Prior | JointPrior]:
        """The priors in force, defaults included."""
        return self.backend.priors

    @property
    def diagnostics(self) -> Diagnostics:
        """Whether the fit can be trusted, and what in it is approximate."""
        return self.backend.diagnostics

    @cached_property
    def idata(self) -> xr.DataTree:
        """The fit as ArviZ's DataTree. Its names have ÷ for /."""
        return self.backend.build_datatree()

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Summarise each parameter in the data's units.

        Parameters
        ----------
        prob : float
            The probability of the central intervals.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower`, `upper`, `ess_bulk`, `ess_tail` and `r_hat`. For a GP at its
            mode, `mean` is the mode, and the rest comes from the curvature there.
        """
        return self.backend.summary(prob)

    def predict(self, new: Data | None = None) -> Predictive:
        """Predict a new observation for each row.

        Parameters
        ----------
        new : data frame or dict of columns, optional
            The rows to predict; by default the fitted data.

        Returns
        -------
        Predictive
            On the scale of the response column.
        """
        return self.backend.predict(new)

    def predict_mean(self, new: Data | None = None) -> Predictive:
        """Predict the expected response, without noise.

        Parameters
        ----------
        new : data frame or dict of columns, optional
            The rows to predict; by default the fitted data.

        Returns
        -------
        Predictive
        """
        return self.backend.predict_mean(new)

    def effect(
        self,
        column: str,
        at: Mapping[str, object] | None = None,
        prob: float = 0.9,
        *,
        groups: GroupsOption = None,
    ) -> EffectTable:
        """Summarise the expected response along one predictor.

        Parameters
        ----------
        column : str
            The predictor. It takes 100 values, or each of its levels.
        at : mapping, optional
            The values of other columns; by default their median or commonest value.
        prob : float
            The probability of the central intervals.
        groups : {"typical", "population", "fitted", "new"} or a mapping by factor, optional
            The effects of the grouping factors that the call does not name; by default "typical".

        Returns
        -------
        EffectTable
            A data frame of `mean`, `sd`, `lower` and `upper`, indexed by the predictor.
        """
        return effects.effect(self.backend, column, at, prob, groups=groups)

    def contrast(
        self,
        first: Mapping[str, object],
        second: Mapping[str, object],
        prob: float = 0.9,
        *,
        groups: GroupsOption = None,
    ) -> EffectTable:
        """Summarise E[y | first] - E[y | second], averaged over the fitted rows.

        Parameters
        ----------
        first, second : mapping
            The value of each column that is set.
        prob : float
            The probability of the central interval.
        groups : {"typical", "population", "fitted", "new"} or a mapping by factor, optional
            By default "population" where the contrast varies by group, and otherwise "fitted".

        Returns
        -------
        EffectTable
            A data frame of `mean`, `sd`, `lower`, `upper`, `p_positive` and `rows`.
        """
        return effects.contrast(self.backend, first, second, prob, groups=groups)

    def log_likelihood(self, rows: Rows = slice(None)) -> np.ndarray:
        """Score fitted rows under each draw. A GP scores each row given the others.

        Parameters
        ----------
        rows : slice or ndarray of int
            Indices of fitted rows.

        Returns
        -------
        ndarray of shape (rows, draws)
        """
        return self.backend.log_likelihood(rows)

    def refit(self, rows: np.ndarray, seed: int) -> Self:
        """Fit the same design and priors to some of the rows.

        Parameters
        ----------
        rows : ndarray of int
            Indices of fitted rows.
        seed : int

        Returns
        -------
        Fit
        """
        return type(self)(self.backend.refit(rows, seed))

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format=format_number)
        priors = "\n".join(f"  {line}" for line in self._format_priors())
        return f"{self.backend.get_title()}\n\n{table}\n\nPriors\n{priors}\n\n{self.diagnostics}"

    def _repr_html_(self) -> str:
        def join_lines(texts: list[str]) -> str:
            return "<br>".join(map(escape, texts))

        return (
            f"<p><b>{escape(self.backend.get_title())}</b></p>"
            f"{self.summary().to_html(float_format=format_number)}"
            f"<details><summary>Priors</summary>{join_lines(self._format_priors())}</details>"
            f"<p>{join_lines(str(self.diagnostics).splitlines())}</p>"
        )

    def _format_priors(self) -> list[str]:
        return [f"{name} ~ {prior}" for name, prior in self.priors.items()]


def fit_with_settings(model: Model, data: pd.DataFrame, settings: Mapping[str, Any]) -> BaseFit:
    """Fit a model with those of the settings that are given, and that its engine takes."""
    accepted = inspect.signature(model.fit).parameters
    return model.fit(data, **{k: v for k, v in settings.items() if v is not None and k in accepted})
