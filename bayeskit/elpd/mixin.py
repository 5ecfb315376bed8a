"""The cross-validation methods of a fit, with their caches."""

from functools import cached_property

import pandas as pd

from bayeskit import elpd
from bayeskit.elpd.refits import MAX_GROUP_REFITS, MAX_REFITS, RowValues
from bayeskit.posterior import Posterior


class CrossValidationMixin:
    """The part of `BaseFit` that scores its `backend` on rows that were left out."""

    backend: Posterior
    _loo: elpd.Loo | None = None

    @cached_property
    def loo_predictions(self) -> elpd.LooPredictions:
        """Each row's distribution given the others, shared by checks, measures and plots."""
        return elpd.LooPredictions(self.backend)

    def loo(
        self,
        *,
        repair: bool = True,
        max_refits: int = MAX_REFITS,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> elpd.Loo:
        """Cross-validate by leaving out each row. The default result is cached.

        Parameters
        ----------
        repair : bool
            Whether to rescore rows whose Pareto k is too high, by moment matching or refits.
        max_refits : int
            If more rows than this need a refit, they share this many folds.
        n_jobs : int, optional
            The number of worker processes for refits; -1 for one on each core.
        progress : bool, optional
            Whether to show a progress bar. By default it shows in a terminal or notebook.

        Returns
        -------
        Loo
            Its `elpd` is Σᵢ log p(yᵢ | y₋ᵢ), on the scale of the response column.
        """
        is_default = repair and max_refits == MAX_REFITS
        if is_default and self._loo is not None:
            return self._loo
        result = elpd.loo(
            self.backend, repair=repair, max_refits=max_refits, n_jobs=n_jobs, progress=progress
        )
        if is_default:
            self._loo = result
        return result

    def kfold(
        self,
        k: int = 10,
        *,
        stratify: RowValues | None = None,
        group: RowValues | None = None,
        folds: RowValues | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> elpd.Folds:
        """Cross-validate by refitting without each of k folds.

        Parameters
        ----------
        k : int
            The number of folds.
        stratify, group, folds : str or array_like of shape (rows,), optional
            A column's name or a value for each row. Each fold gets an even share of the values of
            `stratify`; the rows of a `group` stay together; `folds` gives the folds outright.
        seed : int
            Only splits the rows, so fits to the same data get the same folds.
        n_jobs : int, optional
            The number of worker processes for refits; -1 for one on each core.
        progress : bool, optional
            Whether to show a progress bar. By default it shows in a terminal or notebook.

        Returns
        -------
        Folds
            With a score for each row.
        """
        splitting = {"stratify": stratify, "group": group, "folds": folds}
        return elpd.kfold(self.backend, k, **splitting, seed=seed, n_jobs=n_jobs, progress=progress)

    def logo(
        self,
        group: RowValues,
        *,
        max_refits: int = MAX_GROUP_REFITS,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> elpd.Folds:
        """Cross-validate by leaving out each group.

        Parameters
        ----------
        group : str or array_like of shape (rows,)
            A column's name, or a label for each row.
        max_refits : int
            With more groups than this, each refit leaves out several.
        n_jobs : int, optional
            The number of worker processes for refits; -1 for one on each core.
        progress : bool, optional
            Whether to show a progress bar. By default it shows in a terminal or notebook.

        Returns
        -------
        Folds
            With the joint score of each group's rows.
        """
        return elpd.logo(
            self.backend, group, max_refits=max_refits, n_jobs=n_jobs, progress=progress
        )

    def lfo(
        self,
        time: RowValues | None = None,
        *,
        start: int | None = None,
        horizon: int = 1,
        exact: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> elpd.Future:
        """Cross-validate by forecasting each time from the earlier ones.

        Parameters
        ----------
        time : str or array_like of shape (rows,), optional
            A column's name, or a time for each row. By default the time of an `ar()` term, or
            else the order of the rows.
        start : int, optional
            The number of times that the first forecast knows; by default half.
        horizon : int
            The number of times in each joint forecast.
        exact : bool
            Whether to refit at every time.
        n_jobs : int, optional
            The number of worker processes for refits; -1 for one on each core.
        progress : bool, optional
            Whether to show a progress bar. By default it shows in a terminal or notebook.

        Returns
        -------
        Future
            With a score for each forecast.
        """
        return elpd.lfo(
            self.backend,
            time,
            start=start,
            horizon=horizon,
            exact=exact,
            n_jobs=n_jobs,
            progress=progress,
        )

    def measures(self, *, prob: float = 0.9, threshold: float = 0.5) -> pd.DataFrame:
        """Compute RMSE, R², AUC and similar measures from the leave-one-out predictions.

        Parameters
        ----------
        prob : float
            The probability of the intervals whose coverage is measured.
        threshold : float
            The probability at which the second of two levels is predicted.

        Returns
        -------
        pandas.DataFrame
            The `estimate` and `se` of each measure.
        """
        return elpd.measures(self.loo_predictions, prob=prob, threshold=threshold)
