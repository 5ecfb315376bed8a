"""The ar() term: residuals that follow a stationary autoregressive process in each series."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeskit import maths as m
from bayeskit import priors
from bayeskit._internal.validation import check_count
from bayeskit.design import Encoded, Formula, SmoothTerm
from bayeskit.design.frames import refuse_rows
from bayeskit.likelihoods import Likelihood
from bayeskit.maths import Value
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.series.draws import ProcessDraws, combine_neighbours
from bayeskit.regression.series.grid import TimeGrid, learn_time_grid
from bayeskit.regression.series.process import MIN_VARIANCE, compute_coefficients
from bayeskit.regression.series.windows import SeriesRows, Timeline, get_max_width
from bayeskit.regression.terms.base import Arrays, FormulaTerm, FreeVariable, TermContext, Values

MAX_ORDER = 12


class PastRows(NamedTuple):
    """The `Windows` of earlier rows as a graph's inputs, flattened neighbour by neighbour."""

    neighbours: Value
    coefficient_indices: Value
    variance_indices: Value
    offsets: Value
    lag_shares: tuple[Value, ...]
    """For k from 1 to p, the share of the rows that have k earlier rows."""


class Autocorrelation(FormulaTerm, function="ar", options=("p",), input_kinds={"by": "group"}):
    """link(y) = eta + sigma u, where u is an AR(p) process of unit variance.

    It adds nothing to eta. It makes each row's density conditional on the earlier rows instead.
    """

    def __init__(self, call: SmoothTerm, context: TermContext) -> None:
        super().__init__(call, context)
        self.order = call.options.get("p", 1)
        check_count(self.order, f"In {self.name}, p", 1, MAX_ORDER)
        if len(call.names) != 1:
            raise ValueError(f"{self.name} takes one time. Name the series with by=.")
        if "time_grid" not in context.statistics:
            context.statistics["time_grid"] = list(self._learn_grid(context))
        self.grid = TimeGrid(*context.statistics["time_grid"])
        # A negative correlation has no power at a fractional lag.
        lower = -1 if self.grid.is_regular else 0
        names = [f"partial_rho[{lag + 1}]" for lag in range(self.order)]
        # These vanish at a unit root, where neither the intercept nor sigma is identified.
        default = priors.SignedBeta(2, 2) if self.grid.is_regular else priors.Beta(1, 2)
        self.variables = tuple(
            FreeVariable(name, prior.within(name, lower, 1))
            for name in (names if self.order > 1 else ["rho"])
            for prior in [context.resolver.resolve(name, default, "rho")]
        )
        self.notes = self._describe_interpretation(self.encode_features(None, context.encoded))

    @property
    def structure(self) -> tuple:
        return Autocorrelation, self.order

    def encode_features(self, frame: pd.DataFrame | None, encoded: Encoded) -> SeriesRows:
        codes, times = self._read_rows(encoded)
        return SeriesRows(codes, times / self.grid.step)

    def compute_contribution(self, values: Values, features: SeriesRows, constants: None) -> Value:
        return 0.0

    def report_summary(self, values: Values) -> Arrays:
        if self.order == 1:
            return {"rho": values["rho"]}
        coefficients = compute_coefficients(self.get_partials(values))[0]
        return {f"rho[{lag}]": draws for lag, draws in enumerate(coefficients, start=1)}

    def get_partials(self, values: Values) -> list[Value]:
        return [values[variable.name] for variable in self.variables]

    def build_timeline(self, rows: SeriesRows) -> Timeline:
        return Timeline(rows, self.order, self.grid.is_regular)

    def find_past_rows(self, data: ModelData) -> PastRows:
        windows = self.build_timeline(data.features[self]).find_windows((-1,))
        neighbours, width = windows.neighbours.T.clip(0).ravel(), windows.offsets.shape[1]
        has_neighbour = windows.neighbours[:, : self.order] >= 0
        shares = tuple(np.average(has_neighbour, axis=0, weights=data.counts))
        if self.order == 1:
            offsets = windows.offsets[:, 0].copy()
            return PastRows(neighbours, windows.patterns, None, offsets, shares)
        starts = windows.patterns * (width + 1)
        indices = (starts + np.arange(1, width + 1)[:, None]).ravel()
        return PastRows(neighbours, indices, starts, windows.offsets, shares)

    def compute_log_sd_ratio(self, values: Values, past: PastRows) -> Value:
        """Return about log(sigma) less the rows' mean log sd given their earlier rows.

        The data determine the latter almost independently of rho, so the sampler moves in it.
        """
        pairs = zip(past.lag_shares, self.get_partials(values), strict=True)
        return -sum(share * m.log(1 - partial**2) for share, partial in pairs) / 2

    def condition_graph(
        self, values: Values, residuals: Value, arguments: dict[str, Value], past: PastRows
    ) -> dict[str, Value]:
        """Return the likelihood's parameters given the earlier rows' `residuals`."""
        import pytensor.tensor as pt

        from bayeskit.regression.series.graph import NeighbourRegression

        partials, earlier = self.get_partials(values), residuals[past.neighbours]
        if self.order == 1:
            has_past = past.offsets < 0
            table = has_past * partials[0] ** pt.where(has_past, -past.offsets, 1)
            coefficients = table[past.coefficient_indices]
            mean, variance = coefficients * earlier, 1 - coefficients**2
        else:
            table = NeighbourRegression()(pt.stack(partials), past.offsets)
            products = table[past.coefficient_indices] * earlier
            mean = products.reshape((past.offsets.shape[1], residuals.shape[0])).sum(axis=0)
            variance = table[past.variance_indices]
        return shift_arguments(arguments, mean, pt.sqrt(pt.maximum(variance, MIN_VARIANCE)))

    def condition_draws(
        self, values: Values, residuals: np.ndarray, arguments: dict[str, Any], rows: SeriesRows
    ) -> dict[str, Any]:
        """`condition_graph` for NumPy draws."""
        windows = self.build_timeline(rows._replace(times=rows.times.ravel())).find_windows((-1,))
        coefficients, sds = ProcessDraws(self.get_partials(values)).condition(windows)
        means = combine_neighbours(coefficients, residuals[windows.neighbours])
        return shift_arguments(arguments, means, sds)

    def compute_precision_sums(self, values: Values, data: ModelData) -> np.ndarray:
        """Each row's information on a shift of its whole series, relative to an independent row.

        These are the row sums of the precision matrix at a single draw, and may be negative.
        """
        windows = self.build_timeline(data.features[self]).find_windows((-1,))
        conditioned = ProcessDraws(self.get_partials(values)).condition(windows)
        coefficients, sds = (array[..., 0] for array in conditioned)
        own = data.counts * (1 - coefficients.sum(axis=1)) / sds**2
        shared = (coefficients * own[:, None]).ravel()
        return own - np.bincount(windows.neighbours.clip(0).ravel(), shared, len(own))

    def _read_rows(self, encoded: Encoded) -> SeriesRows:
        times, codes = self.get_inputs(encoded)[:, 0], self.get_column_option(encoded, "by")
        return SeriesRows(np.zeros(len(times), dtype=int) if codes is None else codes, times)

    def _learn_grid(self, context: TermContext) -> TimeGrid:
        (time,) = self.call.names
        timeline = Timeline(self._read_rows(context.encoded), self.order, is_regular=False)
        labels = timeline.label_distinct_times()
        refuse_rows(
            np.bincount(labels)[labels] > 1,
            context.encoded.row_labels,
            f"{self.name} has duplicate times within a series",
            f"Each series needs distinct times. Name the series, as in ar({time}, by=id).",
        )
        gaps = timeline.gaps[~np.isnan(timeline.gaps)]
        if not len(gaps):
            raise ValueError(f"{self.name} needs a series with at least two rows.")
        grid = learn_time_grid(gaps, self.call.reads_dates, self.order > 1)
        if self.order > 1 and not grid.is_regular:
            raise ValueError(
                f"{self.name} needs gaps in {time} that are multiples of the smallest, "
                f"{gaps.min():g}. Round the times to a common step, or use p=1."
            )
        return grid

    def _describe_interpretation(self, rows: SeriesRows) -> tuple[str, ...]:
        lag = f"One lag of {self.name} is {self.grid.step:.4g} in {self.call.names[0]}"
        if not self.grid.is_regular:
            return (f"{lag}, the median gap. The times are irregular, so rho is positive.",)
        notes = (f"{lag}.",) * (self.grid.step != 1)
        if self.order > 1 and (count := self.build_timeline(rows).count_truncated_windows()):
            notes += (
                f"{self.name} is approximate in {count:,} rows among frequent gaps, which are "
                f"conditioned on the last {get_max_width(self.order)} rows only.",
            )
        return notes


