"""Binding a kernel to a GP's training inputs, some of which may be categorical."""

from dataclasses import replace

from gpytorch.kernels import ProductKernel

from bayeskit.kernels.base import Kernel, Term
from bayeskit.kernels.binding import Binder
from bayeskit.kernels.covariance import Covariance
from bayeskit.kernels.elementary import Categorical
from bayeskit.kernels.external import GPyTorch
from bayeskit.kernels.inputs import Inputs
from bayeskit.kernels.nodes import BoundCombination
from bayeskit.kernels.stationary import Matern
from bayeskit.kernels.validation import validate_covariance


def bind_training_inputs(kernel: Kernel, inputs: Inputs) -> tuple[Kernel, Covariance]:
    """Bind `kernel`, with each summand times `Categorical` of the inputs that no term reads."""
    if set(inputs.names) == inputs.categorical and kernel == Matern():
        kernel = Categorical()  # the default kernel needs a numeric input
    covariance = kernel.bind(inputs)
    if any(map(_is_user_defined, kernel.terms)):
        validate_covariance(covariance, inputs.x, repr(kernel))
    if not (unread := kernel.find_unread_inputs(inputs)):
        return kernel, covariance
    binder, levels = Binder([""], has_data=True), Categorical(columns=unread)
    binder.hyperparameters += covariance.hyperparameters
    binder.links += covariance.links
    factor = replace(levels, amplitude=1.0).bind_module(binder, inputs, has_amplitude=False)
    # The factor's fixed amplitude must not share the name of the kernel's.
    index = len(covariance.hyperparameters)
    binder.hyperparameters[index] = replace(binder.hyperparameters[index], name="levels.amplitude")
    covariance = binder.build_covariance(ProductKernel(covariance.module, factor))
    assert isinstance(covariance.root, BoundCombination)
    return kernel * levels, replace(covariance, root=replace(covariance.root, is_distributive=True))


def _is_user_defined(term: Term) -> bool:
    return isinstance(term, GPyTorch) or not type(term).__module__.startswith("bayeskit.")
