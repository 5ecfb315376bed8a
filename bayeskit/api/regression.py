"""The public regression model and its fit."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayeskit._internal.validation import check_count, resolve_seed
from bayeskit.api.fit import Fit
from bayeskit.effects.grouping import GroupsOption
from bayeskit.effects.survival import SurvivalCurves, predict_survival
from bayeskit.fit import Data, Missing
from bayeskit.inference.diagnostics import Diagnostics
from bayeskit.posterior import parse_formulas
from bayeskit.predictive import Mixture, Predictive
from bayeskit.regression.ar_posterior import AutocorrelatedPosterior
from bayeskit.regression.bound_model import BoundRegression, bind_regression
from bayeskit.regression.censoring_notes import describe_ties
from bayeskit.regression.compiler.startup import call_without_gc
from bayeskit.regression.model import RegressionSpec
from bayeskit.regression.population import GroupModes
from bayeskit.regression.posterior import RegressionPosterior
from bayeskit.regression.posterior_sample import Sample

if TYPE_CHECKING:
    import pymc as pm


class RegressionFit(Fit):
    """What `Regression.fit` returns: a `Fit` that also knows about groups."""

    backend: RegressionPosterior

    def predict(self, new: Data | None = None, *, groups: GroupModes = "fitted") -> Mixture:
        """Predict a new observation for each row.

        Parameters
        ----------
        new : data frame or dict of columns, optional
            The rows to predict; by default the fitted data.
        groups : {"fitted", "new", "typical"}, or a mapping of those by grouping factor
            With "fitted" each group has its own effects, and one that was not in the data gets
            effects from the population. "new" takes them from the population for every group, and
            "typical" sets them to zero; those two don't need the grouping columns.

        Returns
        -------
        Mixture
            Its `new_groups` has, by grouping factor, the labels that were not in the data.
        """
        return self.backend.predict(new, groups=groups)

    def predict_mean(self, new: Data | None = None, *, groups: GroupModes = "fitted") -> Predictive:
        """Predict the expected response, or for a quantile regression the quantile.

        Parameters
        ----------
        new, groups
            As in `predict`.

        Returns
        -------
        Predictive
        """
        return self.backend.predict_mean(new, groups=groups)

    def predict_survival(
        self,
        new: Data | None = None,
        times: ArrayLike | None = None,
        prob: float = 0.9,
        *,
        by: str | None = None,
        groups: GroupsOption = None,
    ) -> SurvivalCurves:
        """Predict P(Y > t), for the response before any censoring.

        Parameters
        ----------
        new : data frame or dict of columns, optional
            Each row gets a curve. By default there is one curve, averaged over the fitted rows.
        times : array_like, optional
            Up to 1,000 values of t; by default 100, up to the last observed time.
        prob : float
            The probability of the central interval at each time.
        by : str, optional
            A column. The rows of each of its levels are averaged into one curve.
        groups : {"fitted", "population", "typical", "new"} or a mapping by factor, optional
            By default "fitted" for the factors whose columns are in `new`, and else "population".

        Returns
        -------
        SurvivalCurves
            Arrays of shape (curves, times), with `to_frame` and `plot`.
        """
        return predict_survival(self.backend, new, times, prob, by, groups)

    def group_effects(self, prob: float = 0.9) -> pd.DataFrame:
        """Summarise each group's deviation from the population.

        Parameters
        ----------
        prob : float
            The probability of the central intervals.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper`, indexed by effect, such as "(1|g)", and level.
        """
        return self.backend.group_effects(prob)

    def to_pymc(self, data: Data | None = None) -> pm.Model:
        """Build the PyMC model with this fit's design and priors, to which `idata` belongs.

        Parameters
        ----------
        data : data frame or dict of columns, optional
            The rows; by default the fitted data. They are encoded with the fit's levels, knots and
            scalings. Without the response column, the observed values are set to 0.

        Returns
        -------
        pymc.Model
        """
        return self.backend.build_pymc_model(data)


class Regression(RegressionSpec):
    """y ~ likelihood(link⁻¹(eta), ...), where the formula states the linear predictor eta.

    Parameters
    ----------
    formula : str
        Such as "log(y) ~ x * g + (1 | site)".
    likelihood : Likelihood or str
        A value from `bayeskit.likelihoods`, or its name.
    priors : mapping of str to prior, optional
        Keyed by a row of the summary, "coefficients" for all slopes, or "Intercept_centered" for
        the intercept at the predictors' means. Other parameters get defaults.
    parameters : mapping of str to str, optional
        Makes the right side of `formula` arithmetic, such as "top * x / (half + x)", in which each
        of these names stands for its linear formula, such as "~ state + (1 | run)". Each needs a
        prior for its intercept, such as "top_Intercept".
    weights : str, optional
        A column of frequencies: a row of weight 3 is three identical rows.
    sampling_weights : str, optional
        A column of survey weights, on any scale. The intervals are design-based.
    """

    def fit(
        self,
        data: Data,
        *,
        draws: int = 1000,
        chains: int = 4,
        seed: int | None = None,
        missing: Missing = "raise",
        progress: bool | None = None,
    ) -> RegressionFit:
        """Sample the posterior, with a `ConvergenceWarning` if the draws fail their checks.

        Parameters
        ----------
        data : data frame or dict of columns
            Any frame that narwhals reads, with the columns that the model uses.
        draws, chains : int
            The number of draws to keep from each chain, and the number of chains.
        seed : int, optional
            The same seed gives the same result. By default a new one, kept as `fit.seed`.
        missing : {"raise", "drop"}
            What to do with rows that lack a value in a column that the model uses.
        progress : bool, optional
            Whether to show a progress bar. By default it shows in a terminal or notebook.

        Returns
        -------
        RegressionFit
        """
        check_count(draws, "draws", 10)
        check_count(chains, "chains")
        seed, (bound_model, frame) = resolve_seed(seed), bind_regression(self, data, missing)
        # The import is slow, so it comes after the checks.
        basis_selection = call_without_gc(
            partial(import_module, "bayeskit.regression.basis_selection")
        )
        bound_model, sample = basis_selection.sample_with_resolved_bases(
            bound_model, frame, draws, chains, seed, progress
        )
        notes = (
            *sample.diagnostics.notes,
            *bound_model.likelihood.notes,
            *describe_ties(bound_model.encode_response(frame)[0]),
            *(note for term in bound_model.terms for note in term.notes),
        )
        diagnostics = replace(sample.diagnostics, notes=notes)
        diagnostics.warn()
        return self._build_fit(bound_model, frame, replace(sample, diagnostics=diagnostics), seed)

    def to_pymc(self, data: Data, *, missing: Missing = "raise") -> pm.Model:
        """Build the same model in PyMC, with a design and default priors learned from `data`.

        To use the draws of a fit with other rows, call that fit's `to_pymc`.

        Parameters
        ----------
        data, missing
            As in `fit`.

        Returns
        -------
        pymc.Model
        """
        from bayeskit.regression.basis_selection import resolve_bases
        from bayeskit.regression.pymc_model import build_pymc_model

        bound_model, frame = bind_regression(self, data, missing)
        return build_pymc_model(resolve_bases(bound_model, frame), frame)

    def prior_predictive(
        self, data: Data, *, draws: int = 1000, seed: int | None = None, missing: Missing = "raise"
    ) -> Mixture:
        """Predict the rows of `data` from the priors alone.

        Parameters
        ----------
        data, seed, missing
            As in `fit`. The response only scales the default priors.
        draws : int
            The number of draws from the prior.

        Returns
        -------
        Mixture
        """
        return self.prior_draws(data, draws=draws, seed=seed, missing=missing).predict()

    def prior_draws(
        self, data: Data, *, draws: int = 1000, seed: int | None = None, missing: Missing = "raise"
    ) -> RegressionFit:
        """Draw from the prior.

        Parameters
        ----------
        data, seed, missing
            As in `fit`. The response only scales the default priors.
        draws : int
            The number of draws from the prior.

        Returns
        -------
        RegressionFit
            Its one chain holds independent draws.
        """
        check_count(draws, "draws")
        seed, (bound_model, frame) = resolve_seed(seed), bind_regression(self, data, missing)
        values = bound_model.draw_from_prior(draws, np.random.default_rng(seed))
        diagnostics = Diagnostics(notes=("These are draws from the prior.",))
        sample = Sample(values, np.zeros((1, draws), dtype=bool), diagnostics)
        return self._build_fit(bound_model, frame, sample, seed)

    def maximum_likelihood(self, data: Data, *, missing: Missing = "raise") -> pd.Series:
        """Find the parameters that maximise the likelihood.

        Parameters
        ----------
        data, missing
            As in `fit`.

        Returns
        -------
        pandas.Series
            Indexed like `fit.summary()`.
        """
        # Those of nonlinear parameters locate the search, and their supports bound it.
        prefixes = tuple(f"{name}_" for name in self.parameters or ())
        priors = {name: prior for name, prior in self.priors.items() if name.startswith(prefixes)}
        return replace(self, priors=priors)._maximise(data, missing, with_priors=False)

    def maximum_a_posteriori(self, data: Data, *, missing: Missing = "raise") -> pd.Series:
        """Find the parameters that maximise the likelihood times the prior.

        Parameters
        ----------
        data, missing
            As in `fit`.

        Returns
        -------
        pandas.Series
            Indexed like `fit.summary()`.
        """
        return self._maximise(data, missing, with_priors=True)

    def restore(self, data: pd.DataFrame, state: dict[str, Any]) -> RegressionFit:
        """The fit with this `state()`, to which its "priors" have been added."""
        bound_model = BoundRegression(
            parse_formulas(self)[0],
            self.likelihood,
            self.priors,
            data,
            stored=state,
            weight_column=self.weight_column,
        )
        posterior = state["posterior"]
        diagnostics = Diagnostics.restore(posterior["diagnostics"])
        unadjusted = posterior.get("unadjusted_draws")
        sample = Sample(posterior["draws"], posterior["diverging"], diagnostics, unadjusted)
        return self._build_fit(bound_model, data, sample, posterior["seed"])

    def _build_fit(
        self, bound_model: BoundRegression, frame: pd.DataFrame, sample: Sample, seed: int
    ) -> RegressionFit:
        backend = AutocorrelatedPosterior if bound_model.autocorrelation else RegressionPosterior
        return RegressionFit(backend(self, bound_model, frame, sample, seed))

    def _maximise(self, data: Data, missing: str, with_priors: bool) -> pd.Series:
        from bayeskit.regression.modes import find_maximum
        from bayeskit.regression.target import Target

        bound_model, frame = bind_regression(self, data, missing, sampled=False)
        if bound_model.has_latents:
            raise ValueError(
                "With group terms, gp() or a shrinkage prior, the highest point has a scale of "
                "zero and misleads. Use fit."
            )
        values = find_maximum(
            Target.from_data(bound_model, bound_model.encode_data(frame)), with_priors
        )
        return pd.Series(
            {name: value[0] for name, value in bound_model.report_summary(values).items()}
        )
