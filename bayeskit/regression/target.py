"""A model's posterior on some rows, in the coordinates that the sampler moves in."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pytensor

from bayeskit._internal.progress import create_progress_bar
from bayeskit.inference.parameter_space import ParameterSpace
from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.compiler.nutpie_adapter import CompiledGraph, Density
from bayeskit.regression.compiler.startup import call_without_gc
from bayeskit.regression.compression import compress_rows, find_distinct_rows
from bayeskit.regression.model_data import ModelData, list_arrays, map_arrays
from bayeskit.regression.parameter_cells import merge_cells
from bayeskit.regression.pymc_graph import (
    GraphInputs,
    Patterns,
    Recentring,
    Scaling,
    build_sampled_graph,
    compute_shifts,
)
from bayeskit.regression.terms.ar import PastRows
from bayeskit.regression.terms.base import Arrays, LatentTerm, Quadratic

_COMPILED: dict[Hashable, CompiledGraph] = {}
_COMPILE_LOCK = threading.Lock()  # PyTensor's graph building is not thread-safe


@dataclass(frozen=True, eq=False)
class Target:
    """The global variables, unconstrained, are centre + basis · z plus `compute_shifts`.

    `scaling`, if any, multiplies basis · z. `data` is compressed.
    """

    bound_model: BoundRegression
    data: ModelData
    patterns: Patterns | None
    centre: np.ndarray
    basis: np.ndarray
    recentrings: dict[LatentTerm, Recentring]
    past_rows: PastRows | None = None
    scaling: Scaling | None = None

    @classmethod
    def from_data(
        cls, bound_model: BoundRegression, data: ModelData, progress: bool | None = None
    ) -> Self:
        """Compile a target with no change of variables: z is the unconstrained variables."""
        data = compress_rows(bound_model, data)
        size = sum(variable.size for variable in bound_model.global_variables)
        zeros = np.zeros(len(data.y))
        flat = {
            term: Quadratic(zeros, zeros, couplings=(zeros,) * len(predictor.coupled))
            for predictor in bound_model.predictors
            for term in predictor.select_terms(LatentTerm)
        }
        patterns, term = _find_patterns(bound_model, data), bound_model.autocorrelation
        past_rows = term.find_past_rows(data) if term else None
        target = cls(bound_model, data, patterns, np.zeros(size), np.eye(size), {}, past_rows)
        scaling = Scaling(np.zeros(size), np.zeros((size, size))) if term else None
        target = replace(target, scaling=scaling).replace_quadratics(flat)
        target._get_compiled(progress)
        return target

    def replace_quadratics(self, quadratics: dict[LatentTerm, Quadratic]) -> Self:
        recentrings = {}
        for term, quadratic in quadratics.items():
            information = term.compute_information(quadratic, self.data.features[term])
            recentrings[term] = Recentring(
                quadratic.gradient, quadratic.curvature, information, quadratic.couplings
            )
        return replace(self, recentrings=recentrings)

    @property
    def dim(self) -> int:
        return sum(variable.size for variable in self.bound_model.variables)

    @property
    def unconstrained_centre(self) -> np.ndarray:
        """The unconstrained global variables at z = 0."""
        space = ParameterSpace.from_variables(self.bound_model.global_variables)
        values, point = space.unpack(self.centre[None])[0], self.centre.copy()
        for name, shift in compute_shifts(self.bound_model, values, self.past_rows).items():
            point[space.slices[name]] += shift
        return point

    @property
    def inputs(self) -> GraphInputs:
        constants = {term: term.constants for term in self.bound_model.terms}
        priors = {v: (v.prior.values, v.size) for v in self.bound_model.variables}
        data, recentrings, cell_indices = merge_cells(self.bound_model, self.data, self.recentrings)
        return GraphInputs(
            data,
            cell_indices,
            self.patterns,
            self.bound_model.precompute_arguments(self.data),
            self.past_rows,
            constants,
            recentrings,
            priors,
            self.centre,
            self.basis,
            self.scaling,
        )

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [np.asarray(leaf) for leaf in list_arrays(self.inputs)]

    @cached_property
    def density(self) -> Density:
        return Density(self._get_compiled(), self._arrays, self.dim)

    def compute_values(self, points: np.ndarray) -> Arrays:
        """Return the variables and latent weights at each point, with points on the last axis."""
        bound_model, density = self.bound_model, self.density
        # Only recentring reads the rows, so skip their cost, unless `past_rows` indexes them.
        if not (bound_model.has_latents or self.past_rows):
            data, patterns = map_arrays(lambda array: array[:1], (self.data, self.patterns))
            density = replace(self, data=data, patterns=patterns).density
        shapes = {v.name: v.shape for v in bound_model.variables if v.kind != "latent"}
        for term in bound_model.latent_terms:
            shapes |= term.weight_shapes
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
        parts = np.split(density.values(points, int(ends[-1])).T, ends[:-1])
        pairs = zip(shapes.items(), parts, strict=True)
        return {name: part.reshape(*shape, len(points)) for (name, shape), part in pairs}

    def _get_compiled(self, progress: bool | None = False) -> CompiledGraph:
        key = self.bound_model.structure, tuple((a.ndim, a.dtype) for a in self._arrays)
        with _COMPILE_LOCK:
            if key not in _COMPILED:
                with create_progress_bar("Compiling", None, progress):
                    _COMPILED[key] = call_without_gc(self._compile_graph)
            return _COMPILED[key]

    @pytensor.config.change_flags(floatX="float64")  # a user's .pytensorrc may set float32
    def _compile_graph(self) -> CompiledGraph:
        return CompiledGraph(*build_sampled_graph(self.bound_model, self.inputs))


def _find_patterns(bound_model: BoundRegression, data: ModelData) -> Patterns | None:
    if not bound_model.likelihood.discrete or bound_model.labels:
        return None
    columns = data.y, *bound_model.list_known_columns(data)
    first_indices, inverse_indices = find_distinct_rows(columns)
    return Patterns(inverse_indices, tuple(column[first_indices] for column in columns))
