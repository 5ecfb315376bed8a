"""Building the nodes that evaluate a tree of GPyTorch kernels, whether ours or a user's."""

import operator
import threading
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import torch
from gpytorch import constraints, kernels
from linear_operator import to_dense
from torch import Tensor

from bayeskit.kernels.links import (
    FrozenParameter,
    Link,
    ParameterLink,
    locate_parameter,
    read_parameter,
)
from bayeskit.kernels.modules.adapters import StandardisedKernel, TermKernel
from bayeskit.kernels.modules.fused import FUSED_CLASSES, FusedKernel
from bayeskit.kernels.nodes import (
    Accumulator,
    AnalyticNode,
    BoundCombination,
    ConstantNode,
    InputNode,
    Node,
    Values,
    differentiate_by_autograd,
)

type Links = Mapping[int, ParameterLink]
"""By the id of the parameter."""

# These depend on x − x′ alone, which GPyTorch computes imprecisely for inputs far from 0.
_SHIFT_INVARIANT = (
    kernels.CosineKernel,
    kernels.PiecewisePolynomialKernel,
    kernels.SpectralMixtureKernel,
)
_UNIT_SCALE = FrozenParameter(torch.ones((), dtype=torch.float64))
_IDENTITY = constraints.Positive(transform=None)
_lock = threading.RLock()


def build_node(module: kernels.Kernel, links: Iterable[ParameterLink]) -> Node:
    """The node that evaluates `module`, with the linked parameters taken from its values."""
    return _build_node(module, {id(link.parameter): link for link in links})


def evaluate_module(
    module: kernels.Kernel, links: list[ParameterLink], values: Values, x1: Tensor, x2: Tensor
) -> Tensor:
    """The matrix of a term's `module`, from the hyperparameters' `values` by key."""
    parameters: dict[ParameterLink, Tensor] = {}
    keys = {link.key for link in links}
    for key in keys:
        group = [link for link in links if link.key == key]
        parts = values[key].ravel().split([link.parameter.numel() for link in group])
        parameters |= dict(zip(group, parts, strict=True))
    bounds = pairwise(accumulate(map(len, parameters.values()), initial=0))
    links = [replace(link, indices=slice(*b)) for link, b in zip(parameters, bounds, strict=True)]
    matrix = build_node(module, links)(torch.cat([x1.new_empty(0), *parameters.values()]), x1, x2)
    return matrix if "amplitude" in keys else values["amplitude"] ** 2 * matrix


def _build_node(module: kernels.Kernel, links: Links) -> Node:
    node = _build_forward_node(module, links, getattr(module, "label", ""))
    if module.active_dims is None:
        return node
    columns = module.active_dims.tolist()
    if columns and columns == list(range(columns[0], columns[-1] + 1)):
        columns = slice(columns[0], columns[-1] + 1)  # a view is cheaper than a copy
    return InputNode(node.label, node, operator.itemgetter((..., columns)))


def _build_forward_node(module: kernels.Kernel, links: Links, label: str) -> Node:
    """The node of `module.forward`, which ignores `active_dims`."""
    kind = type(module)
    if kind in (kernels.AdditiveKernel, kernels.ProductKernel):
        parts = tuple(_build_node(part, links) for part in module.kernels)
        is_sum = kind is kernels.AdditiveKernel
        combine, sign = (operator.add, " + ") if is_sum else (operator.mul, " * ")
        node = BoundCombination(sign.join(part.label for part in parts), combine, parts)
        # A labelled module is one term, and so one summand, whatever it consists of.
        return BoundCombination(label, operator.mul, (node,)) if label else node
    if kind is kernels.ScaleKernel:
        scale = _get_link(module, "raw_outputscale", links)
        base = _build_forward_node(module.base_kernel, links, label)
        if isinstance(base, AnalyticNode) and base.links.get("outputscale") is _UNIT_SCALE:
            return replace(base, links={**base.links, "outputscale": scale})
        factor = ConstantNode(label, scale, is_factor=True)
        return BoundCombination(label, operator.mul, (base, factor))
    if kind is StandardisedKernel:
        base = _build_forward_node(module.base_kernel, links, label)
        return InputNode(label, base, module.standardise)
    if kind is kernels.ConstantKernel:
        return ConstantNode(label, _get_link(module, "raw_constant", links))
    by_name = {
        name.removeprefix("raw_"): _get_link(module, name, links)
        for name, _ in module.named_parameters(recurse=False)
    }
    if kind is TermKernel and module.is_analytic:
        return AnalyticNode(label, module.with_slopes, module.term.variance, by_name)
    if issubclass(fused := FUSED_CLASSES.get(kind, kind), FusedKernel):
        evaluate, variance = (
            partial(fused.with_slopes, module),
            partial(fused.compute_variance, module),
        )
        return AnalyticNode(label, evaluate, variance, by_name | {"outputscale": _UNIT_SCALE})
    return (LinearNode if kind is kernels.LinearKernel else ModuleNode).build(module, links, label)


