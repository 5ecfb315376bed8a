"""The subcommands. Each returns its exit status."""

import csv
import re
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import pandas as pd

from bayeskit import specs
from bayeskit._internal.atomic_write import check_writable
from bayeskit._internal.validation import get_interval_levels
from bayeskit.api.comparison import Comparison
from bayeskit.api.fit import Fit
from bayeskit.api.loading import load
from bayeskit.cli.output import print_result
from bayeskit.design.frames import check_name
from bayeskit.fit import fit_with_settings
from bayeskit.posterior import format_number
from bayeskit.study import SETTINGS, Study
from bayeskit.tables import describe_text_format, read_table

EXIT_UNRELIABLE = 3
"""The result was printed, but a model failed, failed its diagnostics or has an unreliable score."""


def run_compare(arguments: Namespace) -> int:
    study = _build_study(arguments)
    _check_output_paths(study, arguments.source, arguments.save, arguments.report)
    comparison = study.run(n_jobs=arguments.jobs)
    notes = [*comparison.notes]
    for name, scores in comparison.scores.items():
        notes += [f"{name!r}: {note}" for note in scores.notes]
    problems = _list_problems(comparison.fits, comparison.unreliable)
    metadata = {
        "verdict": comparison.verdict,
        "failures": comparison.failures,
        "notes": notes,
        "problems": problems,
        "seed": comparison.seed,
    }
    # The text format includes the verdict, which repeats the notes and problems.
    messages = [] if arguments.format == "table" else comparison.verdict.splitlines()[1:]
    messages += _describe_seed(study, comparison.seed)
    writers: dict[str | None, Callable[[str], Any]] = {
        arguments.save: comparison.save,
        arguments.report: partial(_write_report, comparison),
    }
    with _defer_write_errors(writers):
        print_result(arguments.format, repr(comparison), comparison.table, metadata, messages)
    return EXIT_UNRELIABLE if problems or comparison.failures else 0


def run_fit(arguments: Namespace) -> int:
    study = _build_study(arguments)
    model = _select_model(study.models, arguments.model)
    study = replace(study, models={"": model})
    _check_output_paths(study, arguments.source, arguments.save)
    frame = study.load_data()
    fit = cast(Fit, fit_with_settings(model, frame, study.settings))
    dropped_count = len(frame) - len(fit.data)
    metadata = {
        "model": specs.describe(model),
        "rows": len(fit.data),
        "dropped_rows": dropped_count,
        "diagnostics": asdict(fit.diagnostics),
        "seed": fit.seed,
    }
    # Failed diagnostics have already raised a warning.
    messages = [] if arguments.format == "table" else [*fit.diagnostics.notes]
    if dropped_count:
        cause = "missing values" + " or a weight of 0" * bool(fit.observed.weights)
        messages.append(f"dropped {dropped_count:,} of {len(frame):,} rows with {cause}")
    messages += _describe_seed(study, fit.seed)
    with _defer_write_errors({arguments.save: fit.save}):
        summary = fit.summary().rename_axis("parameter")
        print_result(arguments.format, repr(fit), summary, metadata, messages)
    return 0 if fit.diagnostics.ok else EXIT_UNRELIABLE


def run_predict(arguments: Namespace) -> int:
    get_interval_levels(arguments.prob)  # validates it, even for a table that has no intervals
    saved = load(arguments.saved)
    if isinstance(saved, Fit) and arguments.model:
        raise ValueError(f"{arguments.saved} holds a single fit, so omit --model.")
    if not isinstance(saved, Fit) and (arguments.model or arguments.mean):
        saved = _select_model(saved.fits, arguments.model)
    if isinstance(saved, Fit):
        fits = {arguments.model or saved.model.formula: saved}
    else:  # the stack excludes models with unreliable scores
        fits = {name: fit for name, fit in saved.fits.items() if name not in saved.unreliable}
    new_data = _read_new_data(arguments, list(fits.values()))
    predictive = saved.predict_mean(new_data) if arguments.mean else saved.predict(new_data)
    table = predictive.to_frame(arguments.prob).rename_axis("row")
    text = table.to_string(float_format=format_number) if arguments.format == "table" else ""
    notes, problems = [predictive.note] if predictive.note else [], _list_problems(fits, {})
    metadata = {"prob": arguments.prob, "notes": notes, "problems": problems}
    print_result(arguments.format, text, table, metadata, notes + problems)
    return EXIT_UNRELIABLE if problems else 0


def _read_new_data(arguments: Namespace, fits: list[Fit]) -> pd.DataFrame:
    """Read each predictor as it was read for fitting, so that the label "007" stays a label."""
    formats = {}
    for fit in fits:
        for name in set(fit.model.columns) - {fit.observed.name}:
            column = fit.data[name]
            values = column.cat.categories if column.dtype == "category" else column.unique()
            is_text = pd.api.types.infer_dtype(values) == "string"
            recorded = fit.data.attrs.get("formats", {}).get(name, {})
            formats[name] = describe_text_format(values) if is_text else recorded
    options = _get_read_options(arguments)
    new_data = read_table(arguments.data, list(formats), formats=formats, **options)
    if len(new_data) == 0:
        raise ValueError(f"{arguments.data} has no rows.")
    return new_data


