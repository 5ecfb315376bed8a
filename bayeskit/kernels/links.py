"""The map from a model's hyperparameters to the parameters of its GPyTorch modules."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import gpytorch
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class ParameterLink:
    """The parameter `name` of `module`, after its constraint, is factor × hyperparameter^power.

    `key` names the hyperparameter in its term, and `indices` locate it in the vector of values.
    """

    key: str
    module: gpytorch.Module
    name: str
    power: int = 1
    factor: float = 1.0
    indices: int | slice = 0
    is_external: bool = False
    """Whether the parameter is a user's, which keeps its constraint."""

    @property
    def parameter(self) -> Tensor:
        return getattr(self.module, self.name)

    def to_parameter(self, value: Tensor) -> Tensor:
        value = value if self.power == 1 else value**self.power
        return value if self.factor == 1 else self.factor * value

    def to_hyperparameter(self, parameter: Tensor) -> Tensor:
        return (parameter / self.factor) ** (1 / self.power)

    def compute(self, values: Tensor) -> Tensor:
        """The parameter, flattened."""
        return self.to_parameter(values[self.indices])

    def accumulate(self, values: Tensor, sums: Tensor, total: Tensor) -> None:
        """Add derivatives with respect to the parameter to `total`, by the chain rule."""
        value, target = values[self.indices], total[..., self.indices]
        if sums.shape != target.shape:
            sums = sums.reshape(target.shape)
        if self.power == 1:
            target.add_(sums, alpha=self.factor)
        else:
            derivative = value if self.power == 2 else value ** (self.power - 1)
            target.addcmul_(sums, derivative, value=self.power * self.factor)


@dataclass(frozen=True, eq=False)
class FrozenParameter:
    """A module's parameter that is no hyperparameter, with the interface of a link."""

    value: Tensor

    def compute(self, values: Tensor) -> Tensor:
        return self.value.to(values)

    def accumulate(self, values: Tensor, sums: Tensor, total: Tensor) -> None:
        pass


type Link = ParameterLink | FrozenParameter
type LinkedModule = tuple[gpytorch.kernels.Kernel, list[ParameterLink]]


def locate_parameter(module: gpytorch.Module, path: str) -> tuple[gpytorch.Module, str]:
    """The submodule that has the parameter at `path`, and the parameter's name there."""
    owner_path, _, name = path.rpartition(".")
    return module.get_submodule(owner_path), name


def read_parameter(module: gpytorch.Module, name: str) -> Tensor:
    """The parameter `name` of `module`, after its constraint."""
    raw, constraint = getattr(module, name), getattr(module, f"{name}_constraint", None)
    return raw if constraint is None else constraint.transform(raw)
