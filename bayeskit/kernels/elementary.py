"""The kernels of levels, slopes and categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bayeskit.kernels.base import Defaults, Setting, Term
from bayeskit.kernels.inputs import Inputs
from bayeskit.kernels.links import LinkedModule, ParameterLink
from bayeskit.priors import Beta


@dataclass(frozen=True, repr=False)
class Constant(Term):
    """One level shared by all rows: amplitude².

    Parameters
    ----------
    amplitude, columns, name
        As in `Term`.
    """

    def select_columns(self, inputs: Inputs) -> list[int]:
        return []

    def build_module(self, inputs: Inputs) -> LinkedModule:
        from gpytorch.kernels import ConstantKernel

        module = ConstantKernel()
        return module, [ParameterLink("amplitude", module, "raw_constant", power=2)]


@dataclass(frozen=True, repr=False)
class Linear(Term):
    """Planes through `origin`: Σⱼ amplitudeⱼ² (xⱼ − originⱼ)(x′ⱼ − originⱼ).

    Each amplitude is the prior standard deviation of a slope.

    Parameters
    ----------
    origin : float or sequence of float, optional
        By default the mean of the training inputs in a GP, and 0 without training data.
    amplitude, columns, name
        As in `Term`.
    """

    origin: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.ndim(np.asarray(self.origin)):
            object.__setattr__(self, "origin", tuple(np.asarray(self.origin, float).tolist()))

    def defaults(self, inputs: Inputs) -> Defaults:
        if isinstance(self.origin, tuple) and len(self.origin) != len(inputs.names):
            raise ValueError(f"{self!r} needs one origin, or one for each of {inputs.names}.")
        medians = inputs.output_sd / inputs.sd / len(inputs.names) ** 0.5
        return {"amplitude": inputs.make_priors(medians)}

    def get_standardisation(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray] | None:
        return (inputs.x.mean(axis=0), np.ones(len(inputs.names))) if self.origin is None else None

    def build_module(self, inputs: Inputs) -> LinkedModule:
        from gpytorch.kernels import LinearKernel

        from bayeskit.kernels.modules.adapters import StandardisedKernel

        module = LinearKernel(ard_num_dims=len(inputs.names))
        links = [ParameterLink("amplitude", module, "raw_variance", power=2)]
        origin = np.broadcast_to(self.origin or 0.0, len(inputs.names))
        return StandardisedKernel(module, origin, np.ones(1)) if origin.any() else module, links


@dataclass(frozen=True, repr=False)
class Categorical(Term):
    """Levels without an order: amplitude² Πⱼ (1 if xⱼ = x′ⱼ, else correlationⱼ).

    Parameters
    ----------
    correlation : float, Prior or a sequence of them, optional
        For each input: 0 makes its levels independent, and 1 identical. By default learned.
    amplitude, columns, name
        As in `Term`.
    """

    correlation: Setting = None

    hyperparameters = ("amplitude", "correlation")
    may_be_zero = ("correlation",)
    upper_bounds: ClassVar[dict[str, float]] = {"correlation": 1.0}
    accepts_categorical = True

    def select_columns(self, inputs: Inputs) -> list[int]:
        if self.columns is not None:
            return super().select_columns(inputs)
        indices = range(len(inputs.names))
        return [j for j in indices if inputs.names[j] in inputs.categorical] or list(indices)

    def defaults(self, inputs: Inputs) -> Defaults:
        return super().defaults(inputs) | {"correlation": dict.fromkeys(inputs.names, Beta(1, 1))}

    def build_module(self, inputs: Inputs) -> LinkedModule:
        from bayeskit.kernels.modules.categorical import CategoricalKernel

        module = CategoricalKernel(len(inputs.names))
        return module, [ParameterLink("correlation", module, "raw_correlation")]
