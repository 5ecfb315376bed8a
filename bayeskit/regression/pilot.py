"""The pilot model that checks the default priors: a regression without its latent terms."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayeskit import priors
from bayeskit.design import Encoded
from bayeskit.likelihoods import Bernoulli, Likelihood
from bayeskit.likelihoods.links import LINKS
from bayeskit.likelihoods.supports import REAL
from bayeskit.posterior import Rows
from bayeskit.regression.predictors import Linear
from bayeskit.regression.terms.base import Arrays
from bayeskit.regression.widening import PilotPredictor, widen_priors

NUISANCE_SD = 5.0
"""The pilot's prior sd for a scalar parameter such as sigma, on the scale of its link."""


def find_wider_priors(
    likelihood: Likelihood,
    linear: Sequence[Linear],
    encoded: Mapping[str, Encoded],
    y: np.ndarray,
    known: Arrays,
    noise: float,
    weights: np.ndarray,
) -> dict[str, priors.Normal]:
    """Return replacements for the default priors that conflict with the data.

    `encoded` and `known` are by parameter; `noise` scales the further parameters' default priors.
    """
    column_count = sum(len(predictor.design.names) for predictor in linear)
    if not (_can_saturate(likelihood) and 0 < 2 * column_count < weights.sum()):
        return {}
    predictors = [predictor.build_pilot(encoded[predictor.parameter]) for predictor in linear]
    coefficient_names = {name for predictor in predictors for name in predictor.defaults}
    links = [(predictor.parameter, predictor.link) for predictor in linear]
    if likelihood.has_cutpoints:
        # The most even split of the levels has the same slopes, and an intercept for a cutpoint.
        fractions = np.bincount(y.astype(int), weights).cumsum() / weights.sum()
        likelihood, y = Bernoulli(link=likelihood.link), 1.0 * (y <= abs(fractions - 0.5).argmin())
        links = [("eta", "negated")]
    for name, parameter in likelihood.parameters.items():
        if parameter.setting is None:
            centre = LINKS[parameter.link].forward(parameter.default_prior(noise).quantile(0.5))
            defaults = {name: priors.Normal(float(centre), NUISANCE_SD)}
            predictors.append(PilotPredictor(np.ones((len(y), 1)), np.zeros(len(y)), defaults, 1.0))
            links.append((name, parameter.link))

    def compute_log_density(totals: list[np.ndarray], rows: Rows) -> np.ndarray:
        if likelihood.has_predictor_per_level:
            return weights[rows] * likelihood.log_density(y[rows], eta=np.stack(totals))
        arguments = {
            name: -total if link == "negated" else LINKS[link].inverse(total)
            for (name, link), total in zip(links, totals, strict=True)
        }
        arguments |= {name: v[rows] if np.ndim(v) else v for name, v in known.items()}
        return weights[rows] * likelihood.log_density(y[rows], **arguments)

    widened = widen_priors(predictors, compute_log_density, likelihood.discrete)
    return {name: prior for name, prior in widened.items() if name in coefficient_names}


def _can_saturate(likelihood: Likelihood) -> bool:
    """Whether link(y) can fail to reflect the range of the linear predictor."""
    is_additive_on_log_link = likelihood.support is REAL and likelihood.link == "log"
    if likelihood.continuous_part:  # only the probabilities of its point masses can
        return any(parameter.formula for parameter in likelihood.parameters.values())
    return likelihood.discrete or likelihood.has_limits or is_additive_on_log_link
