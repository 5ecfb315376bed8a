"""Periodic and quasi-periodic kernels."""

from dataclasses import dataclass

import numpy as np

from bayeskit._internal.validation import check_count
from bayeskit.kernels.base import Defaults, Setting, Term
from bayeskit.kernels.inputs import Inputs, make_lognormal_prior
from bayeskit.kernels.links import LinkedModule, ParameterLink
from bayeskit.kernels.periodogram import propose_mixture_periods, propose_periods

_WEIGHTS = "raw_mixture_weights"


@dataclass(frozen=True, repr=False)
class Periodic(Term):
    """Functions that repeat: amplitude² exp(−2 Σⱼ sin²(π (xⱼ − x′ⱼ) / periodⱼ) / lengthscaleⱼ²).

    Parameters
    ----------
    period : float, Prior or a sequence of them, optional
        In the inputs' units, or a timedelta. By default learned, starting from the periodogram.
    lengthscale : float, Prior or a sequence of them, optional
        Without units: it sets the detail within one period. By default learned.
    amplitude, columns, name
        As in `Term`.
    """

    period: Setting = None
    lengthscale: Setting = None

    hyperparameters = ("amplitude", "period", "lengthscale")

    def defaults(self, inputs: Inputs) -> Defaults:
        return super().defaults(inputs) | {
            "lengthscale": inputs.make_priors(np.ones(len(inputs.names)), log_sd=1.0),
            "period": inputs.make_priors(inputs.sd / 2),
        }

    def propose_starts(self, inputs: Inputs) -> dict[str, np.ndarray]:
        return {"period": propose_periods(inputs)}

    def build_module(self, inputs: Inputs) -> LinkedModule:
        from bayeskit.kernels.modules.fused import FusedPeriodicKernel

        module = FusedPeriodicKernel(ard_num_dims=len(inputs.names))
        return module, [
            ParameterLink("period", module, "raw_period_length"),
            ParameterLink("lengthscale", module, "raw_lengthscale", power=2),
        ]


@dataclass(frozen=True, repr=False)
class SpectralMixture(Term):
    """A sum of damped sinusoids (Wilson and Adams, 2013), with τ = x − x′:

        Σ_q amplitude_q² Πⱼ exp(−τⱼ² / (2 lengthscale_qⱼ²)) cos(2π τⱼ / period_qⱼ)

    Parameters
    ----------
    components : int
        The number of sinusoids.
    period, lengthscale : float, Prior or a sequence of them, optional
        A sequence runs through the inputs of one component, then the next. By default learned.
    amplitude, columns, name
        As in `Term`.
    """

    components: int = 3
    period: Setting = None
    lengthscale: Setting = None

    hyperparameters = ("amplitude", "period", "lengthscale")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.components, "components")

    def defaults(self, inputs: Inputs) -> Defaults:
        waves = range(1, self.components + 1)
        sds = dict(zip(inputs.names, inputs.sd, strict=True))
        return {
            "amplitude": {
                str(q): make_lognormal_prior(inputs.output_sd / len(waves) ** 0.5) for q in waves
            },
            "period": {
                f"{q},{x}": make_lognormal_prior(sd, 2.0) for q in waves for x, sd in sds.items()
            },
            "lengthscale": {
                f"{q},{x}": make_lognormal_prior(2 * sd) for q in waves for x, sd in sds.items()
            },
        }

    def propose_starts(self, inputs: Inputs) -> dict[str, np.ndarray]:
        return {"period": propose_mixture_periods(inputs, self.components)}

    def build_module(self, inputs: Inputs) -> LinkedModule:
        from gpytorch.kernels import AdditiveKernel, ScaleKernel, SpectralMixtureKernel

        if len(inputs.names) == 1:
            module = SpectralMixtureKernel(self.components)
            mixtures, links = [module], [ParameterLink("amplitude", module, _WEIGHTS, power=2)]
        else:
            # GPyTorch multiplies the inputs' mixtures, so each component needs its own module.
            mixtures = [SpectralMixtureKernel(1, len(inputs.names)) for _ in range(self.components)]
            for mixture in mixtures:
                mixture.double().initialize(mixture_weights=1.0)
                mixture.get_parameter(_WEIGHTS).requires_grad_(False)
            module = AdditiveKernel(*map(ScaleKernel, mixtures))
            links = [ParameterLink("amplitude", k, "raw_outputscale", 2) for k in module.kernels]
        for mixture in mixtures:
            links += [
                ParameterLink("period", mixture, "raw_mixture_means", power=-1),
                ParameterLink("lengthscale", mixture, "raw_mixture_scales", -1, 0.5 / np.pi),
            ]
        return module, links
