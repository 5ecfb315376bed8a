"""The kernel of an infinitely wide multilayer perceptron."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayeskit.kernels.base import Defaults, Setting, Term
from bayeskit.kernels.inputs import Inputs, make_lognormal_prior
from bayeskit.kernels.links import LinkedModule, ParameterLink

if TYPE_CHECKING:
    from bayeskit.kernels.mlp.finite import FiniteMLP
    from bayeskit.kernels.mlp.infinite import InfiniteNetwork


@dataclass(frozen=True, repr=False)
class MLP(Term):
    """A network of `depth` infinitely wide hidden layers and a linear read-out, times amplitude².

        K⁰ = w² x·x′ / d + b²,    Kˡ = w² E[φ(u) φ(v)] + b²,  (u, v) ~ N(0, Kˡ⁻¹)

    Every layer has weights of sd `weight_sd` / √fan-in and biases of sd `bias_sd`. In a GP each
    input is standardised.

    Parameters
    ----------
    depth : int
        The number of hidden layers, up to 10,000.
    activation : {"relu", "leaky_relu", "erf", "gelu", "tanh"} or callable
        φ. A callable acts elementwise on NumPy arrays or on tensors.
    weight_sd, bias_sd : float or Prior, optional
        w and b. By default learned.
    tangent : bool
        Whether to use the neural tangent kernel.
    amplitude, columns, name
        As in `Term`.

    Examples
    --------
    >>> MLP(depth=1, weight_sd=2**0.5, bias_sd=0)([[1, 1], [1, -1]]).round(4)
    array([[2.    , 0.6366],
           [0.6366, 2.    ]])
    """

    depth: int = 3
    activation: str | Callable = "relu"
    weight_sd: Setting = None
    bias_sd: Setting = None
    tangent: bool = False

    hyperparameters = ("amplitude", "weight_sd", "bias_sd")
    may_be_zero = ("bias_sd",)
    always_shown = ("depth",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._build_network()

    def _build_network(self) -> InfiniteNetwork:
        from bayeskit.kernels.mlp.activations import resolve_activation
        from bayeskit.kernels.mlp.infinite import InfiniteNetwork

        return InfiniteNetwork(self.depth, resolve_activation(self.activation), self.tangent)

    def defaults(self, inputs: Inputs) -> Defaults:
        # Centre on the scale that passes a unit signal's gradient on unchanged. Every layer
        # multiplies by the weight scale again, so a deeper network needs a narrower prior.
        _, gradient_square = self._build_network().activation.compute_mean_squares(np.ones(1))
        return super().defaults(inputs) | {
            "weight_sd": make_lognormal_prior(
                gradient_square.item() ** -0.5 if gradient_square else 1.0, 2 / (self.depth + 1)
            ),
            "bias_sd": make_lognormal_prior(0.5, 1.0),
        }

    def get_standardisation(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        return inputs.x.mean(axis=0), inputs.sd

    def build_module(self, inputs: Inputs) -> LinkedModule:
        from bayeskit.kernels.mlp.module import MLPKernel

        module = MLPKernel(self.depth, self.activation, tangent=self.tangent)
        return module, [ParameterLink(k, module, f"raw_{k}") for k in ("weight_sd", "bias_sd")]

    def finite(self, width: int) -> FiniteMLP:
        """Build finite networks under the same prior, whose scales must be fixed.

        Parameters
        ----------
        width : int
            The number of units in each hidden layer.

        Returns
        -------
        FiniteMLP

        Examples
        --------
        >>> MLP(2, "tanh", 1.5, 0.3).finite(width=50).sample([-1, 0, 1], 4, seed=1).shape
        (4, 3)
        """
        from bayeskit.kernels.mlp.finite import FiniteMLP

        weight, bias, amplitude = self.weight_sd, self.bias_sd, self.amplitude or 1.0
        if not (
            isinstance(weight, float) and isinstance(bias, float) and isinstance(amplitude, float)
        ):
            raise ValueError(f"To draw networks from {self!r}, give its scales as numbers.")
        if self.columns is not None:
            raise ValueError("A finite network reads every column that it is given. Omit columns=.")
        return FiniteMLP(self._build_network(), width, weight, bias, amplitude)
