"""A GP model bound to its training data: the design, the priors, and rows as tensors."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayeskit.design import Design, Formula
from bayeskit.design.scales import compute_column_scales
from bayeskit.gp.hyperparameters import HyperparameterSpace, resolve_priors
from bayeskit.gp.mean import Trend
from bayeskit.gp.model import GPSpec
from bayeskit.gp.solvers.exact import ExactSolver
from bayeskit.gp.target import Target
from bayeskit.inference.known_values import read_known_values
from bayeskit.inference.prior_resolver import PriorResolver, make_duplicate_name_error
from bayeskit.kernels.covariance import Hyperparameter, validate_prior
from bayeskit.kernels.inputs import Inputs, make_lognormal_prior
from bayeskit.kernels.tensors import to_numpy
from bayeskit.kernels.training import bind_training_inputs
from bayeskit.likelihoods import Normal
from bayeskit.likelihoods.scaling import estimate_response_scale


class BoundGP:
    """g(y) = offset + trend(x) + f(x) + noise, where g is the `response`'s transform.

    With `stored`, the design and the default priors are those of a saved fit.
    """

    def __init__(
        self,
        model: GPSpec,
        frame: pd.DataFrame,
        device: str = "cpu",
        stored: Mapping[str, Any] | None = None,
    ) -> None:
        formula, self.sigma = Formula.parse(model.formula), model.likelihood.parameters["sigma"]
        if stored is None:
            design = Design.learn(formula, frame, categories="codes")
        else:
            design = Design.restore(formula, stored["design"]["formula"], categories="codes")
        response = formula.response
        assert response is not None
        if model.likelihood.normal_scale == "log":
            steps = (*response.steps, ("log", 1.0))
            response = replace(response, text=f"log({response.text})", steps=steps)
        self.design, self.response, self.device = design, response, _resolve_device(device)
        encoded = design.encode(frame)
        z = np.zeros(len(frame))  # a prior predictive may have no response
        if response.column in frame.columns:
            z = response.forward(response.values(frame)) - encoded.offset
        if stored is None:
            has_intercept = design.intercept and model.mean != "zero"
            scale = self._estimate_response_scale(z, frame, has_intercept)
            scales = compute_column_scales(encoded.X)
        else:
            scale, scales = (stored["design"][key] for key in ("response_scale", "input_scales"))
        self.response_scale, self.input_scales = scale, scales
        inputs = Inputs(design.names, encoded.X, z, scale, frozenset(design.levels), scales)

        resolver = PriorResolver(model.priors, stored["priors"] if stored else None)
        self.kernel, self.covariance = bind_training_inputs(model.kernel, inputs)
        self.trend = Trend.learn(model.mean, design.intercept, inputs, resolver)
        hyperparameters = list(self.covariance.hyperparameters)
        if self.sigma.setting is None:
            prior, validate = make_lognormal_prior(scale / 4), partial(validate_prior, "sigma")
            hyperparameters.append(Hyperparameter("sigma", prior, validate))
        self.space = HyperparameterSpace(list(resolve_priors(hyperparameters, resolver)))
        if duplicates := set(self.trend.names) & set(self.space.names):
            raise make_duplicate_name_error(min(duplicates))
        resolver.reject_unused_keys(fixed_names=[*self.space.names, "sigma"])

    def capture_design(self) -> dict[str, Any]:
        """All that was learned from the training rows besides the priors."""
        return {
            "formula": self.design.state(),
            "response_scale": self.response_scale,
            "input_scales": self.input_scales,
        }

    def to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(values, float, ["C", "W"])).to(self.device)

    def encode_inputs(self, frame: pd.DataFrame) -> tuple[Tensor, Tensor]:
        """The kernel's inputs, and the part of the mean that is known before any data."""
        encoded = self.design.encode(frame)
        x = self.to_tensor(encoded.X)
        return x, self.to_tensor(encoded.offset) + self.trend.compute_prior_mean(x)

    def read_known_sd(self, frame: pd.DataFrame) -> Tensor | None:
        """Each row's noise sd, unless it is learned. At 0 the row is interpolated."""
        if self.sigma.setting is None:
            return None
        return self.to_tensor(read_known_values("sigma", self.sigma, frame, allow_lower_bound=True))

    def build_target(self, frame: pd.DataFrame) -> Target:
        x, known = self.encode_inputs(frame)
        y = self.to_tensor(self.response.forward(self.response.values(frame))) - known
        solver = ExactSolver(x, y, self.read_known_sd(frame), self.covariance, self.trend)
        return Target(solver, self.space)

    def _estimate_response_scale(
        self, z: np.ndarray, frame: pd.DataFrame, has_intercept: bool
    ) -> float:
        """The typical distance of the modelled response `z` from its prior mean."""
        known = {} if (sd := self.read_known_sd(frame)) is None else {"sigma": to_numpy(sd)}
        scale = estimate_response_scale(Normal(), z, np.zeros(1), known)
        return scale.spread if has_intercept else float(np.hypot(scale.centre, scale.spread))


def _resolve_device(name: str) -> torch.device:
    if str(name).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu", "cuda" or such as "cuda:1", not {name!r}.')
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f'torch finds no GPU for device={name!r}. Use device="cpu".')
    return device
