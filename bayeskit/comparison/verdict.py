"""What a comparison's table says, in plain words."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import scipy

from bayeskit._internal.labels import join_names
from bayeskit.elpd.refits import has_failed_convergence
from bayeskit.elpd.scores import LEAVE_ONE_OUT, Scores, name_units
from bayeskit.fit import BaseFit

SMALL_DIFFERENCE = 4
MIN_SCORE_COUNT = 100
MANY_MODELS = 10
MAX_DRIVER_ROWS = 3


def describe_ranking(
    table: pd.DataFrame,
    pointwise: pd.DataFrame,
    ranked: list[str],
    probability_better: pd.Series,
    all_scores: Mapping[str, Scores],
) -> Iterator[str]:
    """Yield the sentences on the ranking. The arguments are attributes of the comparison."""
    if len(ranked) == len(table) == 1:
        yield f"{ranked[0]!r} is the only model scored, so there is no ranking."
        return
    if len(ranked) < 2:
        only = f"Only {ranked[0]!r}" if ranked else "No model"
        yield f"{only} has a finite, reliable score, so there is no ranking."
        return
    best, second, *rest = ranked
    deficit, dse = -table["elpd_diff"], table["dse"]
    tied = [n for n in ranked[1:] if deficit[n] < SMALL_DIFFERENCE or deficit[n] < 2 * dse[n]]
    scores = all_scores[best]
    margin = f"by {deficit[second]:.1f} ± {dse[second]:.1f}"
    conclusion = f"really predicts better is {_format_percent(probability_better[second])}."
    if scores.question != LEAVE_ONE_OUT:
        yield f"The scores come from {scores.question} cross-validation."
    if second in tied:
        yield f"The data can't tell {_join_names([best, *tied])} apart, whatever the weights."
        yield f"{best!r} leads {second!r} {margin}, and the probability that it {conclusion}"
    else:
        yield f"{best!r} predicts best."
        yield f"It leads {second!r} {margin}, and the probability that it {conclusion}"

    count = int(scores.weights.observation_counts.sum()) if scores.weights else len(scores.rows)
    count = count if scores.clusters is None else int(scores.clusters.max()) + 1
    units = f"{scores.unit}s" if scores.clusters is None else "independent groups of scores"
    is_small, are_few = deficit[second] < SMALL_DIFFERENCE, count < MIN_SCORE_COUNT
    caveats = [f"the difference is under {SMALL_DIFFERENCE}"] if is_small else []
    caveats += [f"there are only {count} {units} (under {MIN_SCORE_COUNT})"] if are_few else []
    if caveats:
        yield f"That probability can't be trusted, as {' and '.join(caveats)}."
    if len(ranked) >= MANY_MODELS:
        bias = scipy.special.ndtri(1 - 0.5 / len(ranked))
        yield (
            f"With {len(ranked)} candidates it is optimistic: among that many equally good models, "
            f"the first leads a typical one by about {bias:.1f} standard errors."
        )
    if second not in tied and tied:
        yield f"Even so, the data can't tell {_join_names([best, *tied])} apart."
    if behind := [name for name in rest if name not in tied]:
        verb = "predicts" if len(behind) == 1 else "predict"
        yield f"{_join_names(behind)} {verb} clearly worse than {best!r}."

    differences = (pointwise[best] - pointwise[second]).to_numpy()
    driver_count = min(MAX_DRIVER_ROWS, len(differences) // 10)
    largest = np.argsort(-differences, kind="stable")[:driver_count]
    sufficient = np.flatnonzero(differences[largest].cumsum() > deficit[second] / 2)
    if deficit[second] >= SMALL_DIFFERENCE and len(sufficient):
        rows = pointwise.index[largest[: sufficient[0] + 1]]
        yield f"Over half of the lead on {second!r} comes from {name_units(rows, scores.unit)}."


def describe_caveats(
    name: str, scores: Scores, fit: BaseFit | None, unreliable_reason: str | None
) -> Iterator[str]:
    """Yield a line for each qualification of one model's score."""
    if len(impossible := scores.rows[np.isneginf(scores.elpd_i.to_numpy())]):
        yield (
            f"{name!r} ranks last: it gives {name_units(impossible, scores.unit)} no chance at "
            "all, a score of minus infinity."
        )
    if unreliable_reason:
        yield f"{name!r} is not ranked, as its score is unreliable. {unreliable_reason}"
    if fit and not fit.diagnostics.ok and not has_failed_convergence(fit.diagnostics):
        problems = " ".join(fit.diagnostics.problems)
        yield f"The diagnostics of {name!r} fail, so its score may be wrong. {problems}"
    if scores.notes:
        yield f"{name!r}: {' '.join(scores.notes)}"


def _join_names(names: list[str]) -> str:
    return join_names(map(repr, names), len(names))


def _format_percent(p: float) -> str:
    return "over 99%" if p > 0.99 else f"{p:.0%}"
