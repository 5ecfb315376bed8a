"""The result of a comparison."""

import textwrap
from collections.abc import Mapping
from functools import cached_property
from html import escape
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from bayeskit._internal.validation import check_count
from bayeskit.comparison.matching import Subject, match_subjects
from bayeskit.comparison.stacking import Stacked, compute_stacking_weights
from bayeskit.comparison.verdict import describe_caveats, describe_ranking
from bayeskit.design.frames import check_name
from bayeskit.elpd.refits import has_failed_convergence
from bayeskit.elpd.scores import WIDTH, Scores, standard_error
from bayeskit.fit import BaseFit, Data
from bayeskit.predictive import Predictive

TIE_TOLERANCE = 1e-4
"""An elpd difference below this is rounding error, as between equivalent formulas."""

FORMATS = dict.fromkeys(("elpd", "se", "elpd_diff", "dse", "p_loo"), "{:.1f}")
FORMATS["weight"] = "{:.2f}"


class BaseComparison:
    """Models scored on the same rows, best first.

    Parameters
    ----------
    fits : mapping of str to Fit
        The models that were fitted with bayeskit.
    scores : mapping of str to Scores
        Each model's cross-validation result.
    orders : mapping of str to ndarray of int
        The indices that put each model's scores in the order of the first model's.
    failures : mapping of str to str
        The reason for each model that gave no score.
    notes : tuple of str
        Further lines for the verdict.
    seed : int or None
        The seed of the fits and folds.

    Attributes
    ----------
    ranked : list of str
        The models with a finite, reliable score, best first.
    unreliable : dict of str to str
        The reason for each model whose score is unreliable.
    """

    def __init__(
        self,
        fits: Mapping[str, BaseFit],
        scores: Mapping[str, Scores],
        orders: Mapping[str, np.ndarray],
        failures: Mapping[str, str],
        notes: tuple[str, ...],
        seed: int | None,
    ) -> None:
        self.failures, self.notes, self.seed = dict(failures), notes, seed
        self._orders = dict(orders)
        self.unreliable = {
            name: " ".join(result.problems) for name, result in scores.items() if result.problems
        }
        self.unreliable |= {
            name: f"Its diagnostics fail. {fit.diagnostics.problems[0]}"
            for name, fit in fits.items()
            if has_failed_convergence(fit.diagnostics)
        }

        def get_sort_key(name: str) -> tuple[bool, bool, float]:
            total, unreliable = scores[name].elpd, name in self.unreliable
            return total == -np.inf, unreliable, 0.0 if unreliable else -total

        self.scores = {name: scores[name] for name in sorted(scores, key=get_sort_key)}
        self.fits: Mapping[str, BaseFit] = {
            name: fits[name] for name in self.scores if name in fits
        }
        self.ranked = [name for name in self.scores if not any(get_sort_key(name)[:2])]

    @cached_property
    def pointwise(self) -> pd.DataFrame:
        """Each model's score for each row, group or time that was left out."""
        columns = {
            name: scores.elpd_i.to_numpy()[self._orders[name]]
            for name, scores in self.scores.items()
        }
        return pd.DataFrame(columns, index=self._reference.rows)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each model: `elpd`, `se`, `elpd_diff`, `dse`, `p_loo`, `weight` and `method`.

        `elpd_diff` and its standard error `dse` are against the best model. A model whose score is
        unreliable has neither, and a stacking `weight` of 0.
        """
        weights, rows = self._compute_weights(list(self.scores)), {}
        for name, scores in self.scores.items():
            difference = dse = np.nan
            if self.ranked and name not in self.unreliable:
                differences = (self.pointwise[name] - self.pointwise[self.ranked[0]]).to_numpy()
                difference = differences.sum()
                dse = standard_error(differences, self._reference.clusters, self._reference.weights)
            method = scores.methods + " (unreliable)" * (name in self.unreliable)
            rows[name] = scores.elpd, scores.se, difference, dse, scores.p, weights[name], method
        table = pd.DataFrame.from_dict(rows, orient="index", columns=[*FORMATS, "method"])
        return table.rename_axis("model")

    @cached_property
    def probability_better(self) -> pd.Series:
        """Φ(−elpd_diff / dse): the probability that the best model outperforms each other one."""
        others = self.table.loc[self.ranked[1:]]
        difference = others["elpd_diff"]
        z = (-difference / others["dse"]).mask(difference.abs() < TIE_TOLERANCE, 0.0)
        return scipy.special.ndtr(z).rename("probability_better")

    @cached_property
    def verdict(self) -> str:
        """A paragraph on the ranking, then a line for each qualification."""
        ranking = describe_ranking(
            self.table, self.pointwise, self.ranked, self.probability_better, self.scores
        )
        lines = [" ".join(ranking)]
        for name, scores in self.scores.items():
            lines += describe_caveats(name, scores, self.fits.get(name), self.unreliable.get(name))
        for name, reason in self.failures.items():
            lines.append(f"{name!r} failed, and is left out. {reason}")
        return "\n".join([*lines, *self.notes])

    def drivers(
        self, first: str | None = None, second: str | None = None, n: int = 5
    ) -> pd.DataFrame:
        """List the rows, groups or times on which two models differ most.

        Parameters
        ----------
        first, second : str, optional
            The models' names; by default the top two.
        n : int
            The number of rows to list.

        Returns
        -------
        pandas.DataFrame of shape (n, 3)
            The two models' scores and their `difference`, by descending absolute difference.
        """
        check_count(n, "n")
        names = [name for name in (first, second) if name is not None]
        for name in names:
            check_name(name, self.scores, f"There is no model {name!r}.")
        if len(names := list(dict.fromkeys([*names, *self.scores]))[:2]) < 2:
            raise ValueError("There is only one model, so no rows drive a difference.")
        pair = self.pointwise[names]
        differences = (pair.iloc[:, 0] - pair.iloc[:, 1]).to_numpy()
        largest = np.argsort(-np.abs(differences), kind="stable")[:n]
        return pair.assign(difference=differences).iloc[largest]

    def measures(self, *, prob: float = 0.9, threshold: float = 0.5) -> pd.DataFrame:
        """Compute each fit's leave-one-out measures.

        Parameters
        ----------
        prob : float
            The probability of the intervals whose coverage is measured.
        threshold : float
            The probability at which the second of two levels is predicted.

        Returns
        -------
        pandas.DataFrame
            A row for each fit. Each measure's column is followed by its standard error's.
        """
        if self._reference.unit != "row" or self._reference.clusters is not None:
            raise ValueError(
                f"This comparison is {self._reference.question}, and the measures are "
                "leave-one-out, which answers another question. For those, use "
                "measures() of each fit."
            )
        rows = {}
        for name, fit in self.fits.items():
            table = fit.measures(prob=prob, threshold=threshold)
            estimates = table.set_axis(["", "_se"], axis=1).stack()
            rows[name] = estimates.set_axis(estimates.index.map("".join))
        return pd.DataFrame(rows).T.rename_axis("model")

    def predict(self, new: Data | None = None) -> Predictive:
        """Predict with the mixture of the fits under their stacking weights.

        Parameters
        ----------
        new : data frame or dict of columns, optional
            The rows to predict; by default the fitted data.

        Returns
        -------
        Predictive
        """
        weights = self._compute_weights(list(self.fits))
        positive_weights = weights[weights > 0]
        if positive_weights.empty:
            raise ValueError("No bayeskit fit has a reliable score here, so none can be stacked.")
        fits = [self.fits[str(name)] for name in positive_weights.index]
        if new is None and any(not fit.data.equals(fits[0].data) for fit in fits):
            new = self._merge_fitted_data(list(positive_weights.index))
        stacked = Stacked([fit.predict(new) for fit in fits], positive_weights.to_numpy())
        if self.table["weight"].drop(list(self.fits)).any():
            stacked.add_notes("Outside models can't predict, so the others were stacked alone.")
        return stacked

    def state(self) -> dict[str, Any]:
        """Return the arrays and JSON values that `restore` needs besides the fits."""
        models = [
            {
                "name": name,
                "order": order,
                "scores": self.scores[name].state(has_posterior=name in self.fits),
            }
            for name, order in self._orders.items()
        ]
        failures = list(self.failures.items())
        return {"models": models, "failures": failures, "notes": self.notes, "seed": self.seed}

    @classmethod
    def restore(cls, fits: Mapping[str, BaseFit], state: dict[str, Any]) -> Self:
        """Rebuild a saved comparison.

        Parameters
        ----------
        fits : mapping of str to Fit
            The restored fits.
        state : dict
            The result of `state`.

        Returns
        -------
        Comparison
        """
        models = {model["name"]: model for model in state["models"]}
        scores = {
            name: Scores.restore(model["scores"], fits[name].backend if name in fits else None)
            for name, model in models.items()
        }
        orders = {name: model["order"] for name, model in models.items()}
        return cls(
            fits, scores, orders, dict(state["failures"]), tuple(state["notes"]), state["seed"]
        )

    def __repr__(self) -> str:
        lines = [
            textwrap.fill(line, WIDTH, break_on_hyphens=False) for line in self.verdict.split("\n")
        ]
        return "\n".join([self.format_table().to_string(), "", *lines])

    def _repr_html_(self) -> str:
        paragraphs = "".join(f"<p>{escape(line)}</p>" for line in self.verdict.split("\n"))
        return self.format_table().to_html() + paragraphs

    def format_table(self) -> pd.DataFrame:
        """Return `table` with its numbers rounded as text, and NaN as an empty string."""
        columns = {
            key: self.table[key].map(template.format, na_action="ignore").astype(object).fillna("")
            for key, template in FORMATS.items()
        }
        return self.table.assign(**columns).rename_axis(None)

    @property
    def _reference(self) -> Scores:
        return self.scores[next(iter(self._orders))]

    def _compute_weights(self, names: list[str]) -> pd.Series:
        weights = pd.Series(0.0, index=names)
        if reliable := [name for name in names if name not in self.unreliable]:
            counts = self._reference.weights.values if self._reference.weights else None
            weights[reliable] = compute_stacking_weights(
                self.pointwise[reliable].to_numpy(), counts
            )
        return weights

    def _merge_fitted_data(self, names: list[str]) -> pd.DataFrame:
        """Join the columns of several fits, with their rows matched."""
        subjects = [Subject.of(name, self.fits[name]) for name in self._orders if name in self.fits]
        frame = pd.DataFrame(index=subjects[0].labels)
        for subject in subjects:
            if subject.name in names:
                data = self.fits[subject.name].data[list(subject.columns or ())]
                data = data.iloc[match_subjects(subjects[0], subject)].set_axis(frame.index)
                if any(not data[key].equals(frame[key]) for key in data if key in frame):
                    raise ValueError("The fits' columns differ. Give the rows to predict.")
                frame = frame.assign(**data)
        return frame
