"""Polynomial and spline bases of one variable."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeskit.design.scales import ROUNDING_TOLERANCE, Weights, compute_quantiles

MAX_BASIS_SIZE = 100
MAX_DEGREE = 15

type BasisParameters = dict[str, np.ndarray]


@dataclass(frozen=True)
class Basis:
    """A call of poly(), bs(), cr() or cc(). formulaic evaluates the splines.

    Parameters
    ----------
    name : str
        The function's name.
    options : dict
        Its arguments other than the variable.
    """

    name: str
    options: dict[str, Any]

    def __post_init__(self) -> None:
        for option, value in self.options.items():
            expected, is_valid = _OPTION_RULES[option]
            if not is_valid(value):
                raise ValueError(f"In {self.name}(), {option} must be {expected}.")
        size_options = {"df", "knots"} & set(self.options)
        if self.name != "poly" and len(size_options) != 1:
            raise ValueError(f"{self.name}() needs either df or knots, as in {self.name}(x, df=5).")
        if self.name == "bs" and self.inner_knot_count < 0:
            raise ValueError("In bs(), df must be at least the degree, which is 3 by default.")

    @property
    def width(self) -> int:
        """The number of columns."""
        if self.name == "poly":
            return self.options.get("degree", 1)
        return self.options.get("df") or len(self.options["knots"]) + self._knotless_width

    @property
    def inner_knot_count(self) -> int:
        return self.width - self._knotless_width

    @property
    def _knotless_width(self) -> int:
        return {"bs": self.options.get("degree", 3), "cr": 1, "cc": 0}[self.name]

    @property
    def parameter_sizes(self) -> dict[str, int]:
        """The length of each array that `learn_parameters` returns."""
        if self.name == "poly":
            sizes = {"recurrence_centers": self.width, "squared_norms": self.width + 1}
            return {} if self.options.get("raw") else sizes
        sizes = {"knots": self.inner_knot_count + 2}
        return sizes if self.name == "bs" else sizes | {"column_means": self.width + 1}

    def check_support(self, x: np.ndarray) -> None:
        """Raise unless the training values `x` determine every column."""
        distinct_count = len(_count_distinct(x, np.ones(len(x)))[0])
        if distinct_count <= self.width:
            raise ValueError(
                f"it has {self.width} columns but only {distinct_count} distinct values"
            )
        lower, upper = self._find_bounds(x)
        if not np.any((lower <= x) & (x <= upper)) or lower >= upper:
            raise ValueError(f"no values lie between its bounds, {lower:g} and {upper:g}")
        margin = ROUNDING_TOLERANCE * max(abs(lower), abs(upper))
        if not all(lower + margin < k < upper - margin for k in self.options.get("knots", ())):
            raise ValueError(f"its knots must lie between {lower:g} and {upper:g}")

    def learn_parameters(
        self, x: np.ndarray, inner_knots: Any = None, weights: Weights = None
    ) -> BasisParameters:
        """Compute the knots, bounds included, or the recurrence of the orthogonal polynomials."""
        weights = np.ones(len(x)) if weights is None else weights
        if self.name == "poly":
            return {} if self.options.get("raw") else _learn_recurrence(x, self.width, weights)
        lower, upper = self._find_bounds(x)
        inner_knots = self.options.get("knots", inner_knots)
        if inner_knots is None:
            is_inside = (lower <= x) & (x <= upper)
            inner_knots = self._select_knots(x[is_inside], weights[is_inside])
        parameters = {"knots": np.array([lower, *inner_knots, upper], dtype=float)}
        if self.name != "bs":
            parameters["column_means"] = np.average(self.evaluate(x, parameters), 1, weights)
        return parameters

    def evaluate(self, x: np.ndarray, parameters: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Compute the columns at `x`."""
        if self.name == "poly" and self.options.get("raw"):
            return [x**power for power in range(1, self.width + 1)]
        if self.name == "poly":
            return _evaluate_recurrence(x, **parameters)
        from formulaic.transforms import TRANSFORMS

        lower, *inner_knots, upper = parameters["knots"].tolist()
        options = {"knots": inner_knots, "lower_bound": lower, "upper_bound": upper}
        if self.name == "bs":
            options["degree"] = self._knotless_width
        elif "column_means" in parameters:  # centering removes the span of the intercept
            options["constraints"] = parameters["column_means"][None]
        return list(TRANSFORMS[self.name](x, **options, extrapolation="extend").values())

    def _find_bounds(self, x: np.ndarray) -> tuple[float, float]:
        return self.options.get("lower_bound", x.min()), self.options.get("upper_bound", x.max())

    def _select_knots(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Quantiles of the rows for bs(), as in R, and of the distinct values for the others."""
        values, counts = _count_distinct(x, weights)
        interval_count = self.inner_knot_count + 1
        if self.name == "bs":
            # A value that fills at most half an interval can't tie two knots, or one and a bound.
            while counts.max() > (max_count := max(1, counts.sum() // (2 * interval_count))):
                counts = np.minimum(counts, max_count)
        levels = np.linspace(0, 1, interval_count + 1)[1:-1]
        return compute_quantiles(values, levels, counts if self.name == "bs" else None)


def _count_distinct(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct values and their counts, merging those equal up to rounding."""
    x = x[order := np.argsort(x)]
    gaps = np.diff(x, prepend=-np.inf)
    starts = np.flatnonzero(gaps > ROUNDING_TOLERANCE * np.abs(x[[0, -1]]).max())
    return x[starts], np.add.reduceat(weights[order], starts)


def _learn_recurrence(x: np.ndarray, degree: int, weights: np.ndarray) -> BasisParameters:
    """The Stieltjes procedure for the monic polynomials that are orthogonal on `x`."""
    centers, norms = np.empty(degree), np.full(degree + 1, weights.sum())
    previous, current = np.zeros_like(x), np.ones_like(x)
    for k in range(degree):
        centers[k] = np.sum(weights * x * current**2) / norms[k]
        previous, current = current, (x - centers[k]) * current - norms[k] / norms[k - 1] * previous
        norms[k + 1] = np.sum(weights * current**2)
    return {"recurrence_centers": centers, "squared_norms": norms}


def _evaluate_recurrence(
    x: np.ndarray, recurrence_centers: np.ndarray, squared_norms: np.ndarray
) -> list[np.ndarray]:
    columns, previous, current = [], np.zeros_like(x), np.ones_like(x)
    for k, center in enumerate(recurrence_centers):
        ratio = squared_norms[k] / squared_norms[k - 1]
        previous, current = current, (x - center) * current - ratio * previous
        columns.append(current / np.sqrt(squared_norms[k + 1]))
    return columns


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _make_count_rule(limit: int) -> tuple[str, Callable[[Any], bool]]:
    return f"a whole number from 1 to {limit}", lambda n: type(n) is int and 1 <= n <= limit


_OPTION_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "df": _make_count_rule(MAX_BASIS_SIZE),
    "degree": _make_count_rule(MAX_DEGREE),
    "raw": ("True or False", lambda value: type(value) is bool),
    "lower_bound": ("a number", _is_number),
    "upper_bound": ("a number", _is_number),
    "knots": (
        "a list of increasing numbers",
        lambda knots: (
            type(knots) is list and all(map(_is_number, knots)) and [] != knots == sorted({*knots})
        ),
    ),
}
