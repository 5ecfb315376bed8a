"""Assigning the names and indices of a kernel's hyperparameters, one term at a time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from bayeskit.kernels.covariance import Covariance, Hyperparameter
from bayeskit.kernels.links import ParameterLink

if TYPE_CHECKING:
    import gpytorch


class Binder:
    """The state of a left-to-right traversal of a kernel's terms.

    Without `has_data` the inputs only say which columns exist, as in a direct call of a kernel.
    """

    def __init__(self, names: Sequence[str], has_data: bool) -> None:
        counts = Counter(names)
        self._labels = iter(
            name if counts[name] == 1 else f"{name}{names[: i + 1].count(name)}"
            for i, name in enumerate(names)
        )
        self._uses_prefixes, self.has_data = len(names) > 1, has_data
        self.hyperparameters: list[Hyperparameter] = []
        self.links: list[ParameterLink] = []

    def take_label(self) -> tuple[str, str]:
        """The next term's label, numbered if its name repeats, and its hyperparameters' prefix."""
        label = next(self._labels)
        return label, f"{label}." if self._uses_prefixes else ""

    def append(self, hyperparameters: list[Hyperparameter], links: list[ParameterLink]) -> None:
        """Add one setting's hyperparameters, which fill the parameters of `links` in order."""
        start = len(self.hyperparameters)
        self.hyperparameters += hyperparameters
        for link in links:
            stop = start + link.parameter.numel()
            indices = slice(start, stop) if link.parameter.ndim else start
            self.links.append(replace(link, indices=indices))
            start = stop

    def build_covariance(self, module: gpytorch.kernels.Kernel) -> Covariance:
        """End the traversal, whose result is `module`."""
        from bayeskit.kernels.modules.evaluation import build_node

        root = build_node(module, self.links)
        return Covariance(tuple(self.hyperparameters), root, module, tuple(self.links))


def to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()
