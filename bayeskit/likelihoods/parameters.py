"""The declaration of a likelihood's further parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bayeskit.priors import Prior

type Setting = float | str | None
"""A further parameter: None (learned), a number, a column name or "~ formula"."""

RANGES = {"identity": (-math.inf, math.inf), "log": (0.0, math.inf), "logit": (0.0, 1.0)}


@dataclass(frozen=True)
class Parameter:
    """A further parameter of a likelihood, with its setting."""

    link: str
    prior: Prior | Callable[[float], Prior] | None
    absent: float | None = None
    setting: Setting = None

    @property
    def bounds(self) -> tuple[float, float]:
        return RANGES[self.link]

    @property
    def formula(self) -> str | None:
        is_formula = isinstance(self.setting, str) and self.setting.lstrip().startswith("~")
        return str(self.setting) if is_formula else None

    @property
    def column(self) -> str | None:
        return self.setting if isinstance(self.setting, str) and not self.formula else None

    def default_prior(self, noise: float) -> Prior:
        assert self.prior is not None
        return self.prior if isinstance(self.prior, Prior) else self.prior(noise)


def parameter(
    link: str = "log",
    prior: Prior | Callable[[float], Prior] | None = None,
    absent: float | None = None,
) -> Any:
    """Declare a further parameter as a field of a likelihood.

    Parameters
    ----------
    link : {"log", "logit", "identity"}
        Sets the range: above 0, between 0 and 1, or the real line.
    prior : Prior or callable, optional
        The default prior, or a function from the response's spread to one. Without it the parameter
        can't be learned.
    absent : float, optional
        The value to use if new data lacks the parameter's column.

    Returns
    -------
    dataclasses.Field
        Its default is None, which means learned.
    """
    return field(default=None, metadata={"parameter": Parameter(link, prior, absent)})
