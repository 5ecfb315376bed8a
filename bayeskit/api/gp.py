"""The public Gaussian process model and its fit. torch loads when a model first meets data."""

from __future__ import annotations  # inspect.signature(GP.fit) must not import torch

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from bayeskit._internal.validation import resolve_seed
from bayeskit.api.fit import Fit
from bayeskit.design import as_frame, complete_rows
from bayeskit.fit import Data, Missing
from bayeskit.gp.model import GPSpec
from bayeskit.gp.settings import Settings
from bayeskit.kernels import Kernel
from bayeskit.predictive import Predictive

if TYPE_CHECKING:
    import botorch
    import gpytorch

    from bayeskit.gp.posterior import GPPosterior


class GPFit(Fit):
    """What `GP.fit` returns: a `Fit` that also knows about its kernel."""

    backend: GPPosterior

    @property
    def inference(self) -> str:
        """How the hyperparameters were treated: "map" or "bayes"."""
        return self.backend.inference

    @property
    def solver(self) -> str:
        """The solver that was used: "exact", "inducing" or "vecchia"."""
        return self.backend.solver

    @property
    def inducing(self) -> int | None:
        """The number of inducing points, or None for another solver."""
        return self.backend.inducing

    @property
    def kernel(self) -> Kernel:
        """The model's kernel, with the factor that categorical inputs may have added."""
        return self.backend.kernel

    @property
    def mode(self) -> dict[str, float]:
        """Every hyperparameter at the posterior's mode, fixed ones included."""
        return self.backend.mode

    @property
    def log_marginal_likelihood(self) -> float:
        """log p(y | `mode`) on the column's scale. With inducing points it is a lower bound."""
        return self.backend.log_marginal_likelihood

    def components(self, new: Data | None = None) -> dict[str, Predictive]:
        """Predict the mean, offset included, and each part of a sum of kernels.

        Parameters
        ----------
        new : data frame or dict of columns, optional
            The rows to predict; by default the fitted data.

        Returns
        -------
        dict of str to Predictive
            By label. They add up to the function on the scale of the formula's left side.
        """
        return self.backend.components(new)

    def to_gpytorch(self) -> gpytorch.models.ExactGP:
        """Copy the GPyTorch model at its mode, with its priors and constraints.

        Returns
        -------
        gpytorch.models.ExactGP
            In evaluation mode, float64 and the data's units. Its `ExactMarginalLogLikelihood` has
            its maximum at `mode`.
        """
        from bayeskit.gp.export import ExportedGP

        return self.backend.export(ExportedGP)

    def to_botorch(self) -> botorch.models.gpytorch.GPyTorchModel:
        """Copy the model at its mode for BoTorch's acquisition functions, with the `botorch` extra.

        Returns
        -------
        botorch.models.gpytorch.GPyTorchModel
            Also all that `to_gpytorch` returns.
        """
        if find_spec("botorch") is None:
            raise ImportError('to_botorch() needs BoTorch: pip install "bayeskit[botorch]".')
        from bayeskit.gp.botorch_export import BoTorchGP

        return self.backend.export(BoTorchGP)


