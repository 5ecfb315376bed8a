"""The levels of a response that is made of labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Labels:
    """The `levels` of a response. Likelihoods use codes from 0, and predictions the `scores`."""

    levels: pd.Index

    @property
    def scores(self) -> np.ndarray:
        """The levels themselves where they are increasing numbers, and otherwise the codes."""
        numeric = self.levels.dtype.kind in "iuf" and self.levels.is_monotonic_increasing
        return np.asarray(self.levels if numeric else range(len(self.levels)), dtype=float)

    def score(self, labels: ArrayLike) -> np.ndarray:
        """Return the score of each label. A number that is not a level is taken as a score."""
        labels = np.asarray(labels)
        codes = self.levels.get_indexer(pd.Index(labels.ravel()))
        if (codes >= 0).all():
            return self.scores[codes].reshape(labels.shape)
        if labels.dtype.kind in "biuf":
            return labels.astype(float)
        unknown, known = labels.ravel()[codes < 0][0], ", ".join(map(str, self.levels))
        raise ValueError(f"The response has no level {str(unknown)!r}. Its levels are {known}.")

    def code(self, scores: np.ndarray) -> np.ndarray:
        """Return the code of the last level at or below each score."""
        return np.searchsorted(self.scores, scores, side="right") - 1.0
