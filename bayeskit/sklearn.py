"""`bayeskit.GP` as a scikit-learn estimator. It needs the `sklearn` extra."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bayeskit.api.gp import GP
from bayeskit.kernels import Kernel, Matern
from bayeskit.likelihoods import Normal
from bayeskit.predictive import Predictive
from bayeskit.priors import Prior

if TYPE_CHECKING:
    import gpytorch


class GPRegressor(RegressorMixin, BaseEstimator):
    """GP regression on arrays, for pipelines and cross-validation.

    Parameters
    ----------
    kernel, mean, priors
        As in `GP`, with the columns named x0, x1, ...
    sigma : float, optional
        The sd of the noise. By default learned.
    inference, solver, inducing, device
        As in `GP.fit`.
    random_state : int or numpy.random.RandomState, optional
        The source of the fit's seed.

    Attributes
    ----------
    fit_ : GPFit
        The underlying fit.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> GPRegressor(inference="map").fit(x, np.sin(x[:, 0])).predict([[np.pi / 2]]).round(2)
    array([1.])
    """

    def __init__(
        self,
        kernel: Kernel | gpytorch.kernels.Kernel | None = None,
        *,
        sigma: float | None = None,
        mean: str = "constant",
        priors: Mapping[str, Prior] | None = None,
        inference: Literal["auto", "map", "bayes"] = "auto",
        solver: Literal["auto", "exact", "inducing", "vecchia"] = "auto",
        inducing: int | Literal["auto"] | None = "auto",
        device: str = "cpu",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.kernel = kernel
        self.sigma = sigma
        self.mean = mean
        self.priors = priors
        self.inference = inference
        self.solver = solver
        self.inducing = inducing
        self.device = device
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the GP.

        Parameters
        ----------
        X : array of shape (rows, columns)
        y : array of shape (rows,)

        Returns
        -------
        GPRegressor
            This estimator.
        """
        x, response = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        frame = _build_frame(x)
        kernel = Matern() if self.kernel is None else self.kernel
        formula = f"y ~ {' + '.join(frame.columns)}"
        # scikit-learn reads None as NumPy's global generator, which a fit must not touch.
        unseeded = self.random_state is None
        seed = None if unseeded else check_random_state(self.random_state).randint(2**31 - 1)
        self.fit_ = GP(formula, kernel, Normal(self.sigma), self.mean, self.priors).fit(
            frame.assign(y=response.astype(float)),
            inference=self.inference,
            solver=self.solver,
            inducing=self.inducing,
            device=self.device,
            seed=seed,
        )
        return self

    def predictive(self, X: ArrayLike) -> Predictive:
        """Predict the distribution of a new observation at each row.

        Parameters
        ----------
        X : array of shape (rows, columns)

        Returns
        -------
        Predictive
        """
        frame = self._validate_new(X)
        return self.fit_.predict(frame)

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict the mean at each row.

        Parameters
        ----------
        X : array of shape (rows, columns)
        return_std : bool
            Whether to return the sd too. As in scikit-learn, it includes learned noise (there a
            `WhiteKernel`), but not a given `sigma` (there `alpha`).

        Returns
        -------
        mean : ndarray of shape (rows,)
        sd : ndarray of shape (rows,)
            Only with `return_std`.
        """
        frame = self._validate_new(X)
        predictive = (self.fit_.predict if self.sigma is None else self.fit_.predict_mean)(frame)
        return (predictive.mean, predictive.sd) if return_std else predictive.mean

    def _validate_new(self, X: ArrayLike) -> pd.DataFrame:
        check_is_fitted(self)
        return _build_frame(validate_data(self, X, dtype=np.float64, reset=False))


def _build_frame(x: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x, columns=[f"x{j}" for j in range(x.shape[1])])
