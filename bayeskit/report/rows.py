"""Replacing row labels, which may identify people, with row positions."""

import copy
import re
from collections import defaultdict

import pandas as pd

from bayeskit.comparison import BaseComparison


class RowNamer:
    """Names the rows of a comparison by position, or by label if `row_labels` is true."""

    def __init__(self, comparison: BaseComparison, row_labels: bool) -> None:
        self.comparison = comparison
        self.unit = next(iter(comparison.scores.values())).unit
        index = comparison.pointwise.index
        fit = next(iter(comparison.fits.values()), None)
        # Groups and times are values of a column, unless the index stood in for the times.
        self.units_are_rows = self.unit == "row" or (
            self.unit == "time" and fit is not None and index.name == fit.data.index.name
        )
        self.index = fit.data.index if fit and self.unit != "row" else index
        self.uses_positions = not (row_labels or self.index.equals(pd.RangeIndex(len(self.index))))

    def rewrite_message(self, message: str) -> str:
        """Replace the labels in each list that `name_rows` wrote into `message`."""
        keyword = rf"\b(?:row|{self.unit if self.units_are_rows else 'row'})s? "
        if not (self.uses_positions and re.search(keyword, message)):
            return message
        positions = defaultdict(list)
        for position, label in enumerate(map(str, self.index)):
            if label in message:
                positions[label].append(str(position))
        if not positions:
            return message
        longest_first = "|".join(map(re.escape, sorted(positions, key=len, reverse=True)))
        label_pattern = re.compile(rf"(?<!\w)(?![\d,]+ more)(?:{longest_first})(?!\w)")
        item = label_pattern.pattern

        def replace_labels(match: re.Match[str]) -> str:
            # A repeated label does not determine its row.
            return label_pattern.sub(lambda label: " or ".join(positions[label[0]][:5]), match[2])

        pattern = rf"({keyword})({item}(?:(?:, | and ){item})*)"
        return re.sub(pattern, lambda match: match[1] + replace_labels(match), message)

    def get_drivers(self) -> pd.DataFrame:
        """Get the rows, groups or times on which the top two models differ most."""
        comparison = copy.copy(self.comparison)
        if self.uses_positions and self.unit == "row":
            comparison.pointwise = comparison.pointwise.reset_index(drop=True)
        drivers = comparison.drivers()
        if self.uses_positions and self.units_are_rows and self.unit != "row":
            drivers.index = [self.index.get_indexer_for([label])[0] for label in drivers.index]
        return drivers.rename_axis(self.unit)