class GP(GPSpec):
    """y = mean(x) + f(x) + noise, where f is a Gaussian process over the formula's right side.

    Parameters
    ----------
    formula : str
        The response and the inputs, such as "log(y) ~ x1 + x2".
    kernel : Kernel or gpytorch.kernels.Kernel
        By default a Matérn 5/2 kernel with a lengthscale for each input.
    likelihood : Likelihood or str
        Normal or lognormal, with `sigma` learned, a number or a column.
    mean : {"constant", "linear", "zero"}
    priors : mapping of str to Prior, optional
        Keyed by a row of the summary. Other parameters get defaults.

    Examples
    --------
    >>> GP("log(y) ~ x1 + x2", mean="linear")
    GP('log(y) ~ x1 + x2', kernel=Matern(nu=2.5), mean='linear')
    """

    def fit(
        self,
        data: Data,
        *,
        inference: Literal["auto", "map", "bayes"] = "auto",
        solver: Literal["auto", "exact", "inducing", "vecchia"] = "auto",
        inducing: int | Literal["auto"] | None = "auto",
        start: GPFit | Mapping[str, float] | None = None,
        draws: int = 500,
        seed: int | None = None,
        missing: Missing = "raise",
        device: str = "cpu",
        progress: bool | None = None,
    ) -> GPFit:
        """Condition on the data, with a `ConvergenceWarning` if the fit fails its checks.

        Parameters
        ----------
        data : data frame or dict of columns
            Any frame that narwhals reads, with the columns that the model uses.
        inference : {"auto", "map", "bayes"}
            Whether to use the hyperparameters' mode or integrate over them. "auto" integrates on
            small data.
        solver : {"auto", "exact", "inducing", "vecchia"}
            A Cholesky factorisation, inducing points, or nearest neighbours. "auto" is exact up to
            5,000 rows, and past that the approximation that predicts held-out rows better.
        inducing : int, "auto" or None
            A number of inducing points, which implies that solver, or None for an exact GP.
        start : GPFit or mapping of str to float, optional
            Initial hyperparameters, by name. If it has all that are learned, one local search
            from there replaces the global search. A fit may be of other rows or in other units.
        draws : int
            The number of draws for each of four chains.
        seed : int, optional
            The same seed gives the same result. By default a new one, kept as `fit.seed`.
        missing : {"raise", "drop"}
            What to do with rows that lack a value in a column that the model uses.
        device : str
            "cpu", "cuda" or such as "cuda:1".
        progress : bool, optional
            Whether to show a progress bar. By default it shows in a terminal or notebook.

        Returns
        -------
        GPFit
        """
        settings, seed = Settings(inference, inducing, draws, solver), resolve_seed(seed)
        frame = complete_rows(as_frame(data), self.columns, missing)
        settings.check_row_count(len(frame))

        from bayeskit.gp.bound_model import BoundGP
        from bayeskit.gp.posterior import GPPosterior

        bound_model = BoundGP(self, frame, device)
        initial = start.backend.capture_mode() if isinstance(start, GPFit) else start
        posterior = GPPosterior.infer(self, frame, bound_model, settings, seed, progress, initial)
        posterior.diagnostics.warn()
        return GPFit(posterior)

    def prior_predictive(
        self, data: Data, *, seed: int | None = None, missing: Missing = "raise", noise: bool = True
    ) -> Predictive:
        """Predict the rows of `data` from the priors alone.

        Parameters
        ----------
        data, seed, missing
            As in `fit`. The response, if present, only scales the default priors.
        noise : bool
            Samples are joint, so without noise they are whole functions.

        Returns
        -------
        Predictive
        """
        from bayeskit.gp.prior import build_prior_predictive

        return build_prior_predictive(self, as_frame(data), missing, resolve_seed(seed), noise)

    def prior_draws(
        self, data: Data, *, draws: int = 1000, seed: int | None = None, missing: Missing = "raise"
    ) -> GPFit:
        """Draw from the prior.

        Parameters
        ----------
        data, seed, missing
            As in `fit`. The response only scales the default priors.
        draws : int
            The number of draws from the prior.

        Returns
        -------
        GPFit
            Its one chain holds independent draws.
        """
        from bayeskit.gp.prior import GPPrior

        frame = complete_rows(as_frame(data), self.columns, missing)
        return GPFit(GPPrior.draw(self, frame, draws, resolve_seed(seed)))

    def restore(self, data: pd.DataFrame, state: dict[str, Any]) -> GPFit:
        """The fit with this `state()`, to which its "priors" have been added."""
        from bayeskit.gp.posterior import GPPosterior

        return GPFit(GPPosterior.restore(self, data, state))
