"""The base class of the checks' results, and the validation of their arguments."""

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from bayeskit.design import as_frame
from bayeskit.fit import BaseFit, Data, Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FALSE_POSITIVE_RATE = 0.01
"""The significance level of each check's statistical test."""

INTERCEPT_ADVICE = "Check that the model has an intercept, and that its prior leaves it free."
LINE_WIDTH = 90


class NotApplicableError(ValueError):
    """The check is undefined for this fit; the message gives the reason."""


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The result of one check.

    Attributes
    ----------
    name : str
        The check's name.
    finding : str
        A description of the evidence.
    advice : str
        The change to try if the check failed; empty if it passed.
    """

    name: str
    finding: str
    advice: str

    @property
    def ok(self) -> bool:
        """Whether the check passed."""
        return not self.advice

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the evidence for the finding, titled with the check's name and verdict.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        from bayeskit._internal.canvas import ALARM, DATA, get_axes

        self._plot_evidence(ax := get_axes(ax))
        title = f"{self.name}: {'pass' if self.ok else 'fail'}"
        ax.set_title(title, loc="left", size="medium", color=DATA if self.ok else ALARM)
        return ax

    def _plot_evidence(self, ax: Axes) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        verdict = "pass" if self.ok else "FAIL"
        return textwrap.fill(f"{self.name}: {verdict}. {self.finding} {self.advice}", LINE_WIDTH)


def require_fit(fit: object) -> None:
    if not isinstance(fit, BaseFit):
        raise ValueError(f"fit must be the result of model.fit(data), not {type(fit).__name__}.")


def resolve_model_and_data(
    subject: BaseFit | Model, data: Data | None
) -> tuple[Model, pd.DataFrame]:
    """Accept a fit, or a model with data, for the checks that need no posterior."""
    if isinstance(subject, BaseFit):
        return subject.model, subject.data if data is None else as_frame(data)
    if data is None or not hasattr(subject, "prior_draws"):
        raise ValueError("Give a fit, or a model together with its data.")
    return subject, as_frame(data)
