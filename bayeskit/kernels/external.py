"""A GPyTorch kernel as a `Term`."""

import sys
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from bayeskit.kernels.base import Defaults, Term, as_kernel
from bayeskit.kernels.covariance import Hyperparameter
from bayeskit.kernels.inputs import Inputs, make_lognormal_prior
from bayeskit.kernels.links import LinkedModule, ParameterLink, locate_parameter


@dataclass(frozen=True, repr=False)
class GPyTorch(Term):
    """amplitude² times a GPyTorch kernel, which sees the inputs in the data's units.

    Parameters
    ----------
    module : gpytorch.kernels.Kernel
        It is copied. Its parameters that require a gradient are learned, within their constraints
        and under any priors that they have. If it has its own scale, such as an `outputscale`, the
        default amplitude is 1.
    amplitude, columns, name
        As in `Term`.
    """

    module: Any

    accepts_categorical = True

    def __post_init__(self) -> None:
        super().__post_init__()
        # A GPyTorch kernel can exist only if GPyTorch has been imported.
        gpytorch = sys.modules.get("gpytorch")
        if gpytorch is None or not isinstance(self.module, gpytorch.kernels.Kernel):
            raise ValueError(
                f"{self.module!r} is not a kernel. Give one such as kernels.Matern(), "
                "or an instance of gpytorch.kernels.Kernel."
            )
        from bayeskit.kernels.modules.defaults import has_scale

        if self.module.batch_shape:
            raise ValueError(
                f"A GP takes one kernel, but the batch_shape of this {type(self.module).__name__} "
                f"is {tuple(self.module.batch_shape)}."
            )
        if any(getattr(part, "grid_is_dynamic", False) for part in self.module.modules()):
            raise ValueError(
                "A GridInterpolationKernel needs grid_bounds that cover all inputs. Without them "
                "it moves its grid for new inputs, which changes the kernel after the fit."
            )
        object.__setattr__(self, "module", deepcopy(self.module).double().cpu())
        if self.amplitude is None and has_scale(self.module):
            object.__setattr__(self, "amplitude", 1.0)

    def __repr__(self) -> str:
        return super().__repr__().replace(repr(self.module), f"{type(self.module).__name__}()")

    def defaults(self, inputs: Inputs) -> Defaults:
        """The amplitude's prior. The module's parameters get theirs when it is bound."""
        from bayeskit.kernels.modules.defaults import estimate_variance

        median = inputs.output_sd / estimate_variance(self.module, inputs) ** 0.5
        return {"amplitude": make_lognormal_prior(median)}

    def build_module(self, inputs: Inputs) -> LinkedModule:
        from bayeskit.kernels.modules.defaults import find_trainable_paths
        from bayeskit.kernels.modules.registered import remove_priors

        module = deepcopy(self.module)
        remove_priors(module)  # the hyperparameters have them now
        return module, [
            ParameterLink(key, *locate_parameter(module, path), is_external=True)
            for key, path in find_trainable_paths(module).items()
        ]

    def _list_hyperparameters(
        self, inputs: Inputs, prefix: str, has_data: bool, has_amplitude: bool
    ) -> dict[str, list[Hyperparameter]]:
        from bayeskit.kernels.modules.defaults import list_hyperparameters

        unit_inputs = replace(inputs, output_sd=1.0)
        if not has_amplitude and self.amplitude is None:
            return replace(self, amplitude=1.0)._list_hyperparameters(
                unit_inputs, prefix, has_data, has_amplitude
            )
        by_key = super()._list_hyperparameters(inputs, prefix, has_data, has_amplitude)
        module_inputs = inputs if self.amplitude == 1 else unit_inputs
        return by_key | list_hyperparameters(self.module, module_inputs, prefix, has_data)


as_kernel.register(object, GPyTorch)
