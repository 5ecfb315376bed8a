"""Default priors for coefficients, widened where a pilot fit shows that they constrain the data.

A probability, a rate near 0 or a censored value saturates, so the response's spread does not bound
the range of the linear predictor. With a skewed column, the informative rows can occupy a small
fraction of its sd, and the true coefficients lie hundreds of default sds from zero.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from bayeskit import priors
from bayeskit.posterior import Rows

CONFLICT_THRESHOLD = 1.5
"""The defaults are kept unless the pilot's mode is this many sds from the mean of one of them."""

SEPARATION_LOG_LIKELIHOOD = -5.0
"""Above this, discrete data is separated or nearly so, and wider priors only cause divergences."""

SCREENING_THRESHOLD = 0.75
"""The defaults are kept without a fit to all rows if a subsample's mode is within this many sds."""

MIN_SCREENING_ROWS = 500
SCREENING_ROWS_PER_COEFFICIENT = 50
MAX_WIDENINGS = 30
MAX_ITERATIONS = 100
DIFFERENCE_STEP = 1e-7  # in units of a predictor's spread
MAX_LOSS = 1e100  # the line search of L-BFGS-B needs finite values

type LogDensity = Callable[[list[np.ndarray], Rows], np.ndarray]
"""The log likelihood of each selected row, given each predictor's value in those rows."""


@dataclass(frozen=True, eq=False)
class PilotPredictor:
    """`offset + matrix @ coefficients`, with a normal prior per column; `spread` is its scale."""

    matrix: np.ndarray
    offset: np.ndarray
    defaults: dict[str, priors.Normal]
    spread: float


@np.errstate(all="ignore")
def widen_priors(
    predictors: Sequence[PilotPredictor], log_density: LogDensity, is_discrete: bool
) -> dict[str, priors.Normal]:
    """Widen priors until the posterior mode is within one sd of the mean of each.

    A prior then moves an estimate that is k standard errors from its mean by about 1/k of one.
    Returns those that were widened, usually none. `is_discrete` bounds the log likelihood by 0.
    """
    defaults = {name: prior for p in predictors for name, prior in p.defaults.items()}
    means, default_sds = np.array([(prior.mu, prior.sigma) for prior in defaults.values()]).T
    if _passes_screening(predictors, log_density, means, default_sds):
        return {}
    mode, sds, threshold = means, default_sds, CONFLICT_THRESHOLD
    for _ in range(MAX_WIDENINGS):
        mode, log_likelihood = _find_mode(predictors, log_density, means, sds, mode)
        distances = np.abs(mode - means)
        is_separated = is_discrete and log_likelihood > SEPARATION_LOG_LIKELIHOOD
        if is_separated or not (distances > threshold * sds).any():
            break
        sds, threshold = np.where(distances > sds, 2 * distances, sds), 1.0
    return {
        name: priors.Normal(prior.mu, float(sd))
        for (name, prior), sd in zip(defaults.items(), sds, strict=True)
        if sd > prior.sigma
    }


def _passes_screening(
    predictors: Sequence[PilotPredictor],
    log_density: LogDensity,
    means: np.ndarray,
    sds: np.ndarray,
) -> bool:
    """Whether the mode of a weighted subsample is far from any conflict. False for few rows.

    Inclusion probabilities grow with a row's score, so that rare outcomes are all included.
    """
    row_count = len(predictors[0].offset)
    sample_size = max(MIN_SCREENING_ROWS, SCREENING_ROWS_PER_COEFFICIENT * len(means))
    if row_count < 4 * sample_size:
        return False
    scores = np.abs(_compute_scores(predictors, log_density, means)[1])
    importance = 1 + (scores / (scores.mean(axis=1, keepdims=True) + 1e-300)).mean(axis=0)
    probabilities = np.minimum(sample_size * importance / importance.sum(), 1)
    rows = np.flatnonzero(np.random.default_rng(0).random(row_count) < probabilities)
    if len(rows) < sample_size / 4:  # the scores overflowed
        return False
    subsample = [replace(p, matrix=p.matrix[rows], offset=p.offset[rows]) for p in predictors]

    def compute_weighted_density(totals: list[np.ndarray], _: Rows) -> np.ndarray:
        return log_density(totals, rows) / probabilities[rows]

    mode, _ = _find_mode(subsample, compute_weighted_density, means, sds, means)
    return bool((np.abs(mode - means) < SCREENING_THRESHOLD * sds).all())


def _split_by_predictor(
    predictors: Sequence[PilotPredictor], vector: np.ndarray
) -> list[np.ndarray]:
    return np.split(vector, np.cumsum([len(predictor.defaults) for predictor in predictors])[:-1])


def _compute_scores(
    predictors: Sequence[PilotPredictor], log_density: LogDensity, point: np.ndarray
) -> tuple[float, list[np.ndarray]]:
    """Return the log likelihood, and each row's derivative in each predictor."""
    parts = zip(predictors, _split_by_predictor(predictors, point), strict=True)
    totals = [p.offset + p.matrix @ coefficients for p, coefficients in parts]
    densities, scores = log_density(totals, slice(None)), []
    for index, predictor in enumerate(predictors):
        step = DIFFERENCE_STEP * predictor.spread
        shifted = [*totals[:index], totals[index] + step, *totals[index + 1 :]]
        differences = log_density(shifted, slice(None)) - densities
        scores.append(np.nan_to_num(differences / step, posinf=0, neginf=0))
    return densities.sum(), scores


def _find_mode(
    predictors: Sequence[PilotPredictor],
    log_density: LogDensity,
    means: np.ndarray,
    sds: np.ndarray,
    start: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Return the mode and its log likelihood, by L-BFGS whitened with the scores at `start`."""
    initial_scores, blocks = _compute_scores(predictors, log_density, start)[1], []
    for predictor, score, block_sds in zip(
        predictors, initial_scores, _split_by_predictor(predictors, sds), strict=True
    ):
        weighted = predictor.matrix * block_sds
        weighted *= score.clip(-MAX_LOSS, MAX_LOSS)[:, None]
        eigenvalues, directions = np.linalg.eigh(weighted.T @ weighted)
        blocks.append(block_sds[:, None] * directions / np.sqrt(1 + eigenvalues.clip(0)))
    whitening = scipy.linalg.block_diag(*blocks)

    def compute_loss(whitened: np.ndarray) -> tuple[float, np.ndarray]:
        point = start + whitening @ whitened
        log_likelihood, scores = _compute_scores(predictors, log_density, point)
        standardised = (point - means) / sds
        loss = standardised @ standardised / 2 - log_likelihood
        if not abs(loss) < MAX_LOSS:
            return MAX_LOSS, np.zeros_like(whitened)
        gradients = [score @ p.matrix for p, score in zip(predictors, scores, strict=True)]
        return loss, (standardised / sds - np.concatenate(gradients)) @ whitening

    options = {"maxiter": MAX_ITERATIONS, "gtol": 1e-3}
    result = scipy.optimize.minimize(
        compute_loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options
    )
    mode = start + whitening @ result.x
    return mode, np.sum(((mode - means) / sds) ** 2) / 2 - result.fun
