"""The free hyperparameters of a model as a standardised, unconstrained point."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from bayeskit.inference.parameter_space import ParameterSpace
from bayeskit.inference.prior_resolver import PriorResolver
from bayeskit.kernels.covariance import Hyperparameter
from bayeskit.priors import Prior

MAX_COORDINATE = 30.0  # coordinates are clipped to this magnitude, which keeps every value finite


def resolve_priors(
    hyperparameters: Sequence[Hyperparameter], resolver: PriorResolver
) -> Iterator[Hyperparameter]:
    """Apply the user's priors. `lengthscale` covers each `lengthscale[x]` that has none."""
    for hyperparameter in hyperparameters:
        name, setting = hyperparameter.name, hyperparameter.setting
        if isinstance(setting, Prior):
            setting = resolver.resolve(name, setting, name.partition("[")[0])
            setting = resolver.resolved[name] = hyperparameter.validate(setting)
        yield replace(hyperparameter, setting=setting)


class HyperparameterSpace:
    """Maps a point to the values of all hyperparameters, fixed ones included.

    A coordinate is the logarithm of a positive value or the logit of a bounded one, measured from
    its prior's median. `prior_sd` is the prior's width in those coordinates.
    """

    def __init__(self, hyperparameters: Sequence[Hyperparameter]) -> None:
        self.hyperparameters = tuple(hyperparameters)
        self.names = [h.name for h in hyperparameters]
        self.priors = {h.name: h.setting for h in hyperparameters if isinstance(h.setting, Prior)}
        self.is_free = np.array([name in self.priors for name in self.names], dtype=bool)
        self.size = len(self.priors)
        self._fixed = np.array(
            [np.nan if h.name in self.priors else h.setting for h in hyperparameters]
        )
        self._space = ParameterSpace.from_scalar_priors(list(self.priors.values()))
        levels = np.outer(ndtr([-1, 0, 1]), np.ones(self.size))
        lower, self._origin, upper = self._space.compute_quantiles(levels)
        # An unbounded value has units, so it is divided by its prior's width.
        is_unbounded = [np.isinf(prior.support).all() for prior in self.priors.values()]
        self._unit = np.where(is_unbounded, (upper - lower) / 2, 1.0)
        self.prior_sd = (upper - lower) / 2 / self._unit

    def constrain(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For (..., size) points: all values, and by coordinate the Jacobian and the log prior."""
        clipped = np.clip(points, -MAX_COORDINATE, MAX_COORDINATE)
        free_values, log_jacobian = self._space.constrain(clipped * self._unit + self._origin)
        log_prior = -((points - clipped) ** 2)
        for prior, j in self._space.blocks:
            log_prior[..., j] += prior.formula(free_values[..., j])
        values = np.empty((*points.shape[:-1], len(self.names)))
        values[...] = self._fixed
        values[..., self.is_free] = free_values
        log_jacobian += np.log(self._unit)
        return values, np.exp(log_jacobian) * (points == clipped), log_prior + log_jacobian

    def to_values(self, points: np.ndarray) -> np.ndarray:
        return self.constrain(points)[0]

    def compute_log_prior(self, points: np.ndarray) -> np.ndarray:
        return self.constrain(points)[2].sum(axis=-1)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points drawn from the prior: (count, size)."""
        quantiles = self._space.compute_quantiles(rng.uniform(size=(count, self.size)))
        return (quantiles - self._origin) / self._unit

    def propose_starts(self) -> np.ndarray:
        """Points that the kernels propose, with other coordinates at 0: (starts, size)."""
        starts = [h.starts for h in self.hyperparameters if h.name in self.priors]
        values = np.empty((max(map(len, starts), default=0), self.size))
        for j, column in enumerate(starts):
            values[:, j] = np.resize(column or np.nan, len(values))
        return self._unconstrain(values)

    def to_point(self, values: Mapping[str, float]) -> np.ndarray:
        """The point of these values. One that is missing or outside its support becomes 0."""
        return self._unconstrain(
            np.array([values.get(name, np.nan) for name in self.priors], float)
        )

    def _unconstrain(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            points = (self._space.unconstrain(values) - self._origin) / self._unit
        return np.where(np.isfinite(points), points, 0.0)
