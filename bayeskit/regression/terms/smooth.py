"""One call of s(): its columns, its priors and the size of its basis."""

from dataclasses import asdict, dataclass

import numpy as np
import scipy

from bayeskit import priors
from bayeskit.design import Encoded, SmoothTerm
from bayeskit.design.scales import compute_column_means, is_constant
from bayeskit.design.splines import Spline
from bayeskit.regression.terms.base import FormulaTerm, TermContext
from bayeskit.regression.terms.varying import ByOption

# Penalised columns of each curve.
MIN_SIZE = 12
MAX_INITIAL_SIZE = 100
MAX_SIZE = 250

MAX_INITIAL_COLUMNS = 400
MAX_INITIAL_CELLS = 20_000_000

NEGLIGIBLE_SIGNAL = 0.1
"""A column is dropped if the data has under this fraction of the prior's precision for it."""

TREND_PRIOR_WIDTH = 2.5


@dataclass(frozen=True)
class SplineSize:
    """The number of penalised columns of each curve, and whether the data calls for far more."""

    size: int
    is_too_small: bool = False


class Smooth(FormulaTerm):
    """A trend with a fixed prior, plus a spline whose weights have a learned sd for each curve.

    It only builds columns: `SmoothSum` is the term that samples all of a predictor's smooths.
    """

    def __init__(self, call: SmoothTerm, context: TermContext) -> None:
        super().__init__(call, context)
        self._validate_options()
        self.by = ByOption(self, context)
        self.basis = context.bases.get(self.name) or self._select_initial_size(context.encoded)
        splines = context.statistics.setdefault("splines", {})
        if call.label not in splines:
            splines[call.label] = asdict(self._learn_spline(context.encoded))
        self.spline = Spline(**splines[call.label])
        self._trend_statistics = context.statistics.setdefault("spline_trends", {})
        spread = context.spread / self.by.scale
        default = priors.HalfStudentT(3, 2 * spread)
        self.variables = tuple(self.by.create_scalars(f"sd({self.name})", default, context))
        name, default_trend = f"trend({self.name})", priors.Normal(0, TREND_PRIOR_WIDTH * spread)
        has_by = self.get_column_option(context.encoded, "by") is not None
        has_trend = has_by or self._count_trends()
        self.trend_prior = (
            context.resolver.resolve(name, default_trend) if has_trend else default_trend
        )
        if type(self.trend_prior) is not priors.Normal or self.trend_prior.mu:
            raise ValueError(
                f"{name} needs a Normal prior with mean 0, not {self.trend_prior}. For another "
                "prior, add the input to the formula as a term and give it one there."
            )

    def _validate_options(self) -> None:
        options, input_count = self.call.options, len(self.call.names)
        if input_count > 2:
            raise ValueError(
                f"{self.name} can have one or two inputs, and its options need names, as in k=10. "
                "gp() takes three inputs."
            )
        period = options.get("period", 1)
        if type(period) not in (int, float) or not 0 < period < np.inf:
            raise ValueError(f"In {self.name}, period must be a positive number; days for dates.")
        if "period" in options and input_count > 1:
            raise ValueError(f"In {self.name}, period applies only to a smooth of one input.")
        k, min_k = options.get("k", MAX_SIZE), self._count_trends() + 1
        if type(k) is not int or not min_k <= k <= MAX_SIZE:
            raise ValueError(f"In {self.name}, k must be an integer from {min_k} to {MAX_SIZE}.")

    def _count_trends(self) -> int:
        return 0 if "period" in self.call.options else len(self.call.names)

    def _select_initial_size(self, encoded: Encoded) -> SplineSize:
        """A basis that is too small would hide fast variation, so it starts large and shrinks."""
        if "k" in self.call.options:
            size = self.call.options["k"] - self._count_trends()
        else:
            column_count = min(MAX_INITIAL_COLUMNS, MAX_INITIAL_CELLS // len(encoded.X))
            size = min(max(column_count // self.by.curve_count, MIN_SIZE), MAX_INITIAL_SIZE)
        self.by.check_basis_size(size)
        return SplineSize(size)

    def _learn_spline(self, encoded: Encoded) -> Spline:
        inputs = self.get_inputs(encoded)
        try:
            for name, values in zip(self.call.names, inputs.T, strict=True):
                if is_constant(values):
                    raise ValueError(f"{name} is constant")
            return Spline.learn(
                inputs, self.basis.size, self.call.options.get("period"), encoded.weights
            )
        except ValueError as error:
            raise ValueError(f"Can't build {self.name}: {error}. Use a linear term.") from None

    def encode_penalised(self, encoded: Encoded) -> np.ndarray:
        """Return the spline's columns, curve by curve."""
        return self.by.expand_basis(self.spline.evaluate(self.get_inputs(encoded)), encoded)

    def encode_trends(self, encoded: Encoded) -> np.ndarray:
        """Return the unpenalised columns, scaled so that their weights are standard normal."""
        learned = self._trend_statistics[self.call.label]
        candidates = np.hstack(self._encode_candidates(encoded)) - learned["origin"]
        return candidates @ learned["directions"] * self.trend_prior.values["sigma"]

    def learn_trends(self, context: TermContext, existing: np.ndarray) -> None:
        """Keep the constants and slopes that the columns `existing` of other terms lack."""
        if self.call.label in self._trend_statistics:
            return
        encoded = context.encoded
        constants, slopes = self._encode_candidates(encoded)
        constant_directions = _find_new_directions(constants, existing)
        if self.by.levels is not None and self._has_group_intercepts(encoded):
            constant_directions = constant_directions[:, :0]
        # Within each curve's rows, only the part of a slope that is not a constant is new.
        slopes = _compute_residuals(slopes, constants)
        directions = (
            constant_directions,
            _find_new_directions(slopes, np.hstack([existing, constants])),
        )
        origin = compute_column_means(constants, encoded.weights) * context.has_intercept
        self._trend_statistics[self.call.label] = {
            "origin": np.pad(origin, (0, slopes.shape[1])),
            "directions": scipy.linalg.block_diag(*directions),
        }

    def _encode_candidates(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """Each curve's constant, which only a smooth with by= has, and each curve's slopes."""
        inputs = self.get_inputs(encoded)
        has_by = self.get_column_option(encoded, "by") is not None
        constants, slopes = np.ones((len(inputs), int(has_by))), self.spline.evaluate_trends(inputs)
        return self.by.expand_basis(constants, encoded), self.by.expand_basis(slopes, encoded)

    def _has_group_intercepts(self, encoded: Encoded) -> bool:
        codes = self.get_column_option(encoded, "by")
        return codes is not None and any(
            np.array_equal(group.codes, codes) and (group.Z[:, 0] == 1).all()
            for group in encoded.groups
        )

    def find_required_basis(self, signals: np.ndarray) -> SplineSize:
        """Return the size that keeps every column which the data informs.

        `signals` is the ratio of the data's precision to the prior's, as (curves, columns).
        """
        size = self.spline.column_count
        if "k" in self.call.options:
            return self.basis
        signals = signals.max(axis=0)
        # The signal falls as index ** (-4 / inputs), which extrapolates it past the last column.
        reach = np.arange(1, size + 1) * (signals / NEGLIGIBLE_SIGNAL) ** (len(self.call.names) / 4)
        informed = np.flatnonzero(signals > NEGLIGIBLE_SIGNAL)
        required = max(MIN_SIZE, int(1.1 * reach[informed[-1]]) + 2 if len(informed) else 0)
        limit = min(MAX_SIZE, self.by.max_basis_size)
        if size < self.basis.size:  # it already spans every function of the distinct inputs
            limit = self.basis.size
        return SplineSize(min(required, limit), bool(size == limit and signals[-1] > 1))

    def describe_basis(self) -> str:
        function_count = self.spline.column_count + self._count_trends()
        suffix = " for each level" * (self.by.levels is not None)
        return f"{self.name} is a penalised spline with {function_count} basis functions{suffix}."


def _compute_residuals(columns: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """Least-squares residuals, in which a column of rounding errors is exactly 0."""
    norms = np.linalg.norm(regressors, axis=0)
    regressors = regressors[:, norms > 0] / norms[norms > 0]
    residuals = columns - regressors @ np.linalg.lstsq(regressors, columns, rcond=1e-9)[0]
    return residuals * (np.linalg.norm(residuals, axis=0) > 1e-7 * np.linalg.norm(columns, axis=0))


def _find_new_directions(candidates: np.ndarray, existing: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the weights on `candidates`, without those that `existing` spans.

    It treats all levels alike. A column of zeros stays, since its level has too few rows to tell.
    """
    residuals, squared_norms = _compute_residuals(candidates, existing), (candidates**2).sum(axis=0)
    gram = residuals.T @ residuals / (squared_norms.max(initial=0) or 1.0)
    eigenvalues, directions = np.linalg.eigh(gram + np.diag(squared_norms == 0))
    return directions[:, eigenvalues > 1e-12]
