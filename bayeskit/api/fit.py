"""The public fit."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bayeskit.effects.grouping import GroupsOption
from bayeskit.fit import BaseFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bayeskit.workflow import Checklist


class Fit(BaseFit):
    """A model with its posterior, as `Regression.fit`, `GP.fit` and `load` return it."""

    def check(self, *, seed: int = 0) -> Checklist:
        """Run the five quick checks of the workflow.

        Parameters
        ----------
        seed : int
            Seeds the predictive checks.

        Returns
        -------
        Checklist
            Its `next_step` is the advice of the first check that fails.
        """
        from bayeskit import workflow

        return workflow.check(self, seed=seed)

    def plot(
        self,
        x: str | Sequence[str] | None = None,
        *,
        by: str | None = None,
        at: Mapping[str, object] | None = None,
        prob: float = 0.9,
        groups: GroupsOption = None,
        ax: Axes | Sequence[Axes] | None = None,
    ) -> Any:
        """Draw the data with the fitted curve and its bands.

        Parameters
        ----------
        x : str or sequence of str, optional
            The predictor of each panel; by default the model's predictors.
        by : str, optional
            A column with a curve for each of its values.
        at, prob, groups
            As in `effect`.
        ax : matplotlib Axes, or one for each panel, optional
            By default a new figure.

        Returns
        -------
        matplotlib Axes, or an array of them for several panels
        """
        from bayeskit import plots

        return plots.fit(self, x, by=by, at=at, prob=prob, groups=groups, ax=ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `load` opens, with only the columns that the model reads.

        Parameters
        ----------
        path : str or path
            An existing file is replaced only once the new one is complete.
        """
        from bayeskit import storage

        storage.save(self, path)
