"""Kernels that decay with the distance r, where r² = Σⱼ (xⱼ − x′ⱼ)² / lengthscaleⱼ²."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from bayeskit.kernels.base import Defaults, Setting, Term
from bayeskit.kernels.inputs import Inputs, make_lognormal_prior
from bayeskit.kernels.links import LinkedModule, ParameterLink


@dataclass(frozen=True, repr=False)
class Stationary(Term):
    """A kernel with a lengthscale for each input, or without `ard` one that all inputs share."""

    ard: bool = field(default=True, kw_only=True)

    hyperparameters: ClassVar[tuple[str, ...]] = ("amplitude", "lengthscale")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ard not in (True, False):
            raise ValueError(f"ard must be True or False, not {self.ard!r}.")

    def defaults(self, inputs: Inputs) -> Defaults:
        if self.ard:
            return super().defaults(inputs) | {"lengthscale": inputs.make_lengthscale_priors()}
        shared = make_lognormal_prior(float(np.linalg.norm(inputs.sd)))
        return super().defaults(inputs) | {"lengthscale": shared}

    def _build_fused(self, module_class: type, inputs: Inputs, **options: float) -> LinkedModule:
        module = module_class(ard_num_dims=len(inputs.names) if self.ard else None, **options)
        keys = [key for key in self.hyperparameters if hasattr(module, f"raw_{key}")]
        return module, [ParameterLink(key, module, f"raw_{key}") for key in keys]


@dataclass(frozen=True, repr=False)
class RBF(Stationary):
    """Infinitely smooth functions: amplitude² exp(−r² / 2).

    Parameters
    ----------
    lengthscale : float, Prior or a sequence of them, optional
        In the inputs' units: one for all inputs, or one for each. By default learned.
    ard : bool
        Whether each input has its own lengthscale. Otherwise all share one.
    amplitude, columns, name
        As in `Term`.

    Examples
    --------
    >>> RBF(lengthscale=2.0)([0.0], [0.0, 2.0]).round(4)
    array([[1.    , 0.6065]])
    """

    lengthscale: Setting = None

    def build_module(self, inputs: Inputs) -> LinkedModule:
        from bayeskit.kernels.modules.fused import FusedRBFKernel

        return self._build_fused(FusedRBFKernel, inputs)


@dataclass(frozen=True, repr=False)
class Matern(Stationary):
    """Functions with nu − ½ derivatives: amplitude² p(s) exp(−s), where s = √(2 nu) r.

    The polynomial p is 1, 1 + s or 1 + s + s² / 3 for nu of 0.5, 1.5 or 2.5.

    Parameters
    ----------
    nu : {0.5, 1.5, 2.5}
        The smoothness.
    lengthscale : float, Prior or a sequence of them, optional
        In the inputs' units: one for all inputs, or one for each. By default learned.
    ard : bool
        Whether each input has its own lengthscale. Otherwise all share one.
    amplitude, columns, name
        As in `Term`.
    """

    nu: float = 2.5
    lengthscale: Setting = None

    always_shown = ("nu",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"Matern's nu is 0.5, 1.5 or 2.5, not {self.nu!r}. RBF is its limit.")

    def build_module(self, inputs: Inputs) -> LinkedModule:
        from bayeskit.kernels.modules.fused import FusedMaternKernel

        return self._build_fused(FusedMaternKernel, inputs, nu=self.nu)


@dataclass(frozen=True, repr=False)
class RationalQuadratic(Stationary):
    """A mixture of RBF kernels over lengthscales: amplitude² (1 + r² / (2 alpha))^−alpha.

    Parameters
    ----------
    lengthscale : float, Prior or a sequence of them, optional
        In the inputs' units: one for all inputs, or one for each. By default learned.
    alpha : float or Prior, optional
        The smaller, the wider the range of lengthscales. By default learned.
    ard : bool
        Whether each input has its own lengthscale. Otherwise all share one.
    amplitude, columns, name
        As in `Term`.
    """

    lengthscale: Setting = None
    alpha: Setting = None

    hyperparameters = ("amplitude", "lengthscale", "alpha")

    def defaults(self, inputs: Inputs) -> Defaults:
        return super().defaults(inputs) | {"alpha": make_lognormal_prior(1.0)}

    def build_module(self, inputs: Inputs) -> LinkedModule:
        from bayeskit.kernels.modules.fused import FusedRQKernel

        return self._build_fused(FusedRQKernel, inputs)
