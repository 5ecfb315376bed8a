"""The note that names the labels which a prediction treated as new groups."""

import re
from difflib import get_close_matches

import pandas as pd

MAX_LISTED_LABELS = 5
MIN_SIMILARITY = 0.8


def describe_new_groups(factor: str, labels: list[str], levels: pd.Index) -> str:
    """Name the first of the new `labels` of `factor`, each with a similar fitted level if any."""
    levels_by_key = {str(level).casefold().strip(): str(level) for level in levels}
    names = []
    for label in labels[:MAX_LISTED_LABELS]:
        key = label.casefold().strip()
        # Labels that differ in a digit, as "site 12" and "site 13" do, are not misspellings.
        digits = re.findall(r"\d+", key)
        candidates = [other for other in levels_by_key if re.findall(r"\d+", other) == digits]
        matches = get_close_matches(key, candidates, 1, MIN_SIMILARITY)
        names.append(
            repr(label) + "".join(f" (did you mean {levels_by_key[m]!r}?)" for m in matches)
        )
    if omitted_count := len(labels) - len(names):
        names.append(f"{omitted_count:,} more")
    return (
        f"These labels of {factor} were not in the fitted data, and were treated as new groups: "
        f"{', '.join(names)}."
    )
