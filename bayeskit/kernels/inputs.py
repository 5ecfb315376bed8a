"""The training data from which a kernel sets its default priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayeskit.design.scales import compute_column_scales
from bayeskit.priors import LogNormal, Prior


def make_lognormal_prior(median: float, log_sd: float = 1.5) -> Prior:
    """The default prior of a scale: log-normal, with 95% within a factor of 19 of the median."""
    return LogNormal(float(np.log(median)), log_sd)


@dataclass(frozen=True, eq=False)
class Inputs:
    """Training inputs `x` (rows, columns), the response `y` about its prior mean, and its scale."""

    names: tuple[str, ...]
    x: np.ndarray
    y: np.ndarray
    output_sd: float = 1.0
    categorical: frozenset[str] = frozenset()
    scales: np.ndarray | None = None
    """Each column's `sd`, if that is known already."""

    @classmethod
    def from_array(cls, x: np.ndarray) -> Self:
        """Inputs without a response, named x0, x1, ..."""
        return cls(tuple(f"x{j}" for j in range(x.shape[1])), x, np.zeros(len(x)))

    @property
    def sd(self) -> np.ndarray:
        """Each column's standard deviation, or the magnitude of a constant column."""
        return compute_column_scales(self.x) if self.scales is None else self.scales

    @property
    def numeric_indices(self) -> list[int]:
        return [j for j, name in enumerate(self.names) if name not in self.categorical]

    def locate_columns(
        self, columns: Sequence[str | int], kernel: str, accepts_categorical: bool
    ) -> list[int]:
        """The indices of `columns`. Error messages name the `kernel` that asks for them."""
        names, indices = self.names, []
        for column in columns:
            if column not in names and column not in range(len(names)):
                raise ValueError(
                    f"{kernel} reads {column!r}, but the inputs are {', '.join(names)}."
                )
            j = names.index(column) if isinstance(column, str) else int(column)
            if names[j] in self.categorical and not accepts_categorical:
                raise ValueError(
                    f"{names[j]} is categorical, so {kernel} has no distance for it. "
                    f"Use Categorical(columns={names[j]!r})."
                )
            indices.append(j)
        if not indices or len(set(indices)) < len(indices):
            raise ValueError(
                f"The columns of {kernel} must name at least one input, and each once."
            )
        return indices

    def select(self, columns: list[int]) -> Self:
        names = tuple(self.names[j] for j in columns)
        return replace(self, names=names, x=self.x[:, columns], scales=self.sd[columns])

    def make_priors(self, medians: np.ndarray, log_sd: float = 1.5) -> dict[str, Prior]:
        """A default prior for every column."""
        return {
            name: make_lognormal_prior(m, log_sd)
            for name, m in zip(self.names, medians, strict=True)
        }

    def make_lengthscale_priors(self) -> dict[str, Prior]:
        """Distances over d inputs grow as √d, so a typical lengthscale is √d of their sds."""
        return self.make_priors(self.sd * np.sqrt(len(self.names)))
