"""The predictive entropy and the information gain of a fitted model."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import e, inf
from typing import Any, Protocol

import numpy as np

from bayeskit._internal.validation import warn
from bayeskit.entropy.distributions import get_nats_per_unit
from bayeskit.entropy.estimate import Bound, Estimate, SparseDataWarning

# Outcomes are taken at the predictive quantiles with these normal scores.
NORMAL_SCORES = np.linspace(-4.5, 4.5, 37)
MIN_EFFECTIVE_DRAWS = 10
"""Observing y leaves about draws · exp(−I) effective draws. With fewer, I is underestimated."""
MIN_WINDOW_RANKS = 3


class Fitted(Protocol):
    """The part of a regression's or a GP's fit that is used here."""

    model: Any
    data: Any
    seed: int

    @property
    def posterior(self) -> Mapping[str, np.ndarray]: ...

    @property
    def priors(self) -> Mapping[str, Any]: ...

    def predict(self, new: Any = None) -> Any: ...


@dataclass(frozen=True, eq=False)
class PredictiveEntropy:
    """The entropy of each row's prediction, in two parts.

    Attributes
    ----------
    index : pandas.Index of length n
        The row labels.
    noise : ndarray of shape (n,)
        E H[y | θ], which more data does not reduce.
    lack_of_knowledge : ndarray of shape (n,)
        I(y; θ), which more data reduces.
    is_lower_bound : ndarray of bool, of shape (n,)
        Where the posterior has too few draws, so that `lack_of_knowledge` and `total` are only
        lower bounds.
    """

    index: Any
    noise: np.ndarray
    lack_of_knowledge: np.ndarray
    is_lower_bound: np.ndarray

    @property
    def total(self) -> np.ndarray:
        """H[y] for each row, of shape (n,)."""
        return self.noise + self.lack_of_knowledge

    @property
    def ranking(self) -> Any:
        """The row labels, in descending order of `lack_of_knowledge`."""
        return self.index[np.argsort(-self.lack_of_knowledge, kind="stable")]


def predictive_entropy(fit: Fitted, new: Any = None, *, base: float = e) -> PredictiveEntropy:
    """Split the entropy of each row's prediction into noise and lack of knowledge.

        H[y] = E H[y | θ] + I(y; θ)

    The second term is the expected information in y about the unknowns θ, which for a GP include
    the function.

    Parameters
    ----------
    fit : Fit
        A regression's or a GP's fit.
    new : data frame or mapping, optional
        The rows to predict; by default the fitted data.
    base : float
        The base of the logarithm.

    Returns
    -------
    PredictiveEntropy

    Examples
    --------
    >>> import bayeskit as bk
    >>> fit = bk.GP("foodexp ~ income").fit(bk.datasets.load("engel").head(50), seed=1)
    >>> predictive_entropy(fit, {"income": [800, 9000]}).ranking.tolist()
    [1, 0]
    """
    from scipy.special import ndtr

    unit, prediction = get_nats_per_unit(base), fit.predict(new)
    quantiles = prediction.quantile(ndtr(NORMAL_SCORES))
    total, information, effective_draws = np.empty((3, len(prediction)))
    for i, row_quantiles in enumerate(quantiles.T):
        total[i], information[i], effective_draws[i] = _decompose_entropy(
            prediction, slice(i, i + 1), row_quantiles
        )
    is_lower_bound = effective_draws < MIN_EFFECTIVE_DRAWS
    if is_lower_bound.any():
        warn(
            f"The lack of knowledge of {is_lower_bound.sum():,} of {len(prediction):,} rows is a "
            "lower bound, since it is near log(draws); see is_lower_bound. Fit with more draws.",
            SparseDataWarning,
        )
    noise = (total - information) / unit
    return PredictiveEntropy(prediction.index, noise, information / unit, is_lower_bound)


def _decompose_entropy(
    prediction: Any, row: slice, quantiles: np.ndarray
) -> tuple[float, float, float]:
    """Return one row's H[y], its I(y; θ), and the effective draws after conditioning on y."""
    y = prediction.labels.scores if prediction.labels else np.unique(quantiles)
    log_p = prediction.log_densities(y, row)
    possible = np.isfinite(log_p.max(axis=1))
    y, log_p = y[possible], log_p[possible]

    log_max = log_p.max(axis=1)
    log_p = np.maximum(log_p - log_max[:, None], -700)
    p = np.exp(log_p)
    log_mean = np.log(p.mean(axis=1))
    reweighting = np.vecdot(p, log_p) / p.sum(axis=1) - log_mean
    log_density = log_max + log_mean

    weights = _weigh_by_density(prediction, y, log_density)
    if weights is None:
        weights = _weigh_by_cdf(
            prediction, row, y, repeated=(y[:, None] == quantiles).sum(axis=1) > 1
        )
    information = max(np.average(reweighting, weights=weights), 0)
    # A single draw is a point estimate, whose I is exactly 0.
    effective_draws = p.shape[1] * np.exp(-information) if p.shape[1] > 1 else inf
    if hasattr(prediction, "latent"):
        # A GP's draws are of hyperparameters only. Under each, the function's share is exact.
        _, variance, noise = prediction.latent.get_marginals(row)
        information += np.log1p(variance / noise).mean() / 2
    return -np.average(log_density, weights=weights), information, effective_draws


