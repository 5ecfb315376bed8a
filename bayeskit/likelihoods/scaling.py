"""The location and scale of a response under a likelihood, which set every default prior."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import scipy

from bayeskit.design.scales import Weights, compute_quantiles, compute_sd, is_constant
from bayeskit.likelihoods.base import Likelihood
from bayeskit.likelihoods.censoring import compute_midpoints
from bayeskit.likelihoods.counts import Successes
from bayeskit.likelihoods.cox import Cox
from bayeskit.likelihoods.links import LINKS, PROBABILITY_LINKS
from bayeskit.likelihoods.modified import Modified
from bayeskit.likelihoods.supports import REAL, Circle
from bayeskit.maths import Value, log_mean_exp

KNOWN_NOISE_MULTIPLE = 2.0
"""The spread is at least this many sds of known noise, however closely the rows agree."""

PSEUDO_COUNT = 3.0
"""Added to the total of events. With no event, the posterior is then close to Jeffreys'."""

ONE_SD_QUANTILES = scipy.special.ndtr([-1.0, 1.0])


@dataclass(frozen=True)
class ResponseScale:
    """The magnitudes of a response.

    Attributes
    ----------
    centre : float
        A typical value of the linear predictor, without its offset.
    spread : float
        A large change in the linear predictor.
    noise : float
        The argument of the default priors of the further parameters: for additive noise, the sd of
        the response.
    """

    centre: float
    spread: float
    noise: float


def estimate_response_scale(
    likelihood: Likelihood,
    y: np.ndarray,
    offset: np.ndarray,
    known: Mapping[str, Value],
    weights: Weights = None,
) -> ResponseScale:
    """Estimate the scale of a response from the model that has only an intercept.

    Parameters
    ----------
    likelihood : Likelihood
    y, offset : ndarray of shape (rows,)
        The response as the likelihood sees it, and the offset of the linear predictor.
    known : mapping of str to float or ndarray of shape (rows,)
        The further parameters that are fixed.
    weights : ndarray of shape (rows,), optional
        The number of times that each row counts.

    Returns
    -------
    ResponseScale
    """
    weights = np.ones(len(y)) if weights is None else weights
    offset = np.broadcast_to(offset, y.shape)
    mean_offset = float(np.average(offset, weights=weights))
    if likelihood.has_levels:
        return ResponseScale(-mean_offset, 1.0, 1.0)
    base = likelihood.base if isinstance(likelihood, Modified) else likelihood
    if likelihood.continuous_part:
        # The rows off the point masses are a sample of `base` itself.
        if not (mask := base.support.contains(y)).any():
            return ResponseScale(0.0, 1.0, 1.0)
        known = {name: value[mask] if np.ndim(value) else value for name, value in known.items()}
        return estimate_response_scale(base, y[mask], offset[mask], known, weights[mask])
    if likelihood.circle:
        return _estimate_from_angles(likelihood.circle, y - offset, weights)
    if isinstance(likelihood, Cox):
        return _estimate_from_times(likelihood, y, offset, known, weights)
    if base.discrete:
        scale = _estimate_from_counts(base, y, offset, known.get("trials", 1.0), weights)
    else:
        scale = _estimate_from_measurements(base, compute_midpoints(y, known), offset, weights)
    if base is not likelihood:
        # Censored, truncated or inflated values don't have the moments of `base`.
        centre, values = _fit_intercept_model(likelihood, y, offset, known, scale, weights)
        scale = replace(scale, centre=centre)
        scale = _widen(scale, base, centre + mean_offset, _get_medians(values, weights), 1.0)
    # A parameter whose default prior is a function of the noise is what sets the noise.
    if any(name in known and callable(p.prior) for name, p in base.parameters.items()):
        values = _get_prior_medians(base, scale) | _get_medians(known, weights)
        scale = _widen(scale, base, scale.centre + mean_offset, values, KNOWN_NOISE_MULTIPLE)
    return replace(scale, noise=base.rescale_noise(scale.noise, scale.centre + mean_offset))


def _estimate_from_measurements(
    likelihood: Likelihood, y: np.ndarray, offset: np.ndarray, weights: np.ndarray
) -> ResponseScale:
    if likelihood.support is REAL and likelihood.link == "log":  # y itself may be 0 or negative
        magnitudes, counts = (np.abs(y[y != 0]), weights[y != 0]) if y.any() else np.ones((2, 1))
        centre = np.log(np.average(magnitudes, weights=counts)) - _log_mean_exp(offset, weights)
        noise = _compute_sd(y, weights) or magnitudes[0]
        spread = max(1.0, _compute_sd(np.log(magnitudes), counts))
        return ResponseScale(float(centre), spread, float(noise))
    linked = likelihood.transform.forward(y)
    residuals = linked - offset
    fallback = abs(float(y[0])) if likelihood.link == "identity" else 1.0
    spread = max(_compute_sd(linked, weights), _compute_sd(residuals, weights)) or fallback or 1.0
    is_log_mean = likelihood.link == "log" and not likelihood.is_linear_gaussian
    centre = _log_mean_exp(residuals, weights) if is_log_mean else np.average(residuals, 0, weights)
    return ResponseScale(float(centre), spread, spread)


def _estimate_from_angles(circle: Circle, angles: np.ndarray, weights: np.ndarray) -> ResponseScale:
    """The noise is in radians. The spread puts a whole turn at 4 sds of the intercept's prior."""
    mean, sd = circle.compute_mean(angles, weights=weights / weights.sum())
    radian = circle.period / (2 * np.pi)
    return ResponseScale(float(mean), circle.period / 10, float(sd / radian) or 1.0)


