"""The gp() term: a Matérn 5/2 process in PyMC's Hilbert-space approximation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeskit import maths as m
from bayeskit import priors
from bayeskit.design import Encoded, SmoothTerm
from bayeskit.design.frames import refuse_rows
from bayeskit.maths import Value
from bayeskit.regression.model_data import Regressor
from bayeskit.regression.terms.base import (
    Arrays,
    FormulaTerm,
    FreeVariable,
    Quadratic,
    Term,
    TermContext,
    Values,
)
from bayeskit.regression.terms.dense import MAX_RECENTRED, Dense
from bayeskit.regression.terms.stacking import StackedScalars
from bayeskit.regression.terms.varying import ByOption

# Sines for each input, by the number of inputs.
INITIAL_FUNCTIONS = {1: 50, 2: 10, 3: 5}
MAX_FUNCTIONS = {1: 200, 2: 16, 3: 6}
MIN_FUNCTIONS = 12
MAX_SIZE_MARGIN = 1.25

MIN_SIGNAL = 0.25
"""A weight is recentred if the data has over this fraction of the prior's precision for it."""


@dataclass(frozen=True)
class Basis:
    """For each input: the number of sines, and the half-width of their box in half-ranges."""

    sizes: tuple[int, ...]
    boxes: tuple[float, ...]

    @classmethod
    def from_lengthscales(cls, shortest: np.ndarray, typical: np.ndarray) -> Basis:
        """The basis that PyMC advises for lengthscales given in half-ranges of their inputs."""
        from pymc.gp.hsgp_approx import approx_hsgp_hyperparams

        # Past one half-range a longer lengthscale hardly changes the function over the data.
        ranges = np.minimum(np.column_stack([0.999 * shortest, typical]), [0.999, 1])
        advice = [approx_hsgp_hyperparams([-1, 1], list(pair), "matern52") for pair in ranges]
        return cls(tuple(size for size, _ in advice), tuple(float(box) for _, box in advice))

    @property
    def resolutions(self) -> np.ndarray:
        """For each input, a constant multiple of the highest frequency."""
        return np.divide(self.sizes, self.boxes)

    def covers(self, other: Basis, slack: float) -> bool:
        """Whether the box and the highest frequency are at least `slack` times the other's."""
        is_resolved = self.resolutions >= slack * other.resolutions
        return bool((is_resolved & (self.boxes >= slack * np.array(other.boxes))).all())

    def step_towards(self, required: Basis) -> Basis:
        """This basis if it is neither too small nor wasteful. A basis that is too small makes the
        lengthscale look far shorter than it is, so a step at most doubles the size, and one that
        drops frequencies keeps a margin, without which the size would oscillate."""
        max_sizes = np.minimum(2 * np.array(self.sizes), MAX_FUNCTIONS[len(self.sizes)])
        margins = np.clip(self.resolutions / required.resolutions, 1, MAX_SIZE_MARGIN)
        sizes = np.clip(np.round(margins * required.sizes).astype(int), MIN_FUNCTIONS, max_sizes)
        if self.covers(required, slack=0.85) and (self.sizes <= 1.5 * sizes).all():
            return self
        return Basis(tuple(sizes.tolist()), tuple(np.round(required.boxes, 1).tolist()))


