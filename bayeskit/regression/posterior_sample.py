"""The draws of a regression."""

from dataclasses import dataclass

import numpy as np

from bayeskit.inference.diagnostics import Diagnostics
from bayeskit.regression.terms.base import Arrays, Values


@dataclass(frozen=True, eq=False)
class Sample:
    """`values` have the chains end to end along their last axis; `diverging` is (chains, draws)."""

    values: Values
    diverging: np.ndarray
    diagnostics: Diagnostics
    unadjusted: Values | None = None
    """Under sampling weights, the pseudo-posterior's draws before the sandwich adjustment."""

    def split_chains(self, values: Values) -> Arrays:
        """Reshape each array from (..., chains · draws) to (chains, draws, ...)."""
        shape = self.diverging.shape
        return {name: draws.T.reshape(*shape, *draws.shape[:-1]) for name, draws in values.items()}
