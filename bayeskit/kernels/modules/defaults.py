"""The hyperparameters of a user's GPyTorch kernel: names, bounds, default priors and starts."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from gpytorch import kernels
from linear_operator import to_dense

from bayeskit.kernels.covariance import Hyperparameter, validate_prior
from bayeskit.kernels.inputs import Inputs, make_lognormal_prior
from bayeskit.kernels.links import locate_parameter, read_parameter
from bayeskit.kernels.modules.registered import read_registered_priors
from bayeskit.kernels.modules.transformed import TransformedPrior
from bayeskit.kernels.periodogram import propose_mixture_periods, propose_periods
from bayeskit.priors import Normal, Prior, Uniform

SCALE_NAMES = ("raw_outputscale", "raw_variance", "raw_constant", "raw_mixture_weights")
MAX_VARIANCE_ROWS = 200


def has_scale(module: kernels.Kernel) -> bool:
    """Whether the module's own parameters set the scale of the function."""
    if any("outputscale" in key for key in module.state_dict()):
        return True
    if isinstance(module, kernels.AdditiveKernel | kernels.ProductKernel):
        quantifier = all if isinstance(module, kernels.AdditiveKernel) else any
        return quantifier(map(has_scale, module.kernels))
    return any(hasattr(module, name) for name in SCALE_NAMES)


@torch.no_grad()
def estimate_variance(module: kernels.Kernel, inputs: Inputs, is_selected: bool = False) -> float:
    """The typical k(x, x), or 1 if a prior decides it. `is_selected` skips `active_dims`."""
    if any(map(has_scale, (module, *module.sub_kernels()))):
        return 1.0
    if not is_selected:
        _, inputs = next(_assign_inputs(module, inputs))
    x = torch.tensor(inputs.x[:: math.ceil(len(inputs.x) / MAX_VARIANCE_ROWS)], dtype=float)
    variance = to_dense(module.forward(x, x)).diagonal().mean().item()
    return variance if 0 < variance < math.inf else 1.0


def find_trainable_paths(module: kernels.Kernel) -> dict[str, str]:
    """Each trainable parameter's path in the module, by its name in a summary."""
    paths: dict[str, str] = {}
    for path, raw in module.named_parameters():
        if raw.requires_grad:
            key = path.replace("raw_", "").replace("base_kernel.", "")
            paths[f"module.{path}" if key in (*paths, "amplitude") else key] = path
    return paths


def list_hyperparameters(
    module: kernels.Kernel, inputs: Inputs, prefix: str, has_data: bool
) -> dict[str, list[Hyperparameter]]:
    """Without `has_data` they are fixed at their current values."""
    paths = find_trainable_paths(module)
    by_key: dict[str, list[Hyperparameter]] = {}
    registered = read_registered_priors(module, list(paths.values())) if has_data else {}
    inputs_by_module = dict(_assign_inputs(module, inputs))
    for key, path in paths.items():
        owner, name = locate_parameter(module, path)
        current, selected = read_parameter(owner, name).detach().numpy(), inputs_by_module[owner]
        medians, log_sd, starts = _choose_scales(owner, name, selected, current.ravel())
        bounds = _read_bounds(owner, name, is_positive=log_sd is not None)
        labels = selected.names if current.size == len(selected.names) else range(current.size)
        by_key[key] = []
        for j, (label, (lower, upper)) in enumerate(zip(labels, bounds, strict=True)):
            full_name = prefix + (key if current.size == 1 else f"{key}[{label}]")
            validate = partial(validate_prior, full_name, lower=lower, upper=upper)
            default = _make_default_prior(medians[j], log_sd, lower, upper)
            prior, transform = registered.get((path, j), (default, None))
            if transform:
                prior = TransformedPrior.build(full_name, prior, transform, lower, upper)
            setting = validate(prior) if has_data else float(current.flat[j])
            is_default = (path, j) not in registered
            by_key[key].append(
                Hyperparameter(full_name, setting, validate, tuple(starts[:, j]), is_default)
            )
    return by_key


