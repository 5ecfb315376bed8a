"""Reading the priors that are registered on a user's GPyTorch kernel."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch import priors as gpytorch_priors
from torch import Tensor

from bayeskit.kernels.links import locate_parameter, read_parameter
from bayeskit.kernels.modules.evaluation import call_with_parameters
from bayeskit.priors import Gamma, HalfCauchy, HalfNormal, LogNormal, Normal, Prior, Uniform

EQUIVALENT_PRIORS: dict[type, tuple[Any, ...]] = {
    gpytorch_priors.GammaPrior: (Gamma, "concentration", "rate"),
    gpytorch_priors.HalfCauchyPrior: (HalfCauchy, "scale"),
    gpytorch_priors.HalfNormalPrior: (HalfNormal, "scale"),
    gpytorch_priors.LogNormalPrior: (LogNormal, "loc", "scale"),
    gpytorch_priors.NormalPrior: (Normal, "loc", "scale"),
    gpytorch_priors.UniformPrior: (Uniform, "low", "high"),
}
"""bayeskit's class, and the attributes that are its arguments."""


@dataclass(frozen=True, eq=False)
class ElementTransform:
    """Element `output_index` of the argument of a prior, from element `index` of a parameter."""

    module: gpytorch.Module
    prior_name: str
    output_index: int
    path: str
    index: int

    def __call__(self, value: Tensor) -> Tensor:
        raw = self.module.get_parameter(self.path).detach()
        value = value.cpu().expand_as(raw)
        if constraint := self.module.constraint_for_parameter_name(self.path):
            # Other elements may have other bounds, which `value` would violate.
            current = read_parameter(*locate_parameter(self.module, self.path)).detach()
            value = constraint.inverse_transform(value.where(self._build_mask(raw), current))
        parameters = {self.path: value.where(self._build_mask(raw), raw)}
        return call_with_parameters(self.module, parameters, self._read)[self.output_index]

    def _build_mask(self, raw: Tensor) -> Tensor:
        return torch.arange(raw.numel()).view_as(raw) == self.index

    def _read(self, module: gpytorch.Module) -> Tensor:
        entries = (entry for entry in module.named_priors() if entry[0] == self.prior_name)
        _, owner, prior, closure, _ = next(entries)
        return prior.transform(closure(owner)).ravel()


type RegisteredPriors = dict[tuple[str, int], tuple[Prior, ElementTransform | None]]
"""By a parameter's path and an element's index. The prior is that of the transform, if any."""


@torch.inference_mode(False)
@torch.enable_grad()
def read_registered_priors(module: gpytorch.Module, paths: Sequence[str]) -> RegisteredPriors:
    """Find by autograd which element of which parameter each element of each prior depends on."""
    result: RegisteredPriors = {}
    probe = deepcopy(module)
    raws = [probe.get_parameter(path) for path in paths]
    for raw in raws:
        raw.data += 0.0137  # no closure has a fixed point or a zero derivative here by design
    for name, owner, prior, closure, _ in probe.named_priors():
        if not closure(owner).requires_grad:
            continue
        priors = _convert_prior(name, prior, closure(owner))
        for output_index, output in enumerate(prior.transform(closure(owner)).ravel()):
            gradients = torch.autograd.grad(output, raws, retain_graph=True, materialize_grads=True)
            elements = [
                (path, int(index))
                for path, gradient in zip(paths, gradients, strict=True)
                for index in np.flatnonzero(gradient.numpy())
            ]
            if len(elements) != 1 or elements[0] in result:
                raise ValueError(
                    f"{name} is a joint prior, or a second one on the same parameter. A GP takes "
                    "one independent prior for each element of a kernel's parameter."
                )
            path, index = elements[0]
            value = read_parameter(*locate_parameter(probe, path)).ravel()[index]
            transform = ElementTransform(module, name, output_index, path, index)
            result[path, index] = priors[output_index], None if value == output else transform
    return result


def remove_priors(module: gpytorch.Module) -> None:
    """Remove the priors on trainable parameters. GPyTorch skips a prior that is None."""
    with torch.enable_grad():
        for name, owner, _, closure, _ in list(module.named_priors()):
            if closure(owner).requires_grad:
                owner.register_prior(name.rpartition(".")[2], None, id)


def _convert_prior(name: str, prior: gpytorch_priors.Prior, argument: Tensor) -> list[Prior]:
    """A `Prior` for each element of `argument`."""
    if type(prior) not in EQUIVALENT_PRIORS:
        raise ValueError(
            f"{name} is a {type(prior).__name__}, which bayeskit does not have. Remove it from the "
            "kernel, and give the GP a prior through priors=."
        )
    prior_class, *fields = EQUIVALENT_PRIORS[type(prior)]
    columns = [np.resize(getattr(prior, field).tolist(), argument.numel()) for field in fields]
    return [prior_class(*map(float, numbers)) for numbers in zip(*columns, strict=True)]
