"""Registering hyperparameters on GPyTorch modules: their values, constraints and priors."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import Interval, Positive
from torch import Tensor

from bayeskit.kernels.covariance import Covariance, Hyperparameter
from bayeskit.kernels.links import ParameterLink, read_parameter
from bayeskit.kernels.modules.registered import EQUIVALENT_PRIORS
from bayeskit.priors import LogNormal, Prior, Truncated


@dataclass(frozen=True, eq=False)
class LinkedSettings:
    """A module's parameter, and the fixed value or the prior of each element's hyperparameter."""

    link: ParameterLink
    settings: tuple[float | Prior, ...]

    @property
    def priors(self) -> dict[int, Prior]:
        return {j: setting for j, setting in enumerate(self.settings) if isinstance(setting, Prior)}

    def compute_log_derivative(self, value: Tensor) -> Tensor:
        """log |d parameter / d hyperparameter|."""
        power, factor = self.link.power, self.link.factor
        return 0 * value if power == 1 else (power * factor * value ** (power - 1)).abs().log()

    def split_hyperparameters(self, parameter: Tensor) -> list[tuple[Prior, Tensor]]:
        """Each free element's prior and hyperparameter, which keeps any batch dimensions."""
        batch_shape = parameter.shape[: parameter.ndim - self.link.parameter.ndim]
        elements = parameter.reshape(*batch_shape, -1)
        return [(p, self.link.to_hyperparameter(elements[..., j])) for j, p in self.priors.items()]


class SupportConstraint(Interval):
    """Keeps each element of a parameter within its prior's support, or at its fixed value."""

    def __init__(self, linked: LinkedSettings) -> None:
        super().__init__(-math.inf, math.inf, torch.exp, torch.log)
        self.linked = linked

    def transform(self, tensor: Tensor) -> Tensor:
        values = [
            setting.constrain(raw)[0] if isinstance(setting, Prior) else raw.new_tensor(setting)
            for setting, raw in zip(self.linked.settings, tensor.ravel(), strict=True)
        ]
        return self.linked.link.to_parameter(torch.stack(values)).view_as(tensor)

    def inverse_transform(self, transformed_tensor: Tensor) -> Tensor:
        parameter = transformed_tensor.expand_as(self.linked.link.parameter)
        values = self.linked.link.to_hyperparameter(parameter).ravel()
        raws = [
            setting.unconstrain(value) if isinstance(setting, Prior) else 0 * value
            for setting, value in zip(self.linked.settings, values, strict=True)
        ]
        return torch.stack(raws).view_as(parameter)


class LinkedPrior(gpytorch.priors.Prior):
    """The distribution of a parameter whose hyperparameters have any of bayeskit's priors."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = torch.distributions.constraints.real

    def __init__(self, linked: LinkedSettings) -> None:
        torch.nn.Module.__init__(self)
        shape = linked.link.parameter.shape
        torch.distributions.Distribution.__init__(self, event_shape=shape, validate_args=False)
        self.linked, self._transform = linked, None

    def __repr__(self) -> str:
        return f"LinkedPrior({self.linked.link.key}: {', '.join(map(str, self.linked.settings))})"

    def log_prob(self, x: Tensor) -> Tensor:
        return sum(
            prior.log_density(value) - self.linked.compute_log_derivative(value)
            for prior, value in self.linked.split_hyperparameters(x)
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        settings, link = self.linked.settings, self.linked.link
        levels = torch.rand(len(settings), *sample_shape, dtype=torch.float64).numpy()
        values = [
            setting.quantile(level) if isinstance(setting, Prior) else np.full_like(level, setting)
            for setting, level in zip(settings, levels, strict=True)
        ]
        draws = link.to_parameter(link.parameter.new_tensor(np.stack(values, -1)))
        return draws.view((*sample_shape, *self.event_shape))


class LogJacobian(gpytorch.mlls.AddedLossTerm):
    """The term by which a fit's objective exceeds GPyTorch's.

    GPyTorch maximises the density of the parameters, and a fit that of their logarithms or logits.
    """

    def __init__(self, parameters: Sequence[LinkedSettings]) -> None:
        self.parameters = parameters

    def loss(self, *_: Tensor) -> Tensor | float:
        return sum(
            prior.constrain(prior.unconstrain(value))[1] + linked.compute_log_derivative(value)
            for linked in self.parameters
            for prior, value in linked.split_hyperparameters(
                read_parameter(linked.link.module, linked.link.name)
            )
        )


def export_module(
    covariance: Covariance,
    hyperparameters: Sequence[Hyperparameter],
    values: np.ndarray,
    device: torch.device | str = "cpu",
    default_priors: bool = True,
) -> tuple[gpytorch.kernels.Kernel, list[LinkedSettings]]:
    """A copy of the covariance's module at `values`, with the priors of `hyperparameters`."""
    module, links = deepcopy((covariance.module, covariance.links))
    module.to(device, torch.float64)  # first, since moving a module skips some priors' tensors
    return module, [
        register_parameter(link, hyperparameters, values, default_priors) for link in links
    ]


