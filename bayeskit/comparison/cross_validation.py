"""One kind of cross-validation, applied identically to several fits."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeskit import elpd
from bayeskit.design.frames import check_name, suggest_names
from bayeskit.design.weights import RowWeights
from bayeskit.elpd.folds import create_folds
from bayeskit.elpd.leave_future_out import resolve_origins
from bayeskit.elpd.refits import resolve_row_values
from bayeskit.fit import BaseFit

METHODS = {name: getattr(BaseFit, name) for name in ("loo", "kfold", "logo", "lfo")}
PER_ROW = ("stratify", "group", "folds", "time")

type ScoreFunction = Callable[[BaseFit, np.ndarray, int | None, bool | None], elpd.Scores]


@dataclass(frozen=True)
class CrossValidation:
    """The name of a method in `bayeskit.elpd`, and its options."""

    cv: str
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        check_name(self.cv, METHODS, f"There is no cv={self.cv!r}.")
        accepted = {cv: list(inspect.signature(METHODS[cv]).parameters)[1:] for cv in METHODS}
        for name in self.options:
            if name not in accepted[self.cv]:
                others = " or ".join(f"cv={cv!r}" for cv in METHODS if name in accepted[cv])
                hint = (
                    f"It goes with {others}." if others else suggest_names(name, accepted[self.cv])
                )
                raise ValueError(f"cv={self.cv!r} has no option {name!r}. {hint}")
        if self.cv == "logo" and self.options.get("group") is None:
            raise ValueError('cv="logo" needs the column to leave out, as in group="school".')

    @property
    def columns(self) -> list[str]:
        return [value for key in PER_ROW if isinstance(value := self.options.get(key), str)]

    def bind_data(
        self, data: pd.DataFrame, seed: int | None, weights: RowWeights | None = None
    ) -> ScoreFunction:
        """Resolve folds, groups and times on `data`, for fits that have its rows in any order."""
        options = {key: value for key, value in self.options.items() if value is not None}
        row_values: dict[str, Any] = {
            key: resolve_row_values(data, options.pop(key), key)
            for key in PER_ROW
            if key in options
        }
        if self.cv == "kfold" and "folds" not in row_values:
            folds = create_folds(
                data, options.pop("k", 10), seed=seed or 0, weights=weights, **row_values
            )
            row_values = {key: values for key, values in row_values.items() if key == "group"}
            row_values["folds"] = (
                pd.Series(folds, name="folds") if folds.ndim == 1 else pd.DataFrame(folds)
            )
        if self.cv == "lfo":  # validates the options before any fit
            resolve_origins(
                data, row_values.get("time"), options.get("start"), options.get("horizon", 1)
            )

        def score_fit(
            fit: BaseFit, order: np.ndarray, n_jobs: int | None, progress: bool | None
        ) -> elpd.Scores:
            """`order` has the fit's position for each row of `data`."""
            inverse_order = np.argsort(order)
            fit_values = {
                key: values.iloc[inverse_order].set_axis(fit.data.index)
                for key, values in row_values.items()
            }
            if self.cv == "lfo" and not fit_values and (np.diff(order) < 0).any():
                raise ValueError("Its rows are in another order than the first fit's. Give time=.")
            return METHODS[self.cv](fit, **options, **fit_values, n_jobs=n_jobs, progress=progress)

        return score_fit