def check_autocorrelation(
    main: Formula, further: Sequence[Formula], likelihood: Likelihood, is_weighted: bool
) -> None:
    """Raise if a model uses ar() where it has no meaning."""
    calls = [call.text for call in main.smooths if call.function == "ar"]
    if len(calls) > 1 or any(call.function == "ar" for part in further for call in part.smooths):
        raise ValueError("ar() describes the residuals, so it goes once, in the main formula.")
    if calls and not likelihood.is_linear_gaussian:
        raise ValueError(
            f'{calls[0]} needs additive normal residuals, as in "normal" and "lognormal", and '
            f"{likelihood!r} has none. For a latent process in time, use gp(time)."
        )
    if calls and is_weighted:
        raise ValueError(
            f"{calls[0]} can't be combined with weights: a time has one residual, which is "
            'correlated with others. For known precisions use Normal(sigma="~ offset(log(se))").'
        )


def standardize_residuals(likelihood: Likelihood, y: Value, arguments: dict[str, Any]) -> Value:
    """Return u, from the modelled response and the likelihood's parameters."""
    return (likelihood.transform.forward(y) - arguments["eta"]) / arguments["sigma"]


def shift_arguments(arguments: dict[str, Any], mean: Value, sd: Value) -> dict[str, Any]:
    """Return the likelihood's parameters when u has this `mean` and `sd`, rather than 0 and 1."""
    eta, sigma = arguments["eta"], arguments["sigma"]
    return arguments | {"eta": eta + sigma * mean, "sigma": sigma * sd}
