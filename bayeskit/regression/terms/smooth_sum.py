"""The s() calls of one predictor as one latent term, whose graph is the same for any of them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeskit import maths as m
from bayeskit.design import Encoded, SmoothTerm
from bayeskit.maths import Value
from bayeskit.regression.model_data import ModelData, Regressor
from bayeskit.regression.terms.base import (
    Arrays,
    FormulaTerm,
    FreeVariable,
    Quadratic,
    Recentred,
    Term,
    TermContext,
    Values,
)
from bayeskit.regression.terms.dense import MAX_RECENTRED, Dense, recentre_jointly, split_precision
from bayeskit.regression.terms.smooth import Smooth, SplineSize
from bayeskit.regression.terms.stacking import StackedScalars

MIN_COUPLING = 0.1
"""A weight is recentred jointly if its squared partial correlations sum to more than this."""


class _Information(NamedTuple):
    """The quadratic's precision for the rotated weights, which is diagonal within each curve."""

    rotation: Value
    diagonal: Value
    shift: Value
    """The off-diagonal precision times the weights at the point of expansion."""
    coupled: tuple


class SmoothSum(
    Dense, FormulaTerm, function="s", options=("k", "period"), input_kinds={"by": "factor"}
):
    """The columns are the penalised ones of every curve, and then the trends."""

    @classmethod
    def create_terms(cls, calls: Sequence[SmoothTerm], context: TermContext) -> list[Term]:
        return [cls([Smooth(call, context) for call in calls], context)]

    def __init__(self, smooths: list[Smooth], context: TermContext) -> None:
        self.name, self.smooths = f"{context.prefix}smooths", smooths
        matrix = context.encoded.X
        if context.has_intercept:
            matrix = np.column_stack([np.ones(len(matrix)), matrix - matrix.mean(axis=0)])
        existing = [matrix]
        # Simpler smooths go first, so that the order in the formula does not matter.
        for smooth in sorted(smooths, key=lambda s: (s.by.curve_count, len(s.call.names), s.name)):
            smooth.learn_trends(context, np.hstack(existing))
            existing.append(smooth.encode_trends(context.encoded))
        trend_count = sum(columns.shape[1] for columns in existing[1:])
        sds = [sd for smooth in smooths for sd in smooth.variables]
        sizes = [smooth.spline.column_count for smooth in smooths for _ in smooth.variables]
        self.curve_indices = np.repeat([*range(len(sds)), -1], [*sizes, trend_count])
        self.sds = StackedScalars(f"{context.prefix}smooth_sds", sds, self.curve_indices)
        self.constants = self.sds.constants, 1.0 * (self.curve_indices < 0)
        self.latent = FreeVariable.create_latent(self.name, range(len(self.curve_indices)))
        self.variables = (*self.sds.variables, self.latent)
        self.notes = tuple(smooth.describe_basis() for smooth in smooths)
        self._spread = context.spread

    @property
    def structure(self) -> tuple:
        return SmoothSum, len(self.sds.variables)

    def encode_features(self, frame: pd.DataFrame, encoded: Encoded) -> Regressor:
        blocks = [smooth.encode_penalised(encoded) for smooth in self.smooths]
        return Regressor(np.hstack(blocks + [s.encode_trends(encoded) for s in self.smooths]))

    def compute_scales(self, values: Values, constants: Any) -> Value:
        assignments, is_trend = constants
        return self.sds.gather_columns(values, assignments) + is_trend

    def report_summary(self, values: Values) -> Arrays:
        return self.sds.report_summary(values)

    def compute_information(self, quadratic: Quadratic, features: Regressor) -> _Information:
        """A curve's weights share one sd, so one rotation decorrelates them for every sd."""
        precision = (features.X.T * quadratic.curvature) @ features.X
        rotation = np.eye(len(precision))
        for curve in range(self.curve_indices.max() + 1):
            block = np.ix_(*[self.curve_indices == curve] * 2)
            rotation[block] = np.linalg.eigh(precision[block])[1]
        precision = rotation.T @ precision @ rotation
        diagonal = precision.diagonal().clip(0)
        coupled, shift = np.arange(1), np.zeros(len(diagonal))
        if quadratic.values is not None:
            off_diagonal = precision - np.diag(precision.diagonal())
            shift = off_diagonal @ (quadratic.values[self.name][:, 0] @ rotation)
            # The sds are doubled, since the correlations grow towards their upper tails.
            variances = quadratic.gain * (2 * self.compute_expansion_scales(quadratic)) ** 2
            conditional = variances / (1 + variances * diagonal)
            coupling = conditional * (off_diagonal**2 @ conditional)
            count = np.clip(np.sum(coupling > MIN_COUPLING), 1, MAX_RECENTRED)
            coupled = np.argsort(-coupling)[:count]
        return _Information(rotation, diagonal, shift, split_precision(coupled, precision[coupled]))

    def recentre(
        self,
        values: Values,
        features: Regressor,
        constants: Any,
        information: Any,
        gradient: Value,
        gain: Value,
    ) -> Recentred:
        """Recentre each weight alone, and then the coupled ones jointly given the others."""
        rotation, diagonal, shift, coupled = information
        noise, scales = values[self.latent.name], self.compute_scales(values, constants)
        b, precision = (gradient @ features.X) @ rotation, 1 + gain * scales**2 * diagonal
        alone = gain * scales * (b - shift) / precision + noise / m.sqrt(precision)
        indices = coupled[0]
        v, log_jacobian = recentre_jointly(
            alone[indices].set(noise[indices]), scales, b, coupled, gain
        )
        log_jacobian += (m.log(precision[indices]).sum() - m.log(precision).sum()) / 2
        return {self.latent.name: rotation @ v}, log_jacobian

    def generate_restart_values(self, values: Values, data: ModelData) -> Iterator[Arrays]:
        """Fast variation can pass for noise, so restart from sds at which all columns are free."""
        norms = np.sqrt(data.counts @ data.features[self].X ** 2)
        rough_sds = {}
        for variable, (indices, mask) in zip(self.sds.variables, self.sds.constants, strict=True):
            least_norms, is_used = np.full(variable.size, np.inf), mask * norms > 0
            np.minimum.at(least_norms, indices[is_used], norms[is_used])
            rough_sds[variable.name] = np.maximum(self._spread / least_norms, variable.start)
        yield rough_sds

    def find_required_bases(self, signals: np.ndarray) -> dict[str, SplineSize]:
        """Return each smooth's size, from the result of `compute_signals`."""
        shapes = [(smooth.by.curve_count, smooth.spline.column_count) for smooth in self.smooths]
        parts = np.split(signals, np.prod(shapes, axis=1).cumsum())
        return {
            smooth.name: smooth.find_required_basis(part.reshape(shape))
            for smooth, shape, part in zip(self.smooths, shapes, parts[:-1], strict=True)
        }
