"""Expectations over the population of groups, by quadrature for each posterior draw.

The group effects of one predictor sum to a single normal variable per row, so the integral has one
dimension for each predictor with group terms, whatever the number of terms.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import scipy

from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.population import encode_with_effects
from bayeskit.regression.terms.base import Values
from bayeskit.regression.terms.groups import GroupEffects

type Rule = tuple[np.ndarray, np.ndarray]
"""Standard normal nodes as (nodes, dimensions), and their weights."""

MAX_NODES = 256
PROBE_ROWS = 16
TOLERANCE = 0.01
"""The quadrature error that 99% of the draws must be within, in robust posterior sds."""


def average_over_population(
    bound_model: BoundRegression,
    frame: pd.DataFrame,
    values: Values,
    groups: Mapping[str, str],
    statistic: Callable[[dict[str, Any]], np.ndarray],
    rng: np.random.Generator,
) -> tuple[Callable[[slice], np.ndarray], str]:
    """Integrate a statistic over the effects of the factors whose mode is "population".

    Parameters
    ----------
    bound_model, values
        The bound regression and its posterior draws.
    frame
        The rows to predict.
    groups
        The mode of each grouping factor: "population", or one that `encode_with_effects` accepts.
    statistic
        Maps the likelihood's parameters to an array of shape (..., rows, draws).
    rng
        Draws the effects of new groups.

    Returns
    -------
    evaluate : callable
        Maps a slice of the rows to the integrated statistic.
    note : str
        Empty, unless the quadrature did not converge.
    """
    modes = {name: "typical" if mode == "population" else mode for name, mode in groups.items()}
    model_data, values = encode_with_effects(bound_model, frame, values, modes, rng)
    integrated_terms: dict[int, list[GroupEffects]] = {}
    for index, predictor in enumerate(bound_model.predictors):
        for term in predictor.select_terms(GroupEffects):
            if groups.get(term.grouping.factor) == "population":
                integrated_terms.setdefault(index, []).append(term)

    def integrate(selection: slice | np.ndarray, rule: Rule) -> np.ndarray:
        data = model_data.select_rows(selection).add_draw_axis()
        totals, integral = bound_model.compute_totals(values, data), np.zeros(())
        sds = {
            index: np.sqrt(sum(term.compute_variance(values, data) for term in terms))
            for index, terms in integrated_terms.items()
        }
        total_weight = np.zeros(())
        for node, weight in zip(*rule, strict=True):
            shifted = list(totals)
            for (index, sd), z in zip(sds.items(), node, strict=True):
                shifted[index] = totals[index] + z * sd
            with np.errstate(over="ignore"):
                arguments = bound_model.compute_arguments(shifted)
                if bound_model.nonlinear:  # the average is over the groups for which it is defined
                    is_defined = np.isfinite(arguments["eta"])
                    arguments["eta"] = np.where(is_defined, arguments["eta"], 1.0)
                    weight = weight * is_defined
                integral, total_weight = (
                    integral + weight * statistic(arguments),
                    total_weight + weight,
                )
        with np.errstate(invalid="ignore"):
            return integral / total_weight

    probe_indices = np.unique(np.linspace(0, len(frame) - 1, PROBE_ROWS).astype(int))
    rules = _generate_rules(len(integrated_terms))
    rule, note = next(rules), ""
    estimate = integrate(probe_indices, rule)
    for finer_rule in rules:
        finer_estimate = integrate(probe_indices, finer_rule)
        with np.errstate(all="ignore"):
            error = np.quantile(np.abs(finer_estimate - estimate), 0.99, axis=-1)
            lower, upper = np.quantile(finer_estimate, [0.16, 0.84], axis=-1)
            rounding = 1e-12 * np.abs([lower, upper]).max()
            if np.all(error <= TOLERANCE * (upper - lower) / 2 + rounding):
                break
        rule, estimate = finer_rule, finer_estimate
    else:
        note = (
            f"The population average is approximate: quadrature with {len(rule[1])} nodes did not "
            f"converge to {TOLERANCE:g} posterior sds."
        )
    return lambda selection: integrate(selection, rule), note


def _generate_rules(dimension: int) -> Iterator[Rule]:
    """Yield rules of increasing size: Gauss-Hermite products, or Sobol in over 2 dimensions."""
    yield np.zeros((1, dimension)), np.ones(1)
    if dimension > 2:
        for count in (MAX_NODES // 4, MAX_NODES):
            points = scipy.stats.qmc.Sobol(dimension, rng=0).random(count)
            yield scipy.special.ndtri(points), np.full(count, 1 / count)
        return
    for count in (4, 8, 16, 32, 64, 128):
        if count**dimension <= MAX_NODES:
            nodes, weights = np.polynomial.hermite_e.hermegauss(count)
            indices = np.array(list(product(range(count), repeat=dimension)), dtype=int)
            yield nodes[indices], (weights / weights.sum())[indices].prod(axis=1)