def _list_problems(fits: Mapping[str, Fit], unreliable: Mapping[str, str]) -> list[str]:
    problems = [f"The score of {name!r} is unreliable. {why}" for name, why in unreliable.items()]
    return problems + [
        f"The diagnostics of {name!r} fail. {' '.join(fit.diagnostics.problems)}"
        for name, fit in fits.items()
        if not fit.diagnostics.ok
    ]


def _build_study(arguments: Namespace) -> Study:
    """Build the study from its file or from the formulas, and apply the options to it."""
    settings = _get_options(arguments, *SETTINGS)
    spec = _get_options(arguments, "likelihood", "kernel", "weights", "sampling_weights")
    read_options = _get_read_options(arguments)
    if arguments.parameter:
        spec["parameters"] = dict(map(_parse_parameter, arguments.parameter))
    if arguments.prior:
        spec["priors"] = dict(map(_parse_prior, arguments.prior))
    if arguments.source.lower().endswith(".toml"):
        if spec or arguments.formulas:
            raise ValueError("A study states its own formulas, likelihoods, kernels and priors.")
        study = Study.read(arguments.source)
        inherited = dict(study.settings)
        if settings.get("cv", cv := inherited.get("cv", "loo")) != cv:  # drop that method's options
            shared_keys = inherited.keys() & {"seed", "draws", "chains", "missing", "solver"}
            inherited = {key: inherited[key] for key in shared_keys}
        for key in read_options.keys() & {"levels", "date_formats"}:
            read_options[key] = study.read_options.get(key, {}) | read_options[key]
        read_options = {**study.read_options, **read_options}
        return replace(study, settings=inherited | settings, read_options=read_options)
    if not arguments.formulas:
        raise ValueError(
            'Give a formula in quotes after the data, such as "y ~ x", or a study file.'
        )
    models = {text: specs.build({"formula": text, **spec}) for text in arguments.formulas}
    return Study(arguments.source, models, settings, read_options=read_options)


def _get_options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _get_read_options(arguments: Namespace) -> dict[str, Any]:
    options = _get_options(arguments, "encoding", "sheet", "decimal")
    if arguments.date_format:
        options["date_formats"] = _parse_assignments(arguments.date_format, "--date-format")
    if getattr(arguments, "levels", None):
        options["levels"] = {
            name: [level.strip() for level in next(csv.reader([text], skipinitialspace=True))]
            for name, text in _parse_assignments(arguments.levels, "--levels").items()
        }
    return options


def _parse_assignments(texts: list[str], option: str) -> dict[str, str]:
    assignments = {}
    for text in texts:
        name, _, value = map(str.strip, text.partition("="))
        if not (name and value) or "\n" in value:
            raise ValueError(f"{option} takes COLUMN=VALUE, not {text!r}.")
        assignments[name] = value
    return assignments


def _parse_parameter(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"\s*([^\s~=]+)\s*(~.+)", text)):
        raise ValueError(f'--parameter takes a name and terms, as in "top ~ 1", not {text!r}.')
    return match[1], match[2]


def _parse_prior(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"(.+)=\s*(\w+\(.*\))\s*", text)):
        raise ValueError(f'--prior takes NAME=PRIOR, such as "x=Normal(0, 1)", not {text!r}.')
    return match[1].strip(), match[2]


def _select_model[T](models: Mapping[str, T], name: str | None) -> T:
    if name is None and len(models) == 1:
        return next(iter(models.values()))
    if name is None:
        raise ValueError(f"This needs one model. Give --model with one of: {', '.join(models)}.")
    check_name(name, models, f"There is no model {name!r}.")
    return models[name]


def _check_output_paths(study: Study, source: str, *outputs: str | None) -> None:
    used_paths = {Path(source).resolve(), (study.directory / study.data).resolve()}
    for output in filter(None, outputs):
        if (target := check_writable(output)) in used_paths:
            raise ValueError(f"Won't overwrite {output}, which this command also uses.")
        used_paths.add(target)


@contextmanager
def _defer_write_errors(writers: Mapping[str | None, Callable[[str], Any]]) -> Iterator[None]:
    """Write each file before the block, and raise any errors after it.

    A closed pipe then can't lose the files, nor a full disk the printed result.
    """
    errors = []
    for path, write in writers.items():
        try:
            if path:
                write(path)
        except Exception as error:
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            prefix = f"Can't write {path}: "
            errors.append(f"{prefix}{reason.removeprefix(prefix).rstrip('.')}.")
    try:
        yield
    finally:
        if errors:
            raise ValueError(" ".join(errors))


def _write_report(comparison: Comparison, path: str) -> None:
    from bayeskit import report  # loads Matplotlib

    report.write(comparison, path, row_labels=True)  # the labels are the file's row numbers


def _describe_seed(study: Study, seed: int | None) -> list[str]:
    return [] if "seed" in study.settings else [f"to repeat this run, add --seed {seed}"]
