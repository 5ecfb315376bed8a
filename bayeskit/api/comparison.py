"""The public comparison."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bayeskit.api.fit import Fit
from bayeskit.comparison import BaseComparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison(BaseComparison):
    """Models scored on the same rows, best first, as `compare` returns them.

    Attributes
    ----------
    scores : dict of str to Scores
        Each model's cross-validation result.
    fits : dict of str to Fit
        The models that are bayeskit's own.
    failures : dict of str to str
        The reason for each model that gave no score.
    """

    fits: Mapping[str, Fit]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each model's score with its uncertainty.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        from bayeskit import plots

        return plots.comparison(self, ax=ax)

    def report(self, path: str | Path, *, row_labels: bool = False) -> Path:
        """Write one self-contained HTML page.

        Parameters
        ----------
        path : str or path
        row_labels : bool
            Whether to name rows by the frame's index, which may identify people, or by position.

        Returns
        -------
        pathlib.Path
        """
        from bayeskit import report

        return report.write(self, path, row_labels=row_labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `load` opens, with every fit and its scores.

        Parameters
        ----------
        path : str or path
            An existing file is replaced only once the new one is complete.
        """
        from bayeskit import storage

        storage.save(self, path)