def _assign_inputs(
    module: torch.nn.Module, inputs: Inputs, is_selected: bool = False
) -> Iterator[tuple[torch.nn.Module, Inputs]]:
    """Each module with the columns that it reads, and the scale of the function that it models."""
    columns = getattr(module, "active_dims", None)
    if columns is not None and not is_selected:
        if columns.min() < 0 or columns.max() >= len(inputs.names):
            raise ValueError(
                f"The active_dims of {type(module).__name__} are {columns.tolist()}, but its "
                f"inputs are {', '.join(inputs.names)}."
            )
        inputs = inputs.select(columns.tolist())
    yield module, inputs
    unit_inputs = replace(inputs, output_sd=1.0)
    if isinstance(module, kernels.ScaleKernel):
        yield from _assign_inputs(module.base_kernel, unit_inputs, is_selected=True)
    elif isinstance(module, kernels.ProductKernel):
        scaled = next(filter(has_scale, module.kernels), None)
        for factor in module.kernels:
            yield from _assign_inputs(factor, inputs if factor is scaled else unit_inputs)
    else:
        for child in module.children():
            yield from _assign_inputs(child, inputs)


def _choose_scales(
    module: torch.nn.Module, name: str, inputs: Inputs, current: np.ndarray
) -> tuple[np.ndarray, float | None, np.ndarray]:
    """A parameter's typical values, their log sd if it is a known positive one, and its starts.

    The priors are those of the equivalent hyperparameters in bayeskit's own kernels.
    """
    size, width, variance, sd = len(current), len(inputs.names), inputs.output_sd**2, inputs.sd
    is_set = bool(getattr(module, name).any())  # GPyTorch initialises raw parameters to 0
    starts = current[None] if is_set else np.empty((0, size))
    mean_squares = np.square(inputs.x).mean(axis=0) + np.finfo(float).tiny
    median: np.ndarray | float
    match name.removeprefix("raw_"), module:
        case "lengthscale", kernels.PeriodicKernel():
            median, log_sd = 1.0, 2.0
        case "lengthscale", _:
            median, log_sd = (sd if size == width else sd.mean()) * width**0.5, 1.5
        case "period_length", kernels.PeriodicKernel() | kernels.CosineKernel():
            ratio = 0.5 if isinstance(module, kernels.CosineKernel) else 1.0  # to the true period
            median, log_sd = current if is_set else ratio * sd[:size] / 2, 1.5
            starts = np.vstack([starts, ratio * propose_periods(inputs)[:, :size]])
        case "outputscale", kernels.ScaleKernel():
            median, log_sd = variance / estimate_variance(module.base_kernel, inputs, True), 3.0
        case "outputscale" | "constant", _:
            median, log_sd = variance, 3.0
        case "variance", kernels.LinearKernel():
            squares = mean_squares * width if size == width else mean_squares.sum()
            median, log_sd = variance / squares, 3.0
        case "offset", kernels.PolynomialKernel():
            median, log_sd = mean_squares.sum(), 3.0
        case "mixture_weights", kernels.SpectralMixtureKernel():
            median, log_sd = variance ** (1 / width) / size, 3.0
        case "mixture_scales", kernels.SpectralMixtureKernel():
            median, log_sd = np.resize(1 / (4 * np.pi * sd), size), 1.5
        case "mixture_means", kernels.SpectralMixtureKernel():
            median, log_sd = np.resize(1 / sd, size), 2.0
            starts = np.vstack([starts, 1 / propose_mixture_periods(inputs, size // width)])
        case _:
            return current, None, current[None]
    return np.broadcast_to(median, size), log_sd, starts


def _read_bounds(module: torch.nn.Module, name: str, is_positive: bool) -> list[list[float]]:
    """The lower and upper limit of each element."""
    constraint, raw = getattr(module, f"{name}_constraint", None), getattr(module, name)
    lower, upper = (
        torch.as_tensor(limit).double().expand_as(raw).ravel()
        for limit in constraint or (-math.inf, math.inf)
    )
    return torch.stack([lower.clamp_min(0) if is_positive else lower, upper], -1).tolist()


def _make_default_prior(median: float, log_sd: float | None, lower: float, upper: float) -> Prior:
    """A wide prior about `median`, or near it if that violates the constraint."""
    if log_sd and upper < math.inf:  # a scale, which a uniform prior would pull towards `upper`
        median = float(np.clip(median, min(2 * lower, (lower + upper) / 2), (lower + upper) / 2))
        return make_lognormal_prior(median, log_sd)
    log_sd = log_sd or 1.5
    if math.isfinite(lower + upper):
        return Uniform(lower, upper)
    if lower >= 0:
        return make_lognormal_prior(max(median, 2 * lower) or 1.0, log_sd)
    median = np.clip(median, lower, upper)
    return Normal(float(median), log_sd * max(1.0, abs(float(median))))
