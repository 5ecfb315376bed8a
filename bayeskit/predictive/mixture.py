"""A prediction as a likelihood averaged over draws of its parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from bayeskit import maths as m
from bayeskit.design import Response
from bayeskit.likelihoods import Likelihood
from bayeskit.predictive.base import Draws, Predictive, Seed
from bayeskit.predictive.labels import Labels
from bayeskit.predictive.transformed import TransformedMoments

EXACT_QUANTILES_UP_TO = 512
"""Normal mixtures of more draws than this get their quantiles from simulation, which is faster."""


class Mixture(Predictive):
    """p(y) = mean over draws s of likelihood(g(y) | parameters_s) |g'(y)|.

    Parameters
    ----------
    likelihood : Likelihood
    parameters : callable
        Maps a slice of rows to eta and each further parameter, by name, as arrays that broadcast to
        (rows, draws).
    index : pandas.Index
        The labels of the rows.
    response : Response, optional
        The transform g.
    draws : int
        The number of draws.
    labels : Labels, optional
        The levels of the response, whose coding is then g.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        parameters: Callable[[slice], dict[str, Any]],
        index: pd.Index,
        response: Response | None = None,
        *,
        draws: int = 4000,
        labels: Labels | None = None,
    ) -> None:
        super().__init__(index, draws)
        self.likelihood, self.parameters, self.labels = likelihood, parameters, labels
        self.response = None if response is None or response.is_identity else response
        self._transformed = self.response and TransformedMoments(likelihood, self.response)
        if self._transformed:
            self.add_notes(self._transformed.note)
        if likelihood.estimand != "mean":
            self.add_notes(
                f"{likelihood!r} is a working density: only its "
                f"{describe_estimand(likelihood, self.response)} is fitted to the response."
            )
        self._noise_notes = self.notes
        self.circle = likelihood.circle
        self.add_notes(*likelihood.notes)

    def log_densities(self, y: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Compute log p(y | draw).

        Parameters
        ----------
        y : ndarray of shape (rows,)
            A value of the response column for each of `rows`.
        rows : slice
            The rows to evaluate; by default all.

        Returns
        -------
        ndarray of shape (rows, draws)
        """
        y = np.reshape(y, (-1, 1))
        log_p = self.likelihood.log_density_anywhere(
            self._to_model_scale(y), **self.parameters(rows)
        )
        if self.response:
            log_p = log_p + self.response.log_jacobian(y)
            return np.where(np.isnan(log_p), -np.inf, log_p)
        return np.where(np.isin(y, self.labels.scores), log_p, -np.inf) if self.labels else log_p

    def cdfs(self, y: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Compute P(Y ≤ y | draw).

        Parameters
        ----------
        y : ndarray of shape (rows,)
            A value of the response column for each of `rows`.
        rows : slice
            The rows to evaluate; by default all.

        Returns
        -------
        ndarray of shape (rows, draws)
        """
        return self._evaluate_cdf(np.reshape(y, (-1, 1)), self.parameters(rows))

    def evaluate_survival(self, time: float, parameters: dict[str, Any]) -> np.ndarray:
        """Compute P(Y > time) at given parameter values, for the value before any censoring.

        Parameters
        ----------
        time : float
            A value of the response column.
        parameters : dict of str to ndarray
            eta and each further parameter, which broadcast to (rows, draws).

        Returns
        -------
        ndarray of shape (rows, draws)
        """
        if self.response:
            return 1 - self._evaluate_cdf(np.full((1, 1), time), parameters)
        return self.likelihood.compute_survival(np.full((1, 1), time), **parameters)

    def _evaluate_cdf(self, y: np.ndarray, parameters: dict[str, Any]) -> np.ndarray:
        probability = self.likelihood.cdf(self._to_model_scale(y), **parameters)
        if not self.response:
            return probability
        probability = probability if self.response.increasing else 1 - probability
        return np.where(np.isnan(probability), y > self.response.inverse(0.5), probability)

    def moments(self, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Compute the moments of the response column under each draw.

        Parameters
        ----------
        rows : slice
            The rows to evaluate; by default all.

        Returns
        -------
        mean, variance : ndarray of shape (rows, draws)
        """
        return self.evaluate_moments(self.parameters(rows))

    def evaluate_moments(self, parameters: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Compute the `moments` at given parameter values.

        Parameters
        ----------
        parameters : dict of str to ndarray
            eta and each further parameter, which broadcast to (rows, draws).

        Returns
        -------
        mean, variance : ndarray of shape (rows, draws)
        """
        if self.likelihood.has_predictor_per_level:
            raise ValueError("Unordered levels have no mean. Use predict(...).probabilities.")
        if self.labels and self.likelihood.has_levels:
            p, scores = self.evaluate_probabilities(parameters), self.labels.scores
            mean = np.tensordot(scores, p, 1)
            return mean, np.tensordot(scores**2, p, 1) - mean**2
        with np.errstate(all="ignore"):
            if self._transformed:
                mean, variance = self._transformed.compute_moments(parameters)
            else:
                mean, variance = self.likelihood.moments(**parameters)
        mean, variance = np.broadcast_arrays(mean, variance)
        return mean, variance

    def evaluate_estimand(self, parameters: dict[str, Any]) -> np.ndarray:
        """Compute the likelihood's estimand, a mean or a quantile of the response column.

        Parameters
        ----------
        parameters : dict of str to ndarray
            eta and each further parameter, which broadcast to (rows, draws).

        Returns
        -------
        ndarray of shape (rows, draws)
        """
        if self.likelihood.estimand == "mean":
            return self.evaluate_moments(parameters)[0]
        if self._transformed:
            return self._transformed.compute_quantile(parameters)
        return self.likelihood.transform.inverse(parameters["eta"])

    def replicates(
        self, rows: slice = slice(None), seed: Seed = None, repeats: int = 1
    ) -> np.ndarray:
        """Simulate responses under each draw, in order.

        Parameters
        ----------
        rows : slice
            The rows to evaluate; by default all.
        seed : int or numpy.random.Generator, optional
        repeats : int
            The number of values for each draw.

        Returns
        -------
        ndarray of shape (rows, draws * repeats)
        """
        draw_indices = np.arange(self.draws).repeat(repeats)
        return self._sample_rows(rows, draw_indices, np.random.default_rng(seed))

    def level_probabilities(self, rows: slice = slice(None)) -> np.ndarray:
        """Compute the probability of each level under each draw.

        Parameters
        ----------
        rows : slice
            The rows to evaluate; by default all.

        Returns
        -------
        ndarray of shape (levels, rows, draws)
        """
        return self.evaluate_probabilities(self.parameters(rows))

    def evaluate_probabilities(self, parameters: dict[str, Any]) -> np.ndarray:
        """Compute the `level_probabilities` at given parameter values.

        Parameters
        ----------
        parameters : dict of str to ndarray
            eta and each further parameter, which broadcast to (rows, draws).

        Returns
        -------
        ndarray of shape (levels, rows, draws)
        """
        if self.likelihood.has_levels:
            return self.likelihood.probabilities(**parameters)
        return np.exp([self.likelihood.log_density(code, **parameters) for code in (0.0, 1.0)])

    @property
    def probabilities(self) -> pd.DataFrame:
        """The probability of each level of a binary, ordered or categorical response."""
        if not self.labels:
            raise ValueError(f"{self.likelihood!r} has no levels. Use log_density or cdf.")
        levels = self.labels.levels
        means = self._map_blocks(lambda rows: self.level_probabilities(rows).mean(-1), len(levels))
        return pd.DataFrame(means.T, index=self.index, columns=levels)

    def expected(self) -> Draws:
        """Build the posterior of each row's estimand: its mean, or the quantile that is fitted.

        Returns
        -------
        Draws
        """
        result = Draws(
            lambda rows: self.evaluate_estimand(self.parameters(rows)), self.index, self.draws
        )
        result.pairing_seed, result.circle = self.pairing_seed, self.circle
        if self.likelihood.estimand == "mean":
            return result.add_notes(*self.notes)
        return result.add_notes(
            f"These summarise the {describe_estimand(self.likelihood, self.response)} of the "
            "response: a quantile regression does not model the mean.",
            self._transformed.quantile_note if self._transformed else "",
            *(note for note in self.notes if note not in self._noise_notes),
        )

    def to_frame(self, prob: float = 0.9) -> pd.DataFrame:
        if self.likelihood.has_levels:
            return self.probabilities
        return super().to_frame(prob)

    def _validate_values(self, y: ArrayLike) -> np.ndarray:
        return super()._validate_values(self.labels.score(y) if self.labels else y)

    def _to_model_scale(self, y: np.ndarray) -> np.ndarray:
        if self.labels:
            return self.labels.code(y)
        return self.response.forward(y) if self.response else y

    def _to_column_scale(self, z: np.ndarray) -> np.ndarray:
        if self.labels:
            return self.labels.scores[z.astype(int)]
        return self.response.inverse(z) if self.response else z

    def _sample_rows(
        self, rows: slice, draw_indices: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        values = {
            name: value[..., draw_indices] if np.shape(value)[-1:] == (self.draws,) else value
            for name, value in self.parameters(rows).items()
        }
        size = (len(self.index[rows]), len(draw_indices))
        with np.errstate(over="ignore"):
            return self._to_column_scale(self.likelihood.sample(rng, size, **values))

    def _compute_mean_and_sd(self, rows: slice) -> ArrayLike:
        return self.combine_moments(*self.moments(rows))

    def _compute_log_density(self, rows: slice, y: np.ndarray) -> np.ndarray:
        return m.log_mean_exp(self.log_densities(y, rows))

    def _compute_cdf(self, rows: slice, y: np.ndarray) -> np.ndarray:
        return self.cdfs(y, rows).mean(axis=1)

    def _compute_quantiles(self, rows: slice, p: np.ndarray) -> np.ndarray:
        if self.likelihood.normal_scale != "identity" or self.draws > EXACT_QUANTILES_UP_TO:
            return super()._compute_quantiles(rows, p)
        mu, variance = np.broadcast_arrays(*self.likelihood.moments(**self.parameters(rows)))
        p = 1 - p if self.response and not self.response.increasing else p
        return self._to_column_scale(
            np.array([_solve_normal_quantile(mu, np.sqrt(variance), q) for q in p])
        )


def describe_estimand(likelihood: Likelihood, response: Response | None) -> str:
    """Name the functional of the response column that `Mixture.expected` gives.

    Parameters
    ----------
    likelihood
        Its `estimand` is "mean" or "quantile".
    response
        The transform. If it is decreasing, the q quantile of g(y) is the 1 - q quantile of y.

    Returns
    -------
    str
        "mean", or such as "0.9 quantile".
    """
    if likelihood.estimand == "mean":
        return "mean"
    q, is_increasing = likelihood.parameters["q"].setting, response is None or response.increasing
    if isinstance(q, float):
        return f"{q if is_increasing else 1 - q:g} quantile"
    return f"{q} quantile" if is_increasing else f"(1 - {q}) quantile"


def _solve_normal_quantile(mu: np.ndarray, sd: np.ndarray, p: float) -> np.ndarray:
    """Return the quantile of each row's normal mixture, by Newton's method inside a bracket.

    SciPy's vectorised `find_root` takes no derivative, and is 1.2 to 1.9 times slower here.
    """
    components = mu + sd * scipy.special.ndtri(p)
    lower, y, upper = components.min(axis=1), components.mean(axis=1), components.max(axis=1)
    sd = np.maximum(sd, 1e-150)
    for _ in range(60 if mu.shape[1] > 1 else 0):
        z = (y[:, None] - mu) / sd
        residual = scipy.special.ndtr(z).mean(axis=1) - p
        if np.abs(residual).max() < 1e-9:
            break
        lower, upper = np.where(residual < 0, y, lower), np.where(residual > 0, y, upper)
        with np.errstate(all="ignore"):
            candidate = y - residual / (np.exp(-(z**2) / 2 - m.HALF_LOG_2PI) / sd).mean(axis=1)
        y = np.where((lower <= candidate) & (candidate <= upper), candidate, (lower + upper) / 2)
    return y