def _get_link(module: kernels.Kernel, name: str, links: Links) -> Link:
    if link := links.get(id(getattr(module, name))):
        return link
    value = read_parameter(module, name).detach()
    return FrozenParameter(value.ravel() if value.ndim else value)


@dataclass(frozen=True, eq=False)
class ModuleNode:
    """Any module's own `forward`, differentiated by autograd."""

    label: str
    modules: dict[torch.device, kernels.Kernel]
    """Copies, whose linked parameters have no transform."""
    links: Mapping[str, ParameterLink]
    has_row_gradients = False

    @classmethod
    def build(cls, module: kernels.Kernel, links: Links, label: str) -> ModuleNode:
        parameters = module.named_parameters()
        by_path = {path: links[id(raw)] for path, raw in parameters if id(raw) in links}
        if not any("." in path for path in by_path):
            module = _replace_attributes(module, {f"{k}_constraint": _IDENTITY for k in by_path})
        else:
            module = deepcopy(module)
            for owner, name in (locate_parameter(module, path) for path in by_path):
                if hasattr(owner, f"{name}_constraint"):
                    owner.register_constraint(name, deepcopy(_IDENTITY))
        return cls(label, {torch.device("cpu"): module}, by_path)

    def __call__(self, values: Tensor, x1: Tensor, x2: Tensor | None) -> Tensor:
        module = self._get_module(x1.device)
        if x2 is not None and type(module) in _SHIFT_INVARIANT:
            x1, x2 = x1 - x2[..., :1, :], x2 - x2[..., :1, :]
        parameters = {
            path: link.compute(values).view_as(link.parameter) for path, link in self.links.items()
        }
        result = call_with_parameters(
            module,
            parameters,
            lambda kernel: to_dense(kernel.forward(x1, x1 if x2 is None else x2, diag=x2 is None)),
        )
        ignores_diag = x2 is None and result.ndim == x1.ndim
        return result.diagonal(dim1=-2, dim2=-1) if ignores_diag else result

    def with_slopes(self, values: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Accumulator]:
        return differentiate_by_autograd(lambda leaf: self(leaf, x1, x2), values)

    def _get_module(self, device: torch.device) -> kernels.Kernel:
        if device not in self.modules:
            with _lock, torch.inference_mode(False):
                self.modules[device] = deepcopy(self.modules[torch.device("cpu")]).to(device)
        return self.modules[device]


class LinearNode(ModuleNode):
    """A `LinearKernel`, whose low rank gives each row's gradient from one matrix product."""

    has_row_gradients = True

    def with_slopes(self, values: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Accumulator]:
        def accumulate(weights: Tensor, total: Tensor) -> None:
            for link in self.links.values():
                sums = x1 * (weights @ x2)
                is_shared = link.parameter.numel() == 1
                link.accumulate(values, sums.sum(-1) if is_shared else sums, total)

        return self(values, x1, x2), accumulate


class _Call(torch.nn.Module):
    """`function` of `module`, in the form that `functional_call` takes."""

    def __init__(self, module: torch.nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.module, self.function = module, function

    def forward(self) -> Tensor:
        return self.function(self.module)


def _replace_attributes[M: torch.nn.Module](module: M, attributes: Mapping[str, object]) -> M:
    """A shallow copy, whose `attributes` take precedence over registered ones."""
    clone = object.__new__(type(module))
    vars(clone).update(vars(module), **attributes)
    return clone


def call_with_parameters(
    module: torch.nn.Module, parameters: Mapping[str, Tensor], function: Callable[..., Tensor]
) -> Tensor:
    """`function` of `module` with other `parameters`, by path. Threads may share `module`."""
    if not any("." in path for path in parameters):
        return function(_replace_attributes(module, parameters))
    with _lock:  # functional_call modifies the module, and nested kernels GPyTorch's settings
        by_path = {f"module.{path}": value for path, value in parameters.items()}
        return torch.func.functional_call(_Call(module, function), by_path)