def export_prior_module(covariance: Covariance) -> gpytorch.kernels.Kernel:
    """The module at its priors' medians. Default priors need data, so they are left out."""
    values = covariance.compute_prior_medians()
    return export_module(covariance, covariance.hyperparameters, values, default_priors=False)[0]


def register_parameter(
    link: ParameterLink,
    hyperparameters: Sequence[Hyperparameter],
    values: np.ndarray,
    default_priors: bool = True,
) -> LinkedSettings:
    """Give a parameter its constraint, value and prior. A fixed one requires no gradient."""
    indices = np.ravel(np.arange(len(hyperparameters))[link.indices]).tolist()
    linked = LinkedSettings(link, tuple(hyperparameters[i].setting for i in indices))
    module, raw = link.module, link.parameter
    if not link.is_external:
        module.register_constraint(link.name, _build_constraint(linked))
    value = link.to_parameter(raw.new_tensor(values[indices])).view_as(raw)
    _write_parameter(link.name, module, value)
    raw.requires_grad_(bool(linked.priors))
    is_given = any(not hyperparameters[indices[j]].is_default for j in linked.priors)
    if linked.priors and (default_priors or is_given) and isinstance(module, gpytorch.Module):
        closures = partial(read_parameter, name=link.name), partial(_write_parameter, link.name)
        name = f"{link.name.removeprefix('raw_')}_prior"
        module.register_prior(name, _build_prior(linked), *closures)
    return linked


def _write_parameter(name: str, module: gpytorch.Module, value: Tensor) -> None:
    if constraint := getattr(module, f"{name}_constraint", None):
        value = constraint.inverse_transform(value)
    getattr(module, name).data.copy_(value)


def _build_constraint(linked: LinkedSettings) -> Interval:
    """If possible the exponential, under which an optimiser's steps suit data in any units."""
    supports = [prior.support for prior in linked.priors.values()]
    if not supports or supports == [(0, math.inf)] * len(linked.settings):
        return Positive(torch.exp, torch.log)
    return SupportConstraint(linked)


def _build_prior(linked: LinkedSettings) -> gpytorch.priors.Prior:
    """One of GPyTorch's own priors, if the parameter's distribution is one."""
    link = linked.link
    # GPyTorch leaves truncation to the constraint.
    priors: list[Any] = [s.base if isinstance(s, Truncated) else s for s in linked.settings]
    is_identity = (link.power, link.factor) == (1, 1)
    for gpytorch_class, (prior_class, *_) in EQUIVALENT_PRIORS.items():
        is_closed = is_identity or prior_class is LogNormal
        if is_closed and all(type(prior) is prior_class for prior in priors):
            rows = link.parameter.new_tensor([list(prior.values.values()) for prior in priors])
            arguments = [column.view_as(link.parameter) for column in rows.T.contiguous()]
            if not is_identity:
                mu, sigma = arguments
                arguments = [math.log(link.factor) + link.power * mu, abs(link.power) * sigma]
            return gpytorch_class(*arguments)
    return LinkedPrior(linked)