def _estimate_from_times(
    likelihood: Cox,
    y: np.ndarray,
    offset: np.ndarray,
    known: Mapping[str, Value],
    weights: np.ndarray,
) -> ResponseScale:
    """The centre maximises the likelihood of a Weibull whose shape is 1 / sd(log y)."""
    times = compute_midpoints(y, known) / likelihood.base.reference_time
    entries = np.maximum(known.get("entry", 0.0), 0) / likelihood.base.reference_time
    noise = _compute_sd(np.log(times), weights) or 1.0
    event_count = np.sum(weights * known.get("event", 1.0))
    with np.errstate(divide="ignore"):
        log_exposures = np.log(times) / noise + np.log1p(-((entries / times) ** (1 / noise)))
    log_rate = np.log((event_count + 0.5) / weights.sum())
    centre = log_rate - _log_mean_exp(log_exposures + offset, weights)
    return ResponseScale(float(centre), 1.0, noise)


def _estimate_from_counts(
    likelihood: Likelihood, y: np.ndarray, offset: np.ndarray, trials: Value, weights: np.ndarray
) -> ResponseScale:
    """The spread is taken with one event added to each row, so that zeros have a finite link."""
    link, event_count = likelihood.transform.forward, np.sum(weights * y) + PSEUDO_COUNT
    if likelihood.link in PROBABILITY_LINKS or isinstance(likelihood, Successes):
        trial_count = np.sum(weights * trials)
        rate = event_count / (trial_count + 2 * PSEUDO_COUNT)
        centre = link(rate) - np.average(offset, weights=weights)
        linked = link((y + 1) / (trials + 2))
        information = max(trial_count / weights.sum(), 1.0) * rate * (1 - rate)
    elif likelihood.link == "log":
        information = event_count / weights.sum()
        centre = np.log(information) - _log_mean_exp(offset, weights)
        linked = np.log1p(y) - np.logaddexp(0, centre + offset)
    else:
        return _estimate_from_measurements(likelihood, y, offset, weights)
    sd = _compute_sd(linked, weights)
    return ResponseScale(float(centre), max(1.0, sd), float(np.sqrt(sd**2 + 1 / information)))


def _fit_intercept_model(
    likelihood: Likelihood,
    y: np.ndarray,
    offset: np.ndarray,
    known: Mapping[str, Value],
    start: ResponseScale,
    weights: np.ndarray,
) -> tuple[float, dict[str, Value]]:
    """The intercept and further parameters, under a weak penalty that ensures a maximum."""
    medians = _get_prior_medians(likelihood, start)
    links = {name: LINKS[likelihood.parameters[name].link] for name in medians}
    penalty_sds = np.array([10.0, *[2.0] * len(links)])

    def unpack(point: np.ndarray) -> tuple[float, dict[str, Value]]:
        pairs = zip(links.items(), point[1:], strict=True)
        free = {name: link.inverse(link.forward(medians[name]) + u) for (name, link), u in pairs}
        return float(start.centre + start.spread * point[0]), {**known, **free}

    def compute_loss(point: np.ndarray) -> float:
        intercept, values = unpack(point)
        log_likelihood = np.sum(
            weights * likelihood.log_density(y, eta=intercept + offset, **values)
        )
        return np.nan_to_num(np.sum((point / penalty_sds) ** 2) / 2 - log_likelihood, nan=np.inf)

    simplex = np.vstack([np.zeros(len(penalty_sds)), np.eye(len(penalty_sds))])
    options = {"initial_simplex": simplex, "xatol": 0.02, "fatol": np.inf}
    with np.errstate(all="ignore"):
        result = scipy.optimize.minimize(
            compute_loss, simplex[0], method="Nelder-Mead", options=options
        )
    return unpack(result.x)


def _widen(
    scale: ResponseScale, base: Likelihood, eta: float, values: Mapping[str, Value], multiple: float
) -> ResponseScale:
    """Raise the scale to a `multiple` of the robust sd that `base` has at these values."""
    if base.discrete or type(base).distribution is Likelihood.distribution:
        return scale
    typical = {name: values[name] for name in base.parameters}
    with np.errstate(all="ignore"):
        quantiles = base.distribution(eta=eta, **typical).ppf(ONE_SD_QUANTILES)
        ranges = np.ptp([base.transform.forward(quantiles), quantiles], axis=1)
    linked_sd, raw_sd = np.nan_to_num(multiple * ranges / 2, posinf=0).tolist()
    noise = max(scale.noise, raw_sd if base.support is REAL else linked_sd)
    return ResponseScale(scale.centre, max(scale.spread, linked_sd), noise)


def _get_prior_medians(likelihood: Likelihood, scale: ResponseScale) -> dict[str, Value]:
    learned = {n: p for n, p in likelihood.parameters.items() if p.setting is None or p.formula}
    return {name: p.default_prior(scale.noise).quantile(0.5) for name, p in learned.items()}


def _get_medians(values: Mapping[str, Value], weights: np.ndarray) -> dict[str, Value]:
    return {k: compute_quantiles(v, 0.5, weights) if np.ndim(v) else v for k, v in values.items()}


def _log_mean_exp(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return log_mean_exp(values + np.log(weights / weights.mean()))


def _compute_sd(values: np.ndarray, weights: np.ndarray) -> float:
    return 0.0 if is_constant(values) else compute_sd(values, weights)
