"""Fit the candidates, check that they saw the same data, and cross-validate them identically."""

import warnings
from collections.abc import Callable, Iterable, Mapping, ValuesView
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData

from bayeskit import elpd
from bayeskit._internal import parallel
from bayeskit._internal.validation import resolve_seed
from bayeskit.api.comparison import Comparison
from bayeskit.api.fit import Fit
from bayeskit.api.gp import GP
from bayeskit.api.regression import Regression
from bayeskit.comparison.cross_validation import CrossValidation
from bayeskit.comparison.external import Outside
from bayeskit.comparison.matching import (
    Subject,
    build_response_error,
    build_score_type_error,
    build_weights_error,
    match_subjects,
)
from bayeskit.design import as_frame, complete_rows
from bayeskit.design.frames import get_column
from bayeskit.fit import BaseFit, Data, Missing, Model, fit_with_settings
from bayeskit.posterior import get_weight_column, parse_formulas


class ModelFailedWarning(UserWarning):
    """One model of a comparison gave no score, and the others went on."""


def compare(
    models: Mapping[str, object] | Iterable[object],
    data: Data | None = None,
    *,
    cv: Literal["loo", "kfold", "logo", "lfo"] = "loo",
    seed: int | None = None,
    missing: Missing = "raise",
    draws: int | None = None,
    chains: int | None = None,
    solver: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Comparison:
    """Rank models by how well they predict rows that they have not seen.

    Parameters
    ----------
    models : dict by name, or list
        May mix models and formulas, which are fitted to `data`, with fits, their cross-validation
        results, and models from other libraries (see `Outside`).
    data : data frame or dict of columns, optional
        Needed only for models that are not fitted yet.
    cv : {"loo", "kfold", "logo", "lfo"}
        The method of `Fit` that scores each model.
    seed : int, optional
        Given to every model, and splits the folds. It is kept as `comparison.seed`.
    missing : {"raise", "drop"}
        "drop" omits, for all models, the rows in which any model lacks a value.
    draws, chains : int, optional
        Given to the models whose `fit` takes them.
    solver : str, optional
        As in `GP.fit`, for every Gaussian process.
    n_jobs : int, optional
        The number of worker processes; -1 for one on each core.
    progress : bool, optional
        Whether to show progress bars. By default they show in a terminal or notebook.
    **options
        The arguments of the method that `cv` names.

    Returns
    -------
    Comparison
    """
    cross_validation, candidates = CrossValidation(cv, options), _name_candidates(models)
    unfitted = {
        name: item for name, item in candidates.items() if isinstance(item, Regression | GP)
    }
    seed = resolve_seed(seed) if unfitted or seed is not None else None
    notes: tuple[str, ...] = ()
    if cv != "loo" and (
        outside := [n for n, item in candidates.items() if isinstance(item, Outside)]
    ):
        raise ValueError(f'{outside[0]!r} can\'t be refitted here, so it allows only cv="loo".')
    if unfitted:
        frame, notes = _select_common_rows(unfitted, data, missing, cross_validation)
        settings: dict[str, Any] = {"draws": draws, "chains": chains, "solver": solver}
        settings |= {"seed": seed, "progress": progress}
        with_loo = cv == "loo" and not options
        fit_model = partial(_capture_exception, _fit_model, settings, with_loo)
        jobs = [partial(fit_model, m, frame[list(m.columns)]) for m in unfitted.values()]
        results = parallel.run(jobs, n_jobs=n_jobs, description="Models", progress=progress)
        for fit in (result for result in results if isinstance(result, Fit)):
            fit.backend.data = frame  # the jobs carried only the used columns
            if with_loo:
                fit.loo().data = frame
        candidates |= dict(zip(unfitted, results, strict=True))
    elif data is not None:
        raise ValueError("These models are fitted already, so leave out the data.")
    scored = (
        (name, item) for name, item in candidates.items() if isinstance(item, Fit | elpd.Scores)
    )
    row_count = next((Subject.of(name, result).size for name, result in scored), None)
    for name, candidate in candidates.items():
        if isinstance(candidate, Outside):
            candidates[name] = _capture_exception(candidate.loo, row_count)

    usable = {name: item for name, item in candidates.items() if not isinstance(item, Exception)}
    orders = _match_all([Subject.of(name, item) for name, item in usable.items()])
    fits = {name: candidates[name] for name in orders if isinstance(candidates[name], Fit)}
    if fits:
        reference = next(iter(fits))
        score_fit = cross_validation.bind_data(
            fits[reference].data, seed, fits[reference].observed.weights
        )
        for name, fit in fits.items():
            order = orders[name][np.argsort(orders[reference])]
            candidates[name] = _capture_exception(score_fit, fit, order, n_jobs, progress)
    errors = {name: item for name, item in candidates.items() if isinstance(item, Exception)}
    _report_errors(errors, len(candidates))
    scores = {name: candidates[name] for name in orders if name not in errors}
    return Comparison(
        {name: fit for name, fit in fits.items() if name in scores},
        scores,
        _align_scores(scores, orders),
        {name: _format_error(error) for name, error in errors.items()},
        notes,
        seed,
    )


def _name_candidates(models: Any) -> dict[str, Any]:
    if (
        isinstance(models, xr.DataTree)
        or not isinstance(models, Mapping | list | tuple | ValuesView)
        or not models
    ):
        raise ValueError('Give the models as a list, or as a dict by name: {"line": model, ...}.')
    if isinstance(models, Mapping):
        names, candidates = list(map(str, models)), list(map(_convert_candidate, models.values()))
    else:
        candidates = list(map(_convert_candidate, models))
        names = _generate_names(
            [item.model if isinstance(item, Fit) else item for item in candidates]
        )
    named: dict[str, Any] = {}
    for number, (name, candidate) in enumerate(zip(names, candidates, strict=True), start=1):
        named[f"{name} ({number})" if name in named else name] = candidate
    return named


def _generate_names(candidates: list[Any]) -> list[str]:
    """Formulas, with the kind of model where different kinds share one."""
    names = [
        item.formula if isinstance(item, Regression | GP) else f"model {n}"
        for n, item in enumerate(candidates, 1)
    ]
    kinds = [
        type(item.likelihood if isinstance(item, Regression) else item).__name__
        for item in candidates
    ]
    distinct = [name for name, _ in set(zip(names, kinds, strict=True))]
    return [
        f"{name} ({kind})" if distinct.count(name) > 1 else name
        for name, kind in zip(names, kinds, strict=True)
    ]


def _convert_candidate(given: Any) -> Any:
    if isinstance(given, Regression | GP | Fit | Outside | elpd.Scores):
        return given
    if isinstance(given, str):
        return Regression(given)
    if isinstance(given, tuple) and sum(isinstance(item, xr.DataTree) for item in given) == 1:
        return Outside(*sorted(given, key=lambda item: not isinstance(item, xr.DataTree)))
    if isinstance(
        given, xr.DataTree | xr.Dataset | xr.DataArray | np.ndarray | pd.Series | ELPDData
    ):
        return Outside(given)
    raise ValueError(
        f"Can't compare a {type(given).__name__}. Give a model, a formula, a fit, a DataTree, a "
        "(PyMC model, DataTree) pair or a log-likelihood array."
    )


def _select_common_rows(
    models: Mapping[str, Model], data: Any, missing: str, cross_validation: CrossValidation
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The rows that every model can use. Mistakes that show already are refused before any fit."""
    if data is None:
        raise ValueError(f"{next(iter(models))!r} is not fitted yet. Use compare(models, data).")
    given = as_frame(data)
    for name, model in models.items():
        try:
            for column in model.columns:
                get_column(given, column)
        except ValueError as error:
            raise ValueError(f"Model {name!r}: {error}") from None
    columns = [name for item in models.values() for name in item.columns] + cross_validation.columns
    frame = complete_rows(given, columns, missing)
    responses = {name: parse_formulas(item)[0].response for name, item in models.items()}
    by_column = {response.column: name for name, response in responses.items() if response}
    (response, first), *others = by_column.items()
    if others:
        raise build_response_error(first, response, others[0][1], others[0][0])
    kinds, y = {item.likelihood.discrete: name for name, item in models.items()}, frame[response]
    if len(kinds) > 1 and not (y.dtype.kind == "f" and (y % 1).any()):
        raise build_score_type_error(kinds[True], kinds[False])
    dropped = len(given) - len(frame)
    names_by_weights = {get_weight_column(model): name for name, model in models.items()}
    if len(names_by_weights) > 1:
        raise build_weights_error(*list(names_by_weights.values())[:2])
    [weight_column] = names_by_weights
    frame = weight_column.drop_zero_rows(frame) if weight_column else frame
    cross_validation.bind_data(frame, 0, weight_column.read(frame) if weight_column else None)
    note = (
        f"{dropped:,} of {len(given):,} rows had missing values, and were dropped for all models."
    )
    return frame, (note,) * bool(dropped)


def _fit_model(
    settings: dict[str, Any], with_loo: bool, model: Model, frame: pd.DataFrame
) -> BaseFit:
    fit = fit_with_settings(model, frame, settings)
    if with_loo:  # here, so that the worker does it; the fit keeps the result
        fit.loo(progress=settings["progress"])
    return fit


def _capture_exception[T](function: Callable[..., T], *arguments: Any) -> T | Exception:
    try:
        return function(*arguments)
    except Exception as error:
        return error


def _format_error(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, ValueError) else f"{type(error).__name__}: {text}"


def _report_errors(errors: dict[str, Exception], models: int) -> None:
    if len(errors) == models:
        error = next(iter(errors.values()))
        same = len({_format_error(item) for item in errors.values()}) == 1
        if same or not isinstance(error, ValueError):
            raise error
        raise ValueError(
            " ".join(f"{name!r}: {_format_error(item)}" for name, item in errors.items())
        ) from error
    for name, error in errors.items():
        warnings.warn(f"{name!r} failed. {_format_error(error)}", ModelFailedWarning, stacklevel=3)


def _match_all(subjects: list[Subject]) -> dict[str, np.ndarray]:
    """Where each model has the rows of the one that knows most about them, which comes first."""

    def list_missing_information(item: Subject) -> tuple[bool, ...]:
        has_score_types = item.observed and item.observed.is_probability.size
        return item.data is None, not item.observed, not has_score_types

    subjects = sorted(subjects, key=list_missing_information)
    return {item.name: match_subjects(subjects[0], item) for item in subjects}


def _align_scores(
    scores: dict[str, elpd.Scores], rows: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Where each model has the scores of the first."""
    (reference, first), orders = next(iter(scores.items())), {}
    for name, result in scores.items():
        if result.question != first.question:
            raise ValueError(
                f"{reference!r} was scored by {first.question} cross-validation and {name!r} by "
                f"{result.question}. Those answer different questions, and can't share a table."
            )
        orders[name] = rows[name][np.argsort(rows[reference])]
        if first.unit != "row":
            assert first.units is not None and result.units is not None
            if not np.array_equal(first.units, result.units[orders[name]]):
                raise ValueError(f"{reference!r} and {name!r} left out different {first.unit}s.")
            orders[name] = np.arange(len(result.rows))
    return orders
