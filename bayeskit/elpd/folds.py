"""Cross-validation by refits: K folds of rows, and whole groups."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeskit._internal import parallel
from bayeskit._internal.validation import check_count, resolve_seed
from bayeskit.design.weights import RowWeights, split_frequencies
from bayeskit.elpd.held_out import (
    HeldOutScores,
    concatenate_scores,
    describe_low_ess,
    score_held_out_groups,
    score_held_out_rows,
)
from bayeskit.elpd.refits import (
    MAX_GROUP_REFITS,
    RowValues,
    assign_folds,
    compute_in_sample_scores,
    resolve_row_values,
    summarize_diagnostics,
)
from bayeskit.elpd.scores import Folds
from bayeskit.posterior import Posterior


def kfold(
    posterior: Posterior,
    k: int = 10,
    *,
    stratify: RowValues | None = None,
    group: RowValues | None = None,
    folds: RowValues | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Folds:
    """Compute Σᵢ log p(yᵢ | the rows outside i's fold) by refitting.

    `Fit.kfold` documents the parameters.
    """
    weights = posterior.observed.weights
    if folds is None:
        splitting = {"stratify": stratify, "group": group, "weights": weights}
        folds = create_folds(posterior.data, k, seed=seed, **splitting)  # type: ignore[arg-type]
    elif stratify is not None:
        raise ValueError("Give folds or stratify, not both: the folds are already chosen.")
    counts = weights.observation_counts if weights else np.ones(len(posterior.data))
    if weights and np.ndim(folds) == 2 and group is None:
        fold = np.asarray(folds)
        if len(fold) != len(counts) or (fold < 0).any() or (fold.sum(axis=1) != counts).any():
            raise ValueError(f"A table of folds must split each row's {weights.name} into parts.")
        members = [np.flatnonzero(column) for column in fold.T]
        held_out_counts = [column[column > 0] for column in fold.T]
    else:
        fold, _ = _encode_labels(resolve_row_values(posterior.data, folds, "folds"))
        members = _list_members(fold)
        held_out_counts = [counts[rows] for rows in members]
    question, clusters = f"{len(members)}-fold", None
    if group is not None:
        groups = resolve_row_values(posterior.data, group, "group")
        question, clusters = f"{question} (by {groups.name})", _encode_labels(groups)[0]
        if (pd.Series(fold).groupby(clusters).nunique() > 1).any():
            raise ValueError(f"The folds split a group of {groups.name}. Leave one of them out.")
    parts = list(zip(members, held_out_counts, strict=True))
    jobs = [partial(score_held_out_rows, posterior, rows, "kfold", n) for rows, n in parts]
    results = parallel.run(jobs, n_jobs=n_jobs, description="Folds", progress=progress)
    results = [
        result._replace(scores=result.scores * n * posterior.observed.exponents[rows])
        for result, (rows, n) in zip(results, parts, strict=True)
    ]
    return _build_result(
        posterior,
        fold,
        members,
        results,
        posterior.data.index,
        question=question,
        clusters=clusters,
    )


def logo(
    posterior: Posterior,
    group: RowValues,
    *,
    max_refits: int = MAX_GROUP_REFITS,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Folds:
    """Compute Σ_g log p(all the responses of group g | the other groups) by refitting.

    `Fit.logo` documents the parameters.
    """
    check_count(max_refits, "max_refits", 2)
    groups = resolve_row_values(posterior.data, group, "group")
    codes, labels = _encode_labels(groups)
    fold_count = min(len(labels), max_refits)
    fold = assign_folds(len(labels), fold_count, np.random.default_rng(0))
    rows, members = _list_members(codes), _list_members(fold)
    is_exact = fold_count == len(labels)
    method = "refit" if is_exact else "kfold"
    jobs = [
        partial(score_held_out_groups, posterior, [rows[code] for code in fold_codes], method)
        for fold_codes in members
    ]
    results = parallel.run(jobs, n_jobs=n_jobs, description="Groups", progress=progress)
    return _build_result(
        posterior,
        fold[codes],
        members,
        results,
        labels,
        "group",
        () if is_exact else (f"The {len(labels):,} groups were left out in {fold_count} folds.",),
        question=f"leave-one-{groups.name}-out",
        units=codes,
    )


def create_folds(
    data: pd.DataFrame,
    k: int = 10,
    *,
    stratify: RowValues | None = None,
    group: RowValues | None = None,
    seed: int = 0,
    weights: RowWeights | None = None,
) -> np.ndarray:
    """The fold of each row. Folds differ in size by at most one row, or one group.

    A row's frequency is split among the folds, so the result is then the counts as (rows, k).
    """
    if stratify is not None and group is not None:
        raise ValueError("Give stratify or group, not both. For folds of your own, use folds=.")
    rng = np.random.default_rng(resolve_seed(seed))
    strata = np.zeros(len(data), dtype=int)
    if stratify is not None:
        strata = pd.factorize(resolve_row_values(data, stratify, "stratify"), sort=True)[0]
    if weights and weights.are_frequencies and group is None:
        check_count(k, "k", 2, int(weights.values.sum()))
        return split_frequencies(weights.values, _list_members(strata), k, rng)
    unit = (
        np.arange(len(data))
        if group is None
        else _encode_labels(resolve_row_values(data, group, "group"))[0]
    )
    order = rng.permutation(unit.max() + 1)
    check_count(k, "k" if group is None else "With these groups, k", 2, len(order))
    if stratify is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    return (np.argsort(order) % k)[unit]


def _encode_labels(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    codes, labels = pd.factorize(values.astype(object).infer_objects(), sort=True)
    if len(labels) < 2:
        raise ValueError(f"{values.name} has only one value, so nothing would be left to fit.")
    return codes, labels.rename(values.name)


def _list_members(codes: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def _build_result(
    posterior: Posterior,
    fold: np.ndarray,
    members: list[np.ndarray],
    results: list[HeldOutScores],
    labels: pd.Index,
    unit: str = "row",
    notes: tuple[str, ...] = (),
    **fields: Any,
) -> Folds:
    # A row with a frequency has a part of its score in each of several folds.
    indices, (scores, methods, is_reliable) = np.concatenate(members), concatenate_scores(results)
    scores, is_reliable = np.bincount(indices, scores), np.bincount(indices, ~is_reliable) == 0
    method = methods[np.unique(indices, return_index=True)[1]]
    in_sample = compute_in_sample_scores(posterior, fold, is_joint=unit == "group")
    refit_notes, problems = summarize_diagnostics(result.diagnostics for result in results)
    return Folds.of(
        scores,
        labels,
        method,
        p=float(in_sample.sum()) - float(scores.sum()),
        n_folds=len(members),
        folds=fold,
        source=posterior,
        notes=notes + refit_notes,
        problems=problems + describe_low_ess(labels[~is_reliable], unit),
        unit=unit,
        **fields,
    )