class HSGPTerm(Dense, FormulaTerm, function="gp", input_kinds={"by": "factor"}):
    """f(x) = Σⱼ φⱼ(x) wⱼ, where the sines φⱼ have variances from the kernel's spectral density."""

    @classmethod
    def create_terms(cls, calls: Sequence[SmoothTerm], context: TermContext) -> list[Term]:
        return [(LevelHSGPTerm if "by" in c.levels else HSGPTerm)(c, context) for c in calls]

    def __init__(self, call: SmoothTerm, context: TermContext) -> None:
        from pymc.gp.hsgp_approx import calc_eigenvalues

        super().__init__(call, context)
        inputs = self.get_inputs(context.encoded)
        limits = context.statistics.setdefault("smooth_limits", {})
        lower, upper = limits.setdefault(call.label, np.array([inputs.min(0), inputs.max(0)]))
        self.half_range = (upper - lower) / 2
        self.centre = lower + self.half_range
        if len(call.names) not in MAX_FUNCTIONS or not self.half_range.all():
            raise ValueError(f"{self.name} needs one to three inputs, and none of them constant.")
        count = len(call.names)
        initial = Basis((INITIAL_FUNCTIONS[count],) * count, (2.0,) * count)
        self.by = ByOption(self, context)
        self.by.check_basis_size(math.prod(initial.sizes))
        self.basis = context.bases.get(self.name, initial)
        if len(self.basis.sizes) != count or max(self.basis.sizes) > MAX_FUNCTIONS[count]:
            raise ValueError(f"{self.name} can't have a basis of {self.basis.sizes} functions.")
        self.box = np.array(self.basis.boxes) * self.half_range
        self.frequencies = np.sqrt(calc_eigenvalues(self.box, self.basis.sizes))
        # With a long lengthscale, the amplitude exceeds the function's sd over the data.
        amplitude = priors.HalfStudentT(3, 2 * context.spread / self.by.scale)
        defaults: dict[str, priors.Prior] = {f"amplitude({self.name})": amplitude}
        for name, mu in zip(call.names, np.log(self.half_range / 2), strict=True):
            defaults[f"lengthscale({self.name})[{name}]"] = priors.LogNormal(mu, 1)
        column_count = len(self.frequencies) * self.by.curve_count
        self.latent = FreeVariable.create_latent(self.name, range(column_count))
        self.variables = (*self.declare_hyperparameters(defaults, context), self.latent)

    def declare_hyperparameters(
        self, defaults: dict[str, priors.Prior], context: TermContext
    ) -> list[FreeVariable]:
        """Create the amplitude and then the lengthscales, and set `constants`."""
        self.constants = self.frequencies
        return [context.create_bounded(name, default) for name, default in defaults.items()]

    @property
    def structure(self) -> tuple:
        return HSGPTerm, len(self.call.names)

    def encode_features(self, frame: pd.DataFrame, encoded: Encoded) -> Regressor:
        inputs = self.get_inputs(encoded) - self.centre
        radius = (self.half_range + self.box) / 2
        refuse_rows(
            (np.abs(inputs) > radius).any(axis=1),
            frame.index,
            f"{self.name} is too far outside the fitted range for its approximation",
            f"It holds from {self.centre - radius} to {self.centre + radius}; bk.GP has no limit.",
        )
        basis = np.ones((len(inputs), len(self.frequencies)))
        for x, box, frequencies in zip(inputs.T, self.box, self.frequencies.T, strict=True):
            basis *= np.sin(np.outer(x + box, frequencies)) / np.sqrt(box)
        return Regressor(self.by.expand_basis(basis, encoded))

    def compute_scales(self, values: Values, constants: Any) -> Value:
        return _compute_spectral_sds(constants, *(values[v.name] for v in self.declared_variables))

    def select_informed_columns(self, quadratic: Quadratic, matrix: np.ndarray) -> np.ndarray:
        """High frequencies have so little prior variance that the data hardly informs them."""
        if quadratic.values is None:
            return np.arange(1)
        signals = self.compute_signals(quadratic, matrix).reshape(self.by.curve_count, -1)
        # Each curve is a diagonal block of the precision, whose cost is the cube of its size.
        max_count = int(MAX_RECENTRED / np.cbrt(self.by.curve_count))
        counts = np.clip(np.sum(signals > MIN_SIGNAL, axis=1, keepdims=True), 1, max_count)
        return np.flatnonzero(np.argsort(np.argsort(-signals)) < counts)

    def find_required_basis(self, values: Values) -> Basis:
        """The basis that these draws of the lengthscales call for, in every curve."""
        draws = np.array(list(self.report_summary(values).values()))
        lengthscales = draws.reshape(-1, self.by.curve_count, draws.shape[-1])[1:]
        shortest, typical = np.quantile(lengthscales.T / self.half_range, [0.1, 0.5], axis=0)
        return Basis.from_lengthscales(shortest.min(axis=0), typical.max(axis=0))


class LevelHSGPTerm(HSGPTerm):
    """One process for each level of by=, with its own amplitude and lengthscales."""

    def declare_hyperparameters(
        self, defaults: dict[str, priors.Prior], context: TermContext
    ) -> list[FreeVariable]:
        level_indices = np.repeat(range(self.by.curve_count), len(self.frequencies))
        self.hyperparameters = [
            StackedScalars(name, self.by.create_scalars(name, default, context), level_indices)
            for name, default in defaults.items()
        ]
        frequencies = np.tile(self.frequencies, (self.by.curve_count, 1))
        self.constants = frequencies, tuple(stack.constants for stack in self.hyperparameters)
        return [variable for stack in self.hyperparameters for variable in stack.variables]

    @property
    def structure(self) -> tuple:
        return LevelHSGPTerm, *(len(stack.variables) for stack in self.hyperparameters)

    def compute_scales(self, values: Values, constants: Any) -> Value:
        frequencies, assignments = constants
        pairs = zip(self.hyperparameters, assignments, strict=True)
        return _compute_spectral_sds(frequencies, *(s.gather_columns(values, a) for s, a in pairs))

    def report_summary(self, values: Values) -> Arrays:
        parts = (stack.report_summary(values) for stack in self.hyperparameters)
        return {name: draws for part in parts for name, draws in part.items()}


def _compute_spectral_sds(frequencies: Value, amplitude: Value, *lengths: Value) -> Value:
    """The root of S(ω) = amplitude² c ∏ℓ (5 + |ℓω|²) ^ -(5 + d) / 2."""
    d = len(lengths)
    distance = sum((length * frequencies[:, j]) ** 2 for j, length in enumerate(lengths))
    c = (4 * math.pi) ** (d / 2) * math.gamma((5 + d) / 2) / math.gamma(2.5) * 5**2.5
    density = c * math.prod(lengths) * (5 + distance) ** (-(5 + d) / 2)
    return amplitude * m.sqrt(density)
