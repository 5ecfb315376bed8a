"""The posterior of a fit's estimand at given rows, and whether the data identifies it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeskit._internal.chunking import split_rows
from bayeskit.design.identification import (
    RESIDUAL_TOLERANCE,
    RowSpace,
    describe_unidentified_rows,
    format_cells,
)
from bayeskit.effects.inputs import is_categorical, list_predictors
from bayeskit.effects.table import summarize_draws
from bayeskit.posterior import Posterior
from bayeskit.predictive.mixture import describe_estimand
from bayeskit.predictive.transformed import TransformedMoments

JOINT_ROWS = 2048
"""The number of rows of a GP that a linear combination samples jointly."""

JOINT_DRAWS = 4000


class DrawnEstimate:
    """A regression's estimand under each posterior draw.

    It has one output, or with `by_level` the probability of each level of the response. `modes`
    gives the mode of each grouping factor.
    """

    def __init__(
        self, posterior: Any, rows: pd.DataFrame, modes: Mapping[str, str], by_level: bool
    ) -> None:
        self.posterior, self.rows, self.by_level = posterior, rows, by_level
        point_modes = {name: mode.replace("population", "typical") for name, mode in modes.items()}
        self._predictive = predictive = posterior.predict_marginal(rows, groups=point_modes)
        # `find_unidentified` decides whether these notes concern the estimand.
        row_notes = describe_unidentified_rows(posterior.row_spaces, rows)
        self.notes = [note for note in predictive.expected().notes if note not in row_notes]
        self._evaluate = lambda block: self._compute_outputs(predictive.parameters(block))
        if "population" in modes.values():
            self._evaluate, note = posterior.average_over_groups(rows, modes, self._compute_outputs)
            self.notes.append(note)

    def summarize(self, prob: float) -> np.ndarray:
        """Return the summary columns as (outputs, rows, 4)."""
        row_blocks = split_rows(len(self.rows), self.posterior.n_draws)
        circle = self.posterior.likelihood.circle
        return np.hstack([summarize_draws(self._evaluate(b), prob, circle) for b in row_blocks])

    def combine(self, weights: np.ndarray) -> np.ndarray:
        """Return the draws of the weighted sum of the rows, as (outputs, draws)."""
        row_blocks = split_rows(len(self.rows), self.posterior.n_draws)
        return sum((weights[block] @ self._evaluate(block) for block in row_blocks), np.zeros(()))

    def find_unidentified(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, str]:
        """Return a mask of the rows that only a default prior determines, and their empty cells.

        With `weights`, only the weighted sum has to be identified. Where priors that the user
        stated identify the rest, the mask is clear and a note is added.
        """
        mask, cells = np.zeros(len(self.rows), dtype=bool), []
        for space in self.posterior.row_spaces:
            if (residuals := self._compute_residuals(space, weights)) is None:
                continue
            description = space.describe_empty_cells(self.rows, residuals)
            if stated := _find_stated_coefficients(self.posterior, space):
                residuals = self._compute_residuals(replace(space, excluded=stated), weights)
            if residuals is None:
                self.notes.append(
                    f"Identified by the stated priors, not by the data: no fitted row has "
                    f"{description}."
                )
            else:
                mask |= residuals.any(axis=1)
                cells.append(description)
        return mask, " or ".join(dict.fromkeys(cells))

    def _compute_outputs(self, parameters: dict[str, Any]) -> np.ndarray:
        if self.by_level:
            return self._predictive.evaluate_probabilities(parameters)
        return self._predictive.evaluate_estimand(parameters)[None]

    def _compute_residuals(self, space: RowSpace, weights: np.ndarray | None) -> np.ndarray | None:
        """Return the row-space residuals, or None if the estimand does not depend on them."""
        if space.has_full_rank or not (residuals := space.compute_residuals(self.rows)).any():
            return None
        likelihood, index = self.posterior.likelihood, residuals.any(axis=1).argmax()
        parameters = self._predictive.parameters(slice(index, index + 1))
        mu = None if self.by_level else likelihood.transform.inverse(parameters["eta"])
        equals_mu = mu is not None and np.allclose(self._compute_outputs(parameters), mu, 1e-9, 0)
        if space.parameter in likelihood.parameters:
            return None if equals_mu or likelihood.estimand == "quantile" else residuals
        is_linear = equals_mu and likelihood.link == "identity" and space.parameter == "eta"
        if is_linear and weights is not None:
            is_identified = np.abs(weights @ residuals).max() <= RESIDUAL_TOLERANCE / 10
            return None if is_identified else residuals
        return residuals


class JointEstimate:
    """A GP's mean. The function is integrated out, so a sum over rows needs a joint sample."""

    def __init__(self, posterior: Posterior, rows: pd.DataFrame) -> None:
        self.posterior, self.rows, self._predictive = posterior, rows, posterior.predict_mean(rows)
        # One row avoids the note on joint samples.
        self.notes = list(posterior.predict_mean(rows[:1]).notes)

    def summarize(self, prob: float) -> np.ndarray:
        return self._predictive.to_frame(prob).to_numpy()[None]

    def combine(self, weights: np.ndarray) -> np.ndarray:
        """As in `DrawnEstimate`, where the two halves of the rows are a contrast's two settings."""
        rng, pair_count = np.random.default_rng(self.posterior.seed), len(weights) // 2
        if len(weights) <= JOINT_ROWS:
            return (self._predictive.sample(JOINT_DRAWS, rng) @ weights)[None]
        pair_indices = rng.choice(pair_count, JOINT_ROWS // 2, replace=False)
        indices = np.concatenate([pair_indices, pair_indices + pair_count])
        subset = self.posterior.predict_mean(self.rows.iloc[indices])
        subset_weights = weights[indices] / weights[pair_indices].sum()
        shift = self._predictive.mean @ weights - self._predictive.mean[indices] @ subset_weights
        self.notes.append(
            f"The mean is over all rows; the spread about it is from {len(pair_indices):,} of them."
        )
        return (subset.sample(JOINT_DRAWS, rng) @ subset_weights + shift)[None]

    def find_unidentified(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, str]:
        """The kernel is a stated prior on every cell, so empty cells only add a note."""
        columns = [
            name for name in list_predictors(self.posterior) if is_categorical(self.posterior, name)
        ]
        if len(columns) > 1:
            cells, fitted_cells = (
                pd.MultiIndex.from_frame(frame[columns])
                for frame in (self.rows, self.posterior.data)
            )
            if (is_empty := ~cells.isin(fitted_cells.unique())).any():
                self.notes.append(
                    "Identified by the kernel, not by the data: no fitted row has "
                    f"{format_cells(self.rows.loc[is_empty, columns])}."
                )
        return np.zeros(len(self.rows), dtype=bool), ""


def build_estimate(
    posterior: Posterior, rows: pd.DataFrame, modes: Mapping[str, str], by_level: bool
) -> DrawnEstimate | JointEstimate:
    if posterior.independent_rows:
        return DrawnEstimate(posterior, rows, modes, by_level)
    return JointEstimate(posterior, rows)


def get_estimand_name(posterior: Posterior, by_level: bool) -> str:
    """Return "probability", "mean", "winsorised mean", or such as "0.9 quantile"."""
    if by_level:
        return "probability"
    likelihood, response = posterior.likelihood, posterior.formulas[0].response
    assert response is not None
    name = describe_estimand(likelihood, response)
    if name == "mean" and not response.is_identity:
        return "winsorised mean" if TransformedMoments(likelihood, response).note else name
    return name


def _find_stated_coefficients(posterior: Any, space: RowSpace) -> frozenset[str]:
    """Return the design columns whose coefficients have a prior that the user stated."""
    prefixes = [f"{space.parameter}_"]
    if space.parameter == "eta":
        labels = posterior.observed.labels
        prefixes = ["", *(f"{level}_" for level in (labels.levels if labels else ()))]
    stated = {name.replace(" ", "") for name in posterior.model.priors or ()}
    return frozenset(
        name
        for name in space.design.names
        for alias in (name, re.sub(r"\[[^][]*\]", "", name), "coefficients")
        if any((prefix + alias).replace(" ", "") in stated for prefix in prefixes)
    )