def _weigh_by_density(prediction: Any, y: np.ndarray, log_density: np.ndarray) -> np.ndarray | None:
    """Return quadrature weights from masses or trapezia, or None unless they sum to 1."""
    masses = np.exp(log_density) if prediction.likelihood.discrete else np.zeros(len(y))
    if masses.sum() > 0.998:
        return masses
    if len(y) == 1:
        return None
    if response := prediction.response:  # the likelihood's own scale is the smoother one
        y, log_density = response.forward(y), log_density - response.log_jacobian(y)
    areas = np.exp(log_density) * np.abs(np.gradient(y))
    return areas if abs(areas.sum() - 1) < 0.03 else None


def _weigh_by_cdf(prediction: Any, row: slice, y: np.ndarray, repeated: np.ndarray) -> np.ndarray:
    """Return the probability of a bin around each outcome. An atom is its own bin."""
    edges = np.where(repeated[1:], np.nextafter(y[1:], -inf), (y[:-1] + y[1:]) / 2)
    edges = np.where(repeated[:-1], y[:-1], edges)
    return np.diff(prediction.cdfs(edges, row).mean(axis=1), prepend=0, append=1)


def information_gain(fit: Fitted, *, base: float = e) -> dict[str, Estimate]:
    """Estimate each parameter's KL(posterior ‖ prior) = −H[θ] − E log prior(θ).

    Halving a parameter's sd gains 0.32 nats, and a tenth of it 1.8. A flat prior gains infinity.
    Where a prior is only implied, as for slopes under a horseshoe, its density is simulated.

    Parameters
    ----------
    fit : Fit
        A regression's or a GP's fit, with at least 100 posterior draws.
    base : float
        The base of the logarithm.

    Returns
    -------
    dict of str to Estimate
        By parameter name. A named lower bound where the posterior lies beyond the simulated prior.

    Examples
    --------
    >>> import bayeskit as bk
    >>> fit = bk.GP("foodexp ~ income").fit(bk.datasets.load("engel").head(50), seed=1)
    >>> list(information_gain(fit))
    ['Intercept', 'amplitude', 'lengthscale[income]', 'sigma']
    """
    unit = get_nats_per_unit(base)
    posterior = {name: draws.ravel() for name, draws in fit.posterior.items()}
    if (draw_count := min(map(len, posterior.values()))) < 100:
        raise ValueError(
            f"Information gain needs at least 100 posterior draws, and this fit has {draw_count}. "
            'Fit a GP with inference="bayes".'
        )
    explicit = {name for name in posterior if hasattr(fit.priors.get(name), "log_density")}
    simulated = _simulate_prior(fit) if explicit != set(posterior) else {}
    gains = {}
    for name, draws in posterior.items():
        if name in explicit:
            gains[name] = Estimate(_estimate_divergence(draws, fit.priors[name]) / unit, "spacings")
        elif name in simulated:
            prior = np.sort(simulated[name].ravel())
            nats = -_estimate_spacing_entropy(draws) - _estimate_log_density(prior, draws).mean()
            in_tails = (draws < prior[MIN_WINDOW_RANKS]) | (draws > prior[-1 - MIN_WINDOW_RANKS])
            bound: Bound | None = "lower" if in_tails.mean() > 0.1 else None
            gains[name] = Estimate(max(nats, 0) / unit, "simulated prior", bound=bound)
    return gains


def _simulate_prior(fit: Fitted) -> Mapping[str, np.ndarray]:
    try:
        return fit.model.prior_draws(fit.data, draws=4000, seed=fit.seed).posterior
    except ValueError:  # an improper prior has no draws
        return {}


def _estimate_log_density(ordered: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Estimate a sorted sample's log density from a window of ranks around each point."""
    n, rank = len(ordered), ordered.searchsorted(points)
    # The window narrows towards the tails, where the density changes fastest.
    half_width = np.clip(np.minimum(rank, n - rank) // 2, MIN_WINDOW_RANKS, round(n ** (2 / 3) / 2))
    first, last = np.maximum(rank - half_width, 0), np.minimum(rank + half_width, n - 1)
    width = np.maximum(ordered[last], points) - np.minimum(ordered[first], points)
    return np.log((last - first) / n / width)


def _estimate_divergence(draws: np.ndarray, prior: Any) -> float:
    try:
        prior.quantile(0.5)
    except ValueError:  # only an improper prior has no median
        return inf
    # The divergence is the same on any scale, and the unbounded one has the lightest tails.
    unconstrained = prior.unconstrain(draws)
    log_prior = prior.log_density(draws).mean() + prior.constrain(unconstrained)[1].mean()
    return max(-_estimate_spacing_entropy(unconstrained) - log_prior, 0)


def _estimate_spacing_entropy(draws: np.ndarray) -> float:
    """Return Vasicek's estimate, less its bias on an ideal normal sample of the same size.

    Unlike nearest neighbours, its wide spacings tolerate the repeated draws of a sampler.
    """
    from scipy.special import ndtri
    from scipy.stats import differential_entropy, norm

    ideal = ndtri((np.arange(len(draws)) + 0.5) / len(draws))
    estimate, reference = differential_entropy([draws, ideal], axis=1, method="vasicek")
    return float(estimate - reference + norm.entropy())
