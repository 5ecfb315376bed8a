"""The GPyTorch kernel of levels without an order."""

from typing import Any

import gpytorch
import torch
from torch import Tensor

from bayeskit.kernels.links import read_parameter
from bayeskit.kernels.modules.fused import FusedKernel, compute_differences
from bayeskit.kernels.nodes import RowGradients, Values


class CategoricalKernel(FusedKernel):
    """Πⱼ (1 if xⱼ = x′ⱼ, else correlationⱼ), for `column_count` columns of codes."""

    def __init__(self, column_count: int) -> None:
        super().__init__()
        self.register_parameter("raw_correlation", torch.nn.Parameter(torch.zeros(column_count)))
        self.register_constraint("raw_correlation", gpytorch.constraints.Interval(0, 1))

    @property
    def correlation(self) -> Tensor:
        return read_parameter(self, "raw_correlation")

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        differs = x1 != x2 if diag else x1[..., :, None, :] != x2[..., None, :, :]
        return self.correlation.to(x1).where(differs, 1.0).prod(-1)

    def with_slopes(self, x1: Tensor, x2: Tensor, values: Values) -> tuple[Tensor, RowGradients]:
        k, correlations = values["outputscale"], values["correlation"]
        mismatches = [difference != 0 for difference in compute_differences(x1, x2)]
        for differs, correlation in zip(mismatches, correlations, strict=True):
            k = (k * correlation).where(differs, k)

        def compute_gradients(weights: Tensor) -> Values:
            weighted = weights * k
            sums = torch.stack([(weighted * differs).sum(-1) for differs in mismatches], -1)
            return {
                "outputscale": weighted.sum(-1) / values["outputscale"],
                "correlation": sums / correlations.clamp_min(1e-300),  # only a fixed one is 0
            }

        return k, compute_gradients
