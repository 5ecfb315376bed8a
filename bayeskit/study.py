"""Study files: the data, the candidate models and the comparison's settings, in TOML."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from bayeskit import datasets, specs
from bayeskit.api.compare import compare
from bayeskit.api.comparison import Comparison
from bayeskit.comparison.cross_validation import PER_ROW
from bayeskit.design.frames import suggest_names
from bayeskit.fit import Model
from bayeskit.posterior import parse_formulas
from bayeskit.storage.specs import check_keys
from bayeskit.tables import match_column_names, read_table, set_levels

MAX_BYTES = 1_000_000
MAX_MODELS = 100

SETTINGS: dict[str, type] = {
    **dict.fromkeys(("seed", "draws", "chains", "k", "start", "horizon", "max_refits"), int),
    **dict.fromkeys(("missing", "solver", "cv", *PER_ROW), str),
    "exact": bool,
}
"""The arguments of `compare` that a study may set."""
READ_OPTIONS: dict[str, type] = {
    **dict.fromkeys(("encoding", "sheet", "decimal"), str),
    **dict.fromkeys(("levels", "date_formats"), dict),
}
"""The arguments of `read_table` that a study may set."""

_MARKDOWN_FENCE = re.compile(r"\A\s*```\w*(\n.*\n)```\s*\Z", re.DOTALL)
_TYPE_NAMES = {int: "an integer", str: "a quoted string", bool: "true or false", dict: "a table"}


@dataclass(frozen=True)
class Study:
    """The data, models and settings of a comparison.

    Parameters
    ----------
    data : str
        A path relative to `directory`, or the name of a shipped data set.
    models : mapping of str to model
        The candidate models, by name.
    settings : mapping
        Keyword arguments for `bayeskit.compare`.
    directory : pathlib.Path
        The directory of the study file.
    read_options : mapping
        Keyword arguments for `bayeskit.tables.read_table`.
    """

    data: str
    models: Mapping[str, Model]
    settings: Mapping[str, Any] = field(default_factory=dict)
    directory: Path = Path()
    read_options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Parse and validate the study file at `path`."""
        path = Path(path)
        if not path.is_file():
            raise ValueError(f"There is no file {path}.")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} exceeds the limit of {MAX_BYTES:,} bytes for a study.")
        try:
            text = path.read_text(encoding="utf-8-sig")
            settings = tomllib.loads(_MARKDOWN_FENCE.sub(r"\1", text))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not valid TOML in UTF-8: {error}") from None
        try:
            check_keys(settings, ["data", "models", *SETTINGS, *READ_OPTIONS], "A study")
            data, models = settings.pop("data", None), settings.pop("models", None)
            if not isinstance(data, str):
                raise ValueError('It needs data = "a file or a shipped data set" at the top.')
            _check_setting_types(settings)
            read_options = {key: settings.pop(key) for key in READ_OPTIONS if key in settings}
            return cls(data, _build_models(models), settings, path.parent, read_options)
        except ValueError as error:
            raise ValueError(f"In {path}: {error}") from None

    def load_data(self) -> pd.DataFrame:
        """Read the data, with each column typed for the way in which the models use it."""
        path = self.directory / self.data
        cv_columns = {key: self.settings[key] for key in PER_ROW if key in self.settings}
        needed = {name for model in self.models.values() for name in model.columns}
        needed |= set(cv_columns.values())
        if os.path.isfile(path):
            labels = {name for key, name in cv_columns.items() if key != "time"}
            quantities = {name for key, name in cv_columns.items() if key == "time"}
            for model in self.models.values():
                labels |= _list_label_columns(model)
                quantities |= _list_quantity_columns(model)
            return read_table(
                path, needed, labels=labels, quantities=quantities, **self.read_options
            )
        if self.data in datasets.names():
            if unused := sorted(self.read_options.keys() - {"levels"}):
                raise ValueError(f"{unused[0]} applies to files, not to the data set {self.data}.")
            levels = self.read_options.get("levels", {})
            frame = match_column_names(datasets.load(self.data), {*needed, *levels})
            return set_levels(frame, levels)
        hint = f" Nor is it a data set. {suggest_names(self.data, datasets.names())}"
        raise ValueError(f"There is no file {path}.{'' if path.suffix else hint}")

    def run(self, **options: Any) -> Comparison:
        """Fit and compare the models. `options` go to `compare`, and override `settings`."""
        return compare(self.models, self.load_data(), **{**self.settings, **options})


def _check_setting_types(settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if type(value) is not (expected := (SETTINGS | READ_OPTIONS)[key]):
            raise ValueError(f"{key} must be {_TYPE_NAMES[expected]}.")
    if not all(isinstance(value, list) for value in settings.get("levels", {}).values()):
        raise ValueError('levels must map columns to lists, as in { grade = ["low", "high"] }.')
    if not all(isinstance(value, str) for value in settings.get("date_formats", {}).values()):
        raise ValueError('date_formats must map columns to strings, as in { day = "%d/%m/%Y" }.')


def _list_label_columns(model: Model) -> set[str]:
    """List the columns whose values a model only tests for equality."""
    formulas = parse_formulas(model)
    labels = {name for formula in formulas for name in formula.labels}
    if formulas[0].response and model.likelihood.has_predictor_per_level:
        labels.add(formulas[0].response.column)
    return labels


def _list_quantity_columns(model: Model) -> set[str]:
    """List the columns that a model reads outside C(), other than as groups."""
    factors = []
    for formula in parse_formulas(model):
        factors += [*formula.term_factors, *formula.smooths]
    return {name for factor in factors if factor.function != "C" for name in factor.columns}


def _build_models(entries: Any) -> dict[str, Model]:
    if not isinstance(entries, dict) or not 0 < len(entries) <= MAX_MODELS:
        raise ValueError(f"It needs from 1 to {MAX_MODELS} models, each under [models.its-name].")
    models: dict[str, Model] = {}
    top_level_keys = {"data", *SETTINGS, *READ_OPTIONS}
    for name, entry in entries.items():
        if isinstance(entry, dict) and (misplaced := sorted(top_level_keys & set(entry))):
            raise ValueError(
                f"{misplaced[0]} applies to all models: put it at the top of the file."
            )
        try:
            models[name] = specs.build({"formula": entry} if isinstance(entry, str) else entry)
        except ValueError as error:
            raise ValueError(f"Model {name!r}: {error}") from None
    return models
