"""The table that effects and contrasts return."""

from collections.abc import Iterable
from html import escape
from typing import Self

import numpy as np
import pandas as pd

from bayeskit._internal.validation import get_interval_levels
from bayeskit.likelihoods.supports import Circle

SUMMARY_COLUMNS = ["mean", "sd", "lower", "upper"]


class EffectTable(pd.DataFrame):
    """A numeric DataFrame of posterior summaries that prints its `note`.

    `attrs["estimand"]` names the quantity that is summarised, and `attrs["groups"]` maps each
    grouping factor to the mode of its effects.
    """

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    @property
    def note(self) -> str:
        """Names the groups averaged over, any approximation, and any unidentified rows."""
        return self.attrs.get("note", "")

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.note}".rstrip("\n")

    def _repr_html_(self) -> str | None:
        html = super()._repr_html_()
        return html and f"{html}<p>{escape(self.note)}</p>"


def build_table(
    summary: pd.DataFrame, estimand: str, modes: dict[str, str], notes: Iterable[str]
) -> EffectTable:
    table = EffectTable(summary)
    note = " ".join(dict.fromkeys(filter(None, notes)))
    table.attrs = {"estimand": estimand, "groups": modes, "note": note}
    return table


def summarize_draws(draws: np.ndarray, prob: float, circle: Circle | None = None) -> np.ndarray:
    """Replace the last axis of `draws`, which may be angles, by the `SUMMARY_COLUMNS`."""
    mean, sd = circle.compute_mean(draws) if circle else (draws.mean(axis=-1), draws.std(axis=-1))
    draws = circle.align(draws, mean) if circle else draws
    bounds = np.quantile(draws, get_interval_levels(prob), axis=-1, method="inverted_cdf")
    return np.stack([mean, sd, *bounds], axis=-1)
