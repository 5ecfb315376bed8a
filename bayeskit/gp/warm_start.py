"""The start of the mode search, from values by name or from an earlier fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from bayeskit.gp.mode_search import MAX_MULTISTART_ROWS
from bayeskit.gp.target import SearchStart, Target
from bayeskit.inference.optimization import Mode
from bayeskit.kernels.tensors import limit_threads

MAX_WARM_FRACTION = 0.95


@dataclass(frozen=True)
class FittedMode:
    """A fit's hyperparameters by name, in its data's units and relative to their priors."""

    values: Mapping[str, float]
    coordinates: Mapping[str, float]


type Start = SearchStart | FittedMode | Mapping[str, float] | None


def propose_refit_start(mode: Mode, fitted_count: int, refitted_count: int) -> SearchStart | None:
    """The full fit's mode as one more start, where that saves costly steps and leaks nothing.

    With few rows left out the mode would be within the tolerance, and so keep their influence.
    """
    is_useful = MAX_MULTISTART_ROWS <= refitted_count <= MAX_WARM_FRACTION * fitted_count
    return SearchStart(mode.point, is_exclusive=False) if is_useful else None


def attach_start(target: Target, start: Start) -> Target:
    """The target with that start. It replaces the global search if it sets every coordinate."""
    if start is None or isinstance(start, SearchStart):
        return replace(target, start=start)
    if isinstance(start, FittedMode):
        return replace(target, start=_convert_fitted_mode(target, start))
    if not isinstance(start, Mapping):
        raise ValueError(
            "start must be an earlier fit of a GP or a mapping of hyperparameter names to values, "
            f"not {type(start).__name__}."
        )
    values = _expand_values(target, start)
    is_complete = len(values) == target.space.size
    return replace(target, start=SearchStart(target.space.to_point(values), is_complete))


def _convert_fitted_mode(target: Target, mode: FittedMode) -> SearchStart:
    """Values carry over to other rows, and coordinates to other units. Use whichever fits."""
    space = target.space
    if space.size and not space.priors.keys() & mode.values.keys():
        raise ValueError(
            f"The fit given as start has {', '.join(mode.values)}, and so none of this model's "
            f"hyperparameters: {', '.join(space.priors)}."
        )
    by_value = space.to_point(mode.values)
    by_coordinate = np.array([mode.coordinates.get(name, 0.0) for name in space.priors])
    if np.abs(by_value - by_coordinate).max(initial=0) > 0.2:
        with limit_threads(target.row_count):
            if target.evaluate_log_posterior(np.array([by_value, by_coordinate])).argmax():
                # If the rows differ too, a period does not carry over, so the search must go on.
                return SearchStart(by_coordinate, is_exclusive=False)
    return SearchStart(by_value, space.priors.keys() <= mode.values.keys())


def _expand_values(target: Target, start: Mapping[str, float]) -> dict[str, float]:
    """The free hyperparameters' values. `lengthscale` covers each `lengthscale[x]` without one."""
    space, values = target.space, dict[str, float]()
    known_keys = {key for name in space.names for key in (name, name.partition("[")[0])}
    if unknown := [key for key in start if key not in known_keys]:
        raise ValueError(
            f"start names {unknown[0]!r}, but the hyperparameters are {', '.join(space.names)}."
        )
    for name, prior in space.priors.items():
        if (value := start.get(name, start.get(name.partition("[")[0]))) is None:
            continue
        lower, upper = prior.support
        if not isinstance(value, Real) or not lower < value < upper:
            raise ValueError(
                f"The start of {name} must be a number between {lower:g} and {upper:g}, "
                f"not {value!r}."
            )
        values[name] = float(value)
    return values
